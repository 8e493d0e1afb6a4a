"""`lookonce train`: train a model, and report its progress."""

import argparse
import shlex
from pathlib import Path

from lookonce.cli.arguments import JoinAction, get_options
from lookonce.cli.console import escape_control_characters, format_count, logger, print_table
from lookonce.cli.inference_arguments import add_inference_arguments
from lookonce.evaluation.result import format_metric
from lookonce.models.trained.metadata import GENERATIVE_TASKS, METADATA_FILENAME, ModelMetadata
from lookonce.training.api import train
from lookonce.training.progress import TrainingProgress

_OPTION_NAMES = (
    "task",
    "minutes",
    "epochs",
    "start",
    "resume",
    "ignore",
    "size",
    "code_size",
    "rate",
    "seed",
    "device",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a dataset's directory or file, in any format; unlabeled images for a generator"
    )
    parser.add_argument("-o", "--output", metavar="DIR", help="the model's directory (default: DATA-model, here)")
    parser.add_argument(
        "--task",
        metavar="T",
        help="classify, detect, oriented, segment, points, semantic, gesture or posture (default: the most specific "
        "that the labels allow); or autoencoder, gan or diffusion, which need no labels",
    )
    parser.add_argument("--minutes", type=float, metavar="M", help="the total time budget (default: 5)")
    parser.add_argument("--epochs", type=int, metavar="N", help="train for this many epochs instead of a time budget")
    parser.add_argument(
        "--from",
        dest="start",
        metavar="WEIGHTS",
        help="the initial weights: a trained model's directory, coco, imagenet, scratch or timm/NAME",
    )
    parser.add_argument("--resume", action="store_true", help="continue the interrupted run in DIR")
    parser.add_argument("--only", metavar="A,B", action=JoinAction, help="train only on these classes")
    parser.add_argument(
        "--ignore", metavar="CLASS", action="append", default=[], help="exclude a class; may be repeated"
    )
    parser.add_argument(
        "--size", type=int, metavar="N", help="the longer side of the network's input (default: from the data)"
    )
    parser.add_argument(
        "--code-size", type=int, metavar="N", help="an autoencoder's latent dimension (default: from the size)"
    )
    parser.add_argument("--rate", type=float, metavar="R", help="the peak learning rate (default: by task)")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the random seed (default: 0)")
    add_inference_arguments(parser, ["device"])
    parser.set_defaults(device="cpu")


def run(arguments: argparse.Namespace) -> bool:
    has_failures = False

    def report_progress(progress: TrainingProgress) -> None:
        nonlocal has_failures
        has_failures = bool(progress.failures)
        if progress.scores:
            logger.info(_format_progress(progress))

    options = get_options(arguments, _OPTION_NAMES)
    directory = train(
        arguments.data, arguments.output, only=arguments.only or "", on_progress=report_progress, **options
    )
    metadata = ModelMetadata.from_json((directory / METADATA_FILENAME).read_text("utf-8"))
    _print_metrics(metadata)
    next_command = _suggest_next_command(metadata.task, directory)
    logger.info(f"Wrote {directory}. See {directory / 'report.html'}, or try: lookonce {next_command}")
    return not has_failures


def _format_progress(progress: TrainingProgress) -> str:
    message = f"{progress.done:4.0%}, {progress.seconds:.0f} s, epoch {progress.epochs:,.1f}: loss {progress.loss:.3f}"
    assert progress.scores is not None
    metric, value = next(iter(progress.scores.items()))
    if value is not None:
        message += f", {metric} {format_metric(metric, value)}"
    if progress.samples:
        message += f"; samples in {progress.samples}"
    return message


def _print_metrics(metadata: ModelMetadata) -> None:
    image_count = format_count(metadata.scored_images, "held-out image")
    print(f"{escape_control_characters(metadata.name)}: {metadata.task}, scored on {image_count}")
    metrics = {name: format_metric(name, value) for name, value in metadata.scores.items() if value is not None}
    if metrics:
        print_table([list(metrics), list(metrics.values())])


def _suggest_next_command(task: str, directory: Path) -> str:
    model = shlex.quote(str(directory))
    if task == "autoencoder":
        return f"encode {model} IMAGES -o codes"
    if task in GENERATIVE_TASKS:
        return f"generate {model} -o generated"
    return f"find {model} IMAGE"
