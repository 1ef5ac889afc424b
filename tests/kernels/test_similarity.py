import numpy as np
import pytest
from helpers import EDGE_CASE_KINDS, make_edge_case_rows, normalize_rows, sum_by_label
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from covey.cluster.centroids import compute_centroid_dots, compute_cluster_sums
from covey.cluster.nearest import CentroidIndex
from covey.index.vectors import MatrixVectors
from covey.kernels.knn import build_knn_graph
from covey.kernels.similarity import Tile
from covey.kernels.sparse_rows import wrap_csr
from covey.runtime.context import ExecutionContext


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
@pytest.mark.parametrize("targets", [1, 2, 63, 64, 130])
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_scores_match_matrix_product(kind, targets, dtype, error):
    X = normalize_rows(make_edge_case_rows(kind, 150, targets))
    rows = wrap_csr(sparse.csr_array(X))
    tile = Tile(rows.select_rows(slice(targets)), X.shape[1], dtype)
    scores = np.vstack([block[:, :targets].copy() for _, block in tile.iter_score_blocks(rows)])
    assert_allclose(scores, X @ X[:targets].T, atol=error)


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
@pytest.mark.parametrize("subset", [None, np.array([5, 0, 333, 699])])
def test_neighbours_match_brute_force(kind, subset):
    X = normalize_rows(make_edge_case_rows(kind, 700, 1))
    cosines = X @ X.T
    np.fill_diagonal(cosines, 0)
    cosines = np.maximum(cosines if subset is None else cosines[subset], 0)
    matrix = sparse.csr_array(X, dtype=np.float32)
    ids, scores = build_knn_graph(matrix, 9, ExecutionContext(3), subset)
    assert_allclose(scores, -np.sort(-cosines)[:, :9], atol=1e-6)
    assert_allclose(np.where(ids >= 0, np.take_along_axis(cosines, ids, 1), 0), scores, atol=1e-6)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in ids)
    assert_array_equal(ids, build_knn_graph(matrix, 9, ExecutionContext(1), subset)[0])


@pytest.mark.parametrize("seed", range(10))
def test_sums_and_dots_match_dense_arithmetic(seed):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((60, 9000), density=0.002 * seed, rng=rng).toarray()
    labels = np.append(rng.integers(-2, 7, size=59), 7)
    vectors, context = MatrixVectors(sparse.csr_array(X)), ExecutionContext(2)
    expected = sum_by_label(normalize_rows(X), labels)
    sums = compute_cluster_sums(vectors, labels, 8, context).to_csr(9000)
    assert sums.has_sorted_indices
    assert_allclose(sums.toarray(), expected, atol=1e-6)
    dots = (normalize_rows(X) * expected[labels]).sum(axis=1) * (labels >= 0)
    assert_allclose(compute_centroid_dots(vectors, labels, wrap_csr(sums), context), dots, atol=1e-6)


def test_sums_do_not_depend_on_the_order_of_rows():
    X, labels, order = (
        make_edge_case_rows("signed", 500, 0),
        np.arange(500) % 3,
        np.random.default_rng(0).permutation(500),
    )
    sums = [
        compute_cluster_sums(MatrixVectors(X[rows]), labels[rows], 3, ExecutionContext())
        .to_csr(X.shape[1])
        .toarray()
        for rows in (order, slice(None))
    ]
    assert_array_equal(*sums)


def test_out_of_range_label_is_refused():
    with pytest.raises(ValueError, match="below k=2"):
        compute_cluster_sums(MatrixVectors(np.eye(3)), np.arange(3), 2, ExecutionContext())


@pytest.mark.parametrize("k", [2, 70, 4200])
def test_best_clusters_by_cosine_and_by_gain(k):
    rng = np.random.default_rng(k)
    X, sums = normalize_rows(make_edge_case_rows("signed", 90, k)), 3 * rng.normal(size=(k, 12))
    own = rng.integers(k, size=90)
    centroids, rows = (
        CentroidIndex(wrap_csr(sparse.csr_array(sums)), 12, ExecutionContext().pool),
        MatrixVectors(X).load_rows(ExecutionContext()),
    )
    labels, cosines = centroids.find_best(rows, ExecutionContext().pool)
    assert_array_equal(labels, (X @ normalize_rows(sums).T).argmax(axis=1))
    assert_allclose(cosines, (X @ normalize_rows(sums).T).max(axis=1), atol=1e-6)

    lengths = np.linalg.norm(sums, axis=1)
    gains = np.linalg.norm(sums + X[:, None], axis=2) - lengths
    gains += (np.linalg.norm(sums[own] - X, axis=1) - lengths[own])[:, None]
    gains[np.arange(90), own] = -np.inf
    labels, values = centroids.find_best(rows, ExecutionContext().pool, own)
    assert_array_equal(labels, gains.argmax(axis=1))
    assert_allclose(values, gains.max(axis=1), atol=1e-5)
