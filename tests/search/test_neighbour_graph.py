import shutil

import numpy as np
import pytest
from helpers import make_topical_documents
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey.runtime.context import ExecutionContext
from covey.search import neighbour_graph, options
from covey.search.neighbour_graph import NEIGHBOUR_COUNT, load_neighbour_graph, resolve_graph_method
from covey.search.neighbour_lists import allocate_lists, insert_neighbour
from covey.search.postings import load_postings

METHODS = ["exact", "approximate"]
NEW_DOCUMENTS = [
    *(document | {"id": f"new{index}"} for index, document in enumerate(make_topical_documents(20))),
    {"id": "new-empty", "text": "the"},
    {"id": "new-a", "text": "okapi quagga"},
    {"id": "new-b", "text": "okapi quagga"},
]


def compute_cosines(collection):
    vectors = collection.vectors("ltc").toarray().astype(np.float64)
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, 0)
    return cosines


def check_lists(ids, cosines, expected_cosines):
    """Assert that the lists are sorted, distinct and have true cosines. Return their recall."""
    assert_array_equal(ids >= 0, cosines > 0)
    assert (np.diff(cosines, axis=1) <= 0).all()
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in ids)
    assert_allclose(cosines, np.take_along_axis(expected_cosines, ids, axis=1) * (ids >= 0), atol=1e-5)
    best = -np.sort(-expected_cosines, axis=1)[:, :NEIGHBOUR_COUNT]
    return ((cosines >= best[:, -1:] - 1e-5) & (ids >= 0)).sum() / (best > 0).sum()


def copy_collection(collection, path):
    return covey.Collection(shutil.copytree(collection.path, path, ignore=shutil.ignore_patterns("cache")))


@pytest.mark.parametrize("seed", range(10))
def test_lists_keep_the_best_distinct_neighbours(seed):
    rng = np.random.default_rng(seed)
    edges = list(zip(rng.integers(12, size=40).tolist(), rng.integers(1, 6, size=40).tolist(), strict=True))
    lists = allocate_lists(np.zeros(1, np.float32), 5)
    for neighbour, cosine in edges:
        insert_neighbour(lists, 0, neighbour, np.float32(cosine))
    expected = sorted(dict(sorted(edges)).items(), key=lambda edge: (-edge[1], edge[0]))[:5]
    assert list(zip(lists.ids[0], lists.cosines[0], strict=True)) == expected


@pytest.mark.parametrize(("method", "min_recall"), [("exact", 1), ("approximate", 0.9)])
def test_graph_matches_dense_cosines_for_any_threads(collection, tmp_path, method, min_recall):
    graphs = [
        load_neighbour_graph(
            copy_collection(collection, tmp_path / str(threads)), ExecutionContext(threads), method
        )
        for threads in (1, 3)
    ]
    assert check_lists(*graphs[0], compute_cosines(collection)) >= min_recall
    assert_array_equal(graphs[0], graphs[1])


@pytest.mark.parametrize(
    "texts", [["oil"], ["oil", "the"], ["oil gas"] * 90, ["oil", "gas", "oil gas"], ["the", "of"]]
)
def test_degenerate_collections_have_approximate_graphs(tmp_path, texts):
    documents = [{"id": str(index), "text": text} for index, text in enumerate(texts)]
    collection = covey.ingest(documents, tmp_path / "collection")
    ids, cosines = load_neighbour_graph(collection, ExecutionContext(2), "approximate")
    assert_allclose(cosines[:, 0], compute_cosines(collection).max(axis=1), atol=1e-5)
    assert_array_equal(ids >= 0, cosines > 0)


def test_large_collections_are_approximate_by_default(collection, monkeypatch):
    assert resolve_graph_method(collection, "auto") == "exact"
    monkeypatch.setattr(options, "MAX_EXACT_GRAPH_DOCUMENTS", 100)
    assert resolve_graph_method(collection, "auto") == "approximate"


@pytest.mark.parametrize(("method", "min_recall"), [("exact", 1), ("approximate", 0.9)])
def test_append_updates_the_graph(collection, tmp_path, monkeypatch, method, min_recall):
    monkeypatch.setattr(neighbour_graph, "_MIN_UPDATE_DOCUMENTS", 0)
    context, old_count = ExecutionContext(2), len(collection)
    collection = copy_collection(collection, tmp_path / "collection")
    old_ids, old_cosines = load_neighbour_graph(collection, context, method)
    collection = covey.ingest(NEW_DOCUMENTS, collection.path, append=True)
    covey.search(collection, "okapi")  # Writing the updated postings must not discard the earlier graph.
    ids, cosines = load_neighbour_graph(collection, context, method)
    expected = compute_cosines(collection)
    assert check_lists(ids[old_count:], cosines[old_count:], expected[old_count:]) >= min_recall
    # Earlier documents keep their cosines, and gain the new documents that are closer.
    expected[:old_count, :old_count] = 0
    rows, slots = np.nonzero(old_ids >= 0)
    expected[rows, old_ids[rows, slots]] = old_cosines[rows, slots]
    assert check_lists(ids[:old_count], cosines[:old_count], expected[:old_count]) >= min_recall
    assert_allclose(cosines[:20, 0], expected[:20].max(axis=1), atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("mode", ["append", "force"])
def test_large_append_or_replacement_rebuilds_the_graph(tmp_path, monkeypatch, method, mode):
    monkeypatch.setattr(neighbour_graph, "_MIN_UPDATE_DOCUMENTS", 0)
    context = ExecutionContext(2)
    collection = covey.ingest(make_topical_documents(22), tmp_path / "collection")
    load_neighbour_graph(collection, context, method)
    collection = covey.ingest(NEW_DOCUMENTS, collection.path, **{mode: True})
    expected = load_neighbour_graph(copy_collection(collection, tmp_path / "copy"), context, method)
    assert_array_equal(load_neighbour_graph(collection, context, method), expected)


def test_append_inverts_only_the_new_documents(collection, tmp_path, monkeypatch):
    old_count = len(collection)
    collection = copy_collection(collection, tmp_path / "collection")
    load_postings(collection)
    for documents in (NEW_DOCUMENTS[:5], NEW_DOCUMENTS[5:]):
        collection = covey.ingest(documents, collection.path, append=True)
    expected, read_counts, starts = collection.counts().tocsc(), collection.counts, []
    monkeypatch.setattr(
        collection, "counts", lambda start, stop: starts.append(start) or read_counts(start, stop)
    )
    postings = load_postings(collection)
    assert starts == [old_count]
    assert_array_equal(postings.offsets, expected.indptr)
    assert_array_equal(postings.documents, expected.indices)
    assert_array_equal(postings.counts, expected.data)
