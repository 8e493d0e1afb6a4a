"""`lookonce.ops`, checked against `torchvision.ops`."""

from itertools import product

import numpy as np
import pytest

import lookonce as lo
from tests.support.results import make_random_boxes

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")


@pytest.fixture(scope="module")
def call_torchvision():
    torch = pytest.importorskip("torch")
    torchvision = pytest.importorskip("torchvision")

    def call(name, *arguments):
        tensors = [torch.from_numpy(value) if isinstance(value, np.ndarray) else value for value in arguments]
        return getattr(torchvision.ops, name)(*tensors).numpy()

    return call


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


def test_box_iou_matches_torchvision(rng, call_torchvision):
    boxes1 = make_random_boxes(rng, 9)
    boxes2 = make_random_boxes(rng, 7)
    assert lo.ops.box_iou(boxes1, boxes2) == pytest.approx(call_torchvision("box_iou", boxes1, boxes2))


def test_box_area_matches_torchvision(rng, call_torchvision):
    boxes = make_random_boxes(rng, 9)
    assert lo.ops.box_area(boxes) == pytest.approx(call_torchvision("box_area", boxes))


@pytest.mark.parametrize(("in_fmt", "out_fmt"), list(product(BOX_FORMATS, BOX_FORMATS)))
def test_box_convert_matches_torchvision(in_fmt, out_fmt, call_torchvision):
    boxes = make_random_boxes(np.random.default_rng(0), 9)
    expected = call_torchvision("box_convert", boxes, in_fmt, out_fmt)
    assert lo.ops.box_convert(boxes, in_fmt, out_fmt) == pytest.approx(expected)


@pytest.mark.parametrize("iou_threshold", [0, 0.4, 1])
def test_nms_matches_torchvision_on_logits_and_empty_boxes(rng, iou_threshold, call_torchvision):
    boxes = make_random_boxes(rng, 150)
    boxes[:5, 2:] = boxes[:5, :2]
    logits = rng.normal(size=150)
    expected = call_torchvision("nms", boxes, logits, iou_threshold)
    assert lo.ops.nms(boxes, logits, iou_threshold).tolist() == expected.tolist()


def test_nms_with_classes_suppresses_only_within_class():
    boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11]]
    assert lo.ops.nms(boxes, [0.7, 0.9, 0.8], 0.5, classes=["cat", "cat", "dog"]).tolist() == [1, 2]


def test_empty_input_gives_empty_output():
    assert lo.ops.box_iou([], [[0, 0, 1, 1]]).shape == (0, 1)
    assert lo.ops.nms([], [], 0.5).shape == (0,)
    assert lo.ops.box_convert([], "xywh", "xyxy").shape == (0, 4)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("box_iou", ([0, 0, 1, 1], [[0, 0, 1, 1]]), r"boxes1 must have shape \(N, 4\), got \(4,\)"),
        ("box_iou", ([[0, 0, 1, 1]], [[50, 50, 10, 10]]), r"boxes2\[0\] must be x1, y1, x2, y2"),
        ("nms", ([[0, 0, 1, 1]], [1, 2], 0.5), r"scores must have shape \(1,\)"),
        ("nms", ([[0, 0, 1, 1]], [np.nan], 0.5), "NaN"),
        ("nms", ([[0, 0, 1, 1]], [1], 50), "iou_threshold must be between 0 and 1, got 50"),
        ("box_convert", ([[0, 0, 1, 1]], "xyxy", "cxywh"), "Did you mean 'cxcywh'"),
    ],
)
def test_invalid_argument_is_rejected(name, arguments, message):
    with pytest.raises(lo.UsageError, match=message):
        getattr(lo.ops, name)(*arguments)
