import numpy as np
import pytest

import lookonce as lo
from lookonce.structures.skeletons import FACE_MESH, HAND, POSE
from lookonce.visualization.labels import LabelPlacer
from lookonce.visualization.primitives import get_palette_color

BACKGROUND = 90


@pytest.fixture
def drawn_labels(monkeypatch):
    """The texts of the labels that are drawn during the test."""
    texts = []
    draw_label = LabelPlacer.draw_label

    def record_label(placer, text, color, positions):
        was_drawn = draw_label(placer, text, color, positions)
        if was_drawn:
            texts.append(text)
        return was_drawn

    monkeypatch.setattr(LabelPlacer, "draw_label", record_label)
    return texts


def draw_on_gray(width, height, attributes=None, **columns):
    """Draw a result, by default of one person, on a gray image, and return the (H, W, 3) array."""
    readings = {name: np.array(values, object) for name, values in (attributes or {}).items()}
    columns = {"names": ["person"], "scores": [0.9]} | columns
    result = lo.Found(width=width, height=height, readings=readings, **columns)
    return np.asarray(lo.draw(np.full((height, width), BACKGROUND, np.uint8), result)).astype(int)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"gesture": ["open_palm"], "side": ["left"]}, "left person 90%, open palm"),
        (
            {"facing": ["left"], "eyes": ["closed"], "hands_up": [True]},
            "person 90%, facing left, eyes closed, hands up",
        ),
        ({"facing": [None], "eyes": ["open"], "hands_up": [False], "gesture": [None]}, "person 90%"),
    ],
)
def test_label_shows_known_attributes(drawn_labels, attributes, expected):
    draw_on_gray(640, 480, attributes, boxes=[[20, 100, 300, 400]])
    assert drawn_labels == [expected]


def test_parts_have_owner_color_and_no_box_or_name(drawn_labels):
    points = np.full((3, 478, 2), np.nan)
    points[1, :21] = np.linspace((300, 200), (340, 240), 21)

    image = draw_on_gray(
        640,
        480,
        {"gesture": [None, "fist", None], "eyes": [None, None, "closed"]},
        names=["person", "hand", "face"],
        scores=[0.9] * 3,
        boxes=[[100, 50, 400, 450], [300, 200, 340, 240], [200, 70, 260, 140]],
        points=points,
        owners=[-1, 0, 0],
        skeletons={"person": POSE, "hand": HAND, "face": FACE_MESH},
    )

    assert drawn_labels == ["person 90%, eyes closed", "fist"]
    assert np.abs(image[220, 320] - get_palette_color(1)).max() < 40
    assert (image[60:150, 190:270] == BACKGROUND).all()
    assert (image[230, 300] == BACKGROUND).all()


def test_interpolated_row_is_translucent():
    def measure_edge_contrast(is_filled):
        image = draw_on_gray(160, 120, {"filled": [is_filled]}, boxes=[[20, 40, 40, 100]])
        return np.abs(image[70, 20] - BACKGROUND).sum()

    assert 0 < measure_edge_contrast(True) < 0.6 * measure_edge_contrast(False)


def test_classification_rows_are_listed_in_top_left_corner(drawn_labels):
    image = draw_on_gray(
        160, 120, names=["tabby", "lynx", "fox"], scores=[0.8, 0.1, 0.05], boxes=[[0, 0, 160, 120]] * 3
    )

    assert drawn_labels == ["tabby 80%", "lynx 10%", "fox 5%"]
    assert (image[60:] == BACKGROUND).all()
    assert (image[:, 100:] == BACKGROUND).all()
