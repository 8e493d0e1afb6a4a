"""Drawing of boxes, masks, skeletons and labels, scaled to the image and to each instance."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import cv2
import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageArray
from lookonce.geometry.masks import Mask
from lookonce.structures.class_names import COCO_IDS_BY_NAME
from lookonce.structures.found import Found, Row
from lookonce.structures.skeletons import Skeleton
from lookonce.visualization.heatmap import draw_heatmap
from lookonce.visualization.labels import LabelPlacer
from lookonce.visualization.primitives import (
    PALETTE,
    SHADOW,
    WHITE,
    Color,
    compute_line_scale,
    draw_points,
    draw_polylines,
    get_palette_color,
)

#: The colors of keypoints on the midline, on the left and on the right.
_SIDE_COLORS = (WHITE, (255, 170, 60), (80, 200, 255))
#: Keypoints with a lower score are not drawn.
_MIN_POINT_SCORE = 0.5
#: The opacity of rows that the offline tracker interpolated.
_INTERPOLATED_OPACITY = 0.45
_MASK_OPACITY = 0.4
#: By the class and side of a part: substrings of the names of the body keypoints that the part replaces.
_REPLACED_POINTS: dict[tuple[str, str | None], tuple[str, ...]] = {
    ("face", None): ("nose", "eye", "ear", "mouth"),
    ("hand", "left"): ("left_pinky", "left_index", "left_thumb"),
    ("hand", "right"): ("right_pinky", "right_index", "right_thumb"),
}

#: A skeleton with more keypoints is drawn as a mesh.
_MESH_POINT_COUNT = 100
#: A skeleton with more keypoints is a body or a face mesh, whose box ends at the brow.
_BODY_POINT_COUNT = 30
# Box diagonals in pixels below which keypoint markers would hide a mesh, and the fingers of a person's hand.
_MIN_MESH_MARKER_DIAGONAL = 130
_MIN_PART_MARKER_DIAGONAL = 80

# Line widths and radii are the box diagonal divided by these, within limits that depend on the image size.
_BOX_WIDTH_DIVISOR = 40
_EDGE_WIDTH_DIVISOR = 70
_MESH_WIDTH_DIVISOR = 260
_MESH_RADIUS_DIVISOR = 700
# In units of the image's line scale.
_MAX_BOX_WIDTH = 2
_MAX_EDGE_WIDTH = 2.6
#: The relative line width of a box around a skeleton.
_SKELETON_BOX_WIDTH = 0.6

# In label heights: the smallest heat map that a label does not hide, and the smallest box with a label inside.
_MIN_LABELED_HEATMAP_SIZE = 12
_MIN_INNER_LABEL_BOX_HEIGHT = 4
#: The full text is shortened if it is wider than this many box widths.
_MAX_LABEL_WIDTH_RATIO = 4


def annotate_image(image: ImageArray, result: Found, trails: Mapping[int, FloatArray] | None = None) -> ImageArray:
    """Draw `result` on a copy of `image`.

    Args:
        image: An (H, W, 3) uint8 RGB image.
        result: The rows to draw. Those without a finite box are skipped.
        trails: The (N, 2) recent positions of some rows, by row index.

    Returns:
        The annotated copy.
    """
    canvas = np.array(image, order="C")
    for index, trail in (trails or {}).items():
        _draw_trail(canvas, trail, get_row_color(result[index]))

    detected_rows = []
    interpolated_rows = []
    for index in np.flatnonzero(np.isfinite(result.boxes).all(axis=1)).tolist():
        row = Row(result, index)
        if _get_attribute(row, "filled"):
            interpolated_rows.append(row)
        else:
            detected_rows.append(row)
    if interpolated_rows:
        layer = canvas.copy()
        _draw_rows(layer, interpolated_rows)
        cv2.addWeighted(layer, _INTERPOLATED_OPACITY, canvas, 1 - _INTERPOLATED_OPACITY, 0, canvas)
    _draw_rows(canvas, detected_rows)
    return canvas


def get_row_color(row: Row) -> Color:
    """Return one color per instance and its parts, or one per class for plain boxes without a track id."""
    if row.owner is not None and row.owner < len(row.found):
        row = row.found[row.owner]
    if row.id is not None:
        return get_palette_color(row.id)
    if row.mask is not None or _has_skeleton_edges(row):
        return get_palette_color(row.index + 1)
    return get_palette_color(COCO_IDS_BY_NAME.get(row.name) or zlib.crc32(row.name.encode(errors="replace")))


def _draw_rows(canvas: ImageArray, rows: list[Row]) -> None:
    line_scale = compute_line_scale(canvas)
    label_placer = LabelPlacer(canvas)
    image_level_rows = []
    instance_rows = []
    parts_by_owner: dict[int | None, list[Row]] = defaultdict(list)
    for row in rows:
        if _is_image_level(row):
            image_level_rows.append(row)
        else:
            instance_rows.append(row)
        parts_by_owner[row.owner].append(row)

    if image_level_rows and "heat" in image_level_rows[0].found.readings:
        draw_heatmap(canvas, np.asarray(image_level_rows[0]["heat"]))
        if min(canvas.shape[:2]) < _MIN_LABELED_HEATMAP_SIZE * label_placer.label_height:
            image_level_rows = []
    for row in instance_rows:
        if row.mask is not None and row.mask.crop.size:
            _draw_mask(canvas, row.mask, get_row_color(row), line_scale)
    # Parts are drawn over their owners, and earlier rows, which have higher scores, over later ones.
    for row in sorted(instance_rows, key=lambda row: (row.owner is not None, -row.index)):
        diagonal = math.dist(row.box[:2], row.box[2:])
        if row.owner is None or (row.points is None and row.mask is None):
            _draw_box(canvas, row, min(_MAX_BOX_WIDTH * line_scale, max(line_scale, diagonal / _BOX_WIDTH_DIVISOR)))
        _draw_skeleton(canvas, row, parts_by_owner[row.index], line_scale, diagonal)

    label_placer.draw_list(
        (_append_score(row.name, row), WHITE if rank else PALETTE[0]) for rank, row in enumerate(image_level_rows)
    )
    for row in sorted(instance_rows, key=lambda row: (row.owner is not None, -row.score)):
        _draw_instance_label(label_placer, row, _build_label_texts(row, parts_by_owner[row.index]))


def _is_image_level(row: Row) -> bool:
    """Return whether the row is only a box that covers the image, like a classifier's rows."""
    x1, y1, x2, y2 = row.box.tolist()
    covers_image = max(x1, y1, row.found.width - x2, row.found.height - y2) <= 0.5
    return covers_image and row.mask is None and row.points is None and row.corners is None


def _has_skeleton_edges(row: Row) -> bool:
    skeleton = row.skeleton
    return bool(skeleton and skeleton.edges)


def _get_attribute(row: Row, name: str) -> Any:
    """Return a scalar attribute, or None if it is absent, NaN or not a scalar."""
    if name not in row.found.readings:
        return None
    value = row[name]
    if isinstance(value, float):
        return None if math.isnan(value) else value
    return value if isinstance(value, str | int) else None


def _get_first_attribute(rows: Iterable[Row], name: str) -> Any:
    for row in rows:
        value = _get_attribute(row, name)
        if value is not None:
            return value
    return None


def _draw_trail(canvas: ImageArray, trail: FloatArray, color: Color) -> None:
    """Draw the trail in three segments that widen toward the newest position."""
    line_scale = compute_line_scale(canvas)
    for segment, width in enumerate((1, 1.7 * line_scale, 2.6 * line_scale)):
        start = len(trail) * segment // 3
        stop = len(trail) * (segment + 1) // 3 + 1
        draw_polylines(canvas, trail[None, start:stop], color, width)


def _draw_mask(canvas: ImageArray, mask: Mask, color: Color, line_scale: float) -> None:
    patch = canvas[mask.window]
    binary_mask = mask.crop.view(np.uint8)
    blend_matrix = np.column_stack([np.eye(3) * (1 - _MASK_OPACITY), np.multiply(color, _MASK_OPACITY)])
    cv2.copyTo(cv2.transform(patch, blend_matrix), binary_mask, patch)
    contours, _ = cv2.findContours(binary_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(mask.left, mask.top))
    # Each segment of a thick anti-aliased line is slow to draw, and such a line hides pixel steps anyway.
    tolerance = min(line_scale / 4, 1.5)
    contours = [cv2.approxPolyDP(contour, tolerance, True) for contour in contours]
    cv2.drawContours(canvas, contours, -1, color, max(1, round(line_scale)), cv2.LINE_AA)


def _draw_box(canvas: ImageArray, row: Row, line_width: float) -> None:
    color = get_row_color(row)
    if row.corners is not None and np.isfinite(row.corners).all():
        draw_polylines(canvas, row.corners[None], color, line_width, closed=True)
        return
    if _has_skeleton_edges(row):
        line_width *= _SKELETON_BOX_WIDTH
    thickness = max(1, round(line_width))
    height, width = canvas.shape[:2]
    limits = (width, height, width, height)
    x1, y1, x2, y2 = (round(min(max(value, 0), limit)) for value, limit in zip(row.box.tolist(), limits, strict=True))
    # Axis-aligned edges are sharper, and much faster, as filled rectangles.
    for left, top, right, bottom in (
        (x1, y1, x2, y1 + thickness),
        (x1, y2 - thickness, x2, y2),
        (x1, y1, x1 + thickness, y2),
        (x2 - thickness, y1, x2, y2),
    ):
        cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), color, cv2.FILLED)


def _draw_skeleton(canvas: ImageArray, row: Row, parts: list[Row], line_scale: float, diagonal: float) -> None:
    points = row.points
    skeleton = row.skeleton
    if points is None or skeleton is None:
        return
    is_visible = _find_visible_points(points, row.point_scores, skeleton, parts)
    edges = np.array(skeleton.edges, np.intp).reshape(-1, 2)
    segments = points[edges[is_visible[edges].all(axis=1)]]
    if len(skeleton) > _MESH_POINT_COUNT:
        if diagonal > _MIN_MESH_MARKER_DIAGONAL:
            draw_points(canvas, points[is_visible], WHITE, diagonal / _MESH_RADIUS_DIVISOR)
        draw_polylines(canvas, segments, get_row_color(row), diagonal / _MESH_WIDTH_DIVISOR)
        return

    # Edges and markers are drawn over slightly larger dark copies, for contrast on any background.
    line_width = min(_MAX_EDGE_WIDTH * line_scale, max(1.0, diagonal / _EDGE_WIDTH_DIVISOR))
    draw_polylines(canvas, segments, SHADOW, line_width * 1.4 + 1)
    draw_polylines(canvas, segments, WHITE if skeleton.pairs else get_row_color(row), line_width)
    if row.owner is not None and diagonal < _MIN_PART_MARKER_DIAGONAL:
        return
    radius = line_width * 1.2
    draw_points(canvas, points[is_visible], SHADOW, radius + 0.6)
    side_indices = np.zeros(len(points), int)
    side_indices[np.array(skeleton.pairs, np.intp).reshape(-1, 2)] = (1, 2)
    for side_index, color in enumerate(_SIDE_COLORS):
        draw_points(canvas, points[is_visible & (side_indices == side_index)], color, radius)


def _find_visible_points(
    points: FloatArray, point_scores: FloatArray | None, skeleton: Skeleton, parts: list[Row]
) -> Array:
    is_visible = np.isfinite(points[:, 0] + points[:, 1])
    if point_scores is not None:
        is_visible &= ~(point_scores < _MIN_POINT_SCORE)  # A NaN score counts as visible.
    replaced_names: set[str] = set()
    for part in parts:
        replaced_names.update(_REPLACED_POINTS.get((part.name, _get_attribute(part, "side")), ()))
    if replaced_names:
        is_visible &= [not any(substring in name for substring in replaced_names) for name in skeleton.points]
    return is_visible


def _append_score(text: str, row: Row) -> str:
    if "heat" in row.found.readings:
        text += ": unusualness"
    return text if math.isnan(row.score) else f"{text} {row.score:.0%}"


def _build_label_texts(row: Row, parts: list[Row]) -> list[str]:
    """Return the candidate texts of a row's label, longest first. A person's includes the attributes of its parts."""
    gesture = str(_get_attribute(row, "gesture") or "").replace("_", " ")
    details = [gesture] if gesture else []
    if row.owner is not None:
        return details
    row_and_parts = (row, *parts)
    facing = _get_first_attribute(row_and_parts, "facing")
    if facing:
        details.append(f"facing {facing}")
    if _get_first_attribute(row_and_parts, "eyes") == "closed":
        details.append("eyes closed")
    if _get_first_attribute(row_and_parts, "hands_up"):
        details.append("hands up")

    id_text = "" if row.id is None else f"#{row.id}"
    name = " ".join(str(word) for word in (_get_attribute(row, "side"), row.name, id_text) if word)
    short_name = id_text or name
    full_text = ", ".join(filter(None, [_append_score(name, row), *details]))
    medium_text = ", ".join(filter(None, [short_name, *details]))
    return [full_text, medium_text, short_name]


def _draw_instance_label(label_placer: LabelPlacer, row: Row, texts: list[str]) -> None:
    """Draw the longest of `texts` that fits beside the row's box. In a crowd, none may fit."""
    x1, y1, x2, y2 = row.box.tolist()
    height = label_placer.label_height
    color = get_row_color(row)
    fits_inside = y2 - y1 > _MIN_INNER_LABEL_BOX_HEIGHT * height
    tops = [y1 - height, y1, y2, y2 - height] if fits_inside else [y1 - height, y2]
    if row.skeleton and len(row.skeleton) > _BODY_POINT_COUNT:
        tops.insert(0, y2)  # A label above the box would cover the head.
    for index, text in enumerate(texts):
        width = label_placer.measure_width(text, color)
        if index == 0 and len(texts) > 1 and width > _MAX_LABEL_WIDTH_RATIO * (x2 - x1):
            continue
        if label_placer.draw_label(text, color, [(left, top) for top in tops for left in (x1, x2 - width)]):
            return
