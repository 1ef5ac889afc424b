"""The paths for rows that have every column, mixed with rows that do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import covey
from covey.cluster.centroids import compute_cluster_sums
from covey.index.vectors import MatrixVectors
from covey.kernels.similarity import Tile
from covey.kernels.sparse_rows import wrap_csr
from covey.runtime.context import ExecutionContext


def generate_integer_rows(row_count, column_count):
    """Return small integers, whose sums are exact. Most rows are full, and some are partial or empty."""
    rng = np.random.default_rng(column_count)
    X = rng.choice([-3, -2, -1, 1, 2, 3], (row_count, column_count)).astype(np.float32)
    X[rng.integers(row_count, size=8), rng.integers(column_count, size=8)] = 0
    X[17] = 0
    return X


@pytest.mark.parametrize("column_count", [1, 7, 64, 130])
@pytest.mark.parametrize("target_count", [5, 32, 33, 100])
def test_scores_equal_the_matrix_product(column_count, target_count):
    X = generate_integer_rows(203, column_count)
    rows = wrap_csr(csr_array(X))
    tile = Tile(rows.select_rows(slice(target_count)), column_count)
    scores = np.vstack([block[:, :target_count].copy() for _, block in tile.iter_score_blocks(rows)])
    assert_array_equal(scores, X @ X[:target_count].T)


@pytest.mark.parametrize("column_count", [1, 63, 64, 65, 4096, 4100])
def test_sums_equal_dense_addition(column_count):
    X = generate_integer_rows(40, column_count)
    labels = np.arange(40) % 5 - 1
    sums = compute_cluster_sums(MatrixVectors(X, normalize=False), labels, 5, ExecutionContext(1))
    sums = sums.to_csr(column_count)
    expected = np.array([X[labels == label].sum(axis=0) for label in range(5)])
    assert_array_equal(sums.toarray(), expected)
    assert sums.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("preset", ["fast", "tight"])
def test_clusters_depend_on_neither_threads_nor_layout(preset):
    X = np.random.default_rng(0).normal(size=(8000, 48)).astype(np.float32)
    expected = covey.Buckshot(40, preset=preset, threads=1).fit(X)
    for matrix in (np.asfortranarray(X), csr_array(X)):
        actual = covey.Buckshot(40, preset=preset, threads=3).fit(matrix)
        assert_array_equal(actual.labels_, expected.labels_)
        assert_allclose(actual.cosines_, expected.cosines_)
