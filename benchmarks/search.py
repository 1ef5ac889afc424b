"""Retrieval: what clusters gain over BM25, selective search, and speed beside bm25s."""

import shutil
import sys

import bm25s
import numpy as np
from harness import (
    WORK_DIRECTORY,
    ensure_collection,
    get_data_path,
    report_result,
    run_benchmarks,
    run_covey,
    run_process,
    time_call,
)

import covey
from covey.ingest.queries import count_texts
from covey.runtime.thread_pool import ThreadPool
from covey.search.searcher import Searcher

JUDGED_COLLECTIONS = ("vaswani", "cranfield", "cisi")

# The same job as `covey search --topics`: load a saved index, analyse, retrieve, write a run.
PEER_COMMAND = """
import sys, bm25s, Stemmer
index, topics, output = sys.argv[1:]
ids, texts = zip(*(line.rstrip("\\n").split("\\t") for line in open(topics)))
docnos, stop_words = (open(f"{index}/{name}").read().splitlines() for name in ("docnos", "stop_words"))
stemmer = Stemmer.Stemmer("porter")
tokens = bm25s.tokenize(list(texts), stopwords=stop_words, stemmer=stemmer, show_progress=False)
results = bm25s.BM25.load(index, mmap=True).retrieve(tokens, k=1000, n_threads=-1, show_progress=False)
with open(output, "w") as file:
    for topic, documents, scores in zip(ids, results.documents.tolist(), results.scores.tolist()):
        hits = enumerate(zip(documents, scores), 1)
        file.writelines(f"{topic} Q0 {docnos[row]} {rank} {score:.6f} bm25s\\n" for rank, (row, score) in hits if score)
"""


def evaluate_search(name, **settings):
    directory = get_data_path("retrieval") / name
    path = ensure_collection(name, directory / "docs.sgml")
    return covey.search(
        path, topics=directory / "topics.txt", qrels=directory / "qrels.txt", **settings
    ).summary()


def measure_effectiveness():
    for feedback, label in ((False, "BM25"), (True, "BM25, both with RM3")):
        gains = []
        for name in JUDGED_COLLECTIONS:
            summary = evaluate_search(name, model="clusters", feedback=feedback)
            comparison = summary["against_bm25"]["MAP"]
            gains.append(100 * comparison["gain"])
            note = (
                f"MAP {comparison['bm25']:.4f} to {summary['measures']['MAP']:.4f}, p = {comparison['p']:.2g}"
            )
            report_result(
                f"{name}: % gain in MAP over {label}", gains[-1], minimum=None if feedback else 0, note=note
            )
        report_result(f"mean % gain in MAP over {label}", np.mean(gains), minimum=0 if feedback else 12)


def measure_selective():
    path = ensure_collection("vaswani", get_data_path("retrieval/vaswani/docs.sgml"))
    precision_percentages = []
    postings_percentages = []
    for seed in range(5):
        run = covey.cluster(path, "buckshot", k=256, seed=seed, save=False)
        summary = evaluate_search("vaswani", run=run, top_clusters=12)
        precision_percentages.append(100 * (1 + summary["against_bm25"]["P@10"]["gain"]))
        postings_percentages.append(100 * summary["postings_share"])
    report_result(
        "vaswani, 12 of 256 clusters: % of P@10, worst of 5 seeds",
        min(precision_percentages),
        minimum=95,
        note=f"mean {np.mean(precision_percentages):.1f}",
    )
    report_result(
        "the same: % of postings read, worst of 5 seeds",
        max(postings_percentages),
        maximum=20,
        note=f"mean {np.mean(postings_percentages):.1f}",
    )


def sample_queries(wikipedia, word_count):
    """Return 1,000 queries, each `word_count` of a random document's words, so common words are common."""
    rng = np.random.default_rng(word_count)
    rows = wikipedia.read_counts(
        rng.choice(np.flatnonzero(wikipedia.distinct_term_counts >= word_count), 1000, replace=False)
    )
    terms = (rng.choice(row, word_count, replace=False) for row in np.split(rows.indices, rows.indptr[1:-1]))
    return [" ".join(wikipedia.words[term] for term in query) for query in terms]


def expand_term_ids(counts):
    return [
        row.tolist()
        for row in np.split(np.repeat(counts.indices, counts.data), np.cumsum(counts.sum(axis=1))[:-1])
    ]


def measure_speed():
    wikipedia = covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia")))
    shutil.rmtree(wikipedia.path / "cache", ignore_errors=True)
    report_result(
        "first covey search, which builds the index, s", run_covey("search", wikipedia.path, "oil")[0]
    )
    report_result("covey search with one query, s", run_covey("search", wikipedia.path, "oil prices")[0])

    peer = bm25s.BM25(k1=1.2, b=0.75, backend="numba")
    vocabulary = {term: column for column, term in enumerate(wikipedia.terms)}
    peer.index((expand_term_ids(wikipedia.counts()), vocabulary), show_progress=False)
    searcher = Searcher(wikipedia)
    threads = ThreadPool().thread_count
    titles = [title for title in wikipedia.titles[:1100] if count_texts(wikipedia, [title]).nnz][:1000]
    for label, texts in (
        ("titles", titles),
        *((f"{word_count} words", sample_queries(wikipedia, word_count)) for word_count in (3, 10, 30)),
    ):
        queries = count_texts(wikipedia, texts)
        tokens = [[wikipedia.terms[term] for term in query] for query in expand_term_ids(queries)]
        covey_seconds, ranking = time_call(lambda queries=queries: searcher.rank(queries, 1000), 5)
        peer_seconds, peer_results = time_call(
            lambda tokens=tokens: peer.retrieve(tokens, k=1000, n_threads=threads, show_progress=False), 5
        )
        np.testing.assert_allclose(ranking.scores, peer_results.scores, rtol=1e-4)
        report_result(
            f"1,000 queries of {label}, same terms: times bm25s",
            peer_seconds / covey_seconds,
            minimum=2,
            note=f"{covey_seconds:.3f} s against {peer_seconds:.3f} s",
        )

    index = WORK_DIRECTORY / "bm25s"
    topics = WORK_DIRECTORY / "queries.tsv"
    output = WORK_DIRECTORY / "queries.run"
    peer.save(index, show_progress=False)
    (index / "docnos").write_text("\n".join(wikipedia.docnos))
    (index / "stop_words").write_text("\n".join(wikipedia.analysis["stop_words"]))
    topics.write_text(
        "".join(f"{index}\t{text}\n" for index, text in enumerate(sample_queries(wikipedia, 3)))
    )
    covey_seconds = min(
        run_covey("search", wikipedia.path, "--topics", topics, "-o", output, "--force")[0] for _ in range(3)
    )
    peer_seconds = min(
        run_process(sys.executable, "-c", PEER_COMMAND, index, topics, output)[0] for _ in range(2)
    )
    report_result(
        "1,000 queries of 3 words, whole command: times bm25s",
        peer_seconds / covey_seconds,
        minimum=2,
        note=f"{covey_seconds:.2f} s against {peer_seconds:.2f} s",
    )


def measure_cluster_model():
    wikipedia = covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia")))
    shutil.rmtree(wikipedia.path / "cache", ignore_errors=True)
    seconds, peak_bytes = run_covey("search", wikipedia.path, "oil", "--model", "clusters")
    report_result(
        "first --model clusters, which finds the neighbours, s", seconds, note=f"{peak_bytes / 2**30:.2f} GiB"
    )
    searcher = Searcher(wikipedia, "clusters")
    texts = sample_queries(wikipedia, 3)
    report_result(
        "1,000 queries of 3 words by the cluster model, s", time_call(lambda: searcher.rank(texts), 2)[0]
    )


if __name__ == "__main__":
    run_benchmarks(measure_effectiveness, measure_selective, measure_speed, measure_cluster_model)
