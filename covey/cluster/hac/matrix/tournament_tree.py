"""A tournament tree of rows. The largest key wins, and the oldest node wins a tie.

The root is `tree[1]`, the children of index i are 2i and 2i + 1, and row r is at index row_count + r.
"""

import numpy as np

from covey.kernels.indexing import Array
from covey.runtime.jit import inline_no_alloc

_WINNER_DTYPE = np.dtype([("key", np.float64), ("node", np.int32), ("row", np.int32)])


def allocate_tournament_tree(row_count: int) -> Array:
    """Return a tree in which every row has the key -inf."""
    tree = np.zeros(2 * row_count, _WINNER_DTYPE)
    tree["key"] = -np.inf
    return tree


@inline_no_alloc
def set_tournament_key(tree: Array, row: int, key: float, node: int) -> None:
    """Set the `key` and `node` of `row`, and update the winners above it until one is unchanged."""
    index = (len(tree) >> 1) + row
    while index and (tree[index].key != key or tree[index].node != node):
        winner, sibling = tree[index], tree[index ^ 1]
        winner.key, winner.node, winner.row = key, node, row
        if sibling.key > key or (sibling.key == key and sibling.node < node):
            key, node, row = sibling.key, sibling.node, sibling.row
        index >>= 1
