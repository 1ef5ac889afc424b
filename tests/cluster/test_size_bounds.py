import numpy as np
import pytest
from helpers import EDGE_CASE_KINDS, make_edge_case_rows, make_topical_documents, normalize_rows, sum_by_label
from numpy.testing import assert_array_equal
from scipy.optimize import linear_sum_assignment

import covey
from covey.cluster import capacities, shortlist


def compute_objective(rows, labels):
    return np.linalg.norm(sum_by_label(normalize_rows(rows), labels), axis=1).sum()


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
@pytest.mark.parametrize(("k", "slack"), [(1, 0), (2, 0), (7, 0), (7, 9), (45, 0)])
def test_every_cluster_is_nonempty_and_within_bound(kind, k, slack):
    rows = make_edge_case_rows(kind, 140, seed=k)
    is_nonempty = rows.any(axis=1)
    max_size = -(-int(is_nonempty.sum()) // k) + slack
    for estimator in (
        covey.Buckshot(k, max_size=max_size),
        covey.Buckshot(k, max_size=max_size, preset="paper"),
        covey.BisectingSphericalKMeans(k, max_size=max_size, refine=True),
    ):
        labels = estimator.fit_predict(rows)
        assert_array_equal(labels >= 0, is_nonempty)
        sizes = np.bincount(labels[is_nonempty])
        assert len(sizes) == k and sizes.min() >= 1 and sizes.max() <= max_size


def test_bound_holds_with_shortlist_and_with_many_identical_rows(monkeypatch):
    monkeypatch.setattr(shortlist, "MAX_EXHAUSTIVE_CLUSTERS", 4)
    assert set(
        np.bincount(covey.Buckshot(50, max_size=4).fit_predict(make_edge_case_rows("islands", 200, 0)))
    ) == {4}
    assert set(np.bincount(covey.Buckshot(100, max_size=3).fit_predict(np.ones((300, 2))))) == {3}


def test_large_topic_is_split_and_small_topics_are_merged():
    topics = np.repeat(np.arange(4), [80, 40, 20, 20])
    rows = np.eye(4)[topics] + 0.01 * np.random.default_rng(0).random((160, 4))
    labels = covey.Buckshot(4, max_size=40).fit_predict(rows)
    assert compute_objective(rows, labels) == pytest.approx(
        compute_objective(rows, np.arange(160) // 40), rel=1e-3
    )


def test_slack_bound_changes_nothing():
    rows = make_edge_case_rows("sparse", 200, 0)
    labels = covey.Buckshot(6).fit_predict(rows)
    assert_array_equal(covey.Buckshot(6, max_size=np.bincount(labels).max()).fit_predict(rows), labels)


def test_impossible_bound_names_the_smallest_possible():
    with pytest.raises(covey.InputError, match=r"smallest possible max_size is 15\."):
        covey.Buckshot(7, max_size=14).fit(make_edge_case_rows("sparse", 100, 0))


@pytest.mark.parametrize("seed", range(5))
def test_auction_removes_most_overflow_and_is_optimal_for_its_sizes(seed):
    values = (np.random.default_rng(seed).random((60, 5)) + np.arange(5) / 4).astype(np.float32)
    limits = np.full(5, 14)
    labels, _ = capacities.run_auction(np.tile(np.arange(5), (60, 1)), values, limits)
    slot_values = values.repeat(np.bincount(labels, minlength=5), axis=1)
    optimum = slot_values[linear_sum_assignment(slot_values, maximize=True)].sum()
    assert np.bincount(labels).max() - 14 <= (np.bincount(values.argmax(axis=1)).max() - 14) / 4
    assert values[np.arange(60), labels].sum() == pytest.approx(optimum)


@pytest.fixture
def collection(tmp_path):
    return covey.ingest(make_topical_documents(300), tmp_path / "collection")


@pytest.mark.parametrize(
    "options",
    [{"k": 6}, {"k": 6, "preset": "fast", "refine": True}, {"k": [6, 12, 30]}, {"k": 6, "memory": "60K"}],
)
def test_run_is_bounded_and_independent_of_threads(collection, options):
    runs = [covey.cluster(collection, max_size=52, threads=threads, **options) for threads in (1, 3)]
    assert_array_equal(runs[0].level_labels, runs[1].level_labels)
    assert max(np.bincount(labels).max() for labels in runs[0].level_labels) <= 52
    assert runs[0].settings["max_size"] == 52


def test_deduplicate_is_refused(collection):
    with pytest.raises(covey.InputError, match="could exceed max_size"):
        covey.cluster(collection, k=6, max_size=60, deduplicate=True)


def test_update_keeps_the_bound_or_is_refused(collection):
    run = covey.cluster(collection, k=4, max_size=85, name="flat")
    covey.cluster(collection, k=4, max_size=80, name="full")
    covey.cluster(collection, k=[4, 8], max_size=85, name="levels")
    documents = [
        document | {"id": f"new{document['id']}"} for document in make_topical_documents(30, topics=1)
    ]
    collection = covey.ingest(documents, collection.path, append=True)
    updated_run = covey.update(collection, "flat")
    assert_array_equal(updated_run.labels[:300], run.labels)
    assert updated_run.sizes.sum() == 330
    assert updated_run.sizes.max() == updated_run.sizes[run.labels[0]] == 85
    with pytest.raises(covey.InputError, match="capacity for 20 more documents, not 30"):
        covey.update(collection, "full")
    with pytest.raises(covey.InputError, match="exceed max_size=85"):
        covey.update(collection, "levels")
