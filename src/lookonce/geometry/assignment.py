"""Linear assignment on a similarity matrix."""

import lap
import numpy as np

from lookonce.geometry.arrays import FloatArray, IntArray


def solve_assignment(similarity: FloatArray, min_similarity: float) -> tuple[IntArray, IntArray]:
    """Match rows to columns one to one, maximizing the sum of `similarity - min_similarity` over the matches.

    Args:
        similarity: An (N, M) matrix.
        min_similarity: Only pairs with a greater similarity can match.

    Returns:
        The row indices and the column indices of the matches.
    """
    is_feasible = similarity > min_similarity
    rows, columns = np.nonzero(is_feasible)
    is_one_to_one = len(rows) == len(set(rows.tolist())) == len(set(columns.tolist()))
    if is_one_to_one:
        return rows, columns
    cost = np.where(is_feasible, min_similarity - similarity, 0.0)
    _, column_by_row, _ = lap.lapjv(cost, extend_cost=True)
    rows = np.flatnonzero(column_by_row >= 0)
    rows = rows[is_feasible[rows, column_by_row[rows]]]
    return rows, column_by_row[rows].astype(np.intp)
