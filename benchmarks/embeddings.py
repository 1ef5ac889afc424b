"""Hybrid vectors beside terms and embeddings alone, and clustering of embeddings beside faiss.

The part "minilm" needs sentence-transformers, and the others model2vec.
"""

import shutil
from unittest.mock import patch

import numpy as np
from harness import ensure_collection, get_data_path, report_result, run_benchmarks, time_call
from scipy import sparse
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize

import covey
from covey.index import dense_vectors
from covey.index.embeddings import open_embeddings

MODELS = {"potion": "minishlab/potion-base-8M", "minilm": "sentence-transformers/all-MiniLM-L6-v2"}
ENGLISH_SETS = ("bbc", "stackoverflow", "search-snippets", "20newsgroups")
SEEDS = range(5)


def open_embedded_set(name, model="potion"):
    """Return a collection with embeddings. It is a copy, since they change the default representation."""
    source = get_data_path(name if name == "wikipedia" else f"labelled/{name}.jsonl.xz")
    path = ensure_collection(f"{name}-{model}", source)
    if open_embeddings(covey.Collection(path)) is None:
        covey.add_embeddings(path, model=MODELS[model])
    return covey.Collection(path)


def load_wikipedia_embeddings(row_count=None):
    """Return the nonzero unit potion embeddings of the first `row_count` articles."""
    X = open_embeddings(open_embedded_set("wikipedia")).vectors[:row_count]
    return normalize(X[X.any(axis=1)], copy=False)


def compute_mean_nmi(collection, representation):
    k = len(set(collection.labels))
    runs = [
        covey.cluster(collection, k=k, seed=seed, representation=representation, save=False) for seed in SEEDS
    ]
    return np.mean([normalized_mutual_info_score(collection.labels, run.labels) for run in runs])


def report_quality(model, names, minimum):
    scores = []
    for name in names:
        collection = open_embedded_set(name, model)
        terms, dense, hybrid = (
            compute_mean_nmi(collection, kind) for kind in ("terms", "embeddings", "hybrid")
        )
        note = f"terms {terms:.3f}, embeddings {dense:.3f}"
        report_result(f"  {name}: hybrid NMI", hybrid, minimum=round(terms - 0.02, 3), note=note)
        scores.append(hybrid)
    report_result(f"hybrid with {model}: mean NMI", np.mean(scores), minimum=minimum)


def measure_potion():
    report_quality("potion", ENGLISH_SETS, 0.775)


def measure_few_landmarks():
    """Report the quality with as many landmarks as a collection of 200,000 documents gets."""
    landmark_count = dense_vectors.choose_landmark_count(200_000)
    scores = []
    for name in ENGLISH_SETS:
        collection = open_embedded_set(name)
        # The cache key omits the landmark count, so the cache is removed before and after.
        shutil.rmtree(collection.path / "cache", ignore_errors=True)
        try:
            with patch.object(
                dense_vectors, "choose_landmark_count", lambda count: min(count, landmark_count)
            ):
                scores.append(compute_mean_nmi(collection, "hybrid"))
        finally:
            shutil.rmtree(collection.path / "cache", ignore_errors=True)
        report_result(f"  {name}: hybrid NMI", scores[-1])
    report_result(f"hybrid with potion and {landmark_count:,} landmarks: mean NMI", np.mean(scores))


def measure_minilm():
    report_quality("minilm", ("stackoverflow", "search-snippets"), 0.78)


def measure_assign():
    for name in ENGLISH_SETS:
        collection = open_embedded_set(name)
        run = covey.cluster(collection, k=len(set(collection.labels)), representation="hybrid", save=False)
        assignments = covey.assign(collection, run, get_data_path(f"labelled/{name}.jsonl.xz"))
        agreement = np.mean(
            [row.cluster == run.labels[collection.position(row.docno)] for row in assignments]
        )
        report_result(f"assign, {name}: fraction in their own cluster", agreement, minimum=0.95)


def time_uncached_run(collection, representation):
    """Return the seconds of a run at k=128, which include smoothing if it is hybrid."""
    shutil.rmtree(collection.path / "cache", ignore_errors=True)
    return time_call(lambda: covey.cluster(collection, k=128, representation=representation, save=False))[0]


def measure_hybrid_time():
    collection = open_embedded_set("wikipedia")
    time_uncached_run(open_embedded_set("bbc"), "hybrid")  # Loads the kernels.
    term_seconds, hybrid_seconds = (time_uncached_run(collection, kind) for kind in ("terms", "hybrid"))
    cached_seconds, _ = time_call(
        lambda: covey.cluster(collection, k=128, representation="hybrid", save=False)
    )
    report_result(
        "hybrid, 200,000, k=128: times terms",
        hybrid_seconds / term_seconds,
        maximum=4,
        note=f"{hybrid_seconds:.1f} s ({cached_seconds:.1f} s when cached), {term_seconds:.1f} s",
    )


def measure_hybrid_growth():
    wikipedia = open_embedded_set("wikipedia")
    time_uncached_run(open_embedded_set("bbc"), "hybrid")
    for count in (50_000, 100_000, 200_000):
        path = wikipedia.path.with_name(f"wikipedia-potion-{count}")
        if not path.exists():
            covey.ingest(
                (
                    {"id": str(index), "text": text}
                    for index, text in enumerate(wikipedia.texts(range(count)))
                ),
                path,
            )
            covey.add_embeddings(path, open_embeddings(wikipedia).vectors[:count])
        report_result(
            f"hybrid, {count:,}, k=128: seconds", time_uncached_run(covey.Collection(path), "hybrid")
        )


def run_faiss(X, k):
    import faiss

    model = faiss.Kmeans(X.shape[1], k, spherical=True)
    model.train(X)
    return model.assign(X)[1]


def compute_tightness(X, labels):
    members = sparse.csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))
    return np.linalg.norm(members @ X, axis=1).sum(dtype=np.float64) / len(labels)


def compare_with_faiss(k, max_time_ratios, repeats):
    X = load_wikipedia_embeddings()
    covey.Buckshot(16).fit(X[:5000])
    peer_seconds, peer_labels = time_call(lambda: run_faiss(X, k), repeats)
    for preset, max_time_ratio in max_time_ratios.items():
        seconds, model = time_call(lambda: covey.Buckshot(k, preset=preset).fit(X), repeats)  # noqa: B023
        report_result(
            f"{preset}, 200,000 embeddings, k={k}: times faiss",
            seconds / peer_seconds,
            maximum=max_time_ratio,
            note=f"{seconds:.2f} s, {peer_seconds:.2f} s",
        )
        report_result(
            "  tightness", compute_tightness(X, model.labels_), minimum=compute_tightness(X, peer_labels)
        )


def measure_faiss():
    compare_with_faiss(128, {"fast": 1, "tight": 3}, repeats=3)


def measure_faiss_many_clusters():
    compare_with_faiss(1024, {"tight": 0.5}, repeats=1)


if __name__ == "__main__":
    run_benchmarks(
        measure_potion,
        measure_few_landmarks,
        measure_assign,
        measure_hybrid_time,
        measure_hybrid_growth,
        measure_faiss,
        measure_faiss_many_clusters,
        measure_minilm,
    )
