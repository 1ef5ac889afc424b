"""Weighted document vectors, from a matrix or streamed from a collection."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, issparse

from covey.errors import InputError
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import (
    SparseRows,
    allgather_rows,
    allocate_rows,
    alltoall_rows,
    exchange_rows,
    scale_rows,
    wrap_csr,
)
from covey.runtime.context import ExecutionContext
from covey.runtime.partitioning import compute_balanced_boundaries, invert_permutation, split_by_cost
from covey.runtime.thread_pool import ThreadPool
lazy from covey.index.collection import Collection

_ENTRIES_PER_CHUNK = 2**19  # Entries that one task reads.
_ROW_OVERHEAD = 8  # The fixed cost of a row, in entries, for load balancing.
_PROBE_SIZE = 256  # The rows from which a mean is estimated.
_MAX_BATCH_BYTES = 2**29  # Larger batches are no faster.


class Vectors(ABC):
    """A source of sparse rows, which are cached if they fit in memory and streamed otherwise.

    Attributes
    ----------
    row_count, term_count : int
        The shape of the matrix.
    lengths : int64 array of shape (row_count,)
        An upper bound on the number of entries in each row.
    is_normalized : bool
        Whether each nonzero row has unit L2 norm.
    read_seconds : float
        The total time for which callers waited for rows.
    """

    def __init__(self, lengths: Array, term_count: int, dtype: DTypeLike, normalize: bool) -> None:
        self.lengths = lengths.astype(np.int64, copy=False)
        self.row_count = len(lengths)
        self.term_count = term_count
        self.dtype = np.dtype(dtype)
        self.is_normalized = normalize
        self.read_seconds = 0.0
        self._cache: tuple[range, SparseRows] | None = None
        self._local_ranges: dict[tuple[int, int], range] = {}  # By rank and rank count.

    @property
    def is_nonnegative(self) -> bool:
        """Whether it is known that no weight is negative."""
        return False

    @abstractmethod
    def _fill_rows(self, ids: Array, target: SparseRows) -> None:
        """Write the rows `ids` into `target`."""

    def _allocate_chunks(self, ids: Array) -> tuple[SparseRows, list[slice]]:
        """Return uninitialized rows for `ids`, and the slices of them that one task reads."""
        rows = allocate_rows(self.lengths[ids], self.dtype)
        return rows, split_by_cost(rows.lengths, 1 + len(rows.terms) // _ENTRIES_PER_CHUNK)

    def _read_rows(self, ids: Array, pool: ThreadPool) -> SparseRows:
        rows, chunks = self._allocate_chunks(ids)
        pool.map(lambda chunk: self._fill_rows(ids[chunk], rows.select_rows(chunk)), chunks)
        return rows

    def _load_range(self, row_range: range, pool: ThreadPool) -> SparseRows:
        """Return the rows of `row_range`, and cache them unless they are cached already."""
        if (
            self._cache is None
            or row_range.start < self._cache[0].start
            or row_range.stop > self._cache[0].stop
        ):
            start_time = time.perf_counter()
            self._cache = row_range, self._read_rows(np.arange(row_range.start, row_range.stop), pool)
            self.read_seconds += time.perf_counter() - start_time
        cached_range, rows = self._cache
        return rows.select_rows(
            slice(row_range.start - cached_range.start, row_range.stop - cached_range.start)
        )

    def _get_local_range(self, context: ExecutionContext) -> range:
        key = context.comm.rank, context.comm.size
        if key not in self._local_ranges:
            self._local_ranges[key] = range(*context.comm.get_local_range(self.lengths + _ROW_OVERHEAD))
        return self._local_ranges[key]

    def get_local_slice(self, context: ExecutionContext) -> slice:
        """Return this rank's partition of the rows."""
        row_range = self._get_local_range(context)
        return slice(row_range.start, row_range.stop)

    def can_cache_local_rows(self, context: ExecutionContext) -> bool:
        """Return whether this rank's partition of the rows fits in memory."""
        return self._count_batches(self._get_local_range(context), context.memory_limit) <= 1

    def _cache_local_rows(self, context: ExecutionContext) -> SparseRows | None:
        """Cache and return this rank's partition of the rows, or return None if it does not fit in memory."""
        if not self.can_cache_local_rows(context):
            return None
        return self._load_range(self._get_local_range(context), context.pool)

    def _count_batches(self, row_range: range, memory_limit: int) -> int:
        """Return the number of batches in which to stream `row_range`, or 1 if it can be cached in memory."""
        byte_count = int(self.lengths[row_range.start : row_range.stop].sum()) * (4 + self.dtype.itemsize)
        if byte_count <= memory_limit // 2:
            return 1
        batch_bytes = min(max(memory_limit // 8, 1), _MAX_BATCH_BYTES)
        return min(len(row_range), -(-byte_count // batch_bytes))

    def _read_ahead(self, batches: Sequence[Array], pool: ThreadPool) -> Iterator[SparseRows]:
        """Yield the rows of each batch of ids, while `pool` prefetches the next batch."""

        def start_read(ids: Array) -> tuple[SparseRows, list[Future[None]]]:
            rows, chunks = self._allocate_chunks(ids)
            return rows, [
                pool.submit_task(self._fill_rows, ids[chunk], rows.select_rows(chunk)) for chunk in chunks
            ]

        next_rows, futures = start_read(batches[0])
        try:
            for next_index in range(1, len(batches) + 1):
                rows = next_rows
                start_time = time.perf_counter()
                for future in futures:
                    future.result()
                self.read_seconds += time.perf_counter() - start_time
                if next_index < len(batches):
                    next_rows, futures = start_read(batches[next_index])
                yield rows
        finally:
            for future in futures:
                future.cancel()

    def iter_local_batches(self, context: ExecutionContext) -> Iterator[tuple[slice, SparseRows]]:
        """Yield this rank's partition of the rows as (row slice, rows), in at least one batch.

        A partition that fits in memory is read once and cached. Otherwise each batch is prefetched while
        the caller processes the previous one.
        """
        row_range = self._get_local_range(context)
        batch_count = self._count_batches(row_range, context.memory_limit)
        if batch_count <= 1:
            yield self.get_local_slice(context), self._load_range(row_range, context.pool)
            return
        boundaries = (
            row_range.start + compute_balanced_boundaries(self.lengths[row_range], batch_count)
        ).tolist()
        batches = [np.arange(start, stop) for start, stop in pairwise(boundaries)]
        for (start, stop), rows in zip(
            pairwise(boundaries), self._read_ahead(batches, context.pool), strict=True
        ):
            yield slice(start, stop), rows

    def stream_batches(self, batches: Sequence[Array], context: ExecutionContext) -> Iterator[SparseRows]:
        """Yield the rows of each batch of ids, on every rank. Rows are cached only for random access."""
        is_random_access = any((np.diff(batch) != 1).any() for batch in batches[:1])
        if self._cache or (
            is_random_access and self._count_batches(range(self.row_count), context.memory_limit) <= 1
        ):
            return map(self.load_rows(context).select_rows, batches)
        return self._read_ahead(batches, context.pool)

    def load_rows(self, context: ExecutionContext) -> SparseRows:
        """Return all rows, on every rank."""
        return self._load_range(range(self.row_count), context.pool)

    def select_subset(self, ids: Array, context: ExecutionContext) -> SubsetVectors:
        """Return the ascending rows `ids`, for a job that reads the other rows as well."""
        self._cache_local_rows(context)  # Reading scattered rows costs nearly as much as reading all.
        return SubsetVectors(self, ids)

    def read_local_rows(self, ids: Array, context: ExecutionContext) -> tuple[slice, SparseRows]:
        """Return the slice of the ascending `ids` that is in this rank's partition, and those rows."""
        row_range = self._get_local_range(context)
        local_slice = slice(*np.searchsorted(ids, [row_range.start, row_range.stop]))
        if (cached_rows := self._cache_local_rows(context)) is not None:
            return local_slice, cached_rows.select_rows(ids[local_slice] - row_range.start)
        (rows,) = self._read_ahead([ids[local_slice]], context.pool)
        return local_slice, rows

    def gather_rows(
        self, ids: Array, context: ExecutionContext, owner_ranks: Array | None = None
    ) -> SparseRows:
        """Return the rows `ids` on every rank or, with `owner_ranks`, row i only on rank `owner_ranks[i]`.

        Collective. Each rank reads the rows that are in its own partition.
        """
        if context.comm.size == 1 and (cached_rows := self._cache_local_rows(context)) is not None:
            return cached_rows.select_rows(ids)
        if owner_ranks is None:
            order = np.argsort(ids, kind="stable")
            _, rows = self.read_local_rows(ids[order], context)
            return allgather_rows(rows, context.comm).select_rows(invert_permutation(order))
        # A rank sorts only the ids that it sends or receives.
        row_range = self._get_local_range(context)
        sent = np.flatnonzero((row_range.start <= ids) & (ids < row_range.stop))
        sent = sent[np.argsort(ids[sent])]
        _, rows = self.read_local_rows(ids[sent], context)
        received_order = np.argsort(ids[owner_ranks == context.comm.rank])
        return exchange_rows(rows, owner_ranks[sent], context.comm).select_rows(
            invert_permutation(received_order)
        )

    def gather_columns(self, ids: Array, rank_boundaries: Array, context: ExecutionContext) -> SparseRows:
        """Return the terms `rank_boundaries[r]:rank_boundaries[r + 1]` of the rows `ids` on rank r. Collective."""
        if context.comm.size == 1:
            return self.gather_rows(ids, context)
        order = np.argsort(ids)
        _, rows = self.read_local_rows(ids[order], context)
        return alltoall_rows(rows.split_columns(rank_boundaries), context.comm).select_rows(
            invert_permutation(order)
        )

    def estimate_mean_length(self, ids: Array, context: ExecutionContext) -> float:
        """Return about the mean entry count of the ascending rows `ids`, and at least 1. Collective.

        Results may depend on this, but not on `lengths`, which differs between a collection and its matrix.
        """
        _, probe = self.read_local_rows(ids[:: -(-len(ids) // _PROBE_SIZE)], context)
        return max(1.0, float(context.comm.allgather_array(probe.lengths).mean()))

    def split_ids(self, ids: Array, max_entry_count: int) -> list[slice]:
        """Return consecutive slices of `ids`, whose rows have about `max_entry_count` entries or fewer."""
        lengths = self.lengths[ids]
        return split_by_cost(lengths, 1 + int(lengths.sum()) // max_entry_count)

    def find_nonempty_rows(self, context: ExecutionContext) -> Array:
        """Return the ids of the nonzero rows. Collective."""
        is_nonempty = np.concatenate([rows.lengths > 0 for _, rows in self.iter_local_batches(context)])
        return np.flatnonzero(context.comm.allgather_array(is_nonempty))


class SubsetVectors(Vectors):
    """The rows `ids` of `source`, in ascending order.

    Each row stays on the rank that has it in `source`, so the rows that `source` has cached are shared.
    """

    def __init__(self, source: Vectors, ids: Array) -> None:
        super().__init__(source.lengths[ids], source.term_count, source.dtype, source.is_normalized)
        self._source = source
        self.ids = ids
        if source._cache is not None:
            cached_range, rows = source._cache
            if shared := self._convert_range(cached_range):
                self._cache = shared, rows.select_rows(ids[shared.start : shared.stop] - cached_range.start)

    @property
    def is_nonnegative(self) -> bool:
        return self._source.is_nonnegative

    def _convert_range(self, source_range: range) -> range:
        return range(*np.searchsorted(self.ids, [source_range.start, source_range.stop]).tolist())

    def _get_local_range(self, context: ExecutionContext) -> range:
        return self._convert_range(self._source._get_local_range(context))

    def _fill_rows(self, ids: Array, target: SparseRows) -> None:
        self._source._fill_rows(self.ids[ids], target)


def _wrap_dense(matrix: Array) -> SparseRows:
    row_count, column_count = matrix.shape
    starts = np.arange(row_count) * column_count
    terms = np.tile(np.arange(column_count, dtype=np.uint32), row_count)
    return SparseRows(starts, starts + column_count, terms, matrix.ravel())


class MatrixVectors(Vectors):
    """The rows of a sparse matrix or a two-dimensional array of finite numbers."""

    def __init__(self, X: Any, dtype: DTypeLike = np.float32, normalize: bool = True) -> None:
        source_dtype = np.float32 if X.dtype == np.float32 else np.float64
        if issparse(X):
            X = csr_array(X, dtype=source_dtype)
            X.check_format()
            if not X.has_canonical_format:
                X = X.copy()
                X.sum_duplicates()
            rows = wrap_csr(X)
            self._select_rows, lengths, self._values = rows.select_rows, rows.lengths, X.data
        else:
            # Term ids are created for one chunk at a time, since they would take as much memory as X.
            self._select_rows = lambda selection: _wrap_dense(
                np.require(X[selection], source_dtype, ["C", "W"])
            )
            lengths, self._values = np.full(len(X), X.shape[1]), X
        if X.shape[1] >= 2**31:
            raise InputError(f"The matrix has {X.shape[1]} columns. Use fewer than 2**31.")
        super().__init__(lengths, X.shape[1], dtype, normalize)

    @cached_property
    def is_nonnegative(self) -> bool:
        return bool(self._values.min(initial=0) == 0)

    def _fill_rows(self, ids: Array, target: SparseRows) -> None:
        scale_rows(self._select_rows(ids), target, self.is_normalized)

    def _count_batches(self, row_range: range, memory_limit: int) -> int:
        return 1


class CollectionVectors(Vectors):
    """The documents at `positions`, by default all, weighted by the first `weighted_over` documents.

    The columns `ignored_terms` are zero.
    """

    def __init__(
        self,
        collection: Collection,
        weighting: str,
        weighted_over: int | None = None,
        positions: Array | None = None,
        dtype: DTypeLike = np.float32,
        normalize: bool = True,
        ignored_terms: Sequence[int] = (),
    ) -> None:
        self.collection = collection
        self.weighting = weighting
        self.weighted_over = len(collection) if weighted_over is None else weighted_over
        self.positions = np.arange(len(collection)) if positions is None else np.asarray(positions)
        self.term_weighting = collection.build_term_weighting(weighting, self.weighted_over)
        self.term_weighting.ignore_terms(ignored_terms)
        super().__init__(
            collection.distinct_term_counts[self.positions], collection.term_count, dtype, normalize
        )

    @property
    def is_nonnegative(self) -> bool:
        return True

    def find_nonempty_rows(self, context: ExecutionContext) -> Array:
        if self.term_weighting.has_ignored_terms:
            return super().find_nonempty_rows(context)
        # Weighting never drops all of a document's terms, so no row needs to be read.
        return np.flatnonzero(self.lengths)

    def _fill_rows(self, ids: Array, target: SparseRows) -> None:
        positions = self.positions[ids]
        if (np.diff(positions) == 1).all():
            counts = self.collection.counts(int(positions[0]), int(positions[-1]) + 1)
        else:
            counts = self.collection.read_counts(positions)
        if self.weighting == "tf":
            scale_rows(wrap_csr(self.term_weighting(counts, dtype=self.dtype)), target, self.is_normalized)
        else:
            self.term_weighting.write_unit_rows(counts, *target)
