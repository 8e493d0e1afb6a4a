"""Loading MediaPipe's `.task` and `.tflite` files."""

import pickle
import shutil

import numpy as np
import pytest

import lookonce as lo
from lookonce.models.graphs import tflite_metadata
from tests.support.media import load_photo
from tests.support.tflite_models import make_zip_archive, write_tflite_detector

#: The model in the registry that has the same weights as each file.
PRETRAINED_NAMES = {
    "hand_landmarker.task": "hands-full",
    "gesture_recognizer.task": "hands-full",
    "pose_landmarker_full.task": "pose-full",
    "face_landmarker.task": "face-mesh-v2",
    "blaze_face_short_range.tflite": "blazeface-short",
    "efficientdet_lite0.tflite": "efficientdet-lite0",
    "selfie_segmenter.tflite": "selfie-general",
}


@pytest.fixture
def face_networks(models_directory):
    return tflite_metadata.read_zip_members((models_directory / "face_landmarker.task").read_bytes())


@pytest.mark.parametrize(("filename", "pretrained_name"), PRETRAINED_NAMES.items())
def test_renamed_file_equals_pretrained_model(
    filename, pretrained_name, models_directory, shared_data, load_model, tmp_path
):
    image_path = (
        min(shared_data.glob("sign-digits/**/*.[jJ][pP][gG]")) if pretrained_name == "hands-full" else lo.SAMPLE
    )
    model_path = shutil.copy(models_directory / filename, tmp_path / "model")
    model = pickle.loads(pickle.dumps(lo.load(str(model_path))))

    result = model(image_path)

    assert len(result)
    assert result.model.startswith("model@")
    assert result.replace(model=pretrained_name) == load_model(pretrained_name)(image_path)
    has_gesture_networks = {"gesture_embedder", "gesture_classifier"} <= model.spec.weights.keys()
    assert has_gesture_networks == (filename == "gesture_recognizer.task")


@pytest.mark.parametrize("filename", PRETRAINED_NAMES)
def test_load_rejects_truncated_file(filename, models_directory, tmp_path):
    (tmp_path / "model").write_bytes((models_directory / filename).read_bytes()[:100_000])
    with pytest.raises(lo.ModelError, match="truncated"):
        lo.load(tmp_path / "model")


def test_members_are_identified_by_content_and_their_names_are_not_paths(
    face_networks, load_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    members = {
        "../a": face_networks["face_landmarks_detector.tflite"],
        f"{tmp_path}/b": face_networks["face_detector.tflite"],
    }
    (tmp_path / "face-mesh-v2").write_bytes(make_zip_archive(members))

    result = lo.load("./face-mesh-v2")(lo.SAMPLE)

    np.testing.assert_array_equal(result.points, load_model("face-mesh-v2")(lo.SAMPLE).points)
    assert "blendshapes" not in result.readings
    assert not (tmp_path.parent / "a").exists()
    assert not (tmp_path / "b").exists()
    assert lo.load("face-mesh-v2").name == "face-mesh-v2"  # A name in the registry is never a path.


def test_load_rejects_single_stage_of_a_bundle(face_networks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "landmarks.tflite").write_bytes(face_networks["face_landmarks_detector.tflite"])
    with pytest.raises(lo.UsageError, match=r"complete \.task"):
        lo.load("landmarks.tflite")


def test_unknown_network_error_has_its_signature(models_directory):
    with pytest.raises(lo.UsageError, match=r"Inputs: .* uint8 \[1, 192, 192, 3\]. Outputs: .* \[1, 1, 17, 3\]"):
        lo.load(models_directory / "movenet_singlepose_lightning_f16.tflite")


def test_load_rejects_bundle_over_the_uncompressed_size_limit(models_directory, monkeypatch):
    monkeypatch.setattr(tflite_metadata, "MAX_UNCOMPRESSED_BYTES", 2**20)
    with pytest.raises(lo.ModelError, match="more than a model"):
        lo.load(models_directory / "face_landmarker.task")


@pytest.mark.parametrize("has_nms", [False, True])
def test_detector_is_decoded_by_its_metadata(has_nms, tmp_path):
    model = lo.load(write_tflite_detector(tmp_path / "model.tflite", has_nms=has_nms))
    result = model(np.full((100, 200, 3), 200, np.uint8), color="rgb")
    assert model.classes == ("bolt", "nut")
    assert result.names.tolist() == ["bolt", "nut"]
    assert result.scores.tolist() == [0.9, 0.5]
    assert result.boxes.tolist() == [[50, 25, 150, 75], [125, 25, 175, 75]]
    assert len(model(load_photo(), color="rgb", threshold=1)) == 0
