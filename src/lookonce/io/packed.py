"""A fast, exact binary encoding of results, used between workers and in progress files.

A packed result is the lengths of its header and its data as two little-endian uint32, a JSON header, and the raw bytes
of its arrays. The header is `[frame, [width, height, model], skeletons, columns, attributes]`. It describes each array
as one of:

- `[dtype, shape]` for an array whose bytes are in the data. A structured dtype is the list of its float64 fields.
- `[null, values]` for an object array.
- For the masks, a list of null or `[crop_height, crop_width, left, top, width, height]`, with the bits in the data.
"""

import json
import math
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from lookonce.geometry.arrays import Array
from lookonce.geometry.masks import Mask
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.structures.serialization import skeleton_from_json, skeleton_to_json

_LENGTHS = struct.Struct("<II")


def pack_result(frame: Frame, result: Found) -> bytes:
    """Encode one result. The frame's image and the fields that only a live source sets are omitted."""
    buffers: list[bytes] = []
    columns = {}
    for name, column in result.columns.items():
        columns[name] = _pack_masks(column, buffers) if name == "masks" else _pack_array(column, buffers)
    attributes = {name: _pack_array(column, buffers) for name, column in result.readings.items()}
    header = [
        [frame.source, frame.index, frame.time, frame.path, frame.duration, frame.fingerprint],
        [result.width, result.height, result.model],
        {name: skeleton_to_json(skeleton) for name, skeleton in result.skeletons.items()},
        columns,
        attributes,
    ]
    # Unlike orjson, json accepts NaN and the surrogates in undecodable file names.
    header_bytes = json.dumps(header, separators=(",", ":"), default=lambda numpy_scalar: numpy_scalar.item()).encode()
    lengths = _LENGTHS.pack(len(header_bytes), sum(map(len, buffers)))
    return b"".join([lengths, header_bytes, *buffers])


def unpack_results(data: bytes) -> Iterator[tuple[Frame, Found]]:
    """Decode the concatenated outputs of `pack_result`."""
    reader = _PackedReader(data)
    while reader.offset < len(data):
        yield reader.read_result()


def _pack_array(array: Array, buffers: list[bytes]) -> list[Any]:
    """Append the bytes of `array` to `buffers`, and return its description."""
    if array.dtype.hasobject:
        return [None, array.tolist()]
    buffers.append(array.tobytes())
    return [array.dtype.names or array.dtype.str, array.shape]


def _pack_masks(masks: Array, buffers: list[bytes]) -> list[Any]:
    descriptions: list[Any] = []
    for mask in masks:
        if mask is None:
            descriptions.append(None)
        else:
            buffers.append(np.packbits(mask.crop).tobytes())
            descriptions.append([*mask.crop.shape, mask.left, mask.top, mask.width, mask.height])
    return descriptions


class _PackedReader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.offset = 0

    def read_result(self) -> tuple[Frame, Found]:
        header_length, _ = _LENGTHS.unpack_from(self._data, self.offset)
        header_start = self.offset + _LENGTHS.size
        self.offset = header_start + header_length
        header = json.loads(self._data[header_start : self.offset])
        frame_fields, (width, height, model), skeletons, column_descriptions, attribute_descriptions = header

        columns: dict[str, Any] = {}
        for name, description in column_descriptions.items():
            if name == "masks":
                columns[name] = [self._read_mask(*fields) if fields else None for fields in description]
            else:
                columns[name] = self._read_array(*description)
        result = Found(
            width=width,
            height=height,
            model=model,
            skeletons={name: skeleton_from_json(skeleton) for name, skeleton in skeletons.items()},
            readings={name: self._read_array(*description) for name, description in attribute_descriptions.items()},
            **columns,
        )
        source, index, time, path, duration, fingerprint = frame_fields
        return Frame(source, index, time, path=path, duration=duration, fingerprint=fingerprint), result

    def _read_array(self, raw_dtype: str | list[str] | None, shape_or_values: list[Any]) -> Array:
        if raw_dtype is None:
            return np.fromiter(shape_or_values, object, len(shape_or_values))
        dtype = _parse_dtype(raw_dtype if isinstance(raw_dtype, str) else tuple(raw_dtype))
        return self._read_elements(dtype, math.prod(shape_or_values)).reshape(shape_or_values)

    def _read_mask(self, crop_height: int, crop_width: int, left: int, top: int, width: int, height: int) -> Mask:
        pixel_count = crop_height * crop_width
        packed_bits = self._read_elements(np.dtype(np.uint8), math.ceil(pixel_count / 8))
        crop = np.unpackbits(packed_bits, count=pixel_count).view(bool).reshape(crop_height, crop_width)
        return Mask(crop, left, top, width, height)

    def _read_elements(self, dtype: np.dtype[Any], count: int) -> Array:
        elements = np.frombuffer(self._data, dtype, count, self.offset)
        self.offset += elements.nbytes
        return elements.copy()  # The copy is aligned.


@lru_cache(maxsize=256)
def _parse_dtype(raw_dtype: str | tuple[str, ...]) -> np.dtype[Any]:
    if isinstance(raw_dtype, str):
        return np.dtype(raw_dtype)
    return np.dtype([(field_name, "<f8") for field_name in raw_dtype])
