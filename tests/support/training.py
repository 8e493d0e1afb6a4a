"""Helpers for tests that run `lo.train`."""

import json

import pytest
from PIL import Image

import lookonce as lo


def train_until_epoch(epoch, *arguments, **options):
    """Run `lo.train`, and interrupt it once it has completed `epoch` epochs."""

    def interrupt_at_epoch(progress):
        if progress.epochs >= epoch:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lo.train(*arguments, on_progress=interrupt_at_epoch, **options)


def read_tensor_bytes(model_directory):
    """Return the raw content of every tensor in a model's checkpoint, by key."""
    from safetensors.numpy import load_file

    tensors = load_file(model_directory / "checkpoint.safetensors")
    return {key: tensor.tobytes() for key, tensor in tensors.items()}


def read_metadata_json(model_directory):
    return json.loads((model_directory / "record.json").read_text("utf-8"))


def rewrite_checkpoint(model_directory, edit):
    """Call `edit(tensors, header)` on the content of a model's checkpoint, and write the modified content back."""
    from safetensors import safe_open
    from safetensors.numpy import load, save

    path = model_directory / "checkpoint.safetensors"
    tensors = load(path.read_bytes())
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["lookonce"])
    edit(tensors, header)
    path.write_bytes(save(tensors, {"lookonce": json.dumps(header)}))


def assert_accepts_extreme_image_sizes(model):
    for width, height in ((1, 1), (3, 900), (2000, 7)):
        assert model(Image.new("L", (width, height), 110)).width == width
