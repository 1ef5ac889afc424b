"""Times of show, evaluate and export as whole commands, beside the scripts that they replace.

Usage: python benchmarks/reports.py [sizes] [peers] [text] [disks]
"""

import shutil
import sys
from itertools import islice

from harness import (
    WORK_DIRECTORY,
    ensure_collection,
    ensure_synthetic_disks,
    get_data_path,
    report_result,
    run_benchmarks,
    run_covey,
    run_process,
)

import covey

SCRATCH_DIRECTORY = WORK_DIRECTORY / "reports"

# What a careful user of the libraries would write, starting from files that covey has exported.
EVALUATE_PEER = """
import sys, numpy as np
from scipy import sparse, stats
X, cosines = sparse.load_npz(sys.argv[1]), []
for path in sys.argv[2:]:
    labels = np.load(path)["labels"]
    members = np.flatnonzero(labels >= 0)
    indicator = sparse.csr_array((np.ones(len(members)), (labels[members], members)), (128, len(labels)))
    sums = indicator @ X
    own_sums = sums.toarray()[np.repeat(labels, np.diff(X.indptr)), X.indices]
    dots = sparse.csr_array((own_sums * X.data, X.indices, X.indptr), X.shape)
    cosines.append(dots.sum(axis=1)[members] / sparse.linalg.norm(sums, axis=1)[labels[members]])
print(stats.ttest_rel(*cosines))
"""
EXPORT_PEER = """
import sys, orjson, sqlite_utils
database = sqlite_utils.Database(sys.argv[2], recreate=True)
database["documents"].insert_all(map(orjson.loads, open(sys.argv[1], "rb")), pk="docno", batch_size=1000)
database["documents"].create_index(["cluster"])
if "text" in database["documents"].columns_dict:
    database["documents"].enable_fts(["title", "text"], tokenize="porter")
"""


def ensure_clustered_collection(size):
    """Return a collection of the first `size` Wikipedia articles, or of the synthetic corpus, with the run `timed`."""
    SCRATCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path = SCRATCH_DIRECTORY / str(size)
    if not path.exists():
        if size == "disks":
            shutil.copytree(ensure_collection("robust", ensure_synthetic_disks()), path)
        else:
            wikipedia = covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia")))
            rows = zip(
                wikipedia.docnos, wikipedia.titles, wikipedia.texts(range(len(wikipedia))), strict=True
            )
            covey.ingest(
                ({"id": docno, "title": title, "text": text} for docno, title, text in islice(rows, size)),
                path,
            )
    if "timed" not in covey.Collection(path).runs:
        covey.cluster(path, "buckshot", k=128, preset="fast", name="timed")
    return path


def run_without_cached_sums(command, path, *arguments):
    """Run a command that must make its own pass over the vectors, whatever ran before it."""
    for cache_path in path.glob("cache/sums-*"):
        cache_path.unlink()
    return run_covey(command, path, *arguments)


def time_export(path, suffix, *options, run="timed"):
    output = SCRATCH_DIRECTORY / f"out{suffix}"
    output.unlink(missing_ok=True)
    return run_without_cached_sums("export", path, run, "-o", output, *options)


def report_time_and_memory(label, measurement):
    report_result(f"{label}, seconds", measurement[0], note=f"{measurement[1] / 2**20:,.0f} MiB")


def time_common_commands(path, size):
    (covey.Collection(path).runs_directory / "baseline-bisecting-128.npz").unlink(missing_ok=True)
    report_time_and_memory(f"{size}: show", run_without_cached_sums("show", path, "timed"))
    report_time_and_memory(
        f"{size}: evaluate, building the baseline", run_without_cached_sums("evaluate", path, "timed")
    )
    report_time_and_memory(
        f"{size}: evaluate, with the baseline stored", run_without_cached_sums("evaluate", path, "timed")
    )
    for suffix in (".db", ".csv"):
        report_time_and_memory(f"{size}: export {suffix}", time_export(path, suffix))


def compile_kernels():
    path = ensure_clustered_collection(1000)
    run_covey("evaluate", path, "timed", "--baseline", "bisecting")
    time_export(path, ".mat")


def measure_sizes():
    compile_kernels()
    for size in (1000, 20_000, 200_000):
        path = ensure_clustered_collection(size)
        time_common_commands(path, size)
        for suffix in (".jsonl", ".npz", ".mat"):
            report_time_and_memory(f"{size}: export {suffix}", time_export(path, suffix))


def compare_with_sqlite_utils(size, *options):
    path = ensure_clustered_collection(size)
    time_export(path, ".jsonl", *options)
    measurement = time_export(path, ".db", *options)
    peer_seconds, _ = run_process(
        sys.executable, "-c", EXPORT_PEER, SCRATCH_DIRECTORY / "out.jsonl", SCRATCH_DIRECTORY / "peer.db"
    )
    report_time_and_memory(" ".join([f"{size}: export .db", *options]), measurement)
    report_result(
        "  times as fast as sqlite-utils on one flat table",
        peer_seconds / measurement[0],
        minimum=2,
        note=f"{peer_seconds:.1f} s",
    )


def measure_peers():
    compile_kernels()
    path = ensure_clustered_collection(200_000)
    time_export(path, ".npz")
    run_covey("evaluate", path, "timed")
    covey_seconds, _ = run_without_cached_sums("evaluate", path, "timed")
    runs = (
        covey.Collection(path).runs_directory / f"{name}.npz" for name in ("timed", "baseline-bisecting-128")
    )
    peer_seconds, _ = run_process(sys.executable, "-c", EVALUATE_PEER, SCRATCH_DIRECTORY / "out.npz", *runs)
    report_result(
        "200000: evaluate, times as fast as a SciPy script",
        peer_seconds / covey_seconds,
        minimum=2,
        note=f"{peer_seconds:.1f} s",
    )
    compare_with_sqlite_utils(200_000)


def measure_text():
    compile_kernels()
    for size in (1000, 20_000, 200_000):
        compare_with_sqlite_utils(size, "--text")


def measure_disks():
    compile_kernels()
    time_common_commands(ensure_clustered_collection("disks"), "synthetic corpus")


if __name__ == "__main__":
    run_benchmarks(measure_sizes, measure_peers, measure_text, measure_disks)
