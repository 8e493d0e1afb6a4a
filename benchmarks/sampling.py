"""Compare sampling from an unconditional diffusion model with plain diffusers.

python benchmarks/sampling.py speed [--count 8] [--steps 5]         the same DDIM steps and batch size in both
python benchmarks/sampling.py command [--count 8] [--steps 50]      the same as separate programs, including startup
python benchmarks/sampling.py quality --device cuda [--count 1000]  KID of the defaults from 1,000 DDPM steps
python benchmarks/sampling.py paired [--count 4]                    for a CPU: distance from 150 steps on the same noise
"""

import math
import sys
import tempfile
from contextlib import nullcontext

import diffusers
import numpy as np
import torch
import transformers
from arguments import create_parser
from measurement import LOOKONCE_COMMAND, time_call, time_process

import lookonce as lo
from lookonce.generation.api import GenerationJob
from lookonce.generation.unconditional import DEFAULT_STEPS
from lookonce.system.resources import get_cpu_count

FEATURE_MODEL = "facebook/dinov2-small"
FEATURE_IMAGE_SIZE = 224
FEATURE_BATCH_SIZE = 50
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
DDPM_STEPS = 1000
RUN_COUNT = 3
DIFFUSERS_SCRIPT = """
import sys
import diffusers

model_name, count, steps, output_directory = sys.argv[1:]
pipeline = diffusers.DDIMPipeline.from_pretrained(model_name, use_safetensors=True, local_files_only=True)
for index, image in enumerate(pipeline(int(count), num_inference_steps=int(steps)).images):
    image.save(f"{output_directory}/{index}.png")
"""


def load_pipeline(pipeline_class, model_name):
    pipeline = pipeline_class.from_pretrained(model_name, use_safetensors=True, local_files_only=True)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def run_job(job):
    """Return the images of a `GenerationJob`, and their seeds."""
    with job.generate_images() as results:
        pairs = [(generated.image, int(metadata["seed"])) for generated, metadata in results]
    return tuple(zip(*pairs, strict=True))


def compare_speed(model_name, count, steps):
    """Time sampling alone. Loading the networks is not timed."""
    job = GenerationJob(model_name, None, {"count": count, "seed": 0, "scheduler": "ddim", "steps": steps})
    pipeline = load_pipeline(diffusers.DDIMPipeline, model_name)
    seconds = math.inf
    peer_seconds = math.inf
    for _ in range(RUN_COUNT):
        (images, seeds), run_seconds = time_call(run_job, job)
        seconds = min(seconds, run_seconds)
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        peer_output, run_seconds = time_call(pipeline, count, generators, num_inference_steps=steps)
        peer_seconds = min(peer_seconds, run_seconds)
    max_error = np.abs(np.array(images, int) - np.array(peer_output.images)).max()
    step_ms = seconds * 1000 / (count * steps)
    peer_step_ms = peer_seconds * 1000 / (count * steps)
    print(f"ms per image and step: lookonce {step_ms:.1f}, diffusers {peer_step_ms:.1f}")
    print(f"  {peer_seconds / seconds:.2f}x (target 2x); the images differ by at most {max_error} gray levels")

    _, default_seconds = time_call(run_job, GenerationJob(model_name, None, {"count": count}))
    ddpm_seconds = peer_seconds / steps * DDPM_STEPS
    print(
        f"the defaults, {DEFAULT_STEPS} steps: {default_seconds:.1f} s;"
        f" diffusers' {DDPM_STEPS:,} steps, extrapolated from the rate above: {ddpm_seconds:.0f} s"
    )
    print(f"  {ddpm_seconds / default_seconds:.0f}x (target 20x)")


def compare_programs(model_name, count, steps):
    with tempfile.TemporaryDirectory() as directory:
        options = ("--scheduler=ddim", f"--count={count}", f"--steps={steps}")
        seconds = time_process(*LOOKONCE_COMMAND, "generate", model_name, "-o", directory, *options)
        peer_seconds = time_process(sys.executable, "-c", DIFFUSERS_SCRIPT, model_name, count, steps, directory)
    print(f"whole programs: lookonce {seconds:.1f} s, diffusers {peer_seconds:.1f} s: {peer_seconds / seconds:.2f}x")


def sample_pipeline(pipeline, count, device):
    """Return uint8 images of shape (count, height, width, 3). A GPU computes in float16."""
    with nullcontext() if device == "cpu" else torch.autocast("cuda", torch.float16):
        images = pipeline.to(device)(count, output_type="np").images
    return (images * 255).round().astype(np.uint8)


@torch.inference_mode()
def extract_features(images, network, device):
    """Return DINOv2's class token for each image, after resizing it to `FEATURE_IMAGE_SIZE`."""
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device)[:, :, None, None]
    features = []
    for batch in torch.from_numpy(images).to(device).split(FEATURE_BATCH_SIZE):
        resized = torch.nn.functional.interpolate(batch.permute(0, 3, 1, 2) / 255, FEATURE_IMAGE_SIZE, mode="bicubic")
        features.append(network((resized - mean) / std).pooler_output.flatten(1))
    return torch.cat(features).double().cpu().numpy()


def compute_kid(features, other_features):
    """Return KID (Binkowski et al., 2018) and its jackknife error.

    The estimator is unbiased: its expectation is 0 for samples of one distribution, at any sample size.
    """
    count, dimension = features.shape

    def apply_kernel(left, right):
        return (left @ right.T / dimension + 1) ** 3

    terms = apply_kernel(features, features) + apply_kernel(other_features, other_features)
    terms -= apply_kernel(features, other_features) + apply_kernel(other_features, features)
    row_means = (terms.sum(1) - terms.diagonal()) / (count - 1)
    return row_means.mean(), 2 * row_means.std() / count**0.5


def compare_quality(model_name, count, device):
    torch.manual_seed(0)
    reference_images = sample_pipeline(load_pipeline(diffusers.DDPMPipeline, model_name), count, device)
    images_by_sampler = {
        "50 DDIM steps": sample_pipeline(load_pipeline(diffusers.DDIMPipeline, model_name), count, device),
        "lookonce's defaults": np.array(lo.generate(model_name, count=count, seed=1, device=device)),
    }
    network = transformers.Dinov2Model.from_pretrained(FEATURE_MODEL).to(device)
    reference_features = extract_features(reference_images, network, device)
    for name, images in images_by_sampler.items():
        kid, error = compute_kid(extract_features(images, network, device), reference_features)
        print(f"{name}: KID {kid:.3f} +- {error:.3f} from {DDPM_STEPS:,} DDPM steps")
    print("  (target: the KID of the defaults is no higher than that of DDIM)")


def compare_paired_samples(model_name, count):
    """Measure each sampler's distance from a near-exact solution for the same noise.

    The reference uses DPM-Solver, because DDIM's clipping drifts over many steps.
    """

    def generate_images(**options):
        return np.array(lo.generate(model_name, count=count, seed=0, **options))

    reference_images = generate_images(scheduler="dpm", steps=150)
    images_by_sampler = {
        "50 DDIM steps": generate_images(scheduler="ddim", steps=50),
        "lookonce's defaults": generate_images(),
    }
    network = transformers.Dinov2Model.from_pretrained(FEATURE_MODEL)
    reference_features = extract_features(reference_images, network, "cpu")
    for name, images in images_by_sampler.items():
        distances = np.linalg.norm(extract_features(images, network, "cpu") - reference_features, axis=1)
        pixel_error = np.abs(images.astype(int) - reference_images).mean()
        print(
            f"{name}: {distances.mean():.1f} from 150 steps of dpm in features {distances.round(1)},"
            f" {pixel_error:.1f} in gray levels"
        )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("part", choices=["speed", "command", "quality", "paired"])
    parser.add_argument("--model", default="google/ddpm-cifar10-32")
    parser.add_argument("--count", type=int, help="number of images")
    parser.add_argument("--steps", type=int, help="number of DDIM steps, for speed and command")
    parser.add_argument("--device", default="cpu", help="for quality")
    arguments = parser.parse_args()
    diffusers.utils.logging.disable_progress_bar()
    # This downloads the model, which diffusers then loads from the cache.
    lo.generate(arguments.model, steps=1)
    print(f"{arguments.model}, {get_cpu_count()} CPUs")
    match arguments.part:
        case "speed":
            compare_speed(arguments.model, arguments.count or 8, arguments.steps or 5)
        case "command":
            compare_programs(arguments.model, arguments.count or 8, arguments.steps or 50)
        case "quality":
            compare_quality(arguments.model, arguments.count or 1000, arguments.device)
        case "paired":
            compare_paired_samples(arguments.model, arguments.count or 4)


if __name__ == "__main__":
    main()
