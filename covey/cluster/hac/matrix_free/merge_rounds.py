"""Merging of reciprocal nearest neighbours, in rounds that are divided among ranks and threads.

In a round, the ranks that store the queried lists find those clusters' nearest neighbours. Every rank
then follows the same nearest-neighbour chains, makes the same merges and selects the next queries, and
computes some of the new clusters' means. So the result does not depend on the number of ranks or threads.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from covey.cluster.hac.matrix_free.means import NODE_COUNT, ClusterMeans, compute_means, create_node
from covey.cluster.hac.matrix_free.neighbour_lists import (
    BOUNDS,
    IS_EXACT,
    MAX_BOUND,
    NEAREST,
    NEW_CLUSTER_COUNT,
    NODES,
    QUERY_COUNT,
    TAU,
    UNRESOLVED,
    NeighbourLists,
    QueryRound,
    allocate_workspace,
    run_queries,
)
from covey.kernels.indexing import Array, signed, unsigned
from covey.kernels.similarity import TIE_TOLERANCE
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

_NOT_QUERIED, _PENDING = -2, -3  # Like `UNRESOLVED`, these replace a nearest neighbour.
_MAX_ROUND_SIZE = 2048
_MIN_QUERIES_PER_THREAD = 16  # Fewer queries take less time than waking a thread.
_MIN_MERGE_FRACTION = 0.3  # Sweeps continue while the last one made over this fraction of the merges.


class SlotState(NamedTuple):
    """The state that all ranks replicate, by slot. A merged cluster takes the slot of one of its children."""

    nodes: Array  # -1 for a free slot.
    nearest_nodes: Array  # `UNRESOLVED` for a free slot, so that a sweep skips both with one branch.
    max_bounds: Array
    tau: Array
    node_slots: Array  # By node.
    previous_round: Array  # The slots that the last round queried.


class MergeLog(NamedTuple):
    """The two nodes and the similarity of each merge. Both arrays have one row per leaf."""

    pairs: Array
    values: Array


def complete_merges(means: ClusterMeans, log: MergeLog, merge_count: int, context: ExecutionContext) -> None:
    """Compute the means and the similarities of the last `merge_count` merges, which are disjoint. Collective."""
    stop = int(means.counters[NODE_COUNT]) - len(log.pairs)
    log.values[stop - merge_count : stop] = compute_means(
        means, log.pairs[stop - merge_count : stop], context
    )


class ReciprocalMerger:
    """Merges reciprocal nearest neighbours among `live_nodes`, and records the merges in `log`."""

    def __init__(
        self,
        means: ClusterMeans,
        live_nodes: Array,
        lists: NeighbourLists,
        term_count: int,
        log: MergeLog,
        context: ExecutionContext,
    ) -> None:
        slot_count = len(live_nodes)
        node_count = len(means.sizes)
        list_length = lists.bounds.shape[1]
        capacity = min(slot_count, _MAX_ROUND_SIZE) + 1
        self.means = means
        self.lists = lists
        self.context = context
        self.slots = SlotState(
            nodes=live_nodes.copy(),
            nearest_nodes=np.full(slot_count, _NOT_QUERIED),
            max_bounds=np.full(slot_count, np.inf),
            tau=np.zeros(slot_count),
            node_slots=np.zeros(node_count, np.int32),
            previous_round=np.empty(capacity, np.int64),
        )
        self.slots.node_slots[live_nodes] = np.arange(slot_count)
        self._log = log
        self._queries = QueryRound(
            slots=np.empty(capacity, np.int64),
            list_nodes=np.empty((capacity, 2), np.int64),
            exchange_buffer=np.zeros((capacity, 3, list_length + 1)),
            exchange_boundaries=np.zeros(context.comm.size + 1, np.int64),
            buffer_rows=np.empty(capacity, np.int64),
            results=np.empty((capacity, 3)),
            counters=np.zeros(2, np.int64),
        )
        self._workspaces = [
            allocate_workspace(node_count, list_length, term_count) for _ in range(context.pool.thread_count)
        ]

    def replace_lists(self, slots: Array, similarities: Array, neighbours: Array) -> None:
        """Set exact lists for `slots`. `similarities` and `neighbours` have rows only for this rank's slots."""
        comm = self.context.comm
        rows = slots[slots % comm.size == comm.rank] // comm.size
        self.lists.bounds[rows] = similarities
        self.lists.nodes[rows] = neighbours
        self.lists.is_exact[rows] = True
        self.lists.tau[rows] = similarities[:, 0]
        self.slots.nearest_nodes[slots] = _NOT_QUERIED
        self.slots.max_bounds[slots] = np.inf

    def merge_pairs(self) -> int:
        """Sweep over the slots until a sweep makes few merges, and return the total merge count."""
        merge_counts = [self._sweep_slots()]
        while merge_counts[-1] > _MIN_MERGE_FRACTION * sum(merge_counts):
            merge_counts.append(self._sweep_slots())
        return sum(merge_counts)

    def _sweep_slots(self) -> int:
        """Start a nearest-neighbour chain at every slot, and return the merge count."""
        means, lists, queries = self.means, self.lists, self._queries
        comm, pool = self.context.comm, self.context.pool
        initial_node_count = int(means.counters[NODE_COUNT])

        def run_thread(thread_count: int, thread: int) -> None:
            run_queries(
                means, lists, queries, self._workspaces[thread], comm.rank, comm.size, thread, thread_count
            )

        next_slot = 0
        while True:
            next_slot = _advance_round(means, lists, queries, self.slots, self._log, next_slot, comm.rank)
            query_count, new_cluster_count = queries.counters.tolist()
            if query_count == 0:
                return int(means.counters[NODE_COUNT]) - initial_node_count
            if new_cluster_count:
                complete_merges(means, self._log, new_cluster_count, self.context)
                comm.allgather_ranges(queries.exchange_buffer.ravel(), queries.exchange_boundaries)
            thread_count = max(
                1, min(pool.thread_count, query_count // (_MIN_QUERIES_PER_THREAD * comm.size))
            )
            pool.map(partial(run_thread, thread_count), range(thread_count))
            comm.allreduce_sum(queries.results[:query_count])


@kernel_no_alloc
def _advance_round(
    means: ClusterMeans,
    lists: NeighbourLists,
    queries: QueryRound,
    slots: SlotState,
    log: MergeLog,
    next_slot: int,
    rank: int,
) -> int:
    """Apply a round's results, and fill the next round from `next_slot` on. Return the new `next_slot`."""
    query_count = queries.counters[QUERY_COUNT]
    for query in range(query_count):
        slot = slots.previous_round[query] = queries.slots[query]
        slots.nearest_nodes[slot] = int(queries.results[query, NEAREST])
        slots.max_bounds[slot] = queries.results[query, MAX_BOUND]
        slots.tau[slot] = queries.results[query, TAU]
    queries.counters[QUERY_COUNT] = queries.counters[NEW_CLUSTER_COUNT] = 0
    for query in range(query_count):
        slot = slots.previous_round[query]
        while slot >= 0:
            slot = _advance_chain(means, queries, slots, log, slot)
    while next_slot < len(slots.nodes) and queries.counters[QUERY_COUNT] < len(queries.slots) - 1:
        if slots.nearest_nodes[next_slot] != UNRESOLVED:
            _advance_chain(means, queries, slots, log, next_slot)
        next_slot += 1
    _pack_lists(lists, queries, slots.node_slots, rank)
    return next_slot


@inline_no_alloc
def _advance_chain(
    means: ClusterMeans, queries: QueryRound, slots: SlotState, log: MergeLog, slot: int
) -> int:
    """Return the slot after `slot` in its nearest-neighbour chain, or -1 at the end of the chain.

    There, reciprocal nearest neighbours are merged, and a missing or stale neighbour is queried.
    """
    neighbour = slots.nearest_nodes[slot]
    if neighbour in (UNRESOLVED, _PENDING):
        return -1
    if neighbour == _NOT_QUERIED or means.parents[neighbour] != neighbour:
        _insert_query(queries, slots, slot, queries.counters[QUERY_COUNT])
    elif slots.nearest_nodes[slots.node_slots[neighbour]] != _PENDING:
        neighbour_slot = signed(slots.node_slots[neighbour])
        neighbour_bound = max(slots.max_bounds[neighbour_slot], slots.tau[neighbour_slot])
        if neighbour_bound > slots.max_bounds[slot] + TIE_TOLERANCE:
            return neighbour_slot
        _merge_slots(means, queries, slots, log, slot, neighbour_slot)
    return -1


@inline_no_alloc
def _insert_query(queries: QueryRound, slots: SlotState, slot: int, index: int) -> None:
    """Insert a query for `slot` at `index`, and move the query that was there to the end."""
    end = queries.counters[QUERY_COUNT]
    queries.slots[end], queries.list_nodes[end, 0] = queries.slots[index], queries.list_nodes[index, 0]
    queries.slots[index], queries.list_nodes[index, 0] = slot, slots.nodes[slot]
    queries.counters[QUERY_COUNT] += 1
    slots.nearest_nodes[slot] = _PENDING


@inline_no_alloc
def _merge_slots(
    means: ClusterMeans, queries: QueryRound, slots: SlotState, log: MergeLog, target: int, source: int
) -> None:
    """Merge slot `source` into slot `target`, and queue a query that combines their lists."""
    query = queries.counters[NEW_CLUSTER_COUNT]
    _insert_query(queries, slots, target, query)
    queries.list_nodes[query, 1] = slots.nodes[source]
    queries.counters[NEW_CLUSTER_COUNT] += 1

    node = create_node(means, slots.nodes[target], slots.nodes[source])
    step = node - len(log.pairs)
    log.pairs[step, 0], log.pairs[step, 1] = slots.nodes[target], slots.nodes[source]
    slots.nodes[target], slots.nodes[source] = node, -1
    slots.nearest_nodes[source] = UNRESOLVED
    slots.node_slots[node] = target


@inline_no_alloc
def _pack_lists(lists: NeighbourLists, queries: QueryRound, node_slots: Array, local_rank: int) -> None:
    """Lay out `queries.exchange_buffer`, and write this rank's lists of the new clusters' other children."""
    boundaries, list_length = queries.exchange_boundaries, lists.bounds.shape[1]
    rank_count, buffer_row = len(boundaries) - 1, 0
    for rank in range(rank_count):
        for query in range(queries.counters[NEW_CLUSTER_COUNT]):
            row, owner_rank = divmod(unsigned(node_slots[queries.list_nodes[query, 1]]), unsigned(rank_count))
            if signed(owner_rank) != rank:
                continue
            if rank == local_rank:
                message = queries.exchange_buffer[buffer_row]
                for index in range(list_length):
                    message[BOUNDS, index] = lists.bounds[row, index]
                    message[NODES, index] = lists.nodes[row, index]
                    message[IS_EXACT, index] = lists.is_exact[row, index]
                message[BOUNDS, list_length] = lists.tau[row]
            queries.buffer_rows[query] = buffer_row
            buffer_row += 1
        boundaries[rank + 1] = buffer_row * queries.exchange_buffer[0].size
