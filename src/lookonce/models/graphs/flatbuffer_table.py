"""A FlatBuffers reader that needs no generated code.

The generated reader for TFLite metadata is part of MediaPipe, and takes 0.2 s to read a detector's anchors.

A table starts with the signed distance back to its vtable. A vtable holds 16-bit entries: its own size, the table's
size, and the offset of each field from the start of the table (0 if the field is absent).
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray

_VTABLE_ENTRY_SIZE = 2
_VTABLE_HEADER_ENTRY_COUNT = 2
#: The size of a reference, of a vector's length and of a float.
_WORD_SIZE = 4


class FlatBufferTable(NamedTuple):
    """One table of a FlatBuffer. A `field_id` is the zero-based index of a field in the table's schema.

    Attributes:
        buffer: The complete FlatBuffer.
        position: The byte offset of the table in `buffer`.
    """

    buffer: bytes
    position: int

    @classmethod
    def from_root(cls, buffer: bytes) -> FlatBufferTable:
        """Return the root table of `buffer`."""
        return cls(buffer, cls(buffer, 0)._dereference(0))

    def has_field(self, field_id: int) -> bool:
        """Return whether the field is present."""
        return self._find_field(field_id) is not None

    def read_scalar(self, field_id: int, format_code: str) -> Any:
        """Return a scalar of the `struct` type `format_code`, or 0 if the field is absent."""
        position = self._find_field(field_id)
        return 0 if position is None else self._unpack(format_code, position)

    def read_table(self, field_id: int) -> FlatBufferTable:
        """Return a nested table. Raises a `ValueError` if the field is absent."""
        position = self._find_field(field_id)
        if position is None:
            raise ValueError("its metadata is incomplete")
        return FlatBufferTable(self.buffer, self._dereference(position))

    def read_array(self, field_id: int, dtype: str) -> Array:
        """Return a vector of scalars, which is empty if the field is absent."""
        position = self._find_field(field_id)
        if position is None:
            return np.zeros(0, dtype)
        vector_position = self._dereference(position)
        length = self._unpack("I", vector_position)
        return np.frombuffer(self.buffer, dtype, count=length, offset=vector_position + _WORD_SIZE)

    def read_bytes(self, field_id: int) -> bytes:
        """Return a vector of bytes, which is empty if the field is absent."""
        return self.read_array(field_id, "u1").tobytes()

    def read_string(self, field_id: int) -> str:
        """Return a string, which is empty if the field is absent."""
        return self.read_bytes(field_id).decode(errors="replace")

    def read_tables(self, field_id: int) -> list[FlatBufferTable]:
        """Return a vector of tables, which is empty if the field is absent."""
        return [FlatBufferTable(self.buffer, position) for position in self._find_tables(field_id).tolist()]

    def read_float_tables(self, field_id: int, column_count: int) -> FloatArray:
        """Return a vector of tables with `column_count` float fields, in one vectorized read. Absent fields are 0."""
        entries = np.frombuffer(self.buffer, "<i2", len(self.buffer) // _VTABLE_ENTRY_SIZE)
        words = np.frombuffer(self.buffer, "<i4", len(self.buffer) // _WORD_SIZE)
        table_positions = self._find_tables(field_id)[:, None]
        vtable_indices = (table_positions - words[table_positions // _WORD_SIZE]) // _VTABLE_ENTRY_SIZE
        entry_indices = _VTABLE_HEADER_ENTRY_COUNT + np.arange(column_count)
        is_in_vtable = _VTABLE_ENTRY_SIZE * entry_indices < entries[vtable_indices]
        field_offsets = np.where(is_in_vtable, entries.take(vtable_indices + entry_indices, mode="clip"), 0)
        values = words[(table_positions + field_offsets) // _WORD_SIZE].view("<f4")
        return np.where(field_offsets, values, 0).astype(np.float64)

    def _find_tables(self, field_id: int) -> Array:
        """Return the position of each table in a vector."""
        references = self.read_array(field_id, "<u4").astype(np.intp)
        position = self._find_field(field_id)
        if position is None:
            return references
        first_reference_position = self._dereference(position) + _WORD_SIZE
        return first_reference_position + _WORD_SIZE * np.arange(len(references)) + references

    def _find_field(self, field_id: int) -> int | None:
        """Return the position of a field, or None if it is absent."""
        vtable_position = self.position - self._unpack("i", self.position)
        entry_offset = _VTABLE_ENTRY_SIZE * (_VTABLE_HEADER_ENTRY_COUNT + field_id)
        if entry_offset >= self._unpack("H", vtable_position):
            return None
        field_offset = self._unpack("H", vtable_position + entry_offset)
        return self.position + field_offset if field_offset else None

    def _dereference(self, position: int) -> int:
        """Return the target of the reference at `position`, which is relative to that position."""
        return position + self._unpack("I", position)

    def _unpack(self, format_code: str, position: int) -> Any:
        return struct.unpack_from("<" + format_code, self.buffer, position)[0]
