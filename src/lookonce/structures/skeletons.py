"""Skeletons: the names of keypoints and the edges between them. Left and right are the subject's own."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from lookonce.errors import make_unknown_name_error
from lookonce.geometry.arrays import IntArray

type IndexPairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Skeleton:
    """The keypoint layout of a class. `len(skeleton)` is the number of keypoints.

    Attributes:
        name: An identifier such as "hand-21".
        points: The keypoint names, in column order.
        edges: The index pairs that are drawn as lines.
        pairs: The (left, right) index pairs that a horizontal flip swaps.
    """

    name: str
    points: tuple[str, ...] = field(repr=False)
    edges: IndexPairs = field(default=(), repr=False)
    pairs: IndexPairs = field(default=(), repr=False)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def _indices_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.points)}

    @cached_property
    def flip_indices(self) -> IntArray:
        """The (K,) permutation that swaps left and right keypoints."""
        indices = np.arange(len(self))
        for left, right in self.pairs:
            indices[left] = right
            indices[right] = left
        indices.setflags(write=False)
        return indices

    def index(self, name: str) -> int:
        """Return the index of the keypoint `name`.

        Raises:
            UsageError: If there is no such keypoint.
        """
        if name not in self._indices_by_name:
            raise make_unknown_name_error(f"{self.name} point", name, self.points)
        return self._indices_by_name[name]


def make_named_skeleton(name: str, points: list[str], paths: str = "") -> Skeleton:
    """Create a skeleton whose flip pairs follow from "left" and "right" in the names of its `points`.

    `paths` lists the edges as chains of indices, such as "0-1-2 0-3".
    """
    pairs = []
    for index, point in enumerate(points):
        mirrored_point = point.replace("left", "right")
        if mirrored_point != point and mirrored_point in points:
            pairs.append((index, points.index(mirrored_point)))
    return Skeleton(name, tuple(points), _parse_paths(paths), tuple(pairs))


def make_numbered_skeleton(point_count: int) -> Skeleton:
    """Create a skeleton for unnamed keypoints. Models and datasets share these names, so that they can be matched."""
    return Skeleton(f"points-{point_count}", tuple(f"p{index}" for index in range(point_count)))


def _parse_paths(paths: str) -> IndexPairs:
    return tuple(edge for path in paths.split() for edge in pairwise(map(int, path.split("-"))))


def _add_side_prefixes(*names: str) -> list[str]:
    return [f"{side}_{name}" for name in names for side in ("left", "right")]


HAND = make_named_skeleton(
    "hand-21",
    [
        "wrist",
        *(f"thumb_{joint}" for joint in ("cmc", "mcp", "ip", "tip")),
        *(
            f"{finger}_{joint}"
            for finger in ("index", "middle", "ring", "pinky")
            for joint in ("mcp", "pip", "dip", "tip")
        ),
    ],
    "0-1-2-3-4 0-5-9-13-17-0 5-6-7-8 9-10-11-12 13-14-15-16 17-18-19-20",
)

#: How fast a tracked hand may move, in box diagonals per second.
MAX_HAND_SPEED = 15.0

POSE = make_named_skeleton(
    "pose-33",
    [
        "nose",
        *(f"{side}_eye{part}" for side in ("left", "right") for part in ("_inner", "", "_outer")),
        *_add_side_prefixes("ear"),
        "mouth_left",
        "mouth_right",
        *_add_side_prefixes(
            "shoulder", "elbow", "wrist", "pinky", "index", "thumb", "hip", "knee", "ankle", "heel", "foot_index"
        ),
    ],
    "0-1-2-3-7 0-4-5-6-8 9-10 11-12-24-23-11 11-13-15-17-19-15-21 12-14-16-18-20-16-22 23-25-27-29-31-27 "
    "24-26-28-30-32-28",
)

#: COCO's person keypoints, in its order. `POSE` has all of them, under the same names.
COCO_POINTS = ("nose", *_add_side_prefixes("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"))
COCO_17 = make_named_skeleton("coco-17", list(COCO_POINTS), "3-1-0-2-4 9-7-5-6-8-10 15-13-11-12-14-16 5-11 6-12")

FACE_5 = make_named_skeleton("face-5", ["right_eye", "left_eye", "nose_tip", "mouth_right", "mouth_left"])
FACE_6 = make_named_skeleton("face-6", ["right_eye", "left_eye", "nose_tip", "mouth", "right_ear", "left_ear"])


_MESH_POINT_COUNT = 478
#: Points below this index are on the midline or on the right. Their left counterparts follow in the same order.
_MESH_FIRST_LEFT_INDEX = 248
_MESH_MIDLINE_INDICES = {0, 1, 2, 4, 5, 6, *range(8, 20), 94, 151, 152, 164, 168, 175, 195, 197, 199, 200}
_MESH_LEFT_IRIS_BY_RIGHT = {468: 473, 469: 476, 470: 475, 471: 474, 472: 477}
_MESH_MIDLINE_NAMES = {
    0: "upper_lip_top",
    1: "nose_tip",
    10: "forehead",
    13: "upper_lip",
    14: "lower_lip",
    17: "lower_lip_bottom",
    152: "chin",
    168: "nose_bridge",
}
#: By the index of the right point. The placeholder takes the side.
_MESH_NAME_TEMPLATES = {
    33: "{}_eye_outer",
    133: "{}_eye_inner",
    159: "{}_eye_top",
    145: "{}_eye_bottom",
    61: "mouth_{}",
    70: "{}_brow_outer",
    105: "{}_brow",
    107: "{}_brow_inner",
    205: "{}_cheek",
    234: "{}_ear",
    468: "{}_iris",
    469: "{}_iris_inner",
    470: "{}_iris_top",
    471: "{}_iris_outer",
    472: "{}_iris_bottom",
}
_MESH_RIGHT_PATHS = (
    "152-148-176-149-150-136-172-58-132-93-234-127-162-21-54-103-67-109-10 "  # outline
    "61-146-91-181-84-17 61-185-40-39-37-0 78-95-88-178-87-14 78-191-80-81-82-13 "  # lips
    "33-7-163-144-145-153-154-155-133 33-246-161-160-159-158-157-173-133 "  # eye
    "46-53-52-65-55 70-63-105-66-107 469-470-471-472-469"  # brow, iris
)


def _make_face_mesh_skeleton() -> Skeleton:
    right_indices = sorted(set(range(_MESH_FIRST_LEFT_INDEX)) - _MESH_MIDLINE_INDICES)
    left_by_right = {right: left for left, right in enumerate(right_indices, start=_MESH_FIRST_LEFT_INDEX)}
    left_by_right |= _MESH_LEFT_IRIS_BY_RIGHT

    names = dict(_MESH_MIDLINE_NAMES)
    for right, template in _MESH_NAME_TEMPLATES.items():
        names[right] = template.format("right")
        names[left_by_right[right]] = template.format("left")
    points = tuple(names.get(index, f"p{index}") for index in range(_MESH_POINT_COUNT))

    right_edges = _parse_paths(_MESH_RIGHT_PATHS)
    left_edges = tuple((left_by_right.get(start, start), left_by_right.get(end, end)) for start, end in right_edges)
    pairs = tuple((left, right) for right, left in left_by_right.items())
    return Skeleton("face-478", points, right_edges + left_edges, pairs)


FACE_MESH = _make_face_mesh_skeleton()

#: Saved results refer to these skeletons by name, so their definitions must never change.
SKELETONS = {skeleton.name: skeleton for skeleton in (HAND, POSE, COCO_17, FACE_5, FACE_6, FACE_MESH)}
