"""Train a GAN, a diffusion model and three autoencoders on mnist-5k, and evaluate their samples and anomaly scores.

    python benchmarks/generator_training.py --shared DIRECTORY [--minutes M] [--keep DIRECTORY] [PART...]

All parts together take about 27 minutes. A model that is already in the --keep directory is not trained again. Exits
with status 1 if a target is missed.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from arguments import add_parts_argument, add_shared_argument, create_parser
from measurement import LOOKONCE_COMMAND, TargetChecker
from PIL import Image
from safetensors import safe_open

import lookonce as lo
from lookonce.datasets.loader import load_dataset

PARTS = ("gan", "diffusion", "autoencoder")
ANOMALOUS_DIGITS = ("0", "2", "5")
ANOMALY_THRESHOLD = 0.5
MIN_CLASS_ACCURACY = 0.9
MIN_MEAN_AUC = 0.85
#: The target for a nearest-neighbor distance of samples, relative to that of real digits.
DISTANCE_RATIO_RANGE = {"minimum": 0.75, "maximum": 1.25}


def train_model(dataset_path, model_directory, *options):
    """Train unless `model_directory` exists, and return the names of the validation samples."""
    if not model_directory.exists():
        subprocess.run([*LOOKONCE_COMMAND, "train", dataset_path, "-o", model_directory, *options], check=True)
    with safe_open(model_directory / "checkpoint.safetensors", "np") as file:
        header = json.loads(file.metadata()["lookonce"])
    state = header["standing"]
    print(f"{model_directory.name}: {state['step']:,} steps in {state['seconds']:.0f} s")
    return set(header["held_out"])


def compute_nearest_distances(images, references=None):
    """Return the L2 distance from each image to the nearest of `references`, or else to the nearest other image."""
    queries = np.reshape(images, (len(images), -1)) / 255
    candidates = queries if references is None else np.reshape(references, (len(references), -1)) / 255
    squared_distances = (queries**2).sum(1)[:, None] + (candidates**2).sum(1) - 2 * queries @ candidates.T
    if references is None:
        np.fill_diagonal(squared_distances, np.inf)
    return np.sqrt(squared_distances.min(1).clip(0))


def evaluate_generator(task, dataset, output_directory, minutes, targets):
    """Check that samples have the requested class, are diverse, and are not copies of training images."""
    train_model(dataset.root, output_directory / "classifier", "--epochs=15")
    validation_names = train_model(dataset.root, output_directory / task, f"--task={task}", f"--minutes={minutes}")
    validation_images = [sample.embedded_image for sample in dataset.samples if sample.name in validation_names]
    training_images = [sample.embedded_image for sample in dataset.samples if sample.name not in validation_names]
    generated = lo.generate(output_directory / task, count=len(validation_images), seed=1)
    generated_images = [np.asarray(image) for image in generated]

    classifier = lo.load(output_directory / "classifier")
    accuracy = np.mean([classifier(image).names[0] == image.info["class"] for image in generated])
    generated_distances = compute_nearest_distances(generated_images, training_images)
    validation_distances = compute_nearest_distances(validation_images, training_images)
    diversity = compute_nearest_distances(generated_images).mean() / compute_nearest_distances(validation_images).mean()
    novelty = generated_distances.mean() / validation_distances.mean()
    print(
        f"  minimum distance to a training digit: {generated_distances.min():.2f} for a sample,"
        f" {validation_distances.min():.2f} for a validation digit"
    )
    name = f"fraction of {len(generated)} samples classified as the requested digit"
    targets.check_value(name, accuracy, minimum=MIN_CLASS_ACCURACY)
    targets.check_value("distance to the nearest sample, relative to real digits", diversity, **DISTANCE_RATIO_RANGE)
    targets.check_value(
        "distance to the nearest training digit, relative to real digits", novelty, **DISTANCE_RATIO_RANGE
    )


def compute_anomaly_scores(model, samples):
    return np.array([model(Image.fromarray(sample.embedded_image)).scores[0] for sample in samples])


def evaluate_autoencoders(dataset, output_directory, minutes, targets):
    """Check that an autoencoder gives high anomaly scores to the digit that it was trained without."""
    aucs = []
    for digit in ANOMALOUS_DIGITS:
        model_directory = output_directory / f"without-{digit}"
        options = ("--task=autoencoder", f"--ignore={digit}", f"--minutes={minutes}")
        validation_names = train_model(dataset.root, model_directory, *options)
        model = lo.load(model_directory)
        anomalous_samples = [sample for sample in dataset.samples if sample.annotations.names[0] == digit]
        normal_samples = [sample for sample in dataset.samples if sample.name in validation_names]
        anomalous_scores = compute_anomaly_scores(model, anomalous_samples)
        normal_scores = compute_anomaly_scores(model, normal_samples)
        auc = (np.sign(anomalous_scores[:, None] - normal_scores).mean() + 1) / 2
        aucs.append(auc)
        print(
            f"  AUC {auc:.3f}; classified as unusual: {(anomalous_scores >= ANOMALY_THRESHOLD).mean():.0%} of digit"
            f" {digit}, {(normal_scores >= ANOMALY_THRESHOLD).mean():.0%} of the others"
        )
    targets.check_value("mean AUC", np.mean(aucs), minimum=MIN_MEAN_AUC)


def main():
    parser = create_parser(__doc__)
    add_parts_argument(parser, PARTS)
    add_shared_argument(parser)
    parser.add_argument("--minutes", type=float, default=5, help="training time of each model")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="cache the trained models in this directory")
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.shared / "data/mnist-5k")
    targets = TargetChecker()
    with tempfile.TemporaryDirectory() as temp_directory:
        output_directory = arguments.keep or Path(temp_directory)
        for part in arguments.parts or PARTS:
            if part == "autoencoder":
                evaluate_autoencoders(dataset, output_directory, arguments.minutes, targets)
            else:
                evaluate_generator(part, dataset, output_directory, arguments.minutes, targets)
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
