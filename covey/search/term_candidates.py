"""Candidate neighbours from the posting lists of a document's rarest and heaviest terms.

Clusters miss the neighbours that share only a few rare terms, and these are the cheapest to look up.
"""

from functools import partial

import numpy as np

from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.kernels.sparse_rows import SparseRows, prefetch_row
from covey.runtime.jit import kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool
from covey.search.hit_buffers import allocate_accumulators, allocate_hit_buffers, extract_top_hits
from covey.search.neighbour_lists import NeighbourLists, insert_edges
from covey.search.postings import Postings, QueryPlan
from covey.search.scoring import score_bm25

_POSTING_BUDGET = 3000  # Postings read per document.
_CANDIDATE_COUNT = 80
_DOCUMENTS_PER_TASK = 2048
_TASKS_PER_BATCH = 16
_PRIORITY_LEVELS = 64
_LEVELS_PER_OCTAVE = 3
# With this and square-root length norms, a saturated count approximates an "ltc" weight divided by its idf.
_K1 = 4.0


def add_term_edges(
    graph: NeighbourLists, first_document: int, rows: SparseRows, postings: Postings, pool: ThreadPool
) -> None:
    """Insert the exact cosines of the best candidates of each document from `first_document` into `graph`."""
    frequencies = np.diff(postings.offsets)
    idf = postings.compute_idf(np.arange(len(frequencies), dtype=np.int32)).astype(np.float32)
    length_norms = np.sqrt(postings.compute_length_norms(1))
    posting_budget = min(_POSTING_BUDGET, rows.row_count // 2 + 16)

    def find_edges(start: int) -> NeighbourLists:
        queries = rows.select_rows(slice(start, start + _DOCUMENTS_PER_TASK))
        entry_offsets = np.empty(queries.lengths.sum() + 1, np.int64)
        query_offsets = np.zeros(queries.row_count + 1, np.int64)
        level_costs = np.empty(_PRIORITY_LEVELS, np.int64)
        levels = np.empty(queries.lengths.max(), np.int64)
        _select_entries(
            queries, frequencies, posting_budget, levels, level_costs, query_offsets, entry_offsets
        )
        entry_offsets = entry_offsets[: query_offsets[-1]]
        terms = rows.terms[entry_offsets]
        plan = QueryPlan(
            query_offsets=query_offsets,
            term_weights=rows.weights[entry_offsets] * idf[terms],
            term_offsets=np.arange(len(terms) + 1),
            span_starts=postings.offsets[terms],
            span_stops=postings.offsets[terms + 1],
        )
        hit_buffers = allocate_hit_buffers(queries.row_count, _CANDIDATE_COUNT)
        accumulators = allocate_accumulators(rows.row_count)
        no_filter = np.zeros(0, np.float32)
        score_bm25(postings, plan, length_norms, _K1, _CANDIDATE_COUNT, hit_buffers, accumulators, no_filter)
        ids, _ = extract_top_hits(hit_buffers, _CANDIDATE_COUNT)
        is_edge = (ids >= 0) & (ids != np.arange(start, start + len(ids))[:, None])
        candidates = rows.select_rows(ids.ravel())
        candidates.ends[~is_edge.ravel()] = candidates.starts[~is_edge.ravel()]
        edges = NeighbourLists(ids, np.empty(ids.shape, np.float32))
        _compute_cosines(queries, candidates, np.zeros(len(frequencies), np.float32), edges.cosines)
        return edges

    for start in range(first_document, rows.row_count, _DOCUMENTS_PER_TASK * _TASKS_PER_BATCH):
        task_starts = range(start, rows.row_count, _DOCUMENTS_PER_TASK)[:_TASKS_PER_BATCH]
        edges = NeighbourLists(*map(np.concatenate, zip(*pool.map(find_edges, task_starts), strict=True)))
        pool.map(
            partial(insert_edges, graph, start, edges, part_count=pool.thread_count), range(pool.thread_count)
        )


@kernel_no_alloc
def _select_entries(
    rows: SparseRows,
    frequencies: Array,
    posting_budget: int,
    levels: Array,
    level_costs: Array,
    query_offsets: Array,
    entry_offsets: Array,
) -> None:
    """List each row's entries of the fewest postings per squared weight, within `posting_budget` in total.

    A histogram of logarithmic priority levels replaces a sort. `levels` and `level_costs` are buffers.
    """
    entry_count = 0
    for row in range(len(rows.starts)):
        start, length = rows.starts[row], rows.ends[row] - rows.starts[row]
        for level in range(_PRIORITY_LEVELS):
            level_costs[level] = 0
        for index in range(length):
            frequency = frequencies[rows.terms[start + index]]
            octaves = np.log2(np.float32(frequency) / rows.weights[start + index] ** 2)
            levels[index] = max(0, min(signed(_LEVELS_PER_OCTAVE * octaves), _PRIORITY_LEVELS - 1))
            level_costs[levels[index]] += frequency
        remaining_budget, last_level = posting_budget, 0
        while last_level < _PRIORITY_LEVELS and level_costs[last_level] <= remaining_budget:
            remaining_budget -= level_costs[last_level]
            last_level += 1
        for index in range(length):
            frequency = frequencies[rows.terms[start + index]]
            fits_last_level = levels[index] == last_level and frequency <= remaining_budget
            remaining_budget -= frequency * fits_last_level
            entry_offsets[entry_count] = start + index
            entry_count += levels[index] < last_level or fits_last_level
        query_offsets[row + 1] = entry_count


@kernel_no_alloc
def _compute_cosines(queries: SparseRows, candidates: SparseRows, dense_query: Array, cosines: Array) -> None:
    """Set `cosines[q, i]` to the dot product of query q and candidate q * cosines.shape[1] + i."""
    for query in range(len(cosines)):
        for offset in iter_offsets(queries.starts[query], queries.ends[query]):
            dense_query[queries.terms[offset]] = queries.weights[offset]
        for slot in range(cosines.shape[1]):
            candidate = query * cosines.shape[1] + slot
            prefetch_row(candidates, candidate)
            # Two independent accumulators hide the latency of the addition.
            first_total = second_total = np.float32(0)
            start, stop = candidates.starts[candidate], candidates.ends[candidate]
            half = (stop - start) // 2
            for offset in iter_offsets(start, start + half):
                other = offset + unsigned(half)
                first_total += candidates.weights[offset] * dense_query[candidates.terms[offset]]
                second_total += candidates.weights[other] * dense_query[candidates.terms[other]]
            for offset in iter_offsets(start + 2 * half, stop):
                first_total += candidates.weights[offset] * dense_query[candidates.terms[offset]]
            cosines[query, slot] = first_total + second_total
        for offset in iter_offsets(queries.starts[query], queries.ends[query]):
            dense_query[queries.terms[offset]] = 0
