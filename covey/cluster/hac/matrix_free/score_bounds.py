"""The parameters of the float32 neighbour search that both matrix-free linkages start from."""

import numpy as np

from covey.kernels.indexing import Array
from covey.kernels.knn import MIN_POSITIVE_SCORE
from covey.kernels.sparse_rows import SparseRows


def get_list_length(leaf_count: int) -> int:
    """Return the length of the neighbour lists. Maintaining them takes linear time, and refilling quadratic."""
    return max(1, min(leaf_count - 1, 24 if leaf_count < 30_000 else 48))


def get_min_score(rows: SparseRows) -> float:
    """Return the score that a neighbour must exceed. Without negative weights, a score of 0 is not listed."""
    return -2.0 if rows.has_negative_weights() else MIN_POSITIVE_SCORE


def compute_error_bounds(rows: SparseRows, scores: Array, min_score: float) -> Array:
    """Return upper bounds on the rounding errors of `scores`, the float32 dot products of `rows`.

    The error is relative if no weight is negative, and otherwise absolute, because terms may cancel.
    """
    relative_errors = (rows.lengths[:, None] + 4) * 2.0**-24
    return relative_errors * (scores if min_score > 0 else np.ones_like(scores))
