import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

import covey
from covey.index import dense_vectors, smoothing
from covey.index.dense_vectors import build_new_hybrid_vectors, open_embedding_vectors, open_hybrid_vectors
from covey.index.vectors import CollectionVectors
from covey.runtime.context import ExecutionContext
from covey.runtime.thread_pool import ThreadPool

TOPIC_COUNT = 4


def generate_documents(count, seed=0, dimensions=24):
    """Return short texts and embeddings that are both noisy views of the returned topics."""
    rng = np.random.default_rng(seed)
    topics = np.arange(count) % TOPIC_COUNT
    texts = [
        " ".join(
            [f"topic{topic}word{rng.integers(30)}", *(f"common{word}" for word in rng.integers(60, size=2))]
        )
        for topic in topics
    ]
    embeddings = 3 + 4 * np.eye(dimensions)[topics] + rng.normal(size=(count, dimensions))
    return texts, embeddings.astype(np.float32), topics


def ingest_texts(directory, texts, embeddings, first_id=0):
    source = directory / f"from-{first_id}.jsonl"
    source.write_text(
        "".join(
            json.dumps({"id": str(index), "text": text}) + "\n" for index, text in enumerate(texts, first_id)
        )
    )
    covey.ingest(source, directory / "collection", append=first_id > 0)
    collection = covey.Collection(directory / "collection")
    covey.add_embeddings(collection, embeddings)
    return collection


def to_array(vectors):
    return vectors.load_rows(ExecutionContext(1)).to_csr(vectors.term_count).toarray()


def load_hybrid_rows(collection, weighting="tfidf", **options):
    return to_array(open_hybrid_vectors(CollectionVectors(collection, weighting, **options)))


@pytest.fixture(autouse=True)
def use_small_samples(monkeypatch):
    monkeypatch.setattr(dense_vectors, "_BATCH_SIZE", 64)
    monkeypatch.setattr(dense_vectors, "choose_landmark_count", lambda count: min(count, 200))
    monkeypatch.setattr(smoothing, "_MAX_SAMPLE_SIZE", 250)


@pytest.fixture
def collection(tmp_path):
    texts, embeddings, _ = generate_documents(300)
    texts[5] = texts[7] = "the"
    embeddings[6] = embeddings[7] = 0
    texts[9], embeddings[9] = texts[8], embeddings[8]
    return ingest_texts(tmp_path, texts, embeddings)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_embedding_vectors_are_the_unit_embeddings(tmp_path, dtype):
    texts, embeddings, _ = generate_documents(20)
    embeddings[3] = embeddings[4, :5] = 0
    vectors = open_embedding_vectors(
        ingest_texts(tmp_path, texts, embeddings), np.array([1, 3, 4, 19]), dtype
    )
    assert to_array(vectors).dtype == dtype
    assert_allclose(to_array(vectors), normalize(embeddings[[1, 3, 4, 19]]), rtol=1e-6)
    assert_array_equal(vectors.find_nonempty_rows(ExecutionContext(1)), [0, 2, 3])


@pytest.mark.parametrize("weighting", ["tfidf", "tf"])
def test_hybrid_rows_are_unit_vectors_that_start_with_the_terms(collection, weighting):
    rows = load_hybrid_rows(collection, weighting)
    assert_allclose(np.linalg.norm(rows, axis=1), np.arange(300) != 7, atol=1e-6)
    expected_terms = normalize(collection.vectors(weighting).toarray())
    assert_allclose(normalize(rows[:, : collection.term_count]), expected_terms, atol=1e-6)
    assert_allclose(rows[8], rows[9], atol=1e-6)


def test_rows_depend_on_neither_threads_nor_cache_nor_selection(collection):
    term_vectors = CollectionVectors(collection, "tfidf")
    expected = to_array(open_hybrid_vectors(term_vectors, ThreadPool(1)))
    assert_array_equal(load_hybrid_rows(collection, positions=np.array([2, 7, 150])), expected[[2, 7, 150]])
    shutil.rmtree(collection.path / "cache")
    assert_array_equal(to_array(open_hybrid_vectors(term_vectors, ThreadPool(3))), expected)


def test_cache_follows_embeddings_and_ignored_terms(collection):
    def load_dense_part(**options):
        return load_hybrid_rows(collection, **options)[:, collection.term_count :]

    original = load_dense_part()
    assert not np.allclose(load_dense_part(ignored_terms=range(20))[10:], original[10:], atol=1e-3)
    assert_array_equal(load_dense_part(), original)
    covey.add_embeddings(collection, generate_documents(300, seed=1)[1], force=True)
    assert not np.allclose(load_dense_part(), original, atol=1e-3)


def test_new_document_gets_the_vector_of_an_equal_member(tmp_path):
    texts, embeddings, _ = generate_documents(300)
    collection = ingest_texts(tmp_path, texts, embeddings)
    term_vectors = CollectionVectors(collection, "tfidf")
    positions = np.arange(3, 300, 7)
    term_rows = term_vectors.term_weighting(collection.read_counts(positions))
    actual = to_array(build_new_hybrid_vectors(term_vectors, term_rows, embeddings[positions]))
    assert_allclose(actual, load_hybrid_rows(collection)[positions], atol=1e-5)
    assert build_new_hybrid_vectors(term_vectors, term_rows[:0], embeddings[:0]).row_count == 0


def test_append_keeps_the_vectors_of_earlier_documents(tmp_path):
    texts, embeddings, _ = generate_documents(350)
    before = load_hybrid_rows(ingest_texts(tmp_path, texts[:300], embeddings[:300]))
    grown = ingest_texts(tmp_path, [f"{text} novel" for text in texts[300:]], embeddings, first_id=300)
    after = load_hybrid_rows(grown, weighted_over=300)[:300]
    assert after.shape[1] > before.shape[1]
    assert_allclose(after @ after.T, before @ before.T, atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 3, 40])
@pytest.mark.parametrize("value", [None, 0, 1])
def test_tiny_or_constant_input_gives_unit_rows(tmp_path, count, value):
    texts, embeddings, _ = generate_documents(count)
    if value is not None:
        embeddings[1:] = value
    rows = load_hybrid_rows(ingest_texts(tmp_path, texts, embeddings))
    assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_landmarks_are_the_truncated_centroids_of_the_nearest_rows(seed, monkeypatch):
    monkeypatch.setattr(smoothing, "_MAX_CENTROID_TERMS", 6)
    rng = np.random.default_rng(seed)
    terms = normalize(rng.random((60, 20)) * (rng.random((60, 20)) < 0.2)).astype(np.float32)
    centred = rng.normal(scale=0.3, size=(60, 3)).astype(np.float32)
    seeds = np.random.default_rng(0).choice(60, 8, replace=False)
    terms[seeds[0]] = centred[seeds[0]] = 0  # An empty document, which no row is linked to.
    similarities = terms @ terms[seeds].T + 0.5 * centred @ centred[seeds].T
    is_linked = (similarities >= np.sort(similarities)[:, [-2]]) & (similarities > 0)
    members = normalize(normalize(similarities * is_linked, "l1").T, "l1")
    centroids = members @ terms
    expected_terms = normalize(centroids * (centroids >= np.sort(centroids)[:, [-6]]))
    expected_embeddings = normalize(members @ centred) * (members @ np.linalg.norm(centred, axis=1))[:, None]

    landmark_terms, embeddings = smoothing._compute_landmarks(csr_array(terms), centred, 8, ThreadPool(2))
    assert_allclose(landmark_terms.toarray(), expected_terms, atol=1e-5)
    assert_allclose(embeddings, expected_embeddings, atol=1e-5)


def test_hybrid_vectors_recover_topics_that_terms_miss(tmp_path):
    texts, embeddings, topics = generate_documents(400)
    collection = ingest_texts(tmp_path, texts, embeddings)
    term_score, hybrid_score = (
        adjusted_rand_score(topics, covey.Buckshot(TOPIC_COUNT).fit(rows).labels_)
        for rows in (collection.vectors(), load_hybrid_rows(collection))
    )
    assert term_score < 0.5 < 0.85 < hybrid_score
