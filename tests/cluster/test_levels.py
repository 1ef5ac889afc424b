"""Runs with nested levels, and the calls that take a level."""

import numpy as np
import pytest
from helpers import is_same_partition, make_topical_documents, normalize_rows, run_covey, sum_by_label
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey.cluster.levels import choose_cluster_counts


@pytest.fixture
def collection(tmp_path):
    documents = make_topical_documents(300)
    documents[7] |= {"title": "", "text": ""}
    return covey.ingest(documents, tmp_path / "collection")


def assert_nested(run, expected_counts):
    is_clustered = run.labels >= 0
    assert (run.level_labels[:, ~is_clustered] == run.labels[~is_clustered]).all()
    level_labels = run.level_labels[:, is_clustered]
    assert [sorted(set(labels)) for labels in level_labels] == [list(range(k)) for k in expected_counts]
    # Each finest cluster has exactly one chain of ancestors, and so does each other cluster.
    for level, k in enumerate(expected_counts):
        assert np.unique(level_labels[: level + 1], axis=1).shape[1] == k


@pytest.mark.parametrize(
    "options",
    [
        {"k": [4, 9]},
        {"k": (40, 2, 4)},
        {"k": np.array([1, 3, 10, 11, 299])},
        {"k": [2, 4, 12, 30], "preset": "paper", "refine": True},
    ],
)
def test_levels_are_nested_and_have_their_own_cosines(collection, options):
    counts = sorted(options["k"])
    run = covey.load_run(collection, covey.cluster(collection, **options).name)
    assert_nested(run, counts)
    assert (run.level, run.settings["k"]) == ((len(counts) - 1) // 2, counts)
    X = collection.vectors().toarray()
    for level, labels in enumerate(run.level_labels):
        expected = (X * normalize_rows(sum_by_label(X, labels))[labels]).sum(axis=1)
        assert_array_equal(run.at_level(level).labels, labels)
        assert_allclose(run.at_level(level).cosines, expected, atol=1e-5)


def test_default_levels_find_the_topics(tmp_path):
    collection = covey.ingest(make_topical_documents(600, topics=6), tmp_path / "collection")
    run = covey.cluster(collection)
    assert_nested(run, [6, 18, 54])
    assert run.name == "buckshot-6-18-54"
    assert is_same_partition(run.level_labels[0], collection.labels)


def test_default_counts_are_feasible():
    for document_count in range(2, 3000):
        counts = choose_cluster_counts(document_count)
        assert 2 <= len(counts) <= 4 and counts == sorted(set(counts)) and counts[-1] <= document_count


@pytest.mark.parametrize("texts", [["oil"], ["oil", "", "gas"], ["oil"] * 3, ["oil", "gas", "coal gas"] * 9])
def test_tiny_collections(tmp_path, texts):
    run = covey.cluster(covey.ingest(enumerate(texts), tmp_path / "collection"))
    assert_nested(run, choose_cluster_counts(sum(map(bool, texts))))


def test_result_is_independent_of_threads_and_ranks(collection):
    expected = covey.cluster(collection, k=[2, 5, 11, 30], deduplicate=True, threads=1, save=False)
    for name, flags in (("threads", ["--threads", 3]), ("ranks", ["--ranks", 2])):
        run_covey(
            "cluster", "buckshot", collection.path, "-k", "2,5,11,30", "--deduplicate", "--name", name, *flags
        )
        assert_array_equal(covey.load_run(collection, name).level_labels, expected.level_labels)


def test_calls_take_a_level(collection):
    run = covey.cluster(collection, k=[2, 4, 12], name="nested")
    covey.cluster(collection, k=3, name="flat")
    finest = run.at_level(2)
    subset_run = covey.cluster(collection, k=2, within="nested:3,11", level=2)
    assert_array_equal(subset_run.labels >= 0, np.isin(finest.labels, [3, 11]))
    assert_array_equal(covey.hierarchy(collection, "nested", level=2).labels, finest.labels)
    result = covey.evaluate(collection, ["nested", "flat"], level=2, seeds=2)["runs"]
    assert (result["nested"]["k"], result["nested"]["level"], result["flat"]["k"]) == (12, 2, 3)
    assert result["nested"]["internal_cosine"] == pytest.approx(finest.tightness)
    refitted = covey.cluster(collection, k=[2, 4, 12], seed=1, save=False).at_level(2)
    assert result["nested"]["seeds"]["internal_cosine"][1] == pytest.approx(refitted.tightness)
    assert result["baseline-bisecting-12"]["k"] == 12


@pytest.mark.parametrize("level", [0, 1, 2])
def test_assign_and_update_join_the_nearest_centroid(collection, level):
    run = covey.cluster(collection, k=[2, 4, 12], name="nested")
    new_documents = [item | {"id": f"N{item['id']}"} for item in make_topical_documents(40, seed=1)]
    assignments = covey.assign(collection, "nested", new_documents, level=level)
    appended = covey.ingest(new_documents, collection.path, append=True)
    updated = covey.update(appended, "nested", level=level)
    assert_nested(updated, [2, 4, 12])
    assert_array_equal(updated.level_labels[:, :300], run.level_labels)
    assert [item.cluster for item in assignments] == updated.labels[300:].tolist()
    X = appended.build_term_weighting("tfidf", 300)(appended.counts()).toarray()
    for index in range(level, 3):
        labels = run.level_labels[index]
        cosines = X[300:] @ normalize_rows(sum_by_label(X[:300], labels)).T
        if index > level:
            parents = [run.level_labels[index - 1][labels == label][0] for label in range(labels.max() + 1)]
            cosines[updated.level_labels[index - 1, 300:, None] != parents] = -1
        assert_array_equal(updated.level_labels[index, 300:], cosines.argmax(axis=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": [4, 4]}, "a different cluster count for each level"),
        ({"k": []}, "a different cluster count for each level"),
        ({"k": [0, 4]}, "k cannot be 0"),
        ({"k": [4, 300]}, "cannot make 300 clusters of 299"),
        ({"method": "bisecting", "k": [2, 4]}, r"k cannot be \[2, 4\]"),
        ({"k": 2, "level": 1}, "Pass both, or neither"),
        ({"k": 2, "within": "nested:0", "level": 2}, "has no level 2. Pass 0 to 1"),
        ({"k": 2, "within": "nested:2"}, "has no cluster 2 at level 0"),
    ],
)
def test_invalid_levels_are_refused(collection, options, message):
    covey.cluster(collection, k=[2, 4], name="nested")
    with pytest.raises(covey.InputError, match=message):
        covey.cluster(collection, **options)
