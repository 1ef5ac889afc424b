import numpy as np
import pytest
from helpers import make_topical_documents
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import covey
from covey.describe.document_map import compute_document_map
from covey.describe.map_data import build_map_data, compute_hues, truncate_text
from covey.runtime.context import ExecutionContext

SMALL_LIMITS = {"max_sample_size": 200, "max_centroid_count": 40}


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    documents = [*make_topical_documents(400, topics=8), {"id": "empty", "text": "the"}]
    return covey.ingest(documents, tmp_path_factory.mktemp("map") / "collection")


@pytest.fixture(scope="module")
def run(collection):
    return covey.cluster(collection, k=[2, 4], name="levels")


@pytest.mark.parametrize("limits", [{}, SMALL_LIMITS])
def test_nearest_point_shares_a_topic_that_the_run_does_not_separate(collection, run, limits):
    positions, coordinates = compute_document_map(collection, run, **limits)
    assert_array_equal(positions, np.arange(400))
    distances = cdist(coordinates, coordinates) + np.diag(np.full(400, np.inf))
    assert (distances.argmin(axis=1) % 8 == positions % 8).mean() > 0.85


def test_layout_is_independent_of_threads_level_and_sample_only(collection, run):
    expected = compute_document_map(collection, run, ExecutionContext(1), **SMALL_LIMITS)
    actual = compute_document_map(collection, run.at_level(1), ExecutionContext(3), **SMALL_LIMITS)
    assert_array_equal(actual.coordinates, expected.coordinates)
    sample = compute_document_map(collection, run, sample_only=True, **SMALL_LIMITS)
    assert len(sample.positions) == 200
    assert_array_equal(sample.coordinates, expected.coordinates[sample.positions])


@pytest.mark.parametrize(
    "texts", [["apple"], ["apple", "pear"], ["apple", "pear", "plum"], ["apple pie"] * 90]
)
def test_tiny_and_identical_collections_have_distinct_finite_points(tmp_path, texts):
    collection = covey.ingest(
        [(f"D{index}", text) for index, text in enumerate(texts)], tmp_path / "collection"
    )
    run = covey.cluster(collection, k=1, weighting="tf", save=False)
    _, coordinates = compute_document_map(collection, run, max_centroid_count=10)
    assert np.isfinite(coordinates).all() and len(np.unique(coordinates, axis=0)) == len(texts)


def test_map_data_of_an_unsaved_subset_with_more_clusters_than_centroids(collection):
    run = covey.cluster(collection, k=30, within=range(100, 300), save=False)
    data = build_map_data(collection, run, max_points=150, max_centroids=10)
    assert data["document_count"] == 200 and len(data["x"]) == len(set(data["positions"])) == 150
    assert data["titles"] == [f"Story {position}" for position in data["positions"]]
    assert data["clusters"] == run.labels[data["positions"]].tolist() and min(data["clusters"]) >= 0


def test_siblings_have_distinct_hues(run):
    hues = compute_hues(run)
    pairs = {(parent, child) for parent, child in run.level_labels.T.tolist() if parent >= 0}
    assert len({(parent, hues[1][child]) for parent, child in pairs}) == 4 and len(set(hues[0])) == 2


def test_truncation_keeps_whole_characters():
    assert [truncate_text("中文字", limit) for limit in (7, 9)] == ["中文…", "中文字"]


@pytest.mark.parametrize("representation", ["embeddings", "hybrid"])
def test_runs_on_embeddings_are_laid_out(tmp_path, representation):
    collection = covey.ingest(make_topical_documents(240), tmp_path / "collection")
    topics = np.arange(240) % 4
    covey.add_embeddings(collection, np.eye(8)[topics] + np.random.default_rng(0).normal(0, 0.1, (240, 8)))
    run = covey.cluster(collection.path, k=2, representation=representation, save=False)
    _, coordinates = compute_document_map(covey.Collection(collection.path), run, **SMALL_LIMITS)
    distances = cdist(coordinates, coordinates) + np.diag(np.full(240, np.inf))
    assert (topics[distances.argmin(axis=1)] == topics).mean() > 0.9
