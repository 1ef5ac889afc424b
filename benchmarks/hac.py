"""Exact HAC beside the fastest peer: a sparse product, squareform and fastcluster."""

import sys
from functools import cache

import numpy as np
from embeddings import load_wikipedia_embeddings
from harness import (
    compute_reference_vectors,
    ensure_collection,
    ensure_synthetic_disks,
    get_data_path,
    load_wikipedia_counts,
    report_result,
    run_benchmarks,
    run_covey,
    run_process,
    time_call,
)
from scipy import sparse

import covey
from covey.options import LINKAGES


def run_fastcluster(X):
    import fastcluster
    from scipy.spatial.distance import squareform
    from sklearn.utils.extmath import safe_sparse_dot

    distances = safe_sparse_dot(X, X.T, dense_output=True)
    np.subtract(1, distances, out=distances)
    return fastcluster.linkage(squareform(distances, checks=False), "average", preserve_input=False)


def load_vectors(document_count):
    if document_count <= 100_000:
        return compute_reference_vectors(load_wikipedia_counts(document_count))
    return compute_reference_vectors(
        covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia"))).counts(0, document_count)
    )


@cache
def time_reference_peer():
    """Return T, the peer's time on 20,000 documents."""
    X = load_vectors(20_000)
    seconds = time_call(lambda: run_fastcluster(X), 2)[0]
    report_result("T, the peer on 20,000: seconds", seconds)
    return seconds


def time_fit(X, repeats=3, **settings):
    model = covey.HAC(**settings)
    model.fit(X[:5000])
    return time_call(lambda: model.fit(X), repeats)[0]


def measure_peak_bytes(expression):
    """Return the peak bytes of a process that evaluates `expression` here."""
    return run_process(sys.executable, "-c", f"from hac import *; {expression}", cwd=sys.path[0])[1]


def measure_small():
    X = load_vectors(2000)
    covey_seconds = time_fit(X, 9)
    peer_seconds = time_call(lambda: run_fastcluster(X), 9)[0]
    report_result(
        "2,000: speed-up",
        peer_seconds / covey_seconds,
        minimum=2,
        note=f"{covey_seconds * 1e3:.0f} ms, {peer_seconds * 1e3:.0f} ms",
    )
    X = load_vectors(20_000)
    reference_seconds = time_reference_peer()
    covey_seconds = time_fit(X)
    report_result(
        "20,000: speed-up", reference_seconds / covey_seconds, minimum=6, note=f"{covey_seconds:.2f} s"
    )
    for linkage in LINKAGES:
        covey_seconds = time_fit(X, 2, engine="matrix", linkage=linkage)
        report_result(
            f"20,000, matrix engine, {linkage}: speed-up",
            reference_seconds / covey_seconds,
            minimum=2,
            note=f"{covey_seconds:.2f} s",
        )
    covey_bytes = measure_peak_bytes("covey.HAC().fit(load_vectors(20_000))")
    peer_bytes = measure_peak_bytes("run_fastcluster(load_vectors(20_000))")
    report_result(
        "20,000: share of the peer's memory",
        covey_bytes / peer_bytes,
        maximum=0.1,
        note=f"{covey_bytes / 1e9:.2f} GB, {peer_bytes / 1e9:.1f} GB",
    )


def measure_growth():
    for document_count in (20_000, 50_000, 100_000, 200_000):
        seconds = time_fit(load_vectors(document_count), 1)
        report_result(
            f"{document_count:,}: seconds",
            seconds,
            note=f"{measure_peak_bytes(f'covey.HAC().fit(load_vectors({document_count}))') / 1e9:.2f} GB",
        )


def report_hac_command(name, source, max_time_ratio, max_gigabytes):
    seconds, peak_bytes = run_covey(
        "cluster", "hac", ensure_collection(name, source), "-k", 128, "--name", "hac", "--force"
    )
    report_result(
        f"covey cluster hac, {name}: multiples of T",
        seconds / time_reference_peer(),
        maximum=max_time_ratio,
        note=f"{seconds:.0f} s",
    )
    report_result("  GB", peak_bytes / 1e9, maximum=max_gigabytes)


def measure_wikipedia():
    report_hac_command("wikipedia", get_data_path("wikipedia"), 8, 2)


def measure_disks():
    report_hac_command("robust", ensure_synthetic_disks(), 180, 6)


def measure_copies():
    rng = np.random.default_rng(0)
    counts = load_wikipedia_counts(50_000)
    distinct_seconds = time_fit(compute_reference_vectors(counts), 1)
    exact = counts[rng.choice(np.flatnonzero(np.diff(counts.indptr) > 60)[:5], 20_000)]
    thinned = exact.copy()
    thinned.data[rng.random(thinned.nnz) < 0.05] = 0
    thinned.eliminate_zeros()
    words = counts.indices[rng.integers(counts.nnz, size=20_000)]
    one_word = sparse.csr_array((np.ones(20_000), words, np.arange(20_001)), shape=exact.shape)
    for kind, copied in (
        ("exact copies", exact),
        ("a word added", exact + one_word),
        ("words dropped", thinned),
    ):
        X = compute_reference_vectors(
            sparse.vstack([counts[:30_000], copied], "csr")[rng.permutation(50_000)]
        )
        covey_seconds = time_fit(X, 1)
        report_result(
            f"50,000 with {kind}: time relative to distinct articles",
            covey_seconds / distinct_seconds,
            maximum=2,
            note=f"{covey_seconds:.1f} s",
        )


def measure_dense():
    X = load_wikipedia_embeddings(20_000)
    covey_seconds = time_fit(X)
    peer_seconds = time_call(lambda: run_fastcluster(X), 2)[0]
    report_result(
        "20,000 dense: speed-up",
        peer_seconds / covey_seconds,
        minimum=2,
        note=f"{covey_seconds:.1f} s, {peer_seconds:.1f} s",
    )
    report_result(
        "100,000 dense: GB",
        measure_peak_bytes("covey.HAC().fit(load_wikipedia_embeddings(100_000))") / 1e9,
        maximum=2,
    )


if __name__ == "__main__":
    run_benchmarks(
        measure_small, measure_growth, measure_wikipedia, measure_disks, measure_copies, measure_dense
    )
