import numpy as np
import pytest
from helpers import make_topical_documents

import covey
from covey.cluster.pipeline import create_run_from_labels
from covey.index.runs import save_run


@pytest.fixture
def skewed_collection(tmp_path):
    """Three topics with disjoint vocabularies, two very long documents, and a tf run named 'topics'."""
    rng = np.random.default_rng(1)
    texts = [
        " ".join(f"topic{index % 3}word{word}" for word in rng.integers(8, size=4000 if index < 2 else 40))
        for index in range(90)
    ]
    collection = covey.ingest(texts, tmp_path / "collection")
    covey.cluster(collection, "buckshot", k=3, weighting="tf", name="topics")
    return collection


@pytest.mark.parametrize("has_stale_baseline", [False, True])
def test_sklearn_baseline_of_tf_run_is_independent_of_document_length(skewed_collection, has_stale_baseline):
    if has_stale_baseline:
        labels = np.minimum(np.arange(90, dtype=np.int32), 2)
        stale = create_run_from_labels(
            skewed_collection, labels, method="sklearn-bisecting", settings={"k": 3}, weighting="tf"
        )
        save_run(skewed_collection, stale, "baseline-sklearn-3")
    result = covey.evaluate(skewed_collection, "topics", baseline="sklearn")
    assert result["comparisons"][0]["mean_difference"] == pytest.approx(0, abs=1e-6)
    assert covey.evaluate(skewed_collection, "topics", baseline="sklearn") == result


def test_refined_baseline_equals_a_refined_bisecting_run(tmp_path):
    collection = covey.ingest(make_topical_documents(300, 9), tmp_path / "c")
    covey.evaluate(collection, covey.cluster(collection, k=12))
    expected = covey.cluster(collection, "bisecting", k=12, refine=True, save=False)
    baseline = covey.load_run(collection, "baseline-refined-12")
    assert baseline.labels.tolist() == expected.labels.tolist()
    assert (baseline.settings, baseline.statistics) == (expected.settings, expected.statistics)
