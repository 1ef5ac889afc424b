"""Distributed sums and sampled splits against dense arithmetic. tests/ranks repeats them on several ranks."""

import numpy as np
import pytest
from helpers import EDGE_CASE_KINDS, make_edge_case_rows, normalize_rows, sum_by_label
from numpy.testing import assert_allclose, assert_array_equal

from covey.cluster import cluster_sums
from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.splitting import SplitSpec, bisect_clusters
from covey.index.vectors import MatrixVectors
from covey.runtime.context import ExecutionContext


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
@pytest.mark.parametrize("k", [3, 70])
def test_tile_built_by_term_ranges_gives_dense_dot_products(monkeypatch, kind, k):
    monkeypatch.setattr(cluster_sums, "_TERMS_PER_BLOCK", 2)
    monkeypatch.setattr(cluster_sums, "_MIN_ENTRIES_PER_THREAD", 1)
    X, labels = normalize_rows(make_edge_case_rows(kind, 200, 0)), np.arange(200) % k
    vectors, context = MatrixVectors(X), ExecutionContext(3)
    tile = ClusterSums.from_vectors(vectors, labels, k, context).build_tile()
    _, dots = next(tile.iter_score_blocks(vectors.load_rows(context)))
    assert_allclose(dots[:, :k], X @ sum_by_label(X, labels).T, atol=1e-4)


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_regrouped_sums_match_dense_addition(kind):
    X, labels = normalize_rows(make_edge_case_rows(kind, 200, 1)), np.arange(200) % 6
    groups = np.array([1, -1, 0, 1, 2, 0])
    sums = ClusterSums.from_vectors(MatrixVectors(X), labels, 6, ExecutionContext()).regroup_clusters(
        groups, 3
    )
    expected = np.array([X[groups[labels] == group].sum(axis=0) for group in range(3)])
    assert_allclose(sums.allgather().to_csr(X.shape[1]).toarray(), expected, atol=1e-5)
    assert_allclose(sums.squared_norms, (expected**2).sum(axis=1), atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_unsampled_members_join_the_nearer_half_of_the_best_splits(seed):
    rng = np.random.default_rng(seed)
    X = normalize_rows(rng.random((300, 12)) ** 6)
    members, sizes = rng.permutation(300), np.array([1, 10, 120, 169])
    splits = bisect_clusters(MatrixVectors(X), members, sizes, 1, SplitSpec(30, 4), ExecutionContext())
    assert splits.gains[0] == -np.inf
    assert_array_equal(splits.clusters, [splits.gains.argmax()])
    clusters = np.repeat(np.arange(4), sizes)
    is_split = clusters == splits.clusters[0]
    assert not splits.is_second_half[~is_split].any()
    rows, sides = X[members[is_split]], splits.is_second_half[is_split].astype(int)
    centroids = normalize_rows(sum_by_label(rows[:30], sides[:30]))
    assert_array_equal(sides[30:], (rows[30:] @ centroids.T).argmax(axis=1))
