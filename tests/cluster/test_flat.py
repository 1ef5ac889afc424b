import math
import pickle

import numpy as np
import pytest
from helpers import (
    EDGE_CASE_KINDS,
    is_same_partition,
    make_edge_case_rows,
    make_topical_documents,
    normalize_rows,
    sum_by_label,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import covey
from covey.cluster.live_sums import ReplicatedSums
from covey.cluster.partition import MoveSchedule, Partition
from covey.cluster.refinement import refine_partition
from covey.index.vectors import MatrixVectors
from covey.kernels.bisection import bisect_groups
from covey.runtime.context import ExecutionContext

ESTIMATOR_FACTORIES = {
    "tight": lambda k, **options: covey.Buckshot(k, **options),
    "fast": lambda k, **options: covey.Buckshot(k, preset="fast", **options),
    "paper": lambda k, **options: covey.Buckshot(k, preset="paper", **options),
    "bisecting": lambda k, **options: covey.BisectingSphericalKMeans(k, **options),
    "refined": lambda k, **options: covey.BisectingSphericalKMeans(k, refine=True, **options),
}


def compute_objective(X, labels):
    return np.linalg.norm(sum_by_label(normalize_rows(X), labels), axis=1).sum()


@parametrize_with_checks(
    [covey.Buckshot(), covey.HAC(), covey.SinglePass(), covey.BisectingSphericalKMeans()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ESTIMATOR_FACTORIES)
@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
@pytest.mark.parametrize("k", [1, 7, 68])
def test_fit_returns_k_nonempty_clusters_and_exact_cosines(method, kind, k):
    X = make_edge_case_rows(kind, 80, k)
    model = ESTIMATOR_FACTORIES[method](k).fit(sparse.csr_array(X))
    is_nonempty = X.any(axis=1)
    assert set(model.labels_[is_nonempty]) == set(range(k)) and (model.labels_[~is_nonempty] == -1).all()
    centroids = normalize_rows(sum_by_label(normalize_rows(X), model.labels_))
    assert_allclose(model.cosines_, (normalize_rows(X) * centroids[model.labels_]).sum(axis=1), atol=1e-6)
    labels, cosines = model.predict(X, return_cosine=True)
    assert_allclose(cosines, (normalize_rows(X) @ centroids.T).max(axis=1), atol=1e-6)
    assert_allclose(cosines, (normalize_rows(X) * centroids[labels]).sum(axis=1), atol=1e-6)


@pytest.mark.parametrize("method", ESTIMATOR_FACTORIES)
def test_threads_and_storage_do_not_change_labels(method):
    X = make_edge_case_rows("sparse", 12_000, 0).astype(np.float32)
    expected = ESTIMATOR_FACTORIES[method](20, threads=1).fit(X).labels_
    assert_array_equal(ESTIMATOR_FACTORIES[method](20, threads=3).fit(sparse.coo_array(X)).labels_, expected)
    assert not is_same_partition(ESTIMATOR_FACTORIES[method](20, random_state=1).fit(X).labels_, expected)


def test_buckshot_follows_figure_3():
    X = normalize_rows(make_edge_case_rows("signed", 900, 0))
    sample = np.sort(np.random.default_rng(5).choice(900, math.ceil(math.sqrt(6 * 900)), replace=False))
    seeds = hierarchy.fcluster(hierarchy.linkage(X[sample], "average", "cosine"), 6, "maxclust") - 1
    labels = (X @ normalize_rows(sum_by_label(X[sample], seeds)).T).argmax(axis=1)
    labels[sample] = seeds
    labels = (X @ normalize_rows(sum_by_label(X, labels)).T).argmax(axis=1)
    assert is_same_partition(
        covey.Buckshot(6, preset="paper", linkage="average", random_state=5).fit(X).labels_, labels
    )


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_moves_are_monotonic_and_reach_local_optimum(kind):
    X = normalize_rows(make_edge_case_rows(kind, 120, 0))
    # With singleton clusters, every document proposes a move in the same pass.
    labels = np.where(X.any(axis=1), 0, -1)
    labels[np.flatnonzero(labels == 0)[:4]] = [1, 2, 3, 4]
    partition, objectives = (
        Partition(MatrixVectors(X), labels, ExecutionContext()),
        [compute_objective(X, labels)],
    )
    for _ in range(40):
        partition.move_documents(MoveSchedule(1, 0, tolerance=0))
        objectives.append(compute_objective(X, partition.labels))
    assert (np.diff(objectives) >= 0).all() and partition.objective == pytest.approx(objectives[-1])
    for doc in np.flatnonzero((partition.sizes[partition.labels] > 1) & (labels >= 0)):
        for cluster in range(5):
            assert (
                compute_objective(X, np.where(np.arange(120) == doc, cluster, partition.labels))
                < objectives[-1] + 1e-5
            )


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS[:-1])
def test_bisection_gain_matches_dense_objective(kind):
    X, bounds = make_edge_case_rows(kind, 1500, 0), np.array([0, 1, 3, 40, 1500])
    sides, gains = bisect_groups(
        MatrixVectors(X).load_rows(ExecutionContext()), bounds, X.shape[1], ExecutionContext().pool, passes=8
    )
    assert gains[0] == -np.inf
    for start, stop, gain in zip(bounds[1:], bounds[2:], gains[1:], strict=False):
        assert set(sides[start:stop]) == {0, 1}
        expected = compute_objective(X[start:stop], sides[start:stop]) - compute_objective(
            X[start:stop], 0 * sides[start:stop]
        )
        assert gain == pytest.approx(expected, abs=1e-5 * (stop - start))


def test_refinement_escapes_local_optimum_of_single_moves():
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(4), 1500)
    X = np.eye(4)[classes] + 0.01 * rng.random((6000, 4))
    local_optimum = np.choose(classes, [0, 0, 1, 2 + np.arange(6000) % 2])
    partition = Partition(MatrixVectors(X), local_optimum, ExecutionContext())
    partition.move_documents(MoveSchedule(20, 0, tolerance=0))
    assert not is_same_partition(partition.labels, classes)
    assert is_same_partition(
        refine_partition(MatrixVectors(X), local_optimum, rng, ExecutionContext()).labels, classes
    )


@pytest.mark.parametrize("vectorizer", [TfidfVectorizer(), HashingVectorizer()])
def test_pipeline_recovers_topics_before_and_after_pickling(vectorizer):
    documents = make_topical_documents(200)
    texts = [document["text"] for document in documents]
    pipeline = make_pipeline(vectorizer, covey.Buckshot(4))
    labels = pipeline.fit_predict(texts)
    assert is_same_partition(labels, [document["label"] for document in documents])
    assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(texts), labels)


def test_extreme_input_is_clustered_and_not_modified():
    X = sparse.csr_array(
        ([3e200, 1e200, 0.0, 1e-200, 2.0, 2.0], [1, 0, 0, 2, 2, 2], [0, 2, 3, 4, 6]), shape=(4, 3)
    )
    original_arrays = X.data.copy(), X.indices.copy()
    labels = covey.Buckshot(2).fit(X).labels_
    assert labels[1] == -1 and labels[2] == labels[3] != labels[0]
    assert_array_equal(X.data, original_arrays[0])
    assert_array_equal(X.indices, original_arrays[1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (covey.Buckshot(4), "cannot make 4 clusters of 3.*lower n_clusters"),
        (covey.Buckshot(0), "n_clusters cannot be 0.*1 or more"),
        (covey.Buckshot(2, preset="quick"), "Choose from tight, fast, paper"),
        (covey.Buckshot(2, preset="quick", linkage="single"), "Choose from tight, fast, paper"),
        (covey.HAC(linkage="ward"), "Choose from average"),
        (covey.SinglePass(assignment="last"), "assignment cannot be .last.. Choose from first, best"),
        (covey.HAC(min_size=0), "min_size cannot be 0"),
        (covey.SinglePass(50), "from -1 to 1"),
    ],
)
def test_invalid_parameter_error_names_parameter_and_fix(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(4, 3))


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_active_set_objective_is_within_one_percent(kind):
    X = make_edge_case_rows(kind, 400, 1)
    vectors, start = MatrixVectors(X), covey.Buckshot(6, preset="paper").fit(X).labels_
    full_partition, active_set_partition = (
        Partition(vectors, start, ExecutionContext()),
        Partition(vectors, start, ExecutionContext()),
    )
    full_partition.move_documents(MoveSchedule(4, 0, tolerance=0))
    active_set_partition.move_documents(MoveSchedule(2, 2, batch_count=2, tolerance=0))
    assert_allclose(
        active_set_partition.objective, compute_objective(X, active_set_partition.labels), rtol=1e-6
    )
    assert active_set_partition.objective >= max(
        compute_objective(X, start) - 1e-4, 0.99 * full_partition.objective
    )


@pytest.mark.parametrize("use_nearest_target", [True, False], ids=["few rejected", "many rejected"])
@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
@pytest.mark.parametrize("k", [6, 24, 70])
def test_live_moves_match_dense_moves(kind, use_nearest_target, k):
    rng, X = np.random.default_rng(0), normalize_rows(make_edge_case_rows(kind, 200, 1))
    X = X[X.any(axis=1)]
    labels = np.append(np.arange(k), rng.integers(k - 1, size=len(X) - k))
    cosines = X @ normalize_rows(sum_by_label(X, labels)).T if use_nearest_target else rng.random((len(X), k))
    moving_rows = rng.permutation(np.flatnonzero(cosines.argmax(axis=1) != labels))
    targets, partition = (
        cosines.argmax(axis=1)[moving_rows],
        Partition(MatrixVectors(X), labels, ExecutionContext(2)),
    )
    live_sums = ReplicatedSums(partition.vectors, partition.sums, partition.sizes)
    live_sums.apply_moves(moving_rows, targets.astype(np.int32), partition.labels)
    for row, target in zip(moving_rows, targets, strict=True):
        trial = np.where(np.arange(len(X)) == row, target, labels)
        if (labels == labels[row]).sum() > 1 and compute_objective(X, trial) > compute_objective(
            X, labels
        ) + 1e-6:
            labels = trial
    assert_array_equal(partition.labels, labels)
    assert_allclose(
        partition.sums.allgather().to_csr(X.shape[1]).toarray(), sum_by_label(X, labels), atol=1e-5
    )
    _, dots = next(
        live_sums.build_search_tile().iter_score_blocks(partition.vectors.load_rows(partition.context))
    )
    assert_allclose(dots[:, :k], X @ sum_by_label(X, labels).T, atol=1e-4)
