"""An open-addressing hash table keyed by (cluster, term)."""

from typing import Any

from covey.kernels.indexing import Array, signed
from covey.runtime.jit import inline_no_alloc


@inline_no_alloc
def find_slot(keys: Array, cluster: int, term: int) -> Any:
    """Return the slot that contains (cluster, term), or else the empty slot for it, and the packed key.

    This is multiplicative hashing with linear probing. `len(keys)` must be a power of two, 0 marks an empty
    slot, and at least one slot must be empty.
    """
    key = (signed(cluster) + 1 << 32) | signed(term)
    slot = (key * 0x1E3779B97F4A7C15 >> 33) & (len(keys) - 1)
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot, key
