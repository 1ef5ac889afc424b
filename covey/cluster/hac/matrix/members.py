"""Float64 group averages for the matrix engine, computed from the vectors of each cluster's leaves."""

from typing import NamedTuple

import numpy as np

from covey.kernels.indexing import Array, iter_offsets
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc


class MemberLists(NamedTuple):
    """The leaves of each node of a growing tree, as a range of one linked list, larger child first."""

    leaves: SparseRows
    merge_count: Array  # One element: the merges that have been added.
    dense_sum: Array  # By term: the sum of one node's documents, and zeros between uses.
    next_leaves: Array  # By leaf. The other arrays are by node.
    first_leaves: Array
    last_leaves: Array
    sizes: Array
    links: Array  # (sibling, parent) if the node is the larger child of a merge, and otherwise -1.


def create_member_lists(leaves: SparseRows, term_count: int, sizes: Array) -> MemberLists:
    """Return a forest of the float64 `leaves`, each the mean of `sizes` documents."""
    node_count = 2 * leaves.row_count
    return MemberLists(
        leaves=leaves,
        merge_count=np.zeros(1, np.int64),
        dense_sum=np.zeros(term_count),
        next_leaves=np.arange(node_count),
        first_leaves=np.arange(node_count),
        last_leaves=np.arange(node_count),
        sizes=np.append(sizes, np.zeros(leaves.row_count)).astype(np.float64),
        links=np.full((node_count, 2), -1),
    )


@kernel_no_alloc
def update_members(members: MemberLists, history: Array, merge_count: int) -> None:
    """Add the nodes of the first `merge_count` merges of `history` that `members` does not have yet."""
    leaf_count = len(members.leaves.starts)
    for step in range(members.merge_count[0], merge_count):
        left, right, parent = history[step].newer_node, history[step].older_node, leaf_count + step
        if members.sizes[left] < members.sizes[right]:
            left, right = right, left
        members.next_leaves[members.last_leaves[left]] = members.first_leaves[right]
        members.first_leaves[parent] = members.first_leaves[left]
        members.last_leaves[parent] = members.last_leaves[right]
        members.sizes[parent] = members.sizes[left] + members.sizes[right]
        members.links[left, 0], members.links[left, 1] = right, parent
    members.merge_count[0] = merge_count


@inline_no_alloc
def scatter_members(members: MemberLists, node: int, multiplier: float) -> None:
    """Add the documents of `node` to `dense_sum` if `multiplier` is 1, or clear their terms if it is 0."""
    rows, dense_sum = members.leaves, members.dense_sum
    leaf = members.first_leaves[node]
    while True:
        size = members.sizes[leaf]
        for offset in iter_offsets(rows.starts[leaf], rows.ends[leaf]):
            term = rows.terms[offset]
            dense_sum[term] = (dense_sum[term] + size * rows.weights[offset]) * multiplier
        if leaf == members.last_leaves[node]:
            break
        leaf = members.next_leaves[leaf]


@inline_no_alloc
def compute_group_average(members: MemberLists, scattered_node: int, node: int) -> float:
    """Return the group average of `node` and `scattered_node`, whose documents must be in `dense_sum`."""
    rows = members.leaves
    leaf = members.first_leaves[node]
    total = 0.0
    while True:
        product = 0.0
        for offset in iter_offsets(rows.starts[leaf], rows.ends[leaf]):
            product += members.dense_sum[rows.terms[offset]] * rows.weights[offset]
        total += members.sizes[leaf] * product
        if leaf == members.last_leaves[node]:
            return total / (members.sizes[scattered_node] * members.sizes[node])
        leaf = members.next_leaves[leaf]


@kernel_no_alloc
def compute_merge_averages(members: MemberLists, start: int, stop: int, values: Array) -> None:
    """Set `values` for each merge whose node has its first leaf in [start, stop).

    Only the smaller child of a merge is traversed, so each leaf is visited O(log n) times.
    """
    leaf_count = len(members.leaves.starts)
    for leaf in range(start, stop):
        node = leaf
        if members.links[node, 0] >= 0:
            scatter_members(members, node, 1.0)
            while members.links[node, 0] >= 0:
                sibling, parent = members.links[node, 0], members.links[node, 1]
                values[parent - leaf_count] = compute_group_average(members, node, sibling)
                scatter_members(members, sibling, 1.0)
                node = parent
            scatter_members(members, node, 0.0)
