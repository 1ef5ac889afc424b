"""Clustering a sample first, then extending its clusters to all vectors.

A few hundred documents per cluster determine the coarse structure as well as all do. Sample sizes depend on
k, the data and the memory budget, and never on the threads or ranks.
"""

from typing import NamedTuple

import numpy as np

from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.nearest import should_quantize
from covey.cluster.shortlist import build_cluster_search
from covey.index.vectors import SubsetVectors, Vectors
from covey.kernels.indexing import Array
from covey.runtime.context import ExecutionContext

_BYTES_PER_SAMPLE_ENTRY = 64  # For a nonzero weight, its share of three sets of sums, and their index.
_MIN_REDUCTION = 1.5  # A sample is not worth taking unless the rows outnumber it by this factor.
# Refining this fraction of the rows costs about twice as much as the passes over all of them.
_LARGE_SAMPLE_DIVISOR = 5


class SampleSpec(NamedTuple):
    """A sample has at least this many documents for each cluster, and this many nonzero weights."""

    documents_per_cluster: int
    entry_count: int
    max_documents_per_cluster: int = 0  # The sample of a large collection grows to this, if it is higher.


class SampleSize(NamedTuple):
    row_count: int
    mean_length: float  # Nonzero weights in a row.
    is_memory_limited: bool


def choose_sample_size(
    vectors: Vectors, rows: Array, k: int, spec: SampleSpec, context: ExecutionContext
) -> SampleSize:
    """Return the size of the sample of `rows` to cluster, which may be all of them. Collective."""
    mean_length = vectors.estimate_mean_length(rows, context)
    row_count = max(
        spec.documents_per_cluster * k,
        min(spec.max_documents_per_cluster * k, len(rows) // _LARGE_SAMPLE_DIVISOR),
        int(spec.entry_count / mean_length),
    )
    if _MIN_REDUCTION * row_count >= len(rows):
        row_count = len(rows)
    max_row_count = max(k, int(context.memory_budget / (_BYTES_PER_SAMPLE_ENTRY * mean_length)))
    return SampleSize(min(row_count, max_row_count), mean_length, is_memory_limited=max_row_count < row_count)


def draw_sample(
    vectors: Vectors, rows: Array, row_count: int, rng: np.random.Generator, context: ExecutionContext
) -> SubsetVectors:
    """Return `row_count` random vectors among `rows`, in their original order."""
    return vectors.select_subset(np.sort(rng.choice(rows, row_count, replace=False)), context)


def extend_labels(
    vectors: Vectors,
    sample: SubsetVectors,
    sample_labels: Array,
    context: ExecutionContext,
    may_quantize: bool = True,
) -> Array:
    """Return labels for all `vectors`: the `sample` keeps its own, and the others join the nearest centroid."""
    sums = ClusterSums.from_vectors(sample, sample_labels, int(sample_labels.max()) + 1, context)
    search = build_cluster_search(sums, quantize=may_quantize and should_quantize(vectors, sums))
    labels, _ = search.find_best_for_all(vectors, context)
    labels[sample.ids] = sample_labels
    return labels
