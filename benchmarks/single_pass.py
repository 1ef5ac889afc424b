"""Single-pass clustering beside two SciPy versions that make one sparse product for each document."""

import json
import shutil

import numpy as np
from hac import time_reference_peer
from harness import (
    WORK_DIRECTORY,
    compute_reference_vectors,
    ensure_collection,
    get_data_path,
    load_wikipedia_counts,
    report_result,
    run_benchmarks,
    run_covey,
    time_call,
)
from scipy import sparse

import covey

THRESHOLDS = (0.2, 0.5, 0.8)


def cluster_with_sum_matrix(X, threshold):
    """The direct version: a sparse matrix of cluster sums, multiplied by each document and then updated."""
    sums = sparse.csr_array((0, X.shape[1]))
    squared_sum_norms = np.zeros(X.shape[0])
    labels = []
    for position in range(X.shape[0]):
        row = X[position : position + 1]
        dots = sums @ row.toarray()[0]
        squared_norm = np.square(row.data).sum()
        k = sums.shape[0]
        matches = np.flatnonzero(dots >= (threshold - 1e-12) * np.sqrt(squared_sum_norms[:k] * squared_norm))
        labels.append(matches[0] if len(matches) else k)
        squared_sum_norms[labels[-1]] += squared_norm + (2 * dots[matches[0]] if len(matches) else 0)
        parts = (
            [sums[: matches[0]], sums[matches[0] : matches[0] + 1] + row, sums[matches[0] + 1 :]]
            if len(matches)
            else [sums, row]
        )
        sums = sparse.vstack(parts, "csr")
    return np.array(labels)


def cluster_with_inverted_index(X, threshold):
    """The faster version. It needs all documents in advance, and never stores a sum.

    A document's products with the earlier ones, added up by cluster, are its products with the sums.
    """
    by_term = sparse.csr_array(X.T)
    document_count = X.shape[0]
    labels = np.full(document_count, document_count)
    squared_sum_norms = np.zeros(document_count)
    k = 0
    for position in range(document_count):
        products = X[position : position + 1] @ by_term
        dots = np.bincount(labels[products.indices], products.data, document_count + 1)[:k]
        squared_norm = np.square(X.data[X.indptr[position] : X.indptr[position + 1]]).sum()
        matches = np.flatnonzero(dots >= (threshold - 1e-12) * np.sqrt(squared_sum_norms[:k] * squared_norm))
        labels[position], k = (matches[0], k) if len(matches) else (k, k + 1)
        squared_sum_norms[labels[position]] += squared_norm + (2 * dots[matches[0]] if len(matches) else 0)
    return labels


def measure_small():
    X = compute_reference_vectors(load_wikipedia_counts(10_000)).astype(np.float64)
    for threshold in THRESHOLDS:
        model = covey.SinglePass(threshold)
        covey_seconds, _ = time_call(lambda: model.fit(X), 5)  # noqa: B023
        for baseline in (cluster_with_sum_matrix, cluster_with_inverted_index):
            peer_seconds, labels = time_call(lambda: baseline(X, threshold))  # noqa: B023
            assert (labels == model.labels_).all()
            note = f"{covey_seconds:.3f} s, {peer_seconds:.1f} s"
            report_result(
                f"10,000 at {threshold}: speed-up, {baseline.__name__}",
                peer_seconds / covey_seconds,
                minimum=50,
                note=note,
            )


def measure_wikipedia():
    path = ensure_collection("wikipedia", get_data_path("wikipedia"))
    for weighting in ("tfidf", "tf"):
        for threshold in THRESHOLDS:
            name = f"{weighting}-{threshold}"
            options = "--threshold", threshold, "--weighting", weighting, "--name", name, "--force"
            seconds, peak_bytes = run_covey("cluster", "single-pass", path, *options)
            note = f"{seconds:.1f} s, {covey.load_run(path, name).k:,} clusters"
            report_result(
                f"200,000, {name}: multiples of T", seconds / time_reference_peer(), maximum=4, note=note
            )
            report_result("  GB", peak_bytes / 1e9, maximum=2)
    for linkage in ("single", "average"):
        seconds, peak_bytes = run_covey(
            "hierarchy", path, "tfidf-0.8", "--linkage", linkage, "--name", "tree", "--force"
        )
        report_result(
            f"hierarchy over tfidf-0.8, {linkage}: seconds", seconds, note=f"{peak_bytes / 1e9:.2f} GB"
        )


def measure_append():
    wikipedia = covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia")))
    new_source = WORK_DIRECTORY / "new.jsonl"
    path = WORK_DIRECTORY / "growing"
    documents = (
        {"id": f"NEW-{position}", "text": f"{text} again"}
        for position, text in enumerate(wikipedia.texts(range(1000)))
    )
    new_source.write_text("".join(json.dumps(document) + "\n" for document in documents))
    for method in (("single-pass", "--threshold", 0.5), ("buckshot", "-k", 128)):
        shutil.rmtree(path, ignore_errors=True)
        rebuild_seconds = run_covey("ingest", get_data_path("wikipedia"), "-o", path)[0]
        rebuild_seconds += run_covey("cluster", method[0], path, *method[1:], "--name", "old")[0]
        append = run_covey("ingest", new_source, "-o", path, "--append")[0]
        update = run_covey("update", path, "old")[0]
        note = f"{append:.2f} s + {update:.2f} s, {rebuild_seconds:.1f} s"
        report_result(
            f"append and update 1,000, {method[0]}: share",
            (append + update) / rebuild_seconds,
            maximum=0.2,
            note=note,
        )


if __name__ == "__main__":
    run_benchmarks(measure_small, measure_wikipedia, measure_append)
