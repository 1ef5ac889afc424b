"""Stored-matrix HAC for every linkage: Figures 1 and 4 of Cathey et al.

Matrix entries stay in [-1, 1]. For `cohesion` they are the cosines of vector sums. For `cathey` they omit
a scale factor per cluster, because the similarities themselves would underflow.
"""

from functools import partial

import numpy as np

from covey.cluster.hac.matrix.members import (
    MemberLists,
    compute_merge_averages,
    create_member_lists,
    update_members,
)
from covey.cluster.hac.matrix.merge_loop import initialize_neighbours, merge_until
from covey.cluster.hac.matrix.state import allocate_state
from covey.cluster.hac.trees import Merges
from covey.errors import InputError, format_option
from covey.kernels.indexing import Array
from covey.kernels.similarity import (
    TILE_SIZE,
    Tile,
    allocate_aligned,
    count_document_frequencies,
    pad_to_simd_width,
    select_dense_terms,
)
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext

_ENTRY_BYTES = 4
_ROW_PADDING = 16  # Avoids a power-of-two stride, which would map a column to few cache sets.
_MERGES_PER_CALL = 1024  # The kernel then returns, so that Python can show progress and handle Ctrl-C.


def compute_matrix_bytes(leaf_count: int, context: ExecutionContext) -> int:
    """Return the size in bytes of one rank's columns of the matrix."""
    column_count = pad_to_simd_width(-(-leaf_count // context.comm.size))
    return _ENTRY_BYTES * leaf_count * (column_count + _ROW_PADDING)


def check_matrix_size(leaf_count: int, linkage: str, context: ExecutionContext) -> None:
    """Raise `InputError` if one rank's columns of the matrix exceed its memory limit."""
    if (matrix_bytes := compute_matrix_bytes(leaf_count, context)) > context.memory_limit:
        raise InputError(
            f"{linkage} linkage of {leaf_count:,} documents needs a matrix of {matrix_bytes / 2**30:.3g} GiB "
            f"on each rank, and the limit is {context.memory_limit / 2**30:.3g} GiB. "
            f"Raise {format_option('memory')}, distribute it over hosts with MPI, cluster fewer documents, "
            "or use hac's average or single linkage, which need no matrix."
        )


def get_max_batch_size(rank_count: int) -> int:
    """Return the pair limit of a batch. Batches save messages and balance ranks, so one rank needs none."""
    return 1 if rank_count == 1 else 32


def run_matrix_hac(
    leaves: SparseRows, term_count: int, sizes: Array, linkage: str, k: int, context: ExecutionContext
) -> Merges:
    """Merge `leaves` until `k` clusters remain, and return the merges in order.

    Leaves are unit vectors or, for `average`, the means of `sizes` documents. For `cohesion`, `sizes` are
    the norms of the vector sums that the leaves represent.
    """
    leaf_count = leaves.row_count
    matrix = _compute_similarity_matrix(leaves, term_count, context)
    if linkage != "average":
        return merge_matrix(matrix, sizes, linkage, k, context)
    float64_leaves = leaves if leaves.weights.dtype == np.float64 else leaves.compact_rows(np.float64)
    members = create_member_lists(float64_leaves, term_count, sizes)
    merges = merge_matrix(matrix, sizes, linkage, k, context, members)
    return merges._replace(values=_compute_float64_values(members, leaf_count - k, context))


def merge_matrix(
    matrix: Array,
    sizes: Array,
    linkage: str,
    k: int,
    context: ExecutionContext,
    members: MemberLists | None = None,
) -> Merges:
    """Merge the rows of `matrix`, in place, until `k` clusters remain.

    `matrix` has this rank's columns, which are assigned round-robin and padded to the SIMD width.
    Only `average` linkage needs `members`.
    """
    comm = context.comm
    merge_count = len(matrix) - k
    state = allocate_state(
        matrix,
        sizes,
        linkage,
        has_negative_weights=members is not None and members.leaves.has_negative_weights(),
        merge_count=merge_count,
        # `cathey` is not reducible, so the later pairs of a batch could not be validated.
        max_batch_size=1 if linkage == "cathey" else get_max_batch_size(comm.size),
        comm=comm,
    )
    initialize_neighbours(state, context.pool)
    with show_progress("Merging", merge_count) as advance:
        for start in range(0, merge_count, _MERGES_PER_CALL):
            stop = min(start + _MERGES_PER_CALL, merge_count)
            merge_until(state, members, stop, comm)
            advance(stop - start)
    history = state.history
    if members is not None:
        update_members(members, history, merge_count)
    update_counts = history["update_count"].copy()
    comm.allreduce_sum(update_counts)
    pairs = np.column_stack([history["newer_row"], history["older_row"]])
    return Merges(pairs, history["key"].copy(), updates=update_counts / comm.size)


def _compute_similarity_matrix(leaves: SparseRows, term_count: int, context: ExecutionContext) -> Array:
    """Return the float32 dot products of all `leaves` with this rank's leaves."""
    leaf_count = leaves.row_count
    local_leaves = leaves.select_rows(np.arange(context.comm.rank, leaf_count, context.comm.size))
    entry_count = compute_matrix_bytes(leaf_count, context) // _ENTRY_BYTES
    matrix = allocate_aligned(entry_count, np.float32).reshape(leaf_count, -1)
    dense_term_mask = select_dense_terms(count_document_frequencies(leaves, term_count), leaf_count)

    def score_rows(tile: Tile, first_column: int, chunk: slice) -> None:
        list(tile.iter_score_blocks(leaves.select_rows(chunk), matrix[chunk], first_column))

    for start in range(0, local_leaves.row_count, TILE_SIZE):
        targets = local_leaves.select_rows(slice(start, start + TILE_SIZE))
        tile = Tile(targets, term_count, np.float32, dense_term_mask)
        costs = (leaves.lengths + 4) * tile.width
        context.pool.map_slices(partial(score_rows, tile, start), costs, min_cost=2**23)
    return matrix


def _compute_float64_values(members: MemberLists, merge_count: int, context: ExecutionContext) -> Array:
    """Return the float64 group average of each merge in `members`, on every rank."""
    values = np.zeros(merge_count)
    lengths = members.leaves.lengths
    start, stop = context.comm.get_local_range(lengths)

    def compute_chunk(chunk: slice) -> None:
        thread_members = members._replace(dense_sum=np.zeros(len(members.dense_sum)))
        compute_merge_averages(thread_members, start + chunk.start, start + chunk.stop, values)

    context.pool.map_slices(compute_chunk, lengths[start:stop])
    context.comm.allreduce_sum(values)
    return values
