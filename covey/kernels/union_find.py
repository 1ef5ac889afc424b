"""A disjoint-set forest in an array of parents."""

from covey.kernels.indexing import Array, signed
from covey.runtime.jit import inline_no_alloc


@inline_no_alloc
def find_root(parents: Array, node: int) -> int:
    """Return the root of `node`, with path halving. A root is its own entry in `parents`."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = signed(parents[node])
    return node
