"""Tightness, agreement with classes, and speed of the flat methods, beside scikit-learn and CLUTO.

CLUTO cannot be redistributed, so its tightness is recorded here as the targets.
"""

import gzip

import numpy as np
from harness import (
    compute_reference_vectors,
    ensure_collection,
    ensure_synthetic_disks,
    get_data_path,
    load_wikipedia_counts,
    report_result,
    run_benchmarks,
    time_call,
)
from scipy import sparse
from sklearn.cluster import BisectingKMeans
from sklearn.metrics import normalized_mutual_info_score

import covey

SEEDS = (0, 1, 2)
LABELLED_SETS = ("la12", "fbis", "tr31", "tr41", "re0", "re1", "k1b", "wap", "hitech", "classic")


def compute_tightness(X, labels):
    members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    sums = members @ X
    return np.sqrt(sums.multiply(sums).sum(axis=1)).sum() / len(labels)


def load_labelled_set(name):
    """Return the vectors and classes of one of CLUTO's collections."""
    with gzip.open(get_data_path(f"labelled/{name}.mat.gz"), "rt") as lines:
        document_count, columns, _ = map(int, next(lines).split())
        rows = [np.array(line.split(), float) for line in lines][:document_count]
    entries = np.concatenate(rows)
    indptr = np.cumsum([0] + [len(row) // 2 for row in rows])
    counts = sparse.csr_array(
        (entries[1::2], entries[::2].astype(int) - 1, indptr), shape=(document_count, columns)
    )
    vectors, nonempty_rows = compute_reference_vectors(counts, return_rows=True)
    return vectors, np.array(get_data_path(f"labelled/{name}.mat.rclass").read_text().split())[nonempty_rows]


def time_with_peer(model, X, repeats=3):
    """Return the seconds of `model` and of scikit-learn at the same k, both warm."""
    peer = BisectingKMeans(model.n_clusters, random_state=0)
    model.fit(X[:2000])
    return time_call(lambda: model.fit(X), repeats)[0], time_call(lambda: peer.fit(X), repeats)[0]


def measure_speed():
    X = compute_reference_vectors(load_wikipedia_counts())
    for k in (128, 512):
        model = covey.Buckshot(k, preset="fast")
        covey_seconds, peer_seconds = time_with_peer(model, X)
        report_result(
            f"fast, 100,000, k={k}: speed-up",
            peer_seconds / covey_seconds,
            minimum=3 if k == 128 else 2,
            note=f"{covey_seconds:.2f} s, {peer_seconds:.2f} s",
        )
        report_result("  tightness", compute_tightness(X, model.labels_), minimum=0.281 if k == 128 else None)
    for name, model, max_time_ratio, min_tightness in (
        ("bisecting", covey.BisectingSphericalKMeans(128), 4, 0.280),
        ("tight", covey.Buckshot(128), 3, 0.2912),
    ):
        covey_seconds, peer_seconds = time_with_peer(model, X)
        report_result(
            f"{name}, 100,000, k=128: times scikit-learn",
            covey_seconds / peer_seconds,
            maximum=max_time_ratio,
            note=f"{covey_seconds:.2f} s",
        )
        report_result("  tightness", compute_tightness(X, model.labels_), minimum=min_tightness)


def measure_disks():
    X = compute_reference_vectors(
        covey.Collection(ensure_collection("robust", ensure_synthetic_disks())).counts()
    )
    for k in (128, 512):
        covey_seconds, peer_seconds = time_with_peer(covey.Buckshot(k, preset="fast"), X, 1)
        report_result(
            f"fast, synthetic corpus, k={k}: speed-up",
            peer_seconds / covey_seconds,
            minimum=2,
            note=f"{covey_seconds:.1f} s, {peer_seconds:.1f} s",
        )


def measure_bisecting():
    X = compute_reference_vectors(load_wikipedia_counts(20_000))
    for k, cluto_tightness in ((32, 0.2552), (128, 0.3219), (512, 0.4065)):
        fits = [covey.BisectingSphericalKMeans(k, random_state=seed).fit(X) for seed in SEEDS]
        mean = np.mean([compute_tightness(X, model.labels_) for model in fits])
        label = f"bisecting, 20,000, k={k}: share of CLUTO rb's tightness"
        report_result(label, mean / cluto_tightness, minimum=0.995, note=f"{mean:.4f}")


def measure_wikipedia():
    for document_count, k, cluto_tightness in (
        (20_000, 32, 0.2606),
        (20_000, 128, 0.3332),
        (20_000, 512, 0.4268),
        (100_000, 128, 0.2912),
    ):
        X = compute_reference_vectors(load_wikipedia_counts(document_count))
        fits = [time_call(lambda: covey.Buckshot(k, random_state=seed).fit(X)) for seed in SEEDS]  # noqa: B023
        mean = np.mean([compute_tightness(X, model.labels_) for _, model in fits])
        report_result(
            f"tight, {document_count:,}, k={k}: tightness",
            mean,
            minimum=cluto_tightness,
            note=f"{min(seconds for seconds, _ in fits):.2f} s",
        )


def measure_labelled():
    scores = []
    for name in LABELLED_SETS:
        X, classes = load_labelled_set(name)
        runs = [covey.Buckshot(len(set(classes)), random_state=seed).fit(X).labels_ for seed in SEEDS]
        scores.append(
            np.mean(
                [(compute_tightness(X, run), normalized_mutual_info_score(classes, run)) for run in runs], 0
            )
        )
        report_result(f"  {name}: NMI", scores[-1][1], note=f"tightness {scores[-1][0]:.4f}")
    report_result("ten labelled sets: mean tightness", np.mean(scores, 0)[0], minimum=0.2964)
    report_result("ten labelled sets: mean NMI", np.mean(scores, 0)[1], minimum=0.545)


def measure_min_size():
    """HAC's default minimum cluster size, beside the textbook cut."""
    for name, min_size in (("n / 5k", None), ("1", 1)):
        scores = []
        for X, classes in map(load_labelled_set, LABELLED_SETS):
            labels = covey.HAC(len(set(classes)), min_size=min_size).fit(X).labels_
            scores.append((compute_tightness(X, labels), normalized_mutual_info_score(classes, labels)))
        mean, nmi = np.mean(scores, 0)
        report_result(
            f"HAC, ten labelled sets, minimum size {name}: mean NMI", nmi, note=f"tightness {mean:.4f}"
        )


def measure_newsgroups():
    posts = covey.Collection(ensure_collection("newsgroups", get_data_path("labelled/20newsgroups.jsonl.xz")))
    runs = [covey.cluster(posts, k=20, seed=seed, save=False) for seed in SEEDS]
    mean = np.mean([normalized_mutual_info_score(posts.labels, run.labels) for run in runs])
    report_result("20 Newsgroups from its text: NMI", mean, minimum=0.68)


if __name__ == "__main__":
    run_benchmarks(
        measure_speed,
        measure_disks,
        measure_bisecting,
        measure_wikipedia,
        measure_labelled,
        measure_min_size,
        measure_newsgroups,
    )
