"""Builds boxes and results for tests."""

import numpy as np

import lookonce as lo
from lookonce.attributes.estimators import add_attributes
from lookonce.geometry.masks import Mask
from lookonce.structures.attributes import ATTRIBUTE_DTYPES, BLENDSHAPES, make_attribute_column
from lookonce.structures.skeletons import COCO_17, HAND, Skeleton

MOUSE_SKELETON = Skeleton("mouse", ("snout", "left_ear", "right_ear"), ((0, 1), (0, 2)), ((1, 2),))


def make_random_boxes(rng, count):
    top_left = rng.uniform(-50, 100, (count, 2))
    return np.hstack([top_left, top_left + rng.uniform(1, 80, (count, 2))])


def make_box_result(names=("cat", "dog", "cat"), **fields):
    """Return a 40x30 result with up to three boxes side by side."""
    boxes = [[10 * index, 5, 10 * index + 8, 25] for index in range(len(names))]
    return lo.Found(width=40, height=30, names=names, scores=[0.9, 0.8, 0.4][: len(names)], boxes=boxes, **fields)


def make_random_result(seed, row_count):
    """Return a 40x30 result with every column, two skeletons and some unknown values."""
    rng = np.random.default_rng(seed)
    names = rng.choice(["hand", "mouse", 'cup, "é"\n'], row_count)
    point_counts = np.array([{"hand": 21, "mouse": 3}.get(name, 0) for name in names])
    has_point = np.arange(21) < point_counts[:, None]
    one_or_nan = np.where(has_point & (rng.random((row_count, 21)) > 0.1), 1, np.nan)
    blendshapes = [dict(zip(BLENDSHAPES, rng.random(52), strict=True)) if rng.random() > 0.3 else None for _ in names]
    return lo.Found(
        width=40,
        height=30,
        model="test",
        names=names,
        scores=rng.random(row_count),
        boxes=rng.random((row_count, 4)) * 10 + (0, 0, 10, 10),
        ids=rng.integers(-1, 5, row_count),
        points=rng.random((row_count, 21, 2)) * 30 * one_or_nan[..., None],
        point_scores=rng.random((row_count, 21)) * one_or_nan,
        points_3d=rng.random((row_count, 21, 3)) * one_or_nan[..., None],
        corners=rng.random((row_count, 4, 2)) * 30,
        masks=[Mask.from_array(rng.random((30, 40)) > 0.9) if rng.random() > 0.3 else None for _ in names],
        owners=rng.integers(-1, max(row_count, 1), row_count),
        readings={
            "side": make_attribute_column("side", rng.choice(np.array(["left", "right", None]), row_count)),
            "matrix": rng.random((row_count, 4, 4)),
            "blendshapes": make_attribute_column("blendshapes", blendshapes),
        },
        skeletons={"hand": HAND, "mouse": MOUSE_SKELETON},
    )


def make_people_result():
    """Return a 40x30 result with two people and a hand that belongs to the first."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 30, (3, 21, 2)).round(3)
    points[[0, 2], 17:] = np.nan
    return lo.Found(
        width=40,
        height=30,
        model="test",
        names=["person", "hand", "person"],
        scores=[0.9, 0.8, 0.7],
        boxes=[[1, 2, 10, 20], [5, 5, 9, 9], [20, 2, 30, 20]],
        ids=[4, -1, 2],
        owners=[-1, 0, -1],
        points=points,
        corners=rng.uniform(0, 30, (3, 4, 2)).round(3),
        masks=[Mask.from_array(rng.random((30, 40)) > 0.7) for _ in range(3)],
        skeletons={"person": COCO_17, "hand": HAND},
        readings={
            "hands_up": np.array([True, None, False], object),
            "side": np.array([None, "left", None], object),
            "angles": np.full(3, 90.0, ATTRIBUTE_DTYPES["angles"]),
        },
    )


def make_keypoint_row(skeleton, points, point_scores=None, **fields):
    """Return the row of one instance with `points`, with the attributes that follow from them."""
    if point_scores is None:
        point_scores = np.ones(len(skeleton))
    result = make_box_result(["a"], points=[points], point_scores=[point_scores], skeletons={"a": skeleton}, **fields)
    return add_attributes(result)[0]
