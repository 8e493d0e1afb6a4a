"""Request bodies for the server's tests, and validation of responses against its OpenAPI schema."""

import io

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from tests.support.media import load_photo
from tests.support.paths import TEST_DATA_DIRECTORY

SAMPLE_JPEG = lo.SAMPLE.read_bytes()
#: A trained classifier.
TRAINED_MODEL_DIRECTORY = TEST_DATA_DIRECTORY / "model-v1"


def encode_image(image, image_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(image).save(file, image_format)
    return file.getvalue()


def make_face_strip(face_count):
    """Return an RGB image with `face_count` faces side by side, each 128 pixels square."""
    face = load_photo(width=256)[:128, 48:176]
    return np.hstack([face] * face_count)


def _forbid_undeclared_keys(schema):
    if isinstance(schema, list):
        return [_forbid_undeclared_keys(element) for element in schema]
    if not isinstance(schema, dict):
        return schema
    closed_schema = {key: _forbid_undeclared_keys(value) for key, value in schema.items()}
    if "properties" in schema:
        closed_schema["additionalProperties"] = False
    return closed_schema


def assert_matches_schema(value, openapi, method, path, status=200):
    """Validate `value` against the documented response of a route. A key that the schema omits is an error."""
    jsonschema = pytest.importorskip("jsonschema")
    response = openapi["paths"][path][method.lower()]["responses"][str(status)]
    schema = response["content"]["application/json"]["schema"] | {"components": openapi["components"]}
    jsonschema.Draft202012Validator(_forbid_undeclared_keys(schema)).validate(value)
