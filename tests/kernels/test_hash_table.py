from collections import Counter

import numba
import numpy as np
import pytest

from covey.kernels.hash_table import find_slot


@numba.njit
def count_pairs(pairs, capacity):
    keys, counts = np.zeros(capacity, np.int64), np.zeros(capacity, np.int64)
    for cluster, term in pairs:
        slot, key = find_slot(keys, cluster, term)
        keys[slot] = key
        counts[slot] += 1
    return [counts[find_slot(keys, cluster, term)[0]] for cluster, term in pairs]


@pytest.mark.parametrize("seed", range(10))
def test_counts_match_counter(seed):
    rng = np.random.default_rng(seed)
    # Up to 121 distinct pairs in 128 slots, so that probe sequences are long and wrap around.
    pairs = rng.choice([0, 1, 2**31 - 2, *rng.integers(2**20, size=8)], (600, 2))
    expected = Counter(map(tuple, pairs))
    assert count_pairs(pairs, 128) == [expected[tuple(pair)] for pair in pairs]
