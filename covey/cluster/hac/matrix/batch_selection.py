"""Selection of a merge batch: each rank proposes its best pairs, and all select the same disjoint ones."""

import numpy as np

from covey.cluster.hac.matrix.nearest_neighbours import update_nearest_neighbours
from covey.cluster.hac.matrix.state import ENTRY, KEY, NEWER_ROW, OLDER_ROW, TIE_BREAKER, Columns, Record
from covey.cluster.hac.matrix.tournament_tree import set_tournament_key
from covey.kernels.indexing import Array, signed
from covey.runtime.jit import inline_no_alloc


@inline_no_alloc
def compute_tie_breaker(clusters: Array, newer_row: int, older_row: int) -> int:
    """Return a number that orders pairs of equal keys as one rank's tournament tree and row scan do."""
    return clusters[older_row].node - 2 * len(clusters) * clusters[newer_row].node


@inline_no_alloc
def propose_pairs(
    status: Record,
    matrix: Array,
    clusters: Array,
    columns: Columns,
    tree: Array,
    history: Array,
    proposals: Array,
) -> None:
    """Set `status.proposal_count`, and write that many of this rank's best pairs to `proposals`.

    A stale key is an upper bound, so it is recomputed only when it reaches the root of the tournament tree.
    That of a new cluster is infinite.
    """
    status.batch_limit = min(status.batch_limit, len(history) - status.merge_count)
    # The best pairs are spread over the ranks, so few of them have over twice their share.
    status.proposal_count = min(status.batch_limit, 2 * status.batch_limit // status.rank_count + 3)
    rank, index = status.rank, 0
    while index < status.proposal_count:
        row, key = signed(tree[1].row), tree[1].key
        cluster = clusters[row]
        older_row = signed(cluster.neighbour_row)
        if key > -np.inf and clusters[older_row].node != cluster.neighbour_node:
            history[status.merge_count + index].update_count += key < np.inf
            update_nearest_neighbours(status, matrix, clusters, columns, row, row + 1)
            key = cluster.neighbour_key
        else:
            for other_rank in range(proposals.shape[1]):
                for field in range(proposals.shape[2]):
                    proposals[index, other_rank, field] = 0
            proposals[index, rank, KEY] = key
            proposals[index, rank, TIE_BREAKER] = compute_tie_breaker(clusters, row, older_row)
            proposals[index, rank, NEWER_ROW] = row
            proposals[index, rank, OLDER_ROW] = older_row
            proposals[index, rank, ENTRY] = matrix[row, clusters[older_row].column]
            index += 1
            if index < status.proposal_count:
                key = -np.inf  # Remove the row temporarily, to expose the next best.
        set_tournament_key(tree, row, key, signed(cluster.node))
    for index in range(status.proposal_count - 1):
        row = signed(proposals[index, rank, NEWER_ROW])
        set_tournament_key(tree, row, clusters[row].neighbour_key, signed(clusters[row].node))


@inline_no_alloc
def select_batch(status: Record, clusters: Array, ranks: Array, proposals: Array, batch: Array) -> None:
    """Copy the best `proposals` to `batch`, and stop at one that shares a cluster with a better one.

    The batch also ends with any rank's last proposal, because that rank's next pair is unknown.
    """
    for rank in range(len(ranks)):
        ranks[rank].next_proposal = 0
    status.batch_size = 0
    while status.batch_size < status.batch_limit:
        best_rank = best_index = 0
        best_key = best_tie_breaker = -np.inf
        for rank in range(len(ranks)):
            index = ranks[rank].next_proposal
            key, tie_breaker = proposals[index, rank, KEY], proposals[index, rank, TIE_BREAKER]
            if key > best_key or (key == best_key and tie_breaker > best_tie_breaker):
                best_rank, best_index, best_key, best_tie_breaker = rank, index, key, tie_breaker
        if best_key == -np.inf:
            return
        for side in range(2):
            row = signed(proposals[best_index, best_rank, NEWER_ROW + side])
            for earlier_index in range(2 * status.batch_size):
                if batch[earlier_index].row == row:
                    return
            batch_row, cluster = batch[2 * status.batch_size + side], clusters[row]
            batch_row.row, batch_row.owner_rank, batch_row.column = row, cluster.owner_rank, cluster.column
            batch_row.key, batch_row.entry = best_key, proposals[best_index, best_rank, ENTRY]
        status.batch_size += 1
        ranks[best_rank].next_proposal += 1
        if best_index + 1 == status.proposal_count:
            return
