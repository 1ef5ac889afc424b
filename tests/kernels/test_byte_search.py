import numpy as np
import pytest
from numpy.testing import assert_array_equal

from covey.kernels.byte_search import find_high_bytes


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 1000])
@pytest.mark.parametrize("min_code", [0, 128, 250, 255])
def test_offsets_match_numpy(size, min_code):
    codes = np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)
    assert_array_equal(find_high_bytes(codes, min_code), np.flatnonzero(codes >= min_code))
