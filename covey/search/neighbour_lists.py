"""Sorted neighbour lists, into which an edge may be inserted more than once and in any order.

A list keeps each neighbour's highest cosine and breaks ties by the lower id, so its final content does not
depend on the order of insertion, or on the number of threads.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from covey.kernels.indexing import Array, signed, unsigned
from covey.kernels.simd import SIMD_WIDTH, compare_at_least, find_lowest_bit, load_vector
from covey.kernels.similarity import TILE_SIZE, Tile
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.jit import kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

_MIN_COSINE = 1e-37  # Excludes the pairs that have no term in common.


class NeighbourLists(NamedTuple):
    """Arrays of shape (document_count, k), best first. An unused slot has id -1."""

    ids: Array
    cosines: Array


def allocate_lists(min_cosines: Array, k: int) -> NeighbourLists:
    """Return an empty list for each of the exclusive lower bounds `min_cosines`."""
    return NeighbourLists(np.full((len(min_cosines), k), -1, np.int32), min_cosines.repeat(k).reshape(-1, k))


def join_documents(
    graph: NeighbourLists, rows: SparseRows, term_count: int, left: Array, right: Array, pool: ThreadPool
) -> None:
    """Insert each pair of a document in `left` and one in `right` into the lists of both."""
    indexed_documents, queries = sorted([left, right], key=len)
    # Each thread owns the lists of its queries, and has private lists for the targets that all threads share.
    query_chunks = np.array_split(queries, pool.thread_count)

    def scan_tile(tile: Tile, targets: Array, min_cosines: Array, chunk: Array) -> NeighbourLists:
        target_lists = allocate_lists(np.nextafter(min_cosines, np.float32(0)), graph.ids.shape[1])
        thresholds = np.full(tile.width, np.inf, np.float32)
        thresholds[: len(targets)] = np.maximum(min_cosines, _MIN_COSINE)
        for start, scores in tile.iter_score_blocks(rows.select_rows(chunk)):
            _insert_scores(scores, chunk[start:], targets, thresholds, target_lists, graph)
        return target_lists

    for start in range(0, len(indexed_documents), TILE_SIZE):
        targets = indexed_documents[start : start + TILE_SIZE]
        tile = Tile(rows.select_rows(targets), term_count)
        for lists in pool.map(partial(scan_tile, tile, targets, graph.cosines[targets, -1]), query_chunks):
            _merge_lists(lists, targets, graph)


@kernel_no_alloc
def insert_neighbour(lists: NeighbourLists, row: int, neighbour: int, cosine: float) -> None:
    """Insert `neighbour` into the list `row` if it is better than the last entry, or than its own entry."""
    ids, cosines = lists.ids[row], lists.cosines[row]
    if cosine < cosines[-1]:
        return
    # Counting in 32 bits, without a branch, vectorizes.
    neighbour_id = np.int32(neighbour)
    rank = match_count = np.int32(0)
    for index in range(len(ids)):
        wins_tie = (cosines[index] == cosine) & (ids[index] <= neighbour_id)
        rank = np.int32(rank + ((cosines[index] > cosine) | wins_tie))
        match_count = np.int32(match_count + (ids[index] == neighbour_id))
    # The entry to remove is the last or the neighbour's own. If that precedes `rank`, the search passes the end.
    slot = signed(rank) if match_count else len(ids) - 1
    while match_count and slot < len(ids) and ids[slot] != neighbour_id:
        slot += 1
    if rank <= slot < len(ids):
        for index in range(slot, rank, -1):
            ids[unsigned(index)] = ids[unsigned(index - 1)]
            cosines[unsigned(index)] = cosines[unsigned(index - 1)]
        ids[rank], cosines[rank] = neighbour_id, cosine


@kernel_no_alloc
def _insert_scores(
    scores: Array,
    queries: Array,
    targets: Array,
    thresholds: Array,
    target_lists: NeighbourLists,
    graph: NeighbourLists,
) -> None:
    """Insert each score into its query's list in `graph`, and its target's list in `target_lists`."""
    for row in range(len(scores)):
        query = queries[row]
        for lane_start in range(0, len(thresholds), SIMD_WIDTH):
            vector = load_vector(scores, row * scores.shape[1] + lane_start, SIMD_WIDTH)
            mask = compare_at_least(vector, max(graph.cosines[query, -1], np.float32(_MIN_COSINE)))
            mask |= compare_at_least(vector, load_vector(thresholds, lane_start, SIMD_WIDTH))
            while mask:
                lane = signed(lane_start + find_lowest_bit(mask))
                mask &= mask - 1
                if targets[lane] != query:
                    insert_neighbour(graph, query, targets[lane], scores[row, lane])
                    if scores[row, lane] >= thresholds[lane]:
                        insert_neighbour(target_lists, lane, query, scores[row, lane])
                        thresholds[lane] = max(thresholds[lane], target_lists.cosines[lane, -1])


@kernel_no_alloc
def _merge_lists(source: NeighbourLists, documents: Array, graph: NeighbourLists) -> None:
    for row in range(len(documents)):
        for slot in range(source.ids.shape[1]):
            if source.ids[row, slot] < 0:
                break
            insert_neighbour(graph, documents[row], signed(source.ids[row, slot]), source.cosines[row, slot])


@kernel_no_alloc
def insert_edges(
    graph: NeighbourLists, first_document: int, edges: NeighbourLists, part: int, part_count: int
) -> None:
    """Insert `edges`, whose row i is the document `first_document` + i, in both directions.

    Only the lists in the range `part` of `part_count` equal ranges are written, so that threads do not conflict.
    """
    start, stop = len(graph.ids) * part // part_count, len(graph.ids) * (part + 1) // part_count
    for row in range(len(edges.ids)):
        document = first_document + row
        for slot in range(edges.ids.shape[1]):
            neighbour, cosine = signed(edges.ids[row, slot]), edges.cosines[row, slot]
            if cosine > 0 and start <= document < stop:
                insert_neighbour(graph, document, neighbour, cosine)
            if cosine > 0 and start <= neighbour < stop:
                insert_neighbour(graph, neighbour, document, cosine)
