import pytest

import lookonce as lo
from lookonce.server.annotation.proposals import ProposalOptions, check_proposal_options, make_proposals
from tests.support.annotation import edit_classes, write_images
from tests.support.server_inputs import TRAINED_MODEL_DIRECTORY


def test_keypoints_are_matched_to_class_skeleton_by_name(load_model, tmp_path):
    model = load_model("yunet")
    result = model(lo.SAMPLE)
    with edit_classes(write_images(tmp_path, 1)) as classes:
        classes.set_skeleton(classes.add_class("Face"), {"points": ["chin", "left_eye"]})
    with edit_classes(tmp_path) as classes:
        (proposal,) = make_proposals(result, ProposalOptions(model, "shapes", existing_classes_only=True), classes)
    assert proposal["name"] == "Face"
    assert proposal["proposed_by"] == "yunet"
    assert proposal["point_scores"] == [0, 1]
    assert proposal["points"][1] == pytest.approx(result[0].point("left_eye"), abs=0.01)


def test_detector_cannot_propose_image_classes(load_model, tmp_path):
    with edit_classes(write_images(tmp_path, 1)) as classes, pytest.raises(lo.UsageError, match="detects objects"):
        check_proposal_options(ProposalOptions(load_model("yunet"), "class"), classes)


def test_classifier_cannot_propose_objects(tmp_path):
    options = ProposalOptions(lo.load(TRAINED_MODEL_DIRECTORY), "shapes")
    with edit_classes(write_images(tmp_path, 1)) as classes, pytest.raises(lo.UsageError, match="image classifier"):
        check_proposal_options(options, classes)
