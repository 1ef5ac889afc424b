"""The paths that only large jobs take: samples, shortlists, memory budgets and very wide matrices."""

import numpy as np
import pytest
from helpers import EDGE_CASE_KINDS, make_edge_case_rows, make_topical_documents, normalize_rows, sum_by_label
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import covey
from covey.cluster import bisecting, buckshot, merging, refinement, shortlist
from covey.cluster.centroids import compute_cluster_cosines, compute_objective
from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.sampling import SampleSpec
from covey.index.vectors import MatrixVectors
from covey.runtime import context as context_module
from covey.runtime.context import ExecutionContext

ESTIMATORS = {
    "tight": covey.Buckshot(7),
    "fast": covey.Buckshot(7, preset="fast"),
    "bisecting": covey.BisectingSphericalKMeans(7),
    "refined": covey.BisectingSphericalKMeans(7, refine=True),
}


def compute_dense_objective(X, labels):
    return np.linalg.norm(sum_by_label(normalize_rows(X), labels), axis=1).sum()


@pytest.fixture
def small_samples(monkeypatch):
    spec = SampleSpec(documents_per_cluster=10, entry_count=0)
    monkeypatch.setattr(bisecting, "_SAMPLE_SPEC", spec)
    monkeypatch.setattr(refinement, "TIGHT_SCHEDULE", refinement.TIGHT_SCHEDULE._replace(sample=spec))
    for preset, schedule in buckshot._SCHEDULES.items():
        monkeypatch.setitem(buckshot._SCHEDULES, preset, schedule._replace(sample=spec))


@pytest.fixture
def small_shortlists(monkeypatch):
    monkeypatch.setattr(shortlist, "MAX_EXHAUSTIVE_CLUSTERS", 1)
    monkeypatch.setattr(merging, "MAX_MATRIX_CLUSTERS", 1)


@pytest.mark.parametrize("use_shortlists", [False, True])
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_sampled_fit_has_k_clusters_on_any_threads(request, small_samples, use_shortlists, name, kind):
    if use_shortlists:
        request.getfixturevalue("small_shortlists")
    rows = make_edge_case_rows(kind, 300, 0)
    X = sparse.csr_array(np.hstack([rows, np.zeros_like(rows), np.zeros_like(rows)]))
    labels = clone(ESTIMATORS[name]).set_params(threads=1).fit(X).labels_
    assert set(labels[rows.any(axis=1)]) == set(range(7))
    assert (labels[~rows.any(axis=1)] == -1).all()
    assert_array_equal(clone(ESTIMATORS[name]).set_params(threads=3).fit(X).labels_, labels)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_sampled_fit_recovers_separate_topics(small_samples, tmp_path, name):
    collection = covey.ingest(make_topical_documents(1400, 7), tmp_path / "c")
    labels = clone(ESTIMATORS[name]).fit(collection.vectors()).labels_
    assert adjusted_rand_score(collection.labels, labels) > 0.8


@pytest.mark.parametrize("seed", range(4))
def test_refinement_of_a_sample_never_lowers_the_objective(request, seed):
    X = make_edge_case_rows("sparse", 400, seed)
    labels = covey.Buckshot(7).fit(X).labels_
    request.getfixturevalue("small_samples")
    refined = refinement.refine_partition(
        MatrixVectors(X), labels, np.random.default_rng(0), ExecutionContext()
    )
    assert compute_dense_objective(X, refined.labels) >= compute_dense_objective(X, labels) - 1e-6


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS[:-1])
def test_shortlist_scores_are_exact_and_untruncated_shortlists_hold_the_best(monkeypatch, kind):
    X, labels = normalize_rows(make_edge_case_rows(kind, 200, 2)), np.arange(200, dtype=np.int32) % 70
    vectors, context, sums = MatrixVectors(X), ExecutionContext(), sum_by_label(X, labels)
    rows, norms = vectors.load_rows(context), np.linalg.norm(sums, axis=1)
    cosines = X @ normalize_rows(sums).T
    gains = np.linalg.norm(sums + X[:, None], axis=2) - norms
    gains += (np.linalg.norm(sums[labels] - X, axis=1) - norms[labels])[:, None]
    for length in (2, X.shape[1]):
        monkeypatch.setattr(shortlist, "_TRUNCATED_LENGTH", length)
        index = shortlist.ShortlistIndex(ClusterSums.from_vectors(vectors, labels, 70, context))
        candidates, values = index.find_candidates(rows, context.pool, labels)
        assert (candidates != labels[:, None]).all()
        assert_allclose(values, np.take_along_axis(gains, candidates, axis=1), atol=1e-3)
        candidates, values = index.find_candidates(rows, context.pool)
        assert_allclose(values, np.take_along_axis(cosines, candidates, axis=1), atol=1e-5)
    assert_allclose(values.max(axis=1), cosines.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("budget", [3000, 50_000, 2**30])
def test_blockwise_cosines_match_dense_cosines(budget):
    X = normalize_rows(make_edge_case_rows("empty", 200, 0))
    labels = np.where(X.any(axis=1), np.arange(200) % 9, -1)
    context = ExecutionContext()
    context.memory_budget = budget
    expected = (X * normalize_rows(sum_by_label(X, labels))[labels]).sum(axis=1)
    assert_allclose(compute_cluster_cosines(MatrixVectors(X), labels, context), expected, atol=1e-6)
    assert compute_objective(MatrixVectors(X), labels, context) == pytest.approx(expected.sum())


@pytest.mark.parametrize(
    ("method", "options"), [("buckshot", {}), ("buckshot", {"preset": "paper"}), ("bisecting", {})]
)
def test_memory_limit_shrinks_the_sample_and_is_recorded(monkeypatch, tmp_path, method, options):
    collection = covey.ingest(make_topical_documents(2000), tmp_path / "c")
    assert "memory_limited" not in covey.cluster(collection, method, k=40, **options).statistics
    monkeypatch.setattr(context_module, "_MIN_MEMORY_BUDGET", 0)
    run = covey.cluster(collection, method, k=40, memory="300K", **options)
    assert run.k == 40 and run.sizes.min() > 0 and run.statistics["memory_limited"]


def widen_matrix(rows):
    narrow = sparse.csr_array(rows)
    return sparse.csr_array(
        (narrow.data, narrow.indices * 2**20 + 5, narrow.indptr), shape=(len(rows), 2**28)
    )


@pytest.mark.parametrize("estimator", [*ESTIMATORS.values(), covey.HAC(7), covey.SinglePass(0.4)], ids=repr)
def test_very_wide_matrix_gives_the_result_of_its_used_columns(estimator):
    rows, new_rows = make_edge_case_rows("empty", 60, 0), make_edge_case_rows("sparse", 30, 1)
    narrow, wide = clone(estimator).fit(sparse.csr_array(rows)), clone(estimator).fit(widen_matrix(rows))
    assert_array_equal(wide.labels_, narrow.labels_)
    assert_array_equal(wide.cluster_centers_.indices, narrow.cluster_centers_.indices * 2**20 + 5)
    assert_array_equal(wide.predict(widen_matrix(new_rows)), narrow.predict(new_rows))
    if hasattr(estimator, "partial_fit"):
        assert_array_equal(
            wide.partial_fit(widen_matrix(new_rows)).labels_, narrow.partial_fit(new_rows).labels_
        )


def test_memory_limit_below_the_minimum_counts_as_the_minimum():
    X = make_edge_case_rows("signed", 600, 0)
    limited, unlimited = (covey.Buckshot(50, memory=memory, random_state=0).fit(X) for memory in ("1K", None))
    assert (limited.labels_ == unlimited.labels_).all()


@pytest.mark.parametrize("budget", [3000, 2**30])
def test_cosines_from_known_sums_match_dense_cosines(budget):
    X = normalize_rows(make_edge_case_rows("empty", 200, 0))
    vectors, labels, context = (
        MatrixVectors(X),
        np.where(X.any(axis=1), np.arange(200) % 9, -1),
        ExecutionContext(),
    )
    sums = ClusterSums.from_vectors(vectors, labels, 9, context)
    context.memory_budget = budget
    expected = (X * normalize_rows(sum_by_label(X, labels))[labels]).sum(axis=1)
    assert_allclose(compute_cluster_cosines(vectors, labels, context, sums), expected, atol=1e-6)
