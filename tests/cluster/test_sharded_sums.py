"""Optimistic moves and quantized scores against dense arithmetic. tests/ranks repeats them on several ranks."""

from unittest.mock import patch

import numpy as np
import pytest
from helpers import make_edge_case_rows, normalize_rows, sum_by_label
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import covey
from covey.cluster import cluster_sums, live_sums, live_tile, merging, nearest
from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.live_sums import ShardedSums
from covey.index.vectors import MatrixVectors
from covey.kernels.quantized_tile import QuantizedTile
from covey.kernels.sparse_rows import wrap_csr
from covey.runtime.context import ExecutionContext

KINDS = ["sparse", "empty", "ties", "near copies", "islands"]


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(cluster_sums, "_TERMS_PER_BLOCK", 2)
    monkeypatch.setattr(cluster_sums, "_MIN_ENTRIES_PER_THREAD", 1)
    monkeypatch.setattr(live_tile, "_MIN_FREE_POSTINGS", 4)
    monkeypatch.setattr(nearest, "_MIN_LARGE_ENTRIES", 0)
    monkeypatch.setattr(merging, "_MIN_PRUNED_ENTRIES", 0)


def make_zipf_rows(row_count, mean_length, seed):
    """Return unit rows with both frequent and rare terms. Some are empty, and some are copies."""
    rng = np.random.default_rng(seed)
    X = np.zeros((row_count, 3000))
    for row, length in zip(X, rng.integers(1, 2 * mean_length, row_count), strict=True):
        row[(3000 * rng.random(length) ** 3).astype(int)] = rng.random(length) + 0.1
    X[::17], X[1::9] = 0, X[1]
    return normalize_rows(X)


def compute_objective(X, labels):
    return np.linalg.norm(sum_by_label(X, labels), axis=1).sum()


def score_rows(tile, X):
    blocks = tile.iter_score_blocks(wrap_csr(sparse.csr_array(X.astype(np.float32))))
    return np.vstack([scores[:, : tile.target_count].copy() for _, scores in blocks])


def assert_cosines_close(dots, X, sums):
    norms = np.maximum(np.linalg.norm(sums, axis=1), 1e-9)
    errors = np.abs(dots - X @ sums.T) / norms
    assert errors.max() < 6e-3 and errors.mean() < 2e-3


@pytest.mark.parametrize("mean_length", [1, 20, 600])
@pytest.mark.parametrize("k", [33, 64, 65, 128, 129, 200])
def test_quantized_cosines_are_near_the_exact_ones(k, mean_length):
    X, context = make_zipf_rows(400, mean_length, k), ExecutionContext(3)
    labels = np.maximum(np.arange(400) % k, 1)  # Cluster 0 is empty.
    sums = ClusterSums.from_vectors(MatrixVectors(X), labels, k, context)
    tile = QuantizedTile.from_shards(sums.build_tile_shard(), sums.squared_norms, context)
    assert_cosines_close(score_rows(tile, X), X, sum_by_label(X, labels))


def test_tile_without_a_dense_term_is_exact():
    X, context = np.eye(40), ExecutionContext(1)
    sums = ClusterSums.from_vectors(MatrixVectors(X), np.arange(40), 40, context)
    tile = QuantizedTile.from_shards(sums.build_tile_shard(), sums.squared_norms, context)
    assert_array_equal(score_rows(tile, X), X)


def apply_optimistic_moves(X, labels, rows, targets):
    """Return the labels after one batch, by the definition."""
    is_last_member = [
        not np.isin(np.flatnonzero(labels == labels[row]), rows[: index + 1], invert=True).any()
        for index, row in enumerate(rows)
    ]
    trial, result = labels.copy(), labels.copy()
    for row, target in zip(np.delete(rows, is_last_member), np.delete(targets, is_last_member), strict=True):
        previous_objective = compute_objective(X, trial)
        trial[row] = target
        if compute_objective(X, trial) > previous_objective + 1e-6:
            result[row] = target
    return result if compute_objective(X, result) >= compute_objective(X, labels) else labels


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("batch_size", [1, 5, 1000])
@pytest.mark.parametrize("kind", ["zipf", "sparse", "near copies"])
def test_optimistic_moves_match_their_definition(monkeypatch, kind, batch_size, thread_count):
    monkeypatch.setattr(live_sums, "_MAX_BATCH_SIZE", batch_size)
    X = make_zipf_rows(120, 12, 0) if kind == "zipf" else normalize_rows(make_edge_case_rows(kind, 120, 0))
    X, rng, k = X[X.any(axis=1)][:, X.any(axis=0)], np.random.default_rng(batch_size), 40
    expected = np.append(np.arange(k), rng.integers(k, size=len(X) - k))
    rows = rng.permutation(len(X))
    targets = ((expected[rows] + rng.integers(1, k, len(X))) % k).astype(np.int32)
    vectors, labels, context = MatrixVectors(X), expected.astype(np.int32), ExecutionContext(thread_count)
    sums = ShardedSums(vectors, ClusterSums.from_vectors(vectors, labels, k, context), np.bincount(labels))
    initial_objective = sums.objective
    sums.apply_moves(rows, targets, labels)
    for start in range(0, len(X), batch_size):
        batch = slice(start, start + batch_size)
        expected = apply_optimistic_moves(X, expected, rows[batch], targets[batch])
    assert_array_equal(labels, expected)
    assert len(set(labels)) == k and sums.objective >= initial_objective - 1e-4
    assert_allclose(sums.squared_norms, (sum_by_label(X, labels) ** 2).sum(axis=1), atol=1e-4)
    assert_cosines_close(score_rows(sums.build_search_tile(), X), X, sum_by_label(X, labels))


def test_batch_whose_gains_depend_on_a_reverted_move_changes_nothing():
    # Rows 0 and 1 are copies. Row 0 loses by leaving cluster 0, and row 1 gains only by following it.
    X, labels = np.eye(42)[[0, 0, *range(1, 42)]], np.array([0, 0, 0, *range(1, 41)], np.int32)
    vectors, context, initial_labels = MatrixVectors(X), ExecutionContext(1), labels.copy()
    sums = ShardedSums(vectors, ClusterSums.from_vectors(vectors, labels, 41, context), np.bincount(labels))
    sums.apply_moves(np.array([0, 1]), np.array([1, 1], np.int32), labels)
    assert_array_equal(labels, initial_labels)
    assert sums.objective == pytest.approx(compute_objective(X, labels))


@pytest.mark.parametrize("kind", KINDS)
def test_quantized_fit_is_about_as_tight_as_the_exact_one_on_any_threads(monkeypatch, kind):
    rows = make_edge_case_rows(kind, 500, 0)
    X = sparse.csr_array(np.hstack([rows, np.zeros_like(rows), np.zeros_like(rows)]))
    with patch.object(QuantizedTile, "from_shards", wraps=QuantizedTile.from_shards) as build_tile:
        labels = covey.Buckshot(40, threads=1).fit(X).labels_
    assert build_tile.called
    assert set(labels[rows.any(axis=1)]) == set(range(40))
    assert_array_equal(covey.Buckshot(40, threads=3).fit(X).labels_, labels)
    monkeypatch.setattr(nearest, "_MIN_LARGE_ENTRIES", np.inf)
    exact_labels, unit_rows = covey.Buckshot(40).fit(X).labels_, normalize_rows(rows)
    assert compute_objective(unit_rows, labels) > 0.99 * compute_objective(unit_rows, exact_labels)


def test_signed_or_dense_vectors_are_not_quantized():
    X, labels, context = make_zipf_rows(100, 20, 0), np.arange(100) % 40, ExecutionContext(1)
    sums = ClusterSums.from_vectors(MatrixVectors(X), labels, 40, context)
    assert nearest.should_quantize(MatrixVectors(X), sums)
    dense_vectors = MatrixVectors(X + 0.01)
    assert not nearest.should_quantize(
        dense_vectors, ClusterSums.from_vectors(dense_vectors, labels, 40, context)
    )
    X[5, 5] = -1e-3
    assert not any(nearest.should_quantize(MatrixVectors(each), sums) for each in (X, sparse.csr_array(X)))


def test_pruned_centroids_keep_the_weights_from_half_of_their_root_mean_square():
    X = make_zipf_rows(50, 100, 0) ** 3
    X = normalize_rows(X).astype(np.float32)
    thresholds = 0.5 / np.sqrt(np.maximum((X != 0).sum(axis=1, keepdims=True), 1))
    pruned = merging._prune_centroids(wrap_csr(sparse.csr_array(X)))
    assert_array_equal(pruned.to_csr(3000).toarray(), X * (thresholds <= X))
