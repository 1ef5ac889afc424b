import numba
import numpy as np
import pytest

from covey.kernels.top_k import push_top_k, sort_top_k


@numba.njit
def push_candidates(scores, ids, candidate_scores, push_order):
    for row in range(len(scores)):
        for candidate in push_order:
            push_top_k(scores, ids, row, candidate_scores[row, candidate], candidate)


@pytest.mark.parametrize("k", [1, 2, 7, 8, 40])
@pytest.mark.parametrize("candidate_count", [0, 5, 100])
def test_top_k_matches_full_sort(k, candidate_count):
    rng = np.random.default_rng([k, candidate_count])
    candidate_scores = rng.integers(-2, 9, (20, candidate_count)).astype(float)  # Few values, so many ties.
    scores, ids = np.zeros((20, k)), np.full((20, k), -1)
    push_candidates(scores, ids, candidate_scores, rng.permutation(candidate_count))
    scores, ids = sort_top_k(scores, ids)
    for row, row_scores in enumerate(candidate_scores):
        ranking = sorted((-score, candidate) for candidate, score in enumerate(row_scores) if score > 0)
        assert list(zip(-scores[row], ids[row], strict=True)) == (ranking + [(0, -1)] * k)[:k]
