"""The vector sums of clusters, distributed so that no rank repeats work that grows with them.

Each cluster has an owner rank, which stores and updates its sum. For an index, the sums are redistributed
by term: each worker indexes one range of terms, and the ranks exchange the finished ranges.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from covey.cluster.member_exchange import (
    count_cluster_entries,
    iter_owned_members,
    should_exchange_members,
    split_for_exchange,
)
from covey.index.vectors import Vectors
from covey.kernels.group_sums import sum_rows
from covey.kernels.indexing import Array
from covey.kernels.similarity import (
    MIN_DENSE_FRACTION,
    Tile,
    allocate_index,
    count_document_frequencies,
    select_dense_terms,
)
from covey.kernels.sparse_rows import SparseRows, allgather_rows, allocate_rows, alltoall_rows, exchange_rows
from covey.kernels.tile_shards import TileShard, allgather_index
from covey.runtime.context import ExecutionContext
from covey.runtime.partitioning import compute_balanced_boundaries, compute_gathered_indices

_TERMS_PER_BLOCK = 64  # The granularity of the ranges of terms.
_POSTINGS_PER_MISS = 16  # A move scans this many postings in the time of one cache miss.
_TARGETS_PER_MISS = 4  # The passes quantize this many weights of a dense row in the same time.
_POSTINGS_PER_TERM = 64  # The fixed cost of a term, whose directory entry each pass copies.
_MIN_ENTRIES_PER_THREAD = 2**17


@dataclass(frozen=True)
class ClusterSums:
    """One row for each cluster, of which rank `cluster % rank_count` is the owner. Methods are collective.

    `local_rows` has a row for every cluster, which is empty unless this rank owns it.
    """

    local_rows: SparseRows
    term_count: int
    context: ExecutionContext

    @classmethod
    def create_empty(cls, k: int, term_count: int, context: ExecutionContext) -> Self:
        """Return `k` zero vectors."""
        return cls(allocate_rows(np.zeros(k, np.int64), np.float64), term_count, context)

    @classmethod
    def from_rows(cls, rows: SparseRows, term_count: int, context: ExecutionContext) -> Self:
        """Return `rows`, which every rank has, with each as one cluster's sum."""
        is_owned = np.arange(rows.row_count) % context.comm.size == context.comm.rank
        return cls(rows._replace(ends=np.where(is_owned, rows.ends, rows.starts)), term_count, context)

    @classmethod
    def from_vectors(
        cls, vectors: Vectors, labels: Array, k: int, context: ExecutionContext, rounded: bool = True
    ) -> Self:
        """Return the `k` sums of `vectors` by label. For `rounded`, see `sum_rows`."""
        comm = context.comm
        if comm.size == 1:
            return cls(_sum_local_vectors(vectors, labels, k, context, rounded), vectors.term_count, context)
        entry_counts = count_cluster_entries(vectors, labels, k, context)
        sums = cls.create_empty(k, vectors.term_count, context)
        if should_exchange_members(vectors, entry_counts, context):
            for ids, rows in iter_owned_members(vectors, labels, entry_counts, context):
                sums = sums._add_owned_rows(rows, labels[ids], None, rounded)
                del rows  # Before the next block is received.
            return sums
        for block in split_for_exchange(entry_counts, comm.size):
            partial_sums = _sum_local_vectors(vectors, labels, k, context, rounded, block)
            sums = sums.add_rows(partial_sums, np.arange(k), rounded=False)
        return sums

    @property
    def cluster_count(self) -> int:
        return self.local_rows.row_count

    @property
    def owned_clusters(self) -> Array:
        return np.arange(self.context.comm.rank, self.cluster_count, self.context.comm.size)

    @property
    def owned_rows(self) -> SparseRows:
        return self.local_rows.select_rows(self.owned_clusters)

    @cached_property
    def _cluster_order(self) -> Array:
        """Each cluster's index in the concatenation of all ranks' `owned_clusters`."""
        return compute_gathered_indices(np.arange(self.cluster_count) % self.context.comm.size)

    def allgather_values(self, owned_values: Array) -> Array:
        """Return a value for every cluster, given those of `owned_clusters`."""
        return self.context.comm.allgather_array(owned_values)[self._cluster_order]

    @cached_property
    def squared_norms(self) -> Array:
        return self.allgather_values(self.owned_rows.compute_squared_norms())

    @cached_property
    def lengths(self) -> Array:
        """The nonzero count of each sum."""
        return self.allgather_values(self.owned_rows.lengths)

    @property
    def is_sparse(self) -> bool:
        """Whether the mean sum has under half of the terms."""
        return bool(2 * self.lengths.mean() < self.term_count)

    def allgather(self) -> SparseRows:
        """Return all the sums, on every rank."""
        return allgather_rows(self.owned_rows, self.context.comm).select_rows(self._cluster_order)

    def pad_clusters(self, k: int) -> Self:
        """Return these sums followed by zero vectors, `k` in total."""
        return replace(self, local_rows=self.local_rows.pad_rows(k))

    def add_rows(
        self, rows: SparseRows, clusters: Array, factors: Array | None = None, rounded: bool = True
    ) -> Self:
        """Return the sums after each rank's `rows`, times their `factors`, are added to their `clusters`.

        A row with a negative cluster is skipped.
        """
        comm = self.context.comm
        factors = np.ones(len(clusters)) if factors is None else factors
        if comm.size > 1:
            owner_ranks = np.where((clusters >= 0) & (rows.lengths > 0), clusters % comm.size, -1)
            rows = exchange_rows(rows, owner_ranks, comm)
            masks = [owner_ranks == rank for rank in range(comm.size)]
            received = comm.alltoall([(clusters[mask], factors[mask]) for mask in masks])
            clusters, factors = map(np.concatenate, zip(*received, strict=True))
        return self._add_owned_rows(rows, clusters, factors, rounded)

    def _add_owned_rows(
        self, rows: SparseRows, clusters: Array, factors: Array | None, rounded: bool
    ) -> Self:
        pool = self.context.pool
        sums = sum_rows(
            rows, clusters, self.cluster_count, self.term_count, pool, self.local_rows, factors, rounded
        )
        return replace(self, local_rows=sums)

    def regroup_clusters(self, groups: Array, k: int) -> Self:
        """Return `k` sums, of the clusters in each of `groups`. A cluster with a negative group is dropped."""
        return self.create_empty(k, self.term_count, self.context).add_rows(self.local_rows, groups)

    def select_clusters(self, block: slice) -> Self:
        """Return the sums of the consecutive clusters `block`, numbered from 0."""
        k = block.stop - block.start
        empty_sums = self.create_empty(k, self.term_count, self.context)
        return empty_sums.add_rows(self.local_rows.select_rows(block), np.arange(k), rounded=False)

    def _split_terms(
        self, frequencies: Array, start: int, stop: int, part_count: int, min_dense_fraction: float
    ) -> Array:
        """Return the boundaries of `part_count` ranges of the terms `start:stop`, with about equal work.

        A term is inserted and moved about as often as its frequency, and each move scans its postings, if any.
        """
        if part_count == 1:
            return np.array([start, stop])
        counts = np.add.reduceat(frequencies[:stop], np.arange(start, stop, _TERMS_PER_BLOCK), dtype=np.int64)
        list_lengths = counts / _TERMS_PER_BLOCK
        is_dense = select_dense_terms(list_lengths, self.cluster_count, min_dense_fraction)
        list_lengths[is_dense] = 0
        counts[is_dense] = np.maximum(
            counts[is_dense], _TERMS_PER_BLOCK * self.cluster_count // _TARGETS_PER_MISS
        )
        costs = counts * (_POSTINGS_PER_MISS + list_lengths) + _POSTINGS_PER_TERM * _TERMS_PER_BLOCK
        boundaries = compute_balanced_boundaries(costs, part_count)
        return np.minimum(start + _TERMS_PER_BLOCK * boundaries, stop)

    def build_tile_shard(self, min_dense_fraction: float = MIN_DENSE_FRACTION) -> TileShard:
        """Return an index of this rank's range of the terms of all the sums."""
        comm, pool = self.context.comm, self.context.pool
        rows = self.owned_rows
        frequencies = count_document_frequencies(rows, self.term_count)
        comm.allreduce_sum(frequencies)
        rank_boundaries = self._split_terms(frequencies, 0, self.term_count, comm.size, min_dense_fraction)
        start, stop = rank_boundaries[comm.rank : comm.rank + 2]
        if comm.size > 1:
            parts = rows.split_columns(rank_boundaries)
            rows = alltoall_rows(parts, comm, np.float32).select_rows(self._cluster_order)
            frequencies[:start] = frequencies[stop:] = 0
        dense_term_mask = select_dense_terms(frequencies, self.cluster_count, min_dense_fraction)
        tile = Tile.from_index(allocate_index(frequencies, self.cluster_count, np.float32, dense_term_mask))
        thread_count = min(pool.thread_count, 1 + int(rows.lengths.sum()) // _MIN_ENTRIES_PER_THREAD)
        thread_boundaries = self._split_terms(frequencies, start, stop, thread_count, min_dense_fraction)
        pool.map(tile.insert_rows, rows.split_columns(thread_boundaries))
        return TileShard(tile, rank_boundaries, thread_boundaries)

    def build_tile(self, min_dense_fraction: float = MIN_DENSE_FRACTION) -> Tile:
        """Return an index of all the sums, on every rank."""
        return Tile.from_index(allgather_index(self.build_tile_shard(min_dense_fraction), self.context.comm))


def _sum_local_vectors(
    vectors: Vectors,
    labels: Array,
    k: int,
    context: ExecutionContext,
    rounded: bool,
    block: slice | None = None,
) -> SparseRows:
    """Return the `k` sums of this rank's `vectors` by label. Those outside `block`, if passed, are empty."""
    sums = None
    for part, rows in vectors.iter_local_batches(context):
        groups = labels[part]
        if block is not None:
            groups = np.where((block.start <= groups) & (groups < block.stop), groups, -1)
        sums = sum_rows(rows, groups, k, vectors.term_count, context.pool, sums, rounded=rounded)
    assert sums is not None
    return sums
