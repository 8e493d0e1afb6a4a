"""`lookonce models`: list the pretrained models, or download some."""

import argparse

from lookonce.cli.console import FailureLog, escape_control_characters, print_table
from lookonce.errors import ModelError
from lookonce.registry.cache import compute_download_bytes, get_cache_directory, is_on_disk, is_probably_on_disk
from lookonce.registry.pretrained import MODEL_ALIASES, MODEL_SPECS
from lookonce.registry.resolution import get_expected_spec, list_candidate_specs
from lookonce.registry.specs import ModelSpec

_FOOTER = """
Any timm classifier runs by its name, such as timm/resnet18.a1_in1k.
A trained model's directory, an Ultralytics .onnx export, or a MediaPipe .task or .tflite file runs by its path.
The two accuracy columns come from different images.
MB is the size of the download. Models that come in one archive share it."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    get = parser.add_subparsers(dest="action", metavar="get").add_parser("get", help="download models")
    get.add_argument("names", metavar="NAME", nargs="+", help="a model name; a short name retries its first choice")


def run(arguments: argparse.Namespace) -> bool:
    if arguments.action == "get":
        return _download_models(arguments.names)
    _print_models()
    return True


def _print_models() -> None:
    task_order = [MODEL_SPECS[names[0]].task for names in MODEL_ALIASES.values()]
    specs = sorted(MODEL_SPECS.values(), key=lambda spec: task_order.index(spec.task))
    header = ["model", "task", "MB", "license", "on disk", "measured accuracy", "published accuracy"]
    print_table([header, *map(_make_model_row, specs)])
    print()
    alias_rows = [[alias, ", ".join(names), _get_selected_name(alias)] for alias, names in MODEL_ALIASES.items()]
    print_table([["short name", "first available of", "selected"], *alias_rows])
    print(_FOOTER)
    print(f"Downloads are cached in {escape_control_characters(get_cache_directory())}")


def _make_model_row(spec: ModelSpec) -> list[object]:
    return [
        spec.name,
        spec.task,
        compute_download_bytes(spec) / 1e6,
        spec.license,
        "yes" if all(map(is_on_disk, spec.weights.values())) else "no",
        spec.measured_accuracy or "never run",
        spec.published_accuracy or "-",
    ]


def _get_selected_name(alias: str) -> str:
    """Return the model that `alias` resolves to, or "-" if that depends on a download."""
    spec = get_expected_spec(alias)
    is_certain = len(MODEL_ALIASES[alias]) == 1 or all(map(is_probably_on_disk, spec.weights.values()))
    return spec.name if is_certain else "-"


def _download_models(names: list[str]) -> bool:
    from lookonce.models.factory import get_model

    for name in names:  # an unknown name stops the command before anything is downloaded
        list_candidate_specs(name)
    failures = FailureLog()
    for name in names:
        try:  # loading also builds the graphs that are derived from the published files
            print(f"{get_model(name, refresh=True).name} is on disk")
        except ModelError as error:
            failures.add(error)
    return not failures.count
