import cv2
import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.geometry.boxes import box_intersection_area, box_iou, points_to_boxes
from lookonce.geometry.masks import Mask
from lookonce.geometry.rotated_boxes import rotated_box_iou
from lookonce.models.base import Predictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.postprocessing import get_mask_box
from lookonce.registry.specs import ModelSpec
from lookonce.structures.skeletons import Skeleton
from tests.support.command import run_command
from tests.support.media import load_photo


class SyntheticPredictor(Predictor):
    """A predictor without networks, whose subclasses implement `predict_columns`."""

    classes = ("blob",)
    skeleton = None

    def __init__(self):
        super().__init__(
            ModelSpec("synthetic", {}, "", "", "", self.classes, 0.1, None, 100, skeleton=self.skeleton), {}
        )

    def get_sessions(self, options):
        return []

    def predict_batch(self, images, options):
        results = [self.create_result(*image.shape[1::-1], **self.predict_columns(image)) for image in images]
        return [result[result.scores >= options.threshold] for result in results]


class BlobSegmenter(SyntheticPredictor):
    """Segments each nonzero red level exactly, but nothing in an image that is larger than `max_image_size`."""

    skeleton = Skeleton("center", ("center",))

    def __init__(self, max_image_size=10_000):
        super().__init__()
        self.max_image_size = max_image_size

    def predict_columns(self, image):
        is_in_range = max(image.shape) <= self.max_image_size
        levels = np.flatnonzero(np.bincount(image[..., 0].ravel())[1:]) + 1 if is_in_range else []
        masks = [Mask.from_array(image[..., 0] == level) for level in levels]
        pixel_centers = [np.argwhere(mask.crop)[:, ::-1] + (mask.left + 0.5, mask.top + 0.5) for mask in masks]
        return {
            "names": ["blob"] * len(masks),
            "scores": [0.9] * len(masks),
            "boxes": [points_to_boxes(centers) + np.array([-0.5, -0.5, 0.5, 0.5]) for centers in pixel_centers],
            "corners": [cv2.boxPoints(cv2.minAreaRect(centers.astype(np.float32))) for centers in pixel_centers],
            "points": [centers.mean(axis=0, keepdims=True) for centers in pixel_centers],
            "masks": masks,
        }


class CoverageClassifier(SyntheticPredictor):
    """The score is the fraction of the image that is not black."""

    @classmethod
    def get_capabilities(cls, spec):
        return Capabilities(output_type="class_scores", nms="none")

    def predict_columns(self, image):
        return {"names": ["blob"], "scores": [image.any(axis=2).mean()], "boxes": [(0, 0, *image.shape[1::-1])]}


class BrightnessSegmenter(SyntheticPredictor):
    """A semantic segmenter that distinguishes bright from dark only in small images."""

    classes = ("dark", "bright")

    @classmethod
    def get_capabilities(cls, spec):
        return Capabilities(output_type="semantic", nms="none")

    def predict_columns(self, image):
        is_bright = (image[..., 0] > 0) & (max(image.shape) < 300)
        regions = {"dark": ~is_bright, "bright": is_bright}
        masks = {name: Mask.from_array(region) for name, region in regions.items() if region.any()}
        boxes = [get_mask_box(mask) for mask in masks.values()]
        return {"names": list(masks), "scores": [0.9] * len(masks), "boxes": boxes, "masks": list(masks.values())}


def predict(predictor, image, **options):
    return lo.Model.from_predictor(predictor)(image, color="rgb", **options)


def draw_blobs(boxes):
    image = np.zeros((700, 900, 3), np.uint8)
    for level, (left, top, right, bottom) in enumerate(boxes, start=1):
        image[top:bottom, left:right] = level
    return image


def assert_same_rows(result, expected):
    assert len(result) == len(expected)
    result = result[[result.masks.tolist().index(mask) for mask in expected.masks]]
    np.testing.assert_array_equal(result.boxes, expected.boxes)
    np.testing.assert_allclose(result.points, expected.points, atol=0.01)
    assert (rotated_box_iou(result.corners, expected.corners).diagonal() > 0.99).all()


@pytest.mark.parametrize("seed", range(6))
def test_each_object_appears_once_with_all_columns(seed):
    rng = np.random.default_rng(seed)
    boxes = np.zeros((0, 4), int)
    for _ in range(60):
        corner = rng.integers(0, (880, 680))
        max_size = 260 if len(boxes) < 4 else 40
        box = np.array([[*corner, *np.minimum(corner + rng.integers(8, max_size, 2), (900, 700))]])
        if not box_intersection_area(box, boxes).any():
            boxes = np.vstack([boxes, box])
    image = draw_blobs(boxes)
    expected = predict(BlobSegmenter(), image)
    assert_same_rows(predict(BlobSegmenter(max_image_size=450), image, tile=200), expected)
    assert_same_rows(predict(BlobSegmenter(), image, tile=(150, 300)), expected)


def test_nested_and_crossing_objects_are_not_merged():
    image = draw_blobs([(100, 100, 500, 500), (130, 130, 470, 470), (180, 180, 230, 230), (290, 290, 310, 310)])
    for index in range(4):  # Diagonal lines, whose axis-aligned boxes nearly coincide.
        cv2.line(image, (560 + 12 * index, 100), (700 + 12 * index, 240), (10 + index,) * 3, 5)
    assert_same_rows(predict(BlobSegmenter(), image, tile=200), predict(BlobSegmenter(), image))


def test_object_larger_than_any_window_is_stitched():
    image = draw_blobs([(40, 330, 860, 360)])
    (expected,) = predict(BlobSegmenter(), image)
    (row,) = predict(BlobSegmenter(max_image_size=200), image, tile=200)
    assert row.mask == expected.mask
    np.testing.assert_array_equal(row.box, expected.box)
    assert rotated_box_iou(row.corners[None], expected.corners[None]) > 0.99


def test_classifier_becomes_sliding_window_detector():
    boxes = np.array([(100, 150, 200, 250), (500, 300, 700, 500)])
    assert predict(CoverageClassifier(), draw_blobs(boxes[:1]), tile=True).boxes.tolist() == boxes[:1].tolist()
    result = predict(CoverageClassifier(), draw_blobs(boxes), tile=200)
    assert len(result) == 2
    assert box_intersection_area(boxes, result.boxes).max(axis=1).tolist() == [100**2, 200**2]


def test_semantic_result_has_one_row_per_class_and_one_class_per_pixel():
    image = draw_blobs([(10, 10, 60, 60), (500, 300, 880, 690)])
    result = predict(BrightnessSegmenter(), image, tile=200)
    masks = {row.name: row.mask for row in result}
    assert len(result) == 2
    assert np.array_equal(masks["bright"], image[..., 0] > 0)
    assert np.array_equal(masks["dark"], image[..., 0] == 0)


def test_iou_is_rejected_where_merging_would_ignore_it():
    with pytest.raises(lo.UsageError, match="takes no iou"):
        lo.Model.from_predictor(BrightnessSegmenter()).using(tile=200, iou=0.5)


@pytest.mark.parametrize("tile", [None, 640])
def test_400_faces_give_400_rows(load_model, tile):
    face = cv2.resize(load_photo()[30:230, 125:325], (60, 60), interpolation=cv2.INTER_AREA)
    result = load_model("yunet")(np.tile(face, (20, 20, 1)), color="rgb", tile=tile)
    grid_positions = (result.boxes[:, :2] + result.boxes[:, 2:]) // 120
    assert len(result) == len(np.unique(grid_positions, axis=0)) == 400


def test_landmarks_are_translated_and_head_matrix_is_nan(load_model):
    model = load_model("face-mesh-v2")
    face = load_photo()[:256, 100:356]
    image = np.zeros((1200, 1600, 3), np.uint8)
    image[800:1056, 1200:1456] = face
    (expected,) = model(face, color="rgb")
    result = model(image, color="rgb", tile=400)
    assert not model(image, color="rgb")
    assert len(result) == 1
    assert np.linalg.norm(result.points[0] - (1200, 800) - expected.points, axis=1).mean() < 1.5
    assert result["matrix"].shape == (1, 4, 4)
    assert np.isnan(result["matrix"]).all()


def test_parts_keep_their_owners(load_model):
    padded_person = np.pad(load_photo(width=400), ((0, 0), (150, 150), (0, 0)))
    result = load_model("people-movenet", only="person,face")(np.tile(padded_person, (1, 2, 1)), color="rgb", tile=700)
    is_face = result.names == "face"
    assert result.counts() == {"person": 2, "face": 2}
    assert ((result.boxes[is_face, 0] > 700) == (result.boxes[result.owners[is_face], 0] > 700)).all()


def test_tiling_recovers_objects_of_photo_mosaic(load_model, shared_data):
    model = load_model("yolox-nano")
    mosaic = np.zeros((1920, 2560, 3), np.uint8)
    expected_boxes = []
    for index, path in enumerate(sorted((shared_data / "coco-val2017/val2017").iterdir())[:12]):
        photo = load_photo(path)
        left = index % 4 * 640
        top = index // 4 * 640
        mosaic[top : top + photo.shape[0], left : left + photo.shape[1]] = photo
        expected_boxes.append(model(path, threshold=0.6).boxes + (left, top) * 2)

    def compute_recall(tile):
        ious = box_iou(np.vstack(expected_boxes), model(mosaic, color="rgb", tile=tile).boxes)
        return (ious > 0.5).any(axis=1).mean()

    assert compute_recall(None) < 0.5
    assert compute_recall(True) > 0.8


@pytest.mark.parametrize("arguments", ["--tile 640.png", "640.png --tile", "--tile 200,400 640.png"])
def test_command_distinguishes_tile_sizes_from_source(arguments, load_model, tmp_path):
    load_model("yunet")
    Image.fromarray(load_photo()).save(tmp_path / "640.png")
    assert "1 face" in run_command("find", "yunet", *arguments.split(), cwd=tmp_path).stderr
