import gzip
import struct

import numpy as np
import pytest

from lookonce.datasets.images import load_sample_image
from tests.support.dataset_files import create_dataset

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 9, 9), np.uint8)
LABELS = bytes([3, 1, 4, 1, 5, 9])
IDX_FILES = {
    "t10k-images-idx3-ubyte.gz": gzip.compress(struct.pack(">4I", 2051, 6, 9, 9) + IMAGES.tobytes()),
    "t10k-labels-idx1-ubyte.gz": gzip.compress(struct.pack(">2I", 2049, 6) + LABELS),
}
CSV_ROWS = [";".join(map(str, [label, *image.ravel()])) for label, image in zip(LABELS, IMAGES, strict=True)]


@pytest.mark.parametrize("files", [IDX_FILES, {"test.csv": "\r\n".join(CSV_ROWS)}], ids=["idx", "csv"])
def test_read_labels_and_embedded_images(files, tmp_path):
    dataset = create_dataset(tmp_path, files)
    assert "".join(sample.annotations[0].name for sample in dataset.select_split("test").samples) == "314159"
    assert np.array_equal(load_sample_image(dataset.samples[2])[..., 0], IMAGES[2])
