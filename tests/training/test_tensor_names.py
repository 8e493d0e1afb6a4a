"""tests/data/tensor-names-v1.json has the names and shapes of every version 1 architecture, in state dict order."""

import json

import pytest

from tests.support.paths import TEST_DATA_DIRECTORY

pytest.importorskip("timm")

from lookonce.training.networks.classifiers import LandmarkClassifier, PretrainedClassifier, SmallClassifier
from lookonce.training.networks.denoiser import PatchDenoiser
from lookonce.training.networks.detector import DetectorNetwork
from lookonce.training.networks.gan import Gan
from lookonce.training.networks.pretrained import InitialWeights, build_backbone, create_timm_model
from lookonce.training.networks.unet import SegmentationUNet
from lookonce.training.networks.vae import VariationalAutoencoder
from lookonce.training.tensor_names import upgrade_tensor_name

SCRATCH = InitialWeights("scratch", "")
COCO = InitialWeights("yolox-nano", "")
IMAGENET = InitialWeights("mobilenetv3-large", "")
NETWORK_BUILDERS = {
    "classify/scratch": lambda: SmallClassifier(32, 2),
    "classify/imagenet": lambda: PretrainedClassifier(create_timm_model(IMAGENET), 128, 2),
    "detect/scratch": lambda: DetectorNetwork(build_backbone(SCRATCH), "detect", 2),
    "oriented/imagenet": lambda: DetectorNetwork(build_backbone(IMAGENET), "oriented", 2),
    "segment/coco": lambda: DetectorNetwork(build_backbone(COCO), "segment", 2),
    "points/coco": lambda: DetectorNetwork(build_backbone(COCO), "points", 2, 3),
    "semantic/imagenet": lambda: SegmentationUNet(build_backbone(IMAGENET), 2),
    "gesture/scratch": lambda: LandmarkClassifier(21, 2),
    "posture/scratch": lambda: LandmarkClassifier(33, 2),
    "autoencoder/scratch": lambda: VariationalAutoencoder((3, 32, 32), 8),
    "gan/scratch": lambda: Gan((3, 32, 32), 2),
    "diffusion/scratch": lambda: PatchDenoiser((3, 64, 64), 2),
}


@pytest.fixture(scope="module")
def version_1_shapes():
    return json.loads((TEST_DATA_DIRECTORY / "tensor-names-v1.json").read_text("utf-8"))


@pytest.mark.parametrize("architecture", NETWORK_BUILDERS)
def test_every_version_1_tensor_maps_to_the_same_layer(architecture, version_1_shapes):
    """Comparing in order also detects swapped layers of equal shape, and pins the names of version 2."""
    task = architecture.partition("/")[0]
    if task == "diffusion":
        pytest.importorskip("diffusers")
    expected = [(upgrade_tensor_name(name, task), shape) for name, shape in version_1_shapes[architecture].items()]
    state_dict = NETWORK_BUILDERS[architecture]().state_dict()
    assert [(name, list(tensor.shape)) for name, tensor in state_dict.items()] == expected


def test_optimizer_state_key_is_preserved():
    assert upgrade_tensor_name("levels.0.kinds.bias/exp_avg", "detect") == "heads.0.class_logits.bias/exp_avg"
