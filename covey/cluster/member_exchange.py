"""Sending each vector to the owner of its cluster, which is rank `cluster % rank_count`.

A rank's partial sum of a few vectors is nearly as large as those vectors, and costs more to build and to add up.
So small clusters are summed, and their members scored, by their owners.
"""

from collections.abc import Iterator

import numpy as np

from covey.index.vectors import Vectors
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows, exchange_rows
from covey.runtime.context import ExecutionContext
from covey.runtime.partitioning import split_by_cost

# If a rank has more entries than this in a cluster, their sum is so much smaller that it is faster to send.
_MAX_ENTRIES_PER_PARTIAL_SUM = 80_000
_MAX_OWNER_IMBALANCE = 2  # The most that an owner may receive, relative to the mean.
_ENTRIES_PER_BLOCK = 2**21  # Of the vectors that a rank sends or sums for one message.
_MAX_BLOCK_COUNT = 8


def count_cluster_entries(vectors: Vectors, labels: Array, k: int, context: ExecutionContext) -> Array:
    """Return the total of `vectors.lengths` in each of `k` clusters. Collective."""
    local_slice = vectors.get_local_slice(context)
    bins = np.maximum(labels[local_slice], -1) + 1
    entry_counts = np.bincount(bins, vectors.lengths[local_slice], k + 1)[1:].astype(np.int64)
    context.comm.allreduce_sum(entry_counts)
    return entry_counts


def split_for_exchange(entry_counts: Array, rank_count: int) -> list[slice]:
    """Return the blocks of consecutive clusters that the ranks exchange at a time, which bounds their buffers."""
    block_count = 1 + int(entry_counts.sum()) // (rank_count * _ENTRIES_PER_BLOCK)
    return split_by_cost(entry_counts, min(block_count, _MAX_BLOCK_COUNT))


def should_exchange_members(vectors: Vectors, entry_counts: Array, context: ExecutionContext) -> bool:
    """Return whether the clusters with these `entry_counts` are small and balanced enough. Collective."""
    rank_count = context.comm.size
    if rank_count == 1:
        return False
    mean_load = entry_counts.sum() / rank_count
    max_load = np.bincount(np.arange(len(entry_counts)) % rank_count, entry_counts).max(initial=0)
    return bool(
        mean_load < _MAX_ENTRIES_PER_PARTIAL_SUM * np.count_nonzero(entry_counts)
        and max_load <= _MAX_OWNER_IMBALANCE * mean_load
        and all(context.comm.allgather(vectors.can_cache_local_rows(context)))
    )


def iter_owned_members(
    vectors: Vectors, labels: Array, entry_counts: Array, context: ExecutionContext
) -> Iterator[tuple[Array, SparseRows]]:
    """Yield the ascending ids and the rows of all members of some of this rank's clusters at a time. Collective.

    `should_exchange_members` must be true.
    """
    comm = context.comm
    ((local_slice, rows),) = vectors.iter_local_batches(context)
    local_labels = labels[local_slice]
    for block in split_for_exchange(entry_counts, comm.size):
        members = np.flatnonzero((block.start <= local_labels) & (local_labels < block.stop))
        owner_ranks = local_labels[members] % comm.size
        ids = comm.alltoall([local_slice.start + members[owner_ranks == rank] for rank in range(comm.size)])
        yield np.concatenate(ids), exchange_rows(rows.select_rows(members), owner_ranks, comm)
