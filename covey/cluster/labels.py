"""Renumbering of cluster labels. A negative label, which marks a document without a cluster, is unchanged."""

import numpy as np

from covey.kernels.indexing import Array
from covey.runtime.partitioning import invert_permutation


def map_labels(labels: Array, mapping: Array) -> Array:
    """Return `mapping[label]` for each of `labels`."""
    return np.where(labels >= 0, mapping[np.maximum(labels, 0)], labels).astype(np.int32)


def renumber_labels(labels: Array) -> Array:
    """Return `labels` numbered from 0 in order of first occurrence."""
    rows = np.flatnonzero(labels >= 0)
    first_rows = np.full(labels.max(initial=0) + 1, len(labels))
    np.minimum.at(first_rows, labels[rows], rows)
    return map_labels(labels, invert_permutation(np.argsort(first_rows)))
