"""The merge loop of the matrix engine: Figure 4 of Cathey et al., with a batch of merges per message.

A batch takes up to three collective calls: for the proposed pairs, for the stale entries of their rows, and
for the validity checks. Its valid prefix is then merged, so the tree equals that of sequential merges.
The loop is a generator, because Python makes each MPI call, and resuming costs less than passing the state.
"""

from collections.abc import Iterator

import numpy as np

from covey.cluster.hac.matrix.batch_selection import propose_pairs, select_batch
from covey.cluster.hac.matrix.batch_validation import (
    check_batch,
    get_submatrix_offset,
    propose_competing_pair,
)
from covey.cluster.hac.matrix.members import MemberLists, update_members
from covey.cluster.hac.matrix.nearest_neighbours import update_nearest_neighbours
from covey.cluster.hac.matrix.pair_merge import (
    apply_lance_williams_update,
    assign_cluster,
    merge_sizes,
    release_cluster,
    update_submatrix,
)
from covey.cluster.hac.matrix.row_exchange import pack_entries, unpack_entries
from covey.cluster.hac.matrix.state import AVERAGE, KEY, Columns, MergeState, Record
from covey.cluster.hac.matrix.tournament_tree import set_tournament_key
from covey.kernels.indexing import Array, signed
from covey.runtime.communicator import Communicator
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

# What the loop asks its caller for: one of three messages, or a float64 comparison.
_PROPOSALS, _ENTRIES, _CHECKS, _NEAR_TIE = range(4)


def initialize_neighbours(state: MergeState, pool: ThreadPool) -> None:
    """Compute the nearest neighbour of every leaf, and fill the tournament tree."""

    def scan_rows(chunk: slice) -> None:
        columns = state.columns._replace(keys=state.columns.keys.copy())
        update_nearest_neighbours(
            state.status, state.matrix, state.clusters, columns, chunk.start, chunk.stop
        )

    pool.map_slices(scan_rows, np.arange(1, len(state.matrix) + 1), min_cost=2**21)
    _fill_tournament_tree(state.tree, state.clusters)


@kernel_no_alloc
def _fill_tournament_tree(tree: Array, clusters: Array) -> None:
    for row in range(len(clusters)):
        set_tournament_key(tree, row, clusters[row].neighbour_key, row)


def merge_until(state: MergeState, members: MemberLists | None, merge_count: int, comm: Communicator) -> None:
    """Merge until at least `merge_count` merges have been made in total. This call is collective."""
    proposals, exchange_buffer, checks = state.proposals, state.exchange_buffer, state.checks
    for request, length in _iter_requests(merge_count, *state):
        if request == _PROPOSALS:
            comm.allreduce_sum(proposals[:length])
        elif request == _ENTRIES:
            comm.allgather_ranges(exchange_buffer, state.exchange_boundaries)
        elif request == _CHECKS:
            assert checks is not None
            comm.allreduce_sum(checks[:length])
        else:
            assert members is not None
            _propose_better_pairs(state, members, comm)


def _propose_better_pairs(state: MergeState, members: MemberLists, comm: Communicator) -> None:
    """Truncate the batch to its first pair, and gather each rank's pair that is better in float64, if any."""
    status, proposals = state.status, state.proposals[0]
    status["batch_size"] = status["proposal_count"] = 1
    proposals.fill(0)
    update_members(members, state.history, status["merge_count"])
    propose_competing_pair(
        status, state.matrix, state.clusters, state.columns, state.batch, members, proposals[comm.rank]
    )
    comm.allreduce_sum(proposals)


@kernel_no_alloc
def _iter_requests(
    merge_count: int,
    statuses: Array,
    matrix: Array,
    clusters: Array,
    columns: Columns,
    tree: Array,
    ranks: Array,
    merged_clusters: Array,
    batch: Array,
    history: Array,
    proposals: Array,
    exchange_buffer: Array,
    exchange_boundaries: Array,
    checks: Array | None,
) -> Iterator[tuple[int, int]]:
    """Merge until at least `merge_count` merges have been made. Yield each request, and its buffer's length."""
    # A generator stores a copy of any record that outlives a yield, so `statuses` is indexed at each use.
    is_distributed = len(ranks) > 1
    has_proposals = False
    while statuses[0].merge_count < merge_count:
        if not has_proposals:
            propose_pairs(statuses[0], matrix, clusters, columns, tree, history, proposals)
            if is_distributed:
                yield _PROPOSALS, statuses[0].proposal_count
        has_proposals = False
        select_batch(statuses[0], clusters, ranks, proposals, batch)
        pack_entries(
            statuses[0], matrix, clusters, ranks, merged_clusters, batch, exchange_buffer, exchange_boundaries
        )
        if is_distributed:
            yield _ENTRIES, len(exchange_buffer)
        unpack_entries(statuses[0], matrix, clusters, ranks, merged_clusters, batch, exchange_buffer)
        if checks is not None and (statuses[0].batch_size > 1 or statuses[0].linkage == AVERAGE):
            check_batch(statuses[0], matrix, clusters, columns, batch, checks)
            if is_distributed:
                yield _CHECKS, get_submatrix_offset(statuses[0].batch_size, 2 * statuses[0].batch_size)
            if statuses[0].linkage == AVERAGE and checks[0] > 0:
                yield _NEAR_TIE, len(ranks)
                for rank in range(len(ranks)):
                    has_proposals |= proposals[0, rank, KEY] > -np.inf
        if not has_proposals:
            _merge_batch(
                statuses[0], matrix, clusters, columns, tree, ranks, merged_clusters, batch, history, checks
            )


@inline_no_alloc
def _merge_batch(
    status: Record,
    matrix: Array,
    clusters: Array,
    columns: Columns,
    tree: Array,
    ranks: Array,
    merged_clusters: Array,
    batch: Array,
    history: Array,
    checks: Array | None,
) -> None:
    """Merge the valid prefix of `batch`, and set the limit of the next batch."""
    linkage, first_merge = status.linkage, status.merge_count
    for index in range(0, 2 * status.batch_size, 2):
        if checks is not None and index > 0 and checks[index >> 1] > 0:
            break
        newer_row, older_row = batch[index].row, batch[index + 1].row
        newer, older, merge = clusters[newer_row], clusters[older_row], history[status.merge_count]
        merge.newer_row, merge.newer_node = newer_row, newer.node
        merge.older_row, merge.older_node = older_row, older.node
        merge.key = batch[index].key
        merge.update_count += 1
        coefficients = merge_sizes(linkage, newer, older, batch[index].entry)
        if checks is not None:
            update_submatrix(status, matrix, clusters, batch, checks, index, coefficients)
        apply_lance_williams_update(
            linkage, matrix[newer_row], matrix[older_row], len(columns.keys), coefficients
        )
        for row in (newer_row, older_row):
            release_cluster(status, clusters[row], columns, ranks, merged_clusters, len(clusters))
        assign_cluster(status, clusters, columns, ranks, merged_clusters, merge)
        for row in (newer_row, older_row):
            set_tournament_key(tree, row, clusters[row].neighbour_key, signed(clusters[row].node))
        status.merge_count += 1
    # Allow twice as many pairs as were merged, but at most 2 fewer than for this batch.
    next_limit = max(2 * (status.merge_count - first_merge), status.batch_limit - 2)
    status.batch_limit = min(next_limit, len(batch) // 2)
