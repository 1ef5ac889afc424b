"""An upper bound on the size of every cluster.

The method first runs without the bound. Its oversized clusters are then bisected, as many of the cheapest pairs
are merged, and documents are reassigned under the bound until few of them move.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from covey.cluster.capacities import assign_within_capacities, find_overflow, run_auction
from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.fitting import FitInput, FitResult
from covey.cluster.partition import Partition
from covey.cluster.shortlist import ShortlistIndex, should_use_shortlist
from covey.errors import InputError, format_option
from covey.index.vectors import Vectors
from covey.kernels.indexing import Array
from covey.kernels.similarity import Tile
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
from covey.runtime.thread_pool import ThreadPool

_CANDIDATE_COUNT = 4  # The other clusters that a document may move to in one pass.
_SPLIT_THRESHOLD = 1.25  # Up to this multiple of the bound, shedding documents costs less than a split.
_MAX_SPLIT_ROUNDS = 6
_OVERFLOW_COST = 0.5  # The estimated loss for a displaced document, as a fraction of the tightness.
_PASS_FRACTIONS = (1, 0.25)  # Each pass scores this fraction of the documents, closest to moving first.


def fit_with_size_bound(fit: Callable[[], FitResult], parameters: Any, inputs: FitInput) -> FitResult:
    """Return the result of `fit`, changed so that no cluster exceeds `parameters.max_size`. Collective."""
    k, max_size = int(parameters.k), int(parameters.max_size)
    document_count = len(inputs.find_nonempty_rows(k))
    if k * max_size < document_count:
        size_name = "max_size" if inputs.is_estimator else format_option("max_size")
        raise InputError(
            f"{inputs.location}: {k:,} clusters of at most {max_size:,} cannot hold {document_count:,} "
            f"documents. The smallest possible {size_name} is {-(-document_count // k)}."
        )
    result = fit()
    if np.bincount(result.labels[result.labels >= 0]).max() > max_size:
        with inputs.phases("bound"), show_progress("Bounding sizes"):
            partition = Partition(inputs.vectors, result.labels, inputs.context)
            partition = _merge_within_bound(_split_oversized(partition, max_size, inputs.rng), k, max_size)
            _move_within_bound(partition, max_size)
        result = replace(result, labels=partition.labels, partition=partition)
    # Further refinement would ignore the bound.
    return replace(result, is_refined=True)


def extend_within_bound(
    vectors: Vectors, labels: Array, new_vectors: Vectors, max_size: int, context: ExecutionContext
) -> Array:
    """Return labels of `new_vectors` that keep the clusters `labels` of `vectors` within `max_size`. Collective."""
    capacities = max_size - np.bincount(labels[labels >= 0])
    rows = new_vectors.find_nonempty_rows(context)
    if len(rows) > capacities.sum():
        raise InputError(
            f"The run's clusters of at most {max_size:,} have capacity for {capacities.sum():,} more documents, "
            f"not {len(rows):,}. Cluster again with a higher {format_option('k')} or {format_option('max_size')}."
        )
    sums = ClusterSums.from_vectors(vectors, labels, len(capacities), context)
    new_labels = np.full(new_vectors.row_count, -1, np.int32)
    new_labels[rows] = assign_within_capacities(new_vectors, rows, sums, capacities)
    return new_labels


def _split_oversized(partition: Partition, max_size: int, rng: np.random.Generator) -> Partition:
    """Return the partition in which the clusters far above `max_size` are repeatedly bisected."""
    for _ in range(_MAX_SPLIT_ROUNDS):
        oversized = np.flatnonzero(partition.sizes > _SPLIT_THRESHOLD * max_size)
        if not len(oversized):
            break
        partition = partition.split_clusters(len(oversized), rng, candidates=oversized)
    return partition


def _iter_dot_blocks(tile: Tile, queries: SparseRows) -> Iterator[tuple[slice, Array]]:
    """Yield slices of `queries`, and their dot products with the targets of `tile`."""
    for start, scores in tile.iter_score_blocks(queries):
        yield slice(start, start + len(scores)), scores[:, : tile.target_count]


def _merge_within_bound(partition: Partition, k: int, max_size: int) -> Partition:
    """Return the partition merged to `k` clusters, at the least loss plus a penalty for exceeding `max_size`."""
    while partition.cluster_count > k:
        sums, sizes, cluster_count = partition.sums, partition.sizes, partition.cluster_count
        squares = sums.squared_norms
        norms = np.sqrt(squares)
        overflow_cost = _OVERFLOW_COST * norms.sum() / sizes.sum()
        # Only small clusters are cheap to merge, and scoring the others would dominate the time.
        sources = np.argsort(norms, kind="stable")[: 3 * (cluster_count - k)]
        partners, losses = np.empty(len(sources), np.int64), np.empty(len(sources))
        queries = sums.allgather().select_rows(sources).compact_rows(np.float32)
        for block, dots in _iter_dot_blocks(sums.build_tile(), queries):
            rows = sources[block, None]
            merged_norms = np.sqrt(np.maximum(squares[rows] + squares + 2 * dots, 0))
            costs = norms[rows] + norms - merged_norms
            costs += overflow_cost * np.maximum(sizes[rows] + sizes - max_size, 0)
            np.put_along_axis(costs, rows, np.inf, axis=1)
            partners[block], losses[block] = costs.argmin(axis=1), costs.min(axis=1)
        groups = np.arange(cluster_count)
        merged: set[int] = set()
        # Most pairs are listed twice, once by each of their clusters.
        for index in np.argsort(losses, kind="stable")[: 2 * (cluster_count - k)]:
            pair = int(sources[index]), int(partners[index])
            if merged.isdisjoint(pair) and len(merged) < 2 * (cluster_count - k):
                merged.update(pair)
                groups[max(pair)] = min(pair)
        partition = partition.regroup_clusters(np.unique(groups, return_inverse=True)[1])
    return partition


class _MoveScorer:
    """The best few moves of each row among all clusters, in the format of `ShortlistIndex.find_candidates`."""

    def __init__(self, sums: ClusterSums) -> None:
        self._tile = sums.build_tile()
        self._squares = sums.squared_norms.astype(np.float32)

    def find_candidates(
        self, rows: SparseRows, pool: ThreadPool, current_labels: Array
    ) -> tuple[Array, Array]:
        squares, norms = self._squares, np.sqrt(self._squares)
        shape = rows.row_count, min(_CANDIDATE_COUNT, len(squares) - 1)
        candidates, gains = np.empty(shape, np.int32), np.empty(shape, np.float32)

        def score_chunk(chunk: slice) -> None:
            for block, dots in _iter_dot_blocks(self._tile, rows.select_rows(chunk)):
                indices, labels = np.arange(len(dots)), current_labels[chunk][block]
                # These forms of |S| - |S - d| and |S + d| - |S| avoid catastrophic cancellation.
                square_losses = 2 * dots[indices, labels] - 1
                losses = square_losses / (
                    norms[labels] + np.sqrt(np.maximum(squares[labels] - square_losses, 1e-12))
                )
                changes = 2 * dots + 1
                changes /= np.sqrt(np.maximum(squares + changes, 1e-12)) + norms
                for column in range(shape[1]):
                    changes[indices, labels] = -np.inf
                    candidates[chunk][block, column] = labels = changes.argmax(axis=1)
                    gains[chunk][block, column] = changes[indices, labels] - losses

        pool.map_slices(score_chunk, (rows.lengths + 16) * self._tile.width, 2**23)
        return candidates, gains


def _score_moves(partition: Partition, rows: Array) -> tuple[Array, Array]:
    """Return candidate clusters and their gains for the ascending `rows`. Column 0 is the current cluster."""
    sums, context = partition.sums, partition.context
    scorer = ShortlistIndex(sums) if should_use_shortlist(sums) else _MoveScorer(sums)
    current_labels = partition.labels[rows]
    results = [
        scorer.find_candidates(queries, context.pool, current_labels[batch])
        for batch, queries in partition.vectors.select_subset(rows, context).iter_local_batches(context)
    ]
    candidates, gains = map(np.concatenate, zip(*chain(*context.comm.allgather(results)), strict=True))
    return (
        np.column_stack([current_labels, candidates]),
        np.column_stack([np.zeros(len(rows)), gains]).astype(np.float32),
    )


def _move_within_bound(partition: Partition, max_size: int) -> None:
    """Reassign documents in place, so that every cluster has from 1 to `max_size` of them."""
    k, labels = partition.cluster_count, partition.labels
    clustered_rows = np.flatnonzero(labels >= 0)
    margins = np.zeros(len(labels), np.float32)
    for fraction in _PASS_FRACTIONS:
        rank = int(fraction * (len(clustered_rows) - 1))
        rows = clustered_rows[margins[clustered_rows] <= np.partition(margins[clustered_rows], rank)[rank]]
        candidates, gains = _score_moves(partition, rows)
        # In each cluster, the document with the least to gain stays, so that no cluster becomes empty.
        movable = np.sort(find_overflow(labels[rows], -gains[:, 1:].max(axis=1), np.ones(k, np.int64)))
        rows, sums = rows[movable], partition.sums
        capacities = max_size - partition.sizes + np.bincount(labels[rows], minlength=k)
        targets, margins[rows] = run_auction(candidates[movable], gains[movable], capacities)
        overflow = np.sort(find_overflow(targets, margins[rows], capacities))
        capacities -= np.bincount(np.delete(targets, overflow), minlength=k)
        targets[overflow] = assign_within_capacities(partition.vectors, rows[overflow], sums, capacities)
        labels[rows] = targets
