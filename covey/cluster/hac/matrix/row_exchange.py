"""Refreshing the batch rows' entries for newer clusters, from the transposed entries in those clusters' rows.

The owner of a batch row has the transposed entries in its column. The exchange buffer is ordered by that
owner, then by batch row, then by the owner of the newer cluster. So a rank writes only its own range, and
reads only the entries of its own columns.
"""

from covey.cluster.hac.matrix.state import Record
from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.runtime.jit import inline_no_alloc


@inline_no_alloc
def find_first_newer(ranks: Array, merged_clusters: Array, rank: int, node: int) -> int:
    """Return the index of the first cluster newer than `node` in `merged_clusters[rank]`, by bisection."""
    start, stop = 0, ranks[rank].merged_count if node >= merged_clusters[rank, 0].node else 0
    while start < stop:
        middle = (start + stop) >> 1
        if merged_clusters[rank, middle].node > node:
            stop = middle
        else:
            start = middle + 1
    return start


@inline_no_alloc
def pack_entries(
    status: Record,
    matrix: Array,
    clusters: Array,
    ranks: Array,
    merged_clusters: Array,
    batch: Array,
    exchange_buffer: Array,
    exchange_boundaries: Array,
) -> None:
    """Write this rank's range of `exchange_buffer`, and set the `exchange_boundaries` of all ranks."""
    offset = 0
    for sender in range(len(ranks)):
        for index in range(2 * status.batch_size):
            batch_row = batch[index]
            synced_node, column = signed(clusters[batch_row.row].synced_node), unsigned(batch_row.column)
            for receiver in range(len(ranks) if batch_row.owner_rank == sender else 0):
                start = find_first_newer(ranks, merged_clusters, receiver, synced_node)
                stop, base_offset = ranks[receiver].merged_count, offset - start
                if receiver == status.rank:
                    batch_row.first_stale, batch_row.base_offset = start, base_offset
                for position in iter_offsets(start, stop if sender == status.rank else start):
                    entry = matrix[merged_clusters[receiver, position].row, column]
                    exchange_buffer[unsigned(base_offset + signed(position))] = entry
                offset += stop - start
        exchange_boundaries[sender + 1] = offset


@inline_no_alloc
def unpack_entries(
    status: Record,
    matrix: Array,
    clusters: Array,
    ranks: Array,
    merged_clusters: Array,
    batch: Array,
    exchange_buffer: Array,
) -> None:
    """Copy `exchange_buffer` into the batch rows, which makes all their entries current."""
    rank = status.rank
    for index in range(2 * status.batch_size):
        row, base_offset = batch[index].row, batch[index].base_offset
        clusters[row].synced_node = len(clusters) + status.merge_count - 1
        for position in iter_offsets(batch[index].first_stale, ranks[rank].merged_count):
            entry = exchange_buffer[unsigned(base_offset + signed(position))]
            matrix[row, merged_clusters[rank, position].column] = entry
