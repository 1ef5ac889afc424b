"""A tile that is partitioned by term, so that each rank and thread builds and updates only one range of terms."""

from typing import NamedTuple

import numpy as np

from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.kernels.similarity import Tile, TileIndex, allocate_aligned
from covey.runtime.communicator import Communicator
from covey.runtime.jit import kernel_no_alloc


class TileShard(NamedTuple):
    """One rank's part of a tile. `tile` has only the terms `rank_boundaries[rank]:rank_boundaries[rank + 1]`."""

    tile: Tile
    rank_boundaries: Array
    thread_boundaries: Array  # Between the ranges into which this rank's terms are split for its threads.


def allgather_index(shard: TileShard, comm: Communicator) -> TileIndex:
    """Return the index of all terms, given each rank's `shard`. Collective."""
    index, rank_boundaries = shard.tile.index, shard.rank_boundaries
    if comm.size == 1:
        return index
    local_terms = slice(*rank_boundaries[comm.rank : comm.rank + 2])
    local_strip_count = len(index.dense) // max(1, index.dense_term_count * index.strip_width)
    counts = comm.allgather(
        (index.dense_term_count, _count_postings(index.directory[local_terms]), local_strip_count)
    )
    dense_counts, posting_counts, strip_counts = zip(*counts, strict=True)
    dense_offsets, strip_count = np.cumsum([0, *dense_counts]) * index.strip_width, max(strip_counts)
    posting_boundaries = np.cumsum([1, *posting_counts])  # An end offset of 0 would mark a dense term.
    result = index._replace(
        directory=np.empty_like(index.directory),
        dense=allocate_aligned(strip_count * dense_offsets[-1], index.dense.dtype, zeroed=False),
        targets=np.empty(posting_boundaries[-1], index.targets.dtype),
        weights=np.empty(posting_boundaries[-1], index.weights.dtype),
        dense_term_count=sum(dense_counts),
    )
    _copy_postings(
        index.directory[local_terms],
        index.targets,
        index.weights,
        dense_offsets[comm.rank],
        posting_boundaries[comm.rank],
        result.directory[local_terms],
        result.targets,
        result.weights,
    )
    strips = result.dense.reshape(strip_count, dense_offsets[-1])
    local_start, local_stop = dense_offsets[comm.rank : comm.rank + 2]
    strips[:, local_start:local_stop] = index.dense.reshape(strip_count, local_stop - local_start)
    del shard, index  # This frees a temporary shard before the pages of the result are filled.
    comm.allgather_ranges(result.directory.ravel(), 2 * rank_boundaries)
    comm.allgather_ranges(result.targets, posting_boundaries)
    comm.allgather_ranges(result.weights, posting_boundaries)
    for strip in strips:
        comm.allgather_ranges(strip, dense_offsets)
    return result


@kernel_no_alloc
def _count_postings(directory: Array) -> int:
    posting_count = 0
    for term in range(len(directory)):
        posting_count += max(signed(directory[term, 1]) - signed(directory[term, 0]), 0)
    return posting_count


@kernel_no_alloc
def _copy_postings(
    directory: Array,
    targets: Array,
    weights: Array,
    dense_offset: int,
    posting_offset: int,
    new_directory: Array,
    new_targets: Array,
    new_weights: Array,
) -> None:
    """Copy the posting lists to `posting_offset` without gaps, and shift the dense rows by `dense_offset`."""
    write_offset = unsigned(posting_offset)
    for term in range(len(directory)):
        start, end = directory[term, 0], directory[term, 1]
        new_directory[term, 0] = write_offset if end else unsigned(dense_offset) + start
        for posting in iter_offsets(start, end):
            new_targets[write_offset], new_weights[write_offset] = targets[posting], weights[posting]
            write_offset += unsigned(1)
        new_directory[term, 1] = write_offset if end else unsigned(0)
