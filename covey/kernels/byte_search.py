"""A SIMD search of text for its rare high bytes."""

import numpy as np

from covey.kernels.indexing import Array
from covey.kernels.simd import SIMD_WIDTH, compare_at_least, find_lowest_bit, load_vector
from covey.runtime.jit import kernel_no_alloc


def find_high_bytes(codes: Array, min_code: int) -> Array:
    """Return `np.flatnonzero(codes >= min_code)` of the uint8 `codes`, several times as fast if they are rare."""
    vector_size = len(codes) // SIMD_WIDTH * SIMD_WIDTH
    offsets = np.empty(len(codes) // 16, np.int64)
    while (count := _find_high_bytes(codes[:vector_size], min_code, offsets)) > len(offsets):
        offsets = np.empty(count, np.int64)
    return np.append(offsets[:count], vector_size + np.flatnonzero(codes[vector_size:] >= min_code))


@kernel_no_alloc
def _find_high_bytes(codes: Array, min_code: int, offsets: Array) -> int:
    """Write as many `offsets` as fit, and return the count of all. `codes` consists of whole vectors."""
    count = 0
    for start in range(0, len(codes), SIMD_WIDTH):
        mask = compare_at_least(load_vector(codes, start, SIMD_WIDTH), min_code)
        while mask:
            if count < len(offsets):
                offsets[count] = start + find_lowest_bit(mask)
            count += 1
            mask &= mask - 1
    return count
