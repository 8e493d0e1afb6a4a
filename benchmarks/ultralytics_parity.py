"""Compare lookonce with Ultralytics' own predictor on the same ONNX exports. docs/benchmarks.md has the results.

    python benchmarks/ultralytics_parity.py --peer PEER_PYTHON --shared DIRECTORY [--keep DIRECTORY] [NAME...]

Exits with status 1 if any result differs.
"""

import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from arguments import add_shared_argument, create_parser, resolve_path
from peer import PeerProcess
from PIL import Image

import lookonce as lo
from lookonce.geometry.boxes import box_area, clip_boxes


@dataclass(frozen=True)
class ExportCase:
    architecture: str
    export_options: dict = field(default_factory=dict)
    #: In lookonce's spelling.
    inference_options: dict = field(default_factory=dict)


EXPORT_CASES = {
    "v8": ExportCase("yolov8n"),
    "11-dynamic": ExportCase("yolo11n", {"dynamic": True}),
    "11-dynamic-resized": ExportCase("yolo11n", {"dynamic": True}, {"size": 416, "iou": 0.4}),
    "11-dynamic-oblong": ExportCase("yolo11n", {"dynamic": True, "imgsz": [256, 384]}),
    "11-nms": ExportCase("yolo11n", {"nms": True}),
    "11-nms-batch": ExportCase("yolo11n", {"nms": True, "dynamic": True, "batch": 2, "conf": 0.3, "simplify": False}),
    "11-half": ExportCase("yolo11n", {"quantize": 16}),
    "26": ExportCase("yolo26n"),
    "26-end-to-end": ExportCase("yolo26n", {"nms": False}),
    "26-end-to-end-dynamic": ExportCase("yolo26n", {"nms": False, "dynamic": True}),
    "v8-seg": ExportCase("yolov8n-seg"),
    "11-seg-nms": ExportCase("yolo11n-seg", {"nms": True}),
    "26-seg-end-to-end-dynamic": ExportCase("yolo26n-seg", {"nms": False, "dynamic": True}),
    "v8-pose-oblong-batch": ExportCase("yolov8n-pose", {"imgsz": [256, 320], "batch": 2}),
    "11-pose-nms": ExportCase("yolo11n-pose", {"nms": True}),
    "26-pose-dynamic": ExportCase("yolo26n-pose", {"dynamic": True}),
    "26-pose-end-to-end": ExportCase("yolo26n-pose", {"nms": False}),
    "v8-obb-nms": ExportCase("yolov8n-obb", {"nms": True}),
    "11-obb-dynamic": ExportCase("yolo11n-obb", {"dynamic": True}),
    "26-obb": ExportCase("yolo26n-obb"),
    "26-obb-end-to-end": ExportCase("yolo26n-obb", {"nms": False}),
    "v8-cls": ExportCase("yolov8n-cls", {"imgsz": 224}),
    "26-cls-dynamic": ExportCase("yolo26n-cls", {"imgsz": 224, "dynamic": True}),
}
DEFAULT_EXPORT_SIZE = 320
IMAGE_SIZES = [(640, 480), (333, 500), (1280, 533), (211, 901), (37, 23), (320, 320)]
#: Ultralytics returns masks at the network's scale, so they are compared on images that already have that scale.
MASK_IMAGE_SIZES = [(320, 240), (213, 320), (320, 131), (75, 320), (320, 37), (320, 320)]
SCORE_THRESHOLD = 0.25
MAX_PIXEL_ERROR = 0.02
MAX_SCORE_ERROR = 0.001
MIN_MASK_IOU = 0.999


class ResultDifferences:
    """Accumulates the differences between the results of lookonce and those of Ultralytics."""

    def __init__(self):
        self.row_count = 0
        self.peer_row_count = 0
        self.pixel_errors = [0.0]
        self.score_errors = [0.0]
        self.mask_intersection = 0
        self.mask_union = 0

    @property
    def is_within_tolerance(self):
        return (
            self.row_count == self.peer_row_count > 0
            and max(self.pixel_errors) <= MAX_PIXEL_ERROR
            and max(self.score_errors) <= MAX_SCORE_ERROR
            and self.mask_intersection >= MIN_MASK_IOU * self.mask_union
        )

    def add_image(self, result, peer_columns):
        columns = {name: np.asarray(column) for name, column in peer_columns.items()}
        if "boxes" in columns:
            # Ultralytics also returns instances that lie entirely in the letterbox padding.
            columns["boxes"] = clip_boxes(columns["boxes"], result.width, result.height)
            is_visible = columns["masks"].any(axis=(1, 2)) if "masks" in columns else box_area(columns["boxes"]) > 0
            columns = {name: column[is_visible] for name, column in columns.items()}
            # It drops a score that equals the threshold, which happens in half precision.
            result = result[result.scores != SCORE_THRESHOLD]
        self.row_count += len(result)
        self.peer_row_count += len(columns["names"])
        for index in range(len(columns["names"])):
            self._add_row(result, {name: column[index] for name, column in columns.items()})

    def format_summary(self):
        summary = (
            f"{self.row_count} rows for {self.peer_row_count},"
            f" within {max(self.pixel_errors):.4f} px and {max(self.score_errors):.6f} in score"
        )
        if self.mask_union:
            summary += f", mask IoU {self.mask_intersection / self.mask_union:.4f}"
        return summary

    def _add_row(self, result, expected):
        """Compare the peer's row `expected` with the most similar row of the same class in `result`."""
        box_errors = np.abs(result.boxes - expected.get("boxes", result.boxes)).max(axis=1, initial=0)
        score_errors = np.abs(result.scores - expected["scores"])
        costs = np.where(result.names == expected["names"], box_errors + score_errors, np.inf)
        if not np.isfinite(costs).any():
            self.pixel_errors.append(np.inf)
            return
        index = int(costs.argmin())
        row = result[index]
        self.pixel_errors.append(box_errors[index])
        self.score_errors.append(score_errors[index])
        if "corners" in expected:
            self.pixel_errors.append(np.abs(row.corners - expected["corners"]).max())
        if "points" in expected:
            # Ultralytics clips keypoints to the image.
            points = row.points.clip(0, (result.width, result.height))
            self.pixel_errors.append(np.abs(points - expected["points"][:, :2]).max())
            point_score_errors = np.abs(row.point_scores - expected["points"][:, 2])
            self.score_errors.append(point_score_errors.max(where=row.point_scores > 0, initial=0))
        if "masks" in expected:
            mask = np.unpackbits(expected["masks"], axis=-1, count=result.width) > 0
            self.mask_intersection += (mask & row.mask).sum()
            self.mask_union += (mask | row.mask).sum()


def get_image_path(directory, size):
    width, height = size
    return str(directory / f"{width}x{height}.png")


def write_test_images(source_paths, directory):
    for sizes in (IMAGE_SIZES, MASK_IMAGE_SIZES):
        for source_path, size in zip(source_paths, sizes, strict=True):
            Image.open(source_path).convert("RGB").resize(size).save(get_image_path(directory, size))


def compare_export(peer, name, directory, calibration_paths):
    case = EXPORT_CASES[name]
    filename = f"{name}.onnx"
    export_options = {"imgsz": DEFAULT_EXPORT_SIZE} | case.export_options
    # Without `imgsz`, Ultralytics runs a dynamic export at 640, whatever size it was exported for.
    peer_options = {"imgsz": export_options["imgsz"], "batch": export_options.get("batch", 1)}
    peer_options |= {"imgsz" if key == "size" else key: value for key, value in case.inference_options.items()}
    sizes = MASK_IMAGE_SIZES if case.architecture.endswith("-seg") else IMAGE_SIZES
    image_paths = [get_image_path(directory, size) for size in sizes]

    peer.call("export_model", case.architecture, export_options, filename, calibration_paths)
    peer_predictions = peer.call("predict_images", filename, image_paths, peer_options)["predictions"]
    model = lo.load(directory / filename, **case.inference_options)
    differences = ResultDifferences()
    for path, peer_columns in zip(image_paths, peer_predictions, strict=True):
        differences.add_image(model(path), peer_columns)
    return differences


def main():
    parser = create_parser(__doc__)
    parser.add_argument("names", nargs="*", choices=list(EXPORT_CASES), metavar="NAME", help="any of: %(choices)s")
    parser.add_argument(
        "--peer", required=True, metavar="PYTHON", help="interpreter with ultralytics, onnxruntime, onnxslim"
    )
    add_shared_argument(parser)
    parser.add_argument("--keep", type=resolve_path, metavar="DIRECTORY", help="cache the exports in this directory")
    arguments = parser.parse_args()
    source_paths = [str(path) for path in sorted(arguments.shared.glob("data/coco-val2017/**/*.jpg"))[:6]]
    all_match = True
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = arguments.keep or Path(temp_directory)
        directory.mkdir(parents=True, exist_ok=True)
        write_test_images(source_paths, directory)
        with PeerProcess(arguments.peer, "peers.ultralytics_jobs", directory) as peer:
            for name in arguments.names or EXPORT_CASES:
                differences = compare_export(peer, name, directory, source_paths)
                status = "same   " if differences.is_within_tolerance else "DIFFERS"
                print(f"{status} {name}: {differences.format_summary()}", flush=True)
                all_match &= differences.is_within_tolerance
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())
