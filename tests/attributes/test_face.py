import numpy as np
import pytest
from PIL import Image, ImageOps

import lookonce as lo
from lookonce.attributes.estimators import add_attributes
from lookonce.geometry.vectors import make_rotation_matrix
from lookonce.structures.canonical_face import CANONICAL_FACE_INDICES, CANONICAL_FACE_POINTS
from lookonce.structures.skeletons import FACE_MESH
from tests.support.image_transforms import IMAGE_TRANSFORMS
from tests.support.media import load_photo
from tests.support.results import make_keypoint_row


def rotate_points(first_axis, second_axis, degrees):
    return (np.column_stack([first_axis, second_axis]) @ make_rotation_matrix(np.radians(degrees))).T


@pytest.mark.parametrize("seed", range(10))
def test_head_pose_recovers_rotation_of_canonical_face(seed):
    rng = np.random.default_rng(seed)
    yaw, pitch, roll = rng.uniform(-1, 1, 3) * (70, 40, 170)
    x, y, z = CANONICAL_FACE_POINTS.T
    x, z = rotate_points(x, z, -yaw)  # the nose, on +z, moves towards +x
    y, z = rotate_points(y, z, -pitch)  # and then up
    points = np.zeros((478, 2))
    points[CANONICAL_FACE_INDICES] = rotate_points(x, -y, roll).T * rng.uniform(1, 30) + 400
    face = make_keypoint_row(FACE_MESH, points, points_3d=np.zeros((1, 478, 3)))
    assert (face["yaw"], face["pitch"], face["roll"]) == pytest.approx((yaw, pitch, roll), abs=0.1)
    expected_side = "left" if yaw > 0 else "right"
    assert face["facing"] == (expected_side if abs(yaw) > 20 else "front")
    assert face["eyes"] is None


@pytest.mark.parametrize("model_name", ["face-mesh-v2", "face-mesh-v1"])
def test_face_attributes_are_invariant_to_image_transforms(model_name, load_model):
    model = load_model(model_name)
    image = Image.fromarray(load_photo()[:280, 90:370])
    baseline = model(image)[0]
    for transform, rotation in IMAGE_TRANSFORMS.values():
        face = model(transform(image))[0]
        assert (face["facing"], face["eyes"]) == ("front", "open")
        expected = (baseline["yaw"], baseline["pitch"], baseline["roll"] + rotation)
        assert (face["yaw"], face["pitch"], face["roll"]) == pytest.approx(expected, abs=5)


@pytest.mark.parametrize("model_name", ["face-mesh-v2", "face-mesh-v1", "yunet", "blazeface-full", "blazeface-short"])
def test_facing_is_relative_to_subject(model_name, load_model, shared_data):
    def predict_central_facing(image, **options):
        result = load_model(model_name)(image, **options)
        centers = result.boxes.reshape(-1, 2, 2).mean(axis=1)
        return result["facing"][np.abs(centers - (165, 180)).sum(axis=1).argmin()]

    # The subject looks towards the right of the image.
    image = Image.open(shared_data / "dlib-faces-68/2008_002079.jpg").crop((15, 85, 125, 205)).resize((330, 360))
    assert predict_central_facing(image) == "left"
    assert predict_central_facing(image.rotate(15, Image.BICUBIC)) == "left"
    assert predict_central_facing(ImageOps.mirror(image), mirrored=True) == "left"
    assert predict_central_facing(ImageOps.mirror(image)) == "right"


def test_eye_states_are_independent(load_model):
    result = load_model("face-mesh-v2")(lo.SAMPLE)
    points_3d = result.points_3d.copy()
    points_3d[0, [387, 386, 385]] = points_3d[0, [373, 374, 380]]  # move the left upper lid onto the lower
    face = add_attributes(result.replace(points_3d=points_3d))[0]
    assert (face["eyes"], face["left_eye"], face["right_eye"]) == ("open", "closed", "open")
