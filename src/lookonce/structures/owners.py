"""The hierarchy of rows in the `owners` column, which links parts such as faces and hands to their parents."""

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, IntArray
from lookonce.structures.found import Found


def get_top_level_mask(result: Found) -> Array:
    """Return an (N,) mask of the rows that have no parent."""
    return np.ones(len(result), bool) if result.owners is None else result.owners < 0


def get_root_indices(result: Found) -> IntArray:
    """Return the (N,) index of each row's top-level ancestor, which is the row itself if it has no parent.

    Raises:
        UsageError: If an owner is out of range.
    """
    indices = np.arange(len(result))
    if result.owners is None:
        return indices
    if (result.owners >= len(result)).any():
        raise UsageError(f"A row's owner is {result.owners.max()}, but its frame has only {len(result)} rows")
    parents = np.where(result.owners < 0, indices, result.owners)
    grandparents = parents[parents]
    return grandparents[grandparents]  # covers hierarchies up to four levels deep
