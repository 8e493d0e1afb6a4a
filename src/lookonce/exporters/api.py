"""`lo.export`: write a model as one ONNX file, or as a directory with a web page that runs it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

from onnx import helper

from lookonce.errors import ModelError, UsageError
from lookonce.exporters.decoders import build_detector_graph, get_exported_classes
from lookonce.exporters.site_directory import check_site_directory, write_site
from lookonce.exporters.static_site import build_site_files
from lookonce.models.capabilities import Capabilities
from lookonce.models.factory import get_model
from lookonce.models.families import get_predictor_class
from lookonce.models.importers.exported_detector import EXPORT_METADATA_KEY, ExportMetadata, read_export_metadata
from lookonce.models.model import Model
from lookonce.models.model_files import is_model_file, read_model_file, resolve_network_path
from lookonce.models.options import InferenceOptions
from lookonce.models.trained.metadata_reader import read_model_metadata
from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.registry.resolution import list_candidate_specs
from lookonce.registry.specs import ModelSpec
from lookonce.system.filesystem import atomic_write_path, expand_user_path, format_path, get_file_id

#: The outputs that an exported graph cannot represent, by the task that produces them.
_UNSUPPORTED_OUTPUTS = {"segment": "masks", "points": "points", "oriented": "oriented boxes"}


def export(
    model: str | PathLike[str] | Model,
    output: str | PathLike[str],
    *,
    threshold: float | None = None,
    iou: float | None = None,
    only: str | Iterable[str] | None = None,
    size: int | None = None,
    decoded: bool = False,
) -> Path:
    """Write a model as an `.onnx` file, or a detector as a web page that runs it in a browser.

    A detector becomes one graph that includes resizing, decoding and NMS. Its inputs are `pixels`, a uint8 image of
    shape (height, width, channels), and `threshold`. Its outputs are `boxes`, `scores` and `classes`. `load` opens
    the file too. A trained model's ONNX file is copied unchanged, unless `decoded` or another option is set.

    Args:
        model: A model's name or path, or a loaded model, whose options are exported with it.
        output: A path that ends in `.onnx`, or a directory for the page. The directory must be new, empty or an
            earlier export.
        threshold: The default minimum score, from 0 to 1, which is stored in the metadata.
        iou: The NMS overlap threshold to build into the graph.
        only: The class names to keep, as a list or separated by commas.
        size: The network's input size in pixels.
        decoded: Include resizing, decoding and NMS in a trained detector's file too.

    Returns:
        The path of the file or directory.

    Raises:
        UsageError: The model or one of its options cannot be exported, or writing `output` would replace other data.
        ModelError: The model or ONNX Runtime Web cannot be downloaded or read.
    """
    output_path, is_site = _resolve_output(output)
    if is_site:
        check_site_directory(output_path)
    has_options = any(option is not None for option in (threshold, iou, only, size))
    can_copy = not (is_site or decoded or has_options)

    if not isinstance(model, Model):
        if not (isinstance(model, PathLike) or is_model_file(model)):
            _check_exportable(list_candidate_specs(model)[0])  # Fail before the weights are downloaded.
        elif can_copy:
            # This precedes `get_model`, which cannot load a GAN or a diffusion model.
            network_path = resolve_network_path(expand_user_path(model))
            if content := _read_trained_network(network_path):
                return _write_onnx_file(output_path, content, network_path)

    model = get_model(model, threshold=threshold, iou=iou, only=only, size=size)
    network_path = model.files.get("network", output_path)
    has_default_options = model.options == InferenceOptions.from_spec(model.spec)
    if can_copy and has_default_options and (content := _read_trained_network(network_path)):
        return _write_onnx_file(output_path, content, network_path)

    metadata, content = _serialize_detector(model)
    if not is_site:
        return _write_onnx_file(output_path, content, network_path)
    if get_file_id(network_path) in map(get_file_id, output_path.glob("*")):
        raise UsageError(
            f"{format_path(output_path)} contains the model itself, which would be replaced. Choose another output."
        )
    write_site(output_path, build_site_files(metadata, content))
    return output_path


def _resolve_output(output: str | PathLike[str]) -> tuple[Path, bool]:
    """Return the output path, and whether it is a site directory."""
    raw_path = os.fspath(output)
    path = expand_user_path(output)
    is_directory = raw_path.endswith(("/", os.sep)) or path.is_dir()
    if path.suffix.lower() == ".onnx" and not is_directory:
        return path, False
    if raw_path and (is_directory or not path.suffix):
        return path, True
    raise UsageError(f"output must be a file that ends in .onnx, or a directory such as site/, got {raw_path!r}.")


def _read_trained_network(path: Path) -> bytes | None:
    """Return the content of `path` if it is an ONNX file from `lookonce train`."""
    if not path.is_file():
        return None
    content = read_model_file(path)
    return content if read_model_metadata(path, content) else None


def _write_onnx_file(output_path: Path, content: bytes, source_path: Path) -> Path:
    if output_path.exists():
        if get_file_id(output_path) == get_file_id(source_path):
            raise UsageError(f"{format_path(output_path)} is the model itself. Choose another output.")
        if output_path.read_bytes() != content:
            raise UsageError(
                f"{format_path(output_path)} contains a different model, and was not replaced. Remove it, or choose "
                "another output."
            )
    with atomic_write_path(output_path) as temp_path:
        temp_path.write_bytes(content)
    return output_path


def _get_capabilities(spec: ModelSpec) -> Capabilities:
    return get_predictor_class(spec).get_capabilities(spec)


def _check_exportable(spec: ModelSpec) -> None:
    capabilities = _get_capabilities(spec)
    if capabilities.supports_export:
        return
    if any(weights.name.endswith(".tflite") for weights in spec.weights.values()):
        reason = "it has a .tflite network, which ONNX Runtime does not run"
    elif spec.task in _UNSUPPORTED_OUTPUTS and capabilities.nms != "none":
        reason = f"its {_UNSUPPORTED_OUTPUTS[spec.task]} would be lost"
    else:
        reason = "it is not a detector of boxes"
    exportable_names = [name for name, candidate in MODEL_SPECS.items() if _get_capabilities(candidate).supports_export]
    raise UsageError(
        f"{spec.name} cannot be exported as a page or a decoded graph: {reason}. These can: "
        f"{', '.join(exportable_names)}, a model trained with the task detect, and an Ultralytics export of that task."
    )


def _serialize_detector(model: Model) -> tuple[ExportMetadata, bytes]:
    """Return the metadata of the decoded graph, and the ONNX file that includes it."""
    _check_exportable(model.spec)
    if model.options.mirrored or not model.is_single_pass:
        raise UsageError("An export supports threshold, iou, only and size, but not tile, then or mirrored.")
    try:
        graph = build_detector_graph(model)
    except RuntimeError as error:  # ONNX's version converter could not upgrade an old opset.
        raise ModelError(
            f"{model.spec.name} cannot be exported ({error}). Convert it to ONNX again with opset=18."
        ) from error
    metadata = _build_export_metadata(model)
    helper.set_model_props(graph, {EXPORT_METADATA_KEY: metadata.to_json()})
    return metadata, graph.SerializeToString()


def _build_export_metadata(model: Model) -> ExportMetadata:
    spec = model.spec
    options = model.options
    metadata = ExportMetadata(
        name=spec.name,
        task=spec.task,
        classes=get_exported_classes(model),
        threshold=float(options.threshold),
        license=spec.license,
        credit="",
        size=options.size,
        iou=options.iou and float(options.iou),
        skeleton=spec.skeleton,
        training_image_size=spec.training_image_size,
    )
    return _add_provenance(metadata, spec, model.files["network"])


def _add_provenance(metadata: ExportMetadata, spec: ModelSpec, network_path: Path) -> ExportMetadata:
    """Return `metadata` with the credit for the weights. A re-export also keeps its original name and `iou`."""
    if attribution := get_predictor_class(spec).attribution:
        return replace(metadata, credit=f"{attribution} Published at {spec.weights['network'].url}")

    content = read_model_file(network_path)
    if trained_model := read_model_metadata(network_path, content):
        base_name = trained_model[0].initial_weights
        authors = get_predictor_class(MODEL_SPECS[base_name]).attribution if base_name in MODEL_SPECS else ""
        # This text is part of the file's bytes, which must equal an existing export's for it to be written again.
        credit = f"Trained with lookonce. The licence is that of its start: {base_name}. {authors}"
        return replace(metadata, credit=credit)
    if previous_export := read_export_metadata(network_path, content):
        original = previous_export[0]
        return replace(metadata, name=original.name, credit=original.credit, iou=original.iou)
    return replace(metadata, credit="Exported with Ultralytics.")
