import lookonce as lo
from lookonce.training.tasks.label_statistics import select_crop_size, select_input_size


def test_crop_contains_large_class_beside_small_class():
    boxes = [[0, 0, 1500, 1400], *[[10, 10, 50, 50]] * 30]
    annotations = [lo.Found(width=2000, height=1500, names=["board"] + ["screw"] * 30, scores=[1] * 31, boxes=boxes)]
    input_size = select_input_size(annotations, "detect", 2000)
    assert 0.75 * input_size <= select_crop_size(annotations, input_size) <= 576
