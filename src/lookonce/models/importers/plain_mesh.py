"""The predictor for a face landmarker bundle without a blendshape network."""

from lookonce.models.landmarks.face_mesh import FaceMeshPredictor, MeshV2


class PlainMesh(FaceMeshPredictor):
    """The landmark network of `MeshV2`, without its blendshapes."""

    crop_size = MeshV2.crop_size
