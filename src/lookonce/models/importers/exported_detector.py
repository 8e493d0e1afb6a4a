"""A detector that `lookonce export` wrote: one graph from an image and a threshold to final rows, with metadata."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lookonce.errors import ModelError
from lookonce.geometry.arrays import Array, ImageSource
from lookonce.models.base import NetworkInput, NetworkPredictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.model_files import ONNX_MAGIC, format_versioned_name, read_verified_network
from lookonce.models.onnx_files import read_graph
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import compute_in_image_scores, warn_once
from lookonce.models.preprocessing import materialize_image
from lookonce.registry.specs import ModelSpec, WeightsFile
from lookonce.structures.found import Found
from lookonce.structures.serialization import skeleton_from_json, skeleton_to_json
from lookonce.structures.skeletons import Skeleton
from lookonce.system.filesystem import format_path

if TYPE_CHECKING:
    from lookonce.models.tracing.box_ops import TracedDetections
    from lookonce.models.tracing.context import ExportContext

_FORMAT_VERSION = 1
#: The key of the serialized `ExportMetadata` in the ONNX file's metadata.
EXPORT_METADATA_KEY = "lookonce-detector"
#: An output of the networks with a fixed number of rows: true if the image may contain more objects than that.
CROWDED_OUTPUT = "crowded"


@dataclass(frozen=True)
class ExportMetadata:
    """The description of an exported detector. Its JSON form is stored in the ONNX file and read by the web page.

    Attributes:
        name: The versioned name of the model that was exported.
        task: The `task` of its spec.
        classes: The name of each class index that the graph outputs.
        threshold: The default value of the graph's threshold input.
        license: The license of the weights.
        credit: The authors of the weights, and where they were published.
        size: The input size that is built into the graph.
        iou: The NMS threshold that is built into the graph, or None if it has no NMS.
        skeleton: The skeleton of the output `points`, if the graph has that output.
        training_image_size: The field of the same name in the spec.
    """

    name: str
    task: str
    classes: tuple[str, ...]
    threshold: float
    license: str
    credit: str
    size: int
    iou: float | None
    skeleton: Skeleton | None = None
    training_image_size: int = 0

    def to_json(self) -> str:
        """Serialize in the current format version. The keys are a stored format, independent of the field names."""
        return json.dumps(
            {
                "version": _FORMAT_VERSION,
                "name": self.name,
                "task": self.task,
                "classes": self.classes,
                "threshold": self.threshold,
                "licence": self.license,
                "credit": self.credit,
                "size": self.size,
                "iou": self.iou,
                "skeleton": skeleton_to_json(self.skeleton) if self.skeleton else None,
                "picture_side": self.training_image_size,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> ExportMetadata:
        """Parse the output of `to_json`.

        Raises:
            ValueError: If `text` is not JSON, or is in a newer format version.
            KeyError: If a required key is missing.
        """
        document = json.loads(text)
        version = document["version"]
        if version > _FORMAT_VERSION:
            raise ValueError(f"it is in format version {version}, which needs a newer lookonce")
        return cls(
            name=document["name"],
            task=document["task"],
            classes=tuple(map(str, document["classes"])),
            threshold=document["threshold"],
            license=document["licence"],
            credit=document["credit"],
            size=document["size"],
            iou=document["iou"],
            skeleton=skeleton_from_json(document["skeleton"]) if document["skeleton"] else None,
            training_image_size=document.get("picture_side", 0),
        )

    def to_spec(self, weights: WeightsFile) -> ModelSpec:
        """Return the spec of the exported file that `weights` describes."""
        return ModelSpec(
            format_versioned_name(weights),
            {"network": weights},
            task=self.task,
            family="exported",
            license=self.license,
            classes=self.classes,
            threshold=self.threshold,
            iou=None,
            input_size=self.size,
            skeleton=self.skeleton,
            training_image_size=self.training_image_size,
        )


def read_export_metadata(path: Path, content: bytes) -> tuple[ExportMetadata, WeightsFile] | None:
    """Return the metadata and the checksum of an exported detector, or None if `content` is any other file.

    Raises:
        ModelError: If the file is damaged, or its metadata is malformed or in a newer format version.
    """
    if not content.startswith(ONNX_MAGIC) or EXPORT_METADATA_KEY.encode() not in content:
        return None
    model, weights = read_graph(path, content)
    for entry in model.metadata_props:
        if entry.key == EXPORT_METADATA_KEY:
            try:
                return ExportMetadata.from_json(entry.value), weights
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise ModelError(f"{format_path(path)} cannot be used: {error}") from error
    return None


class ExportedDetector(NetworkPredictor):
    """The graph takes an image of any size and a threshold, and outputs final rows."""

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        from lookonce.backends.onnx_runtime import OnnxSession  # Reading the metadata needs no runtime.

        super().__init__(spec, files, OnnxSession(read_verified_network(spec, files)))

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(nms="in_graph", supports_gpu=True, supports_export=True)

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        tensors = (materialize_image(image), np.array(options.threshold, np.float32))
        return NetworkInput(tensors, image.shape[1], image.shape[0])

    def postprocess(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Found:
        _, width, height, _ = network_input
        boxes, scores, classes, *optional_outputs = outputs
        columns = {"names": self.class_names[classes], "scores": scores, "boxes": boxes}
        if self.spec.skeleton:
            columns["points"] = optional_outputs.pop(0)
            columns["point_scores"] = compute_in_image_scores(columns["points"], width, height)
        if any(optional_outputs):  # Only `CROWDED_OUTPUT` can remain.
            warn_once(
                f"{self.name} outputs a fixed maximum number of objects for an image. "
                "An image is close to that limit, so some may be missing."
            )
        result = self.create_result(width, height, **columns)
        return result if options.only is None else result[np.isin(result.names, options.only)]

    def trace_decoder(self, context: ExportContext) -> TracedDetections:
        from lookonce.models.tracing.box_ops import TracedDetections

        outputs = context.inline_network(self.files["network"], context.image, context.threshold)
        if CROWDED_OUTPUT in outputs:
            context.is_crowded = outputs[CROWDED_OUTPUT].astype(bool)
        classes = outputs["classes"].astype(np.int64)
        detections = TracedDetections(outputs["boxes"], outputs["scores"], classes, outputs.get("points"))
        return context.filter_detections(detections, self.class_names)
