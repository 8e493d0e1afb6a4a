"""COCO's string compression of run lengths, vectorized.

From the fourth run on, a length is stored as its difference from the length two runs earlier. Each value is written
as signed 5-bit groups, least significant first, one ASCII character per group.
"""

import numpy as np

from lookonce.geometry.arrays import IntArray

_GROUP_BITS = 5
_GROUP_MASK = 0b011111
_SIGN_BIT = 0b010000
_CONTINUATION_BIT = 0b100000
_ASCII_OFFSET = 48
_MAX_GROUPS_PER_VALUE = 8


def compress_run_lengths(run_lengths: IntArray) -> str:
    """Encode `run_lengths` as a `counts` string."""
    values = run_lengths.astype(np.int64)
    values[3:] -= run_lengths[1:-2]
    group_indices = np.arange(_MAX_GROUPS_PER_VALUE)
    shifts = _GROUP_BITS * group_indices
    groups = (values[:, None] >> shifts) & _GROUP_MASK
    magnitudes = np.where(values < 0, ~values, values)
    has_next_group = magnitudes[:, None] >> (shifts + _GROUP_BITS - 1) != 0
    is_written = group_indices <= has_next_group.sum(axis=1, keepdims=True)
    characters = groups + _CONTINUATION_BIT * has_next_group + _ASCII_OFFSET
    return characters[is_written].astype(np.uint8).tobytes().decode("ascii")


def decompress_run_lengths(counts: str) -> IntArray:
    """Decode a `counts` string.

    Raises:
        ValueError: If `counts` is empty, truncated or has a character outside the alphabet.
    """
    codes = np.frombuffer(counts.encode("ascii"), np.uint8).astype(np.int64) - _ASCII_OFFSET
    if not len(codes) or codes[-1] & _CONTINUATION_BIT or (codes >> (_GROUP_BITS + 1)).any():
        raise ValueError("the counts of a mask are not a valid COCO RLE string")
    last_groups = np.flatnonzero(codes & _CONTINUATION_BIT == 0)
    first_groups = np.concatenate([[0], last_groups[:-1] + 1])
    group_indices = np.arange(len(codes)) - np.repeat(first_groups, last_groups - first_groups + 1)
    shifts = _GROUP_BITS * group_indices
    run_lengths = np.add.reduceat((codes & _GROUP_MASK) << shifts, first_groups)
    run_lengths -= (codes[last_groups] & _SIGN_BIT) << (shifts[last_groups] + 1)
    run_lengths[1::2] = np.cumsum(run_lengths[1::2])
    run_lengths[2::2] = np.cumsum(run_lengths[2::2])
    return run_lengths
