"""Exact k-nearest-neighbour search by dot product, built on the similarity kernel."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from covey.kernels.indexing import Array, signed
from covey.kernels.simd import SIMD_WIDTH, compare_at_least, find_lowest_bit, load_vector, prefetch_element
from covey.kernels.similarity import TILE_SIZE, Tile, pad_to_simd_width
from covey.kernels.sparse_rows import SparseRows, wrap_csr
from covey.kernels.top_k import push_top_k, sort_heaps
from covey.runtime.communicator import Communicator
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import kernel_no_alloc

MIN_POSITIVE_SCORE = 1e-37  # As `min_score`, this excludes the pairs that have no term in common.
_PAIRS_PER_CHUNK = 2**21  # The granularity of dynamic scheduling among threads.


class Neighbours(NamedTuple):
    """A top-k heap for each row, worst first. An unused slot has id -1 and the minimum score."""

    scores: Array
    ids: Array

    def select_rows(self, rows: slice | Array) -> Neighbours:
        return Neighbours(self.scores[rows], self.ids[rows])

    def list_entries(self) -> tuple[Array, Array, Array]:
        """Return the row, the score and the id of each used slot."""
        slots = np.flatnonzero(self.ids >= 0)
        return (slots // self.ids.shape[1]).astype(np.int32), self.scores.take(slots), self.ids.take(slots)


def _allocate_heaps(min_scores: Array, k: int) -> Neighbours:
    return Neighbours(np.repeat(min_scores, k).reshape(-1, k), np.full((len(min_scores), k), -1, np.int32))


def find_neighbours(
    rows: SparseRows,
    term_count: int,
    k: int,
    min_score: float | Array,
    context: ExecutionContext,
    subset: Array | None = None,
    candidates: Array | None = None,
    groups: Array | None = None,
    dtype: DTypeLike = np.float32,
    owner_ranks: Array | None = None,
    advance: Callable[[float], None] = lambda fraction: None,
) -> Neighbours:
    """Return the `k` largest dot products of each target row, sorted worst first. Collective.

    Parameters
    ----------
    rows : SparseRows
        The vectors, which are the same on every rank.
    term_count : int
        The number of columns.
    k : int
        Neighbours per target.
    min_score : float or array of shape (target_count,)
        An exclusive lower bound on the scores.
    context : ExecutionContext
        The threads and ranks to use.
    subset : int array of shape (target_count,), default=None
        The target rows. By default all rows, and each pair is then scored only once.
    candidates : int array, default=None
        With `subset`, the rows that may be neighbours. By default, all rows.
    groups : int array of shape (row_count,), default=None
        Rows of the same group are not neighbours. By default, each row is its own group.
    dtype : dtype, default=np.float32
        The precision in which scores are computed.
    owner_ranks : int array of shape (target_count,), default=None
        The rank that receives each target's neighbours. By default, every rank receives all.
    advance : callable, optional
        Called with each completed fraction of this rank's work.
    """
    symmetric = subset is None
    all_ids = np.arange(rows.row_count)
    groups = (all_ids if groups is None else groups).astype(np.int32)
    target_ids = all_ids if subset is None else subset.astype(np.int64)
    query_ids = all_ids if candidates is None else candidates.astype(np.int64)
    target_count = len(target_ids)
    thread_count = context.pool.thread_count
    neighbours = _allocate_heaps(np.full(target_count, min_score, dtype), k)
    queries = rows.select_rows(query_ids)
    # Half of each tile on the diagonal is redundant, so a small matrix gets narrower tiles.
    width = min(TILE_SIZE, pad_to_simd_width(max(256, rows.row_count // 10))) if symmetric else TILE_SIZE
    tiles = [slice(start, min(start + width, target_count)) for start in range(0, target_count, width)]
    # In reverse order, a target has already been a query of the later tiles, so its threshold starts high.
    tasks = _assign_tasks(queries, tiles, symmetric, context.comm)[::-1]
    pair_count = sum((targets.stop - targets.start) * len(query_range) for targets, query_range in tasks)

    def build_tile(targets: slice) -> Tile:
        return Tile(rows.select_rows(target_ids[targets]), term_count, dtype)

    def scan_tile(tile: Tile, targets: slice, chunks: Iterator[range], _thread: int) -> Neighbours:
        # All threads score the same targets, so each has private heaps for them.
        thresholds = np.full(tile.width, np.inf, dtype)
        thresholds[: tile.target_count] = neighbours.scores[targets, 0]
        heaps = _allocate_heaps(np.nextafter(thresholds[: tile.target_count], -np.inf), k)
        for chunk in chunks:
            for start, scores in tile.iter_score_blocks(queries.select_rows(slice(chunk.start, chunk.stop))):
                block_ids = query_ids[chunk.start + start :]
                _push_scores(
                    scores, block_ids, target_ids[targets], groups, thresholds, heaps, neighbours, symmetric
                )
        return heaps

    for batch in batched(tasks, thread_count, strict=False):
        indexed_tiles = context.pool.map(build_tile, [targets for targets, _ in batch])
        for tile, (targets, query_range) in zip(indexed_tiles, batch, strict=True):
            chunks = iter(_split_queries(query_range, tile.width, thread_count))
            for heaps in context.pool.map(partial(scan_tile, tile, targets, chunks), range(thread_count)):
                _push_entries(*heaps.list_entries(), neighbours.select_rows(targets))
            advance(tile.target_count * len(query_range) / pair_count)
    if owner_ranks is not None:
        return _merge_across_ranks(neighbours, owner_ranks, context)
    owner_ranks = np.arange(target_count) * context.comm.size // max(1, target_count)
    scores, ids = _merge_across_ranks(neighbours, owner_ranks, context)
    return Neighbours(context.comm.allgather_array(scores), context.comm.allgather_array(ids))


def _split_queries(query_range: range, tile_width: int, thread_count: int) -> list[range]:
    """Split `query_range` into chunks of 64 or more queries: at least two per thread, if possible."""
    max_size = _PAIRS_PER_CHUNK // max(tile_width, 512)
    size = max(64, min(max_size, len(query_range) // (2 * thread_count) + 1))
    return [query_range[start : start + size] for start in range(0, len(query_range), size)]


def estimate_score_thresholds(
    rows: SparseRows, term_count: int, k: int, min_score: float, context: ExecutionContext
) -> float | Array:
    """Return for each row a score that about `2 * k` other rows exceed, estimated from a sample.

    As the `min_score` of `find_neighbours`, this avoids most heap updates, but some rows then get
    fewer than `k` neighbours.
    """
    if rows.row_count < 12 * TILE_SIZE:
        return min_score
    sample_size = max(TILE_SIZE, 3 * rows.row_count // (2 * k))
    sample = np.linspace(0, rows.row_count - 1, sample_size).astype(np.int64)
    sample_k = max(3, round(2 * k * sample_size / rows.row_count))
    neighbours = find_neighbours(
        rows, term_count, sample_k, min_score, context, subset=np.arange(rows.row_count), candidates=sample
    )
    return neighbours.scores[:, 0]


def _assign_tasks(
    queries: SparseRows, tiles: list[slice], symmetric: bool, comm: Communicator
) -> list[tuple[slice, range]]:
    """Return this rank's (targets, query range) pairs, balanced by query entries times targets."""
    cumulative_costs = np.append(0, np.cumsum(queries.lengths + 8))
    query_counts = [tile.stop if symmetric else queries.row_count for tile in tiles]
    costs = [
        cumulative_costs[query_count] * pad_to_simd_width(tile.stop - tile.start)
        for tile, query_count in zip(tiles, query_counts, strict=True)
    ]
    # The cost per pair varies from the first tile to the last, so each rank takes one part from each end.
    part_count = 2 * comm.size if symmetric else comm.size
    local_parts = [comm.rank, part_count - 1 - comm.rank] if symmetric else [comm.rank]
    tasks: list[tuple[slice, range]] = []
    for part in local_parts:
        limits = np.array([part, part + 1]) * int(sum(costs)) // part_count
        for tile, query_count, cost in zip(tiles, query_counts, costs, strict=True):
            start, stop = np.searchsorted(
                cumulative_costs[:query_count], limits / pad_to_simd_width(tile.stop - tile.start)
            )
            if tasks and (tasks[-1][0], tasks[-1][1].stop) == (tile, start):
                start = tasks.pop()[1].start
            if start < stop:
                tasks.append((tile, range(start, stop)))
            limits -= cost
    return tasks


def _merge_across_ranks(neighbours: Neighbours, owner_ranks: Array, context: ExecutionContext) -> Neighbours:
    """Merge the heaps of all ranks on `owner_ranks`. Sorting makes the result independent of the merge order."""
    comm, merged = context.comm, neighbours
    if comm.size > 1:
        # Each rank fills few slots of most heaps, so only the used slots are sent.
        rows, scores, ids = neighbours.list_entries()
        order = np.argsort(owner_ranks.astype(np.int16)[rows], kind="stable")
        ends = np.cumsum(np.bincount(owner_ranks[rows], minlength=comm.size))
        parts = comm.alltoall([(rows[part], scores[part], ids[part]) for part in np.split(order, ends[:-1])])
        del parts[comm.rank]
        is_local = owner_ranks == comm.rank
        merged, local_rows = neighbours.select_rows(is_local), np.cumsum(is_local, dtype=np.int32) - 1
        for rows, scores, ids in parts:
            _push_entries(local_rows[rows], scores, ids, merged)
    context.pool.map_slices(
        lambda chunk: sort_heaps(*merged.select_rows(chunk)), np.full(len(merged.ids), merged.ids.shape[1])
    )
    return merged._replace(scores=merged.scores.astype(np.float64, copy=False))


def build_knn_graph(
    X: csr_array, k: int, context: ExecutionContext, subset: Array | None = None
) -> tuple[Array, Array]:
    """Return the ids and cosines of each row's `k` nearest neighbours, with shape (row_count, k), best first.

    `X` must have rows of unit norm, and `subset` selects the rows whose neighbours are returned. Only positive
    cosines count. Unused slots have id -1 and cosine 0.
    """
    with show_progress("Finding neighbours", 1) as advance:
        subset = None if subset is None else np.asarray(subset)
        scores, ids = find_neighbours(
            wrap_csr(X), X.shape[1], k, MIN_POSITIVE_SCORE, context, subset, advance=advance
        )
    return ids[:, ::-1].copy(), np.where(ids >= 0, scores, 0)[:, ::-1].astype(np.float32)


@kernel_no_alloc
def _push_scores(
    scores: Array,
    queries: Array,
    targets: Array,
    groups: Array,
    thresholds: Array,
    target_heaps: Neighbours,
    query_heaps: Neighbours,
    symmetric: bool,
) -> None:
    """Push each score to its target's heap. If `symmetric`, skip targets <= query, and push to the query's too."""
    for row in range(len(scores)):
        query = queries[row]
        if symmetric:
            prefetch_element(query_heaps.scores, (query + 2) * query_heaps.scores.shape[1])
        first_lane = max(query + 1 - targets[0], 0) if symmetric else 0
        for lane_start in range(first_lane // SIMD_WIDTH * SIMD_WIDTH, len(thresholds), SIMD_WIDTH):
            vector = load_vector(scores, row * scores.shape[1] + lane_start, SIMD_WIDTH)
            mask = compare_at_least(vector, load_vector(thresholds, lane_start, SIMD_WIDTH))
            if symmetric:
                mask |= compare_at_least(vector, query_heaps.scores[query, 0])
            while mask:
                lane = lane_start + find_lowest_bit(mask)
                mask &= mask - 1
                if first_lane <= lane < len(targets) and groups[targets[lane]] != groups[query]:
                    score = scores[row, lane]
                    if score >= thresholds[lane]:
                        push_top_k(target_heaps.scores, target_heaps.ids, lane, score, query)
                        thresholds[lane] = target_heaps.scores[lane, 0]
                    if symmetric:
                        push_top_k(query_heaps.scores, query_heaps.ids, query, score, targets[lane])


@kernel_no_alloc
def _push_entries(rows: Array, scores: Array, ids: Array, heaps: Neighbours) -> None:
    # A heap's better entries tend to come last, so the reverse order causes fewer updates.
    for entry in range(len(rows) - 1, -1, -1):
        push_top_k(heaps.scores, heaps.ids, signed(rows[entry]), scores[entry], signed(ids[entry]))
