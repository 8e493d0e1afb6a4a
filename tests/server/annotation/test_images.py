from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

from lookonce.server.annotation.images import MAX_DISPLAY_SIZE, decode_sample_image, encode_for_browser
from tests.support.annotation import index_dataset


def make_thumbnail(image):
    return np.asarray(image.convert("RGB").resize((32, 32)), float)


def test_unusual_images_are_encoded_upright(shared_data):
    for sample in index_dataset(shared_data / "awkward-media").get_layer("shapes").samples.values():
        encoded = encode_for_browser(sample)
        image = Image.open(BytesIO(encoded.content))
        expected_image = Image.fromarray(decode_sample_image(sample))
        assert Image.MIME[image.format.replace("MPO", "JPEG")] == encoded.media_type
        assert (encoded.original_width, encoded.original_height) == expected_image.size
        difference = make_thumbnail(ImageOps.exif_transpose(image)) - make_thumbnail(expected_image)
        assert np.abs(difference).mean() < 2, sample.name


def test_very_large_image_is_downscaled_and_reports_original_size(tmp_path):
    Image.new("RGB", (20_000, 50)).save(tmp_path / "wide.tif")
    encoded = encode_for_browser(index_dataset(tmp_path).get_readable_sample("shapes", "wide.tif"))
    assert (encoded.original_width, encoded.original_height) == (20_000, 50)
    assert Image.open(BytesIO(encoded.content)).width <= MAX_DISPLAY_SIZE
