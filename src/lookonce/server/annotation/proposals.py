"""Converts a model's predictions to proposed labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lookonce.datasets.edit_store import LabelLayer, LabelRows
from lookonce.errors import UsageError
from lookonce.geometry.boxes import points_to_boxes
from lookonce.models.model import Model
from lookonce.server.annotation.classes import ClassEditor
from lookonce.server.annotation.contours import trace_mask_polygons
from lookonce.structures.attributes import VISIBILITY_THRESHOLD
from lookonce.structures.found import Found, Row
from lookonce.structures.skeletons import Skeleton

_COORDINATE_DECIMALS = 2
#: The `point_scores` of a label.
_VISIBLE = 1
_OCCLUDED = 0.5
_ABSENT = 0


@dataclass(frozen=True)
class ProposalOptions:
    """How labels are proposed.

    Attributes:
        model: The model, with its inference options.
        layer: The layer that receives the proposals.
        existing_classes_only: Omit classes that the dataset does not have.
        boxes_only: Omit masks, keypoints and rotation.
    """

    model: Model
    layer: LabelLayer
    existing_classes_only: bool = False
    boxes_only: bool = False


def check_proposal_options(options: ProposalOptions, classes: ClassEditor) -> None:
    """Raise a `UsageError` if the model cannot propose labels for this layer and these classes."""
    model = options.model
    is_image_classifier = model.predictor.capabilities.output_type == "class_scores"
    # These find hands or bodies, but are trained on image-level classes.
    is_pose_classifier = model.capabilities.classifies_poses
    if model.capabilities.requires_prompts:
        raise UsageError(f"Model {model.name!r} needs a box or a click as a prompt. Use the outline tool.")
    if options.layer == "shapes" and is_image_classifier:
        raise UsageError(f'Model {model.name!r} is an image classifier. Select "Whole picture", or another model.')
    if options.layer == "class" and not (is_image_classifier or is_pose_classifier):
        raise UsageError(f'Model {model.name!r} detects objects. Select "Objects", or an image classifier.')
    if options.existing_classes_only and _get_listed_keys(classes).keys().isdisjoint(map(str.casefold, model.classes)):
        raise UsageError(
            f'Model {model.name!r} has none of the dataset\'s classes. Turn off "Only my classes", or train a model.'
        )


def make_proposals(result: Found, options: ProposalOptions, classes: ClassEditor) -> LabelRows:
    """Convert `result` to proposed labels. For the layer `class`, only the best prediction is proposed.

    Classes are matched by name, ignoring case. A new one is added to `classes`, unlisted until a proposal is accepted.
    """
    listed_keys = _get_listed_keys(classes)
    if options.layer == "class":
        result = result[np.argsort(-result.scores, kind="stable")]
    proposals = []
    for row in result:
        class_key = listed_keys.get(row.name.casefold())
        if class_key is None:
            if options.existing_classes_only:
                continue
            class_key = classes.add_class(row.name, listed=False)
        if options.layer == "class":
            image_box = [0, 0, result.width, result.height]
            return [make_proposal(row, boxes_only=True) | {"name": class_key, "box": image_box}]
        proposal = make_proposal(row, boxes_only=options.boxes_only) | {"name": class_key}
        if row.skeleton and row.points is not None and not options.boxes_only:
            skeleton = classes.definitions[class_key].skeleton or row.skeleton
            classes.update_definition(class_key, skeleton=skeleton)
            proposal |= _convert_keypoints(row, skeleton)
        proposals.append(proposal)
    return proposals


def make_proposal(row: Row, *, boxes_only: bool = False) -> dict[str, Any]:
    """Convert one prediction to a proposed label without a class or keypoints. A mask becomes polygons."""
    proposal = {"box": row.box.round(_COORDINATE_DECIMALS).tolist(), "proposed": True, "proposed_by": row.found.model}
    if np.isfinite(row.score):
        proposal["score"] = row.score
    if boxes_only:
        return proposal
    if row.corners is not None:
        corners = row.corners.round(_COORDINATE_DECIMALS)
        proposal["corners"] = corners.tolist()
        proposal["box"] = points_to_boxes(corners).tolist()
    if row.mask and (polygons := trace_mask_polygons(row.mask)):
        proposal["polygons"] = polygons
        proposal["box"] = points_to_boxes(np.concatenate(polygons)).tolist()
    return proposal


def _get_listed_keys(classes: ClassEditor) -> dict[str, str]:
    """Return the key of each listed class, by its case-folded name."""
    return {definition.name.casefold(): key for key, definition in classes.definitions.items() if definition.listed}


def _convert_keypoints(row: Row, skeleton: Skeleton) -> dict[str, Any]:
    """Return `points` and `point_scores` in the order of `skeleton`, matched by name. Empty if no point matches."""
    assert row.skeleton and row.points is not None
    predicted_points = row.points.round(_COORDINATE_DECIMALS).tolist()
    predicted_scores = [1.0] * len(predicted_points) if row.point_scores is None else row.point_scores.tolist()
    keypoints_by_name = {}
    for name, point, score in zip(row.skeleton.points, predicted_points, predicted_scores, strict=True):
        if score > 0:
            keypoints_by_name[name] = (point, _VISIBLE if score >= VISIBILITY_THRESHOLD else _OCCLUDED)
    if keypoints_by_name.keys().isdisjoint(skeleton.points):
        return {}
    keypoints = [keypoints_by_name.get(name, ([None, None], _ABSENT)) for name in skeleton.points]
    return {"points": [point for point, _ in keypoints], "point_scores": [score for _, score in keypoints]}
