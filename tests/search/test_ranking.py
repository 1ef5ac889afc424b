"""Every ranking is compared with bm25s or with a dense reference implementation."""

from concurrent.futures import ThreadPoolExecutor

import bm25s
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import covey
from covey.search.searcher import Searcher


def make_random_queries(collection, query_count=70, seed=0):
    rng = np.random.default_rng(seed)
    probabilities = (
        collection.compute_document_frequencies() / collection.compute_document_frequencies().sum()
    )
    return csr_array(rng.multinomial(rng.integers(0, 7, query_count), probabilities))


def make_dense_scores(ranking, document_count):
    scores = np.zeros((len(ranking.documents), document_count + 1))
    np.put_along_axis(scores, ranking.documents.astype(int), ranking.scores, axis=1)
    return scores[:, :document_count]


def compute_reference_impacts(collection, k1=1.2, b=0.75, smoothing=None):
    counts = collection.counts().toarray().astype(float)
    lengths, df = counts.sum(axis=1, keepdims=True), (counts > 0).sum(axis=0)
    counts /= 1 - b + b * lengths / lengths.mean()
    counts = counts if smoothing is None else smoothing @ counts
    return np.log(1 + (len(counts) - df + 0.5) / (df + 0.5)) * counts / (counts + k1)


@pytest.mark.parametrize(("k1", "b"), [(1.2, 0.75), (0.9, 0.4), (0, 1)])
def test_bm25_scores_match_bm25s(collection, k1, b):
    def list_tokens(rows):
        return [
            [collection.terms[term] for term in np.repeat(np.arange(len(row)), row)] for row in rows.toarray()
        ]

    reference = bm25s.BM25(k1=k1, b=b, method="lucene")
    reference.index(list_tokens(collection.counts()), show_progress=False)
    queries = make_random_queries(collection)
    actual_scores = make_dense_scores(Searcher(collection, k1=k1, b=b).rank(queries), len(collection))
    for query, scores in zip(list_tokens(queries), actual_scores, strict=True):
        assert_allclose(scores, reference.get_scores(query) if query else 0, rtol=1e-5)


@pytest.mark.parametrize("model", ["bm25", "clusters"])
@pytest.mark.parametrize("top", [1, 2, 9, 40])
def test_top_k_matches_stable_sort(collection, model, top):
    queries, searcher = make_random_queries(collection, seed=top), Searcher(collection, model, b=0)
    scores = make_dense_scores(searcher.rank(queries), len(collection))
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :top]
    expected[np.take_along_axis(scores, expected, axis=1) == 0] = -1
    assert_array_equal(searcher.rank(queries, top).documents, expected)


def test_rare_term_is_ranked_by_sparse_collection(tmp_path):
    counts = np.random.default_rng(0).integers(1, 30, 200)
    texts = ["rare " * count + "filler" for count in counts] + ["filler"] * 4000
    collection = covey.ingest(
        [{"id": f"D{index}", "text": text} for index, text in enumerate(texts)], tmp_path / "c"
    )
    expected = np.argsort(-counts, kind="stable")[:5].tolist()
    assert Searcher(collection, b=0).rank(["rare"] * 9, 5).documents.tolist() == [expected] * 9


def test_ties_keep_document_order(tmp_path):
    collection = covey.ingest(
        [{"id": f"D{index}", "text": "same words"} for index in range(500)], tmp_path / "copies"
    )
    for model in ("bm25", "clusters"):
        assert Searcher(collection, model).rank(["words"], 3).documents.tolist() == [[0, 1, 2]]


def test_cluster_model_matches_dense_smoothing(tmp_path):
    rng = np.random.default_rng(1)
    texts = [" ".join(f"word{rank}" for rank in rng.zipf(1.2, 60) % 200) for _ in range(150)] + ["", "zebra"]
    collection = covey.ingest(
        [{"id": f"D{index}", "text": text} for index, text in enumerate(texts)], tmp_path / "c"
    )
    vectors = collection.vectors("ltc").toarray().astype(float)
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, 0)
    squares = np.where(cosines >= np.sort(cosines)[:, [-64]], cosines**2, 0)
    weights = np.minimum(0.75 * squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-30), 0.125)
    impacts = compute_reference_impacts(
        collection, k1=0.6, smoothing=weights + np.diag(1 - weights.sum(axis=1))
    )
    queries = make_random_queries(collection)
    actual_scores = make_dense_scores(Searcher(collection, "clusters").rank(queries), len(collection))
    assert_allclose(actual_scores, queries @ impacts.T, rtol=1e-4)


def test_neighbour_ranks_below_exact_match(tmp_path):
    texts = {
        "near": "engine wheels road",
        "match": "engine wheels automobile",
        "far": "apple pear",
        "farther": "pear",
    }
    collection = covey.ingest([{"id": docno, "text": text} for docno, text in texts.items()], tmp_path / "c")
    assert [hit["docno"] for hit in covey.search(collection, "automobile").hits()] == ["match"]
    assert [hit["docno"] for hit in covey.search(collection, "automobile", model="clusters").hits()] == [
        "match",
        "near",
    ]


def test_feedback_is_rm3(collection):
    counts = collection.counts().toarray()
    impacts = compute_reference_impacts(collection)
    queries = make_random_queries(collection)
    parameters = {"feedback_documents": 5, "feedback_terms": 1000, "feedback_weight": 0.3}
    actual_scores = make_dense_scores(
        Searcher(collection, feedback=True, **parameters).rank(queries), len(collection)
    )
    initial_ranking = Searcher(collection).rank(queries, 5)
    for query, documents, document_scores, scores in zip(
        queries.toarray(), *initial_ranking[:2], actual_scores, strict=True
    ):
        model = sum(
            (
                score * counts[index] / counts[index].sum()
                for index, score in zip(documents, document_scores, strict=True)
                if index >= 0
            ),
            0 * query,
        )
        assert_allclose(
            scores, impacts @ (0.7 * query + 0.3 * query.sum() * model / (model.sum() or 1)), rtol=1e-4
        )


def test_feedback_adds_only_most_probable_terms(tmp_path):
    texts = {"first": "jaguar cat cat cat prey", "cat": "cat", "prey": "prey"}
    collection = covey.ingest([{"id": docno, "text": text} for docno, text in texts.items()], tmp_path / "c")
    hits = covey.search(collection, "jaguar", feedback=True, feedback_terms=1).hits()
    assert [hit["docno"] for hit in hits] == ["first", "cat"]
    assert covey.search(collection, "unknown", feedback=True).hits() == []


@pytest.mark.parametrize("top_clusters", [1, 3, 99])
def test_selective_search_reads_only_top_shards(collection, top_clusters):
    run = covey.cluster(collection, "buckshot", k=8, preset="fast")
    queries, impacts = make_random_queries(collection), compute_reference_impacts(collection)
    ranking = Searcher(collection, run=run.name, top_clusters=top_clusters).rank(queries)
    shard_scores = (
        queries @ np.sqrt([(impacts[run.labels == label] ** 2).mean(axis=0) for label in range(8)]).T
    )
    best_shards = np.argsort(-shard_scores, kind="stable")[:, :top_clusters]
    is_searched = np.array([np.isin(run.labels, shards) | (run.labels < 0) for shards in best_shards])
    assert_allclose(
        make_dense_scores(ranking, len(collection)), (queries @ impacts.T) * is_searched, rtol=1e-5
    )
    postings = (queries.toarray() > 0).astype(int) @ (impacts > 0).T
    assert (ranking.postings_read, ranking.postings) == ((postings * is_searched).sum(), postings.sum())
    expanded_ranking = Searcher(collection, "clusters", run=run, top_clusters=top_clusters).rank(queries)
    assert not make_dense_scores(expanded_ranking, len(collection))[~is_searched].any()
    assert (expanded_ranking.documents[:, 0] >= 0).tolist() == (ranking.documents[:, 0] >= 0).tolist()


def test_ranking_is_independent_of_thread_count(collection):
    queries = make_random_queries(collection, 200)
    searcher = Searcher(collection, "clusters", feedback=True, threads=3)
    expected = Searcher(collection, "clusters", feedback=True, threads=1).rank(queries)
    with ThreadPoolExecutor(3) as pool:
        for ranking in pool.map(searcher.rank, [queries] * 3):
            assert_array_equal(ranking.documents, expected.documents)
            assert_array_equal(ranking.scores, expected.scores)


def test_matrix_of_another_collection_is_refused(collection):
    with pytest.raises(covey.InputError, match="columns"):
        Searcher(collection).rank(csr_array(np.ones((1, collection.term_count + 1))))
