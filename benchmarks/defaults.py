"""The default settings beside the released covey: the main job, large k, quality, small jobs and scale."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
from harness import (
    COVEY_COMMAND,
    compute_reference_vectors,
    ensure_collection,
    ensure_released_python,
    ensure_synthetic_disks,
    get_data_path,
    load_wikipedia_counts,
    report_result,
    run_benchmarks,
    run_covey,
    run_process,
    run_released_covey,
    time_call,
)
from ingest import create_scratch_directory
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import BisectingKMeans
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import normalized_mutual_info_score
from tightness import LABELLED_SETS, load_labelled_set

import covey

RAW_TEXT_SETS = ("bbc", "stackoverflow", "search-snippets", "20newsgroups")
# Fits each (matrix, k, seeds, options) of a pickle in a warm process, and prints the labels and the best time.
_FIT_SCRIPT = """
import json, pickle, sys, time, covey
results = []
for X, k, seeds, options in pickle.load(open(sys.argv[1], "rb")):
    covey.Buckshot(min(k, 8), **options).fit(X[:300])
    labels, seconds = [], []
    for seed in seeds:
        start_time = time.perf_counter()
        labels.append(covey.Buckshot(k, random_state=seed, **options).fit(X).labels_.tolist())
        seconds.append(time.perf_counter() - start_time)
    results.append((labels, sorted(seconds)[len(seconds) // 2]))
json.dump(results, sys.stdout)
"""
# Prints the seconds and the peak resident bytes of one estimator on one matrix.
_WIDTH_SCRIPT = """
import pickle, resource, sys, time
X, estimator = pickle.load(open(sys.argv[1], "rb"))
seconds = []
for _ in range(6):
    start_time = time.perf_counter()
    estimator.fit(X)
    seconds.append(time.perf_counter() - start_time)
print(min(seconds), next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def _run_script(python_command, script, argument):
    with create_scratch_directory() as directory:
        (directory / "input").write_bytes(pickle.dumps(argument))
        return subprocess.check_output([*python_command, "-c", script, directory / "input"])


def _fit_both_versions(jobs):
    """Return, for this covey and for the released one, each job's labels by seed and median seconds."""
    return [
        json.loads(_run_script(python_command, _FIT_SCRIPT, jobs))
        for python_command in ([sys.executable], ensure_released_python())
    ]


def _run_main_job(run_command, source, directory):
    """Return the seconds of the README's four commands, their peak bytes, and the run's tightness."""
    path = directory / "collection"
    steps = [
        run_command("ingest", source, "-o", path),
        run_command("cluster", "buckshot", path, "-k", 128, "--name", "b128"),
        run_command("evaluate", path, "b128"),
        run_command("export", path, "b128", "-o", directory / "collection.db"),
    ]
    seconds, peaks = zip(*steps, strict=True)
    return seconds, max(peaks), covey.load_run(path, "b128").tightness


def _format_steps(seconds):
    return " + ".join(f"{step:.1f}" for step in seconds) + f" = {sum(seconds):.1f} s"


def _time_main_job(run_command):
    disks = ensure_synthetic_disks()
    with create_scratch_directory() as directory:
        _run_main_job(run_command, disks / "disk4/fr94", directory)  # Fills the compile cache.
    with create_scratch_directory() as directory:
        return _run_main_job(run_command, disks, directory)


def measure_main_job():
    seconds, peak_bytes, tightness = _time_main_job(run_covey)
    print(f"This version: {_format_steps(seconds)}", flush=True)
    released_seconds, _, released_tightness = _time_main_job(run_released_covey)
    speed_up = sum(released_seconds) / sum(seconds)
    report_result(
        "main job: times the released speed", speed_up, minimum=3, note=_format_steps(released_seconds)
    )
    report_result("  share of its tightness", tightness / released_tightness, minimum=0.997)
    report_result("  GB", peak_bytes / 1e9, maximum=2)


def _compare_large_k(k):
    with create_scratch_directory() as directory:
        path = directory / "wikipedia"
        run_released_covey("ingest", get_data_path("wikipedia"), "-o", path)
        run_covey("cluster", "buckshot", path, "-k", 800, "--preset", "fast")  # Fills the compile cache.
        seconds, peak_bytes = run_covey("cluster", "buckshot", path, "-k", k, "--name", "current")
        released_seconds, _ = run_released_covey("cluster", "buckshot", path, "-k", k, "--name", "released")
        tightness, released_tightness = (
            covey.load_run(path, name).tightness for name in ("current", "released")
        )
    note = f"{seconds:.1f} s in {peak_bytes / 1e9:.1f} GB, {released_seconds:.1f} s"
    report_result(f"k={k:,}: times the released speed", released_seconds / seconds, minimum=6, note=note)
    report_result(
        "  share of its tightness", tightness / released_tightness, minimum=0.995, note=f"{tightness:.4f}"
    )


def measure_k_5000():
    _compare_large_k(5000)


def measure_k_10000():
    _compare_large_k(10_000)


def _load_raw_text_set(name):
    collection = covey.Collection(ensure_collection(name, get_data_path(f"labelled/{name}.jsonl.xz")))
    return collection.vectors(), collection.labels


def _compute_mean_nmi(data_sets, results):
    return np.mean(
        [
            [normalized_mutual_info_score(classes, labels) for labels in labels_by_seed]
            for (_, classes), (labels_by_seed, _) in zip(data_sets, results, strict=True)
        ]
    )


def measure_quality():
    raw_text_sets = [_load_raw_text_set(name) for name in RAW_TEXT_SETS]
    for name, data_sets in (
        ("ten matrices", list(map(load_labelled_set, LABELLED_SETS))),
        ("raw text", raw_text_sets),
    ):
        jobs = [(X, len(set(classes)), range(5), {}) for X, classes in data_sets]
        nmi, released_nmi = (_compute_mean_nmi(data_sets, results) for results in _fit_both_versions(jobs))
        note = f"{nmi:.3f}, {released_nmi:.3f}"
        report_result(f"{name}: mean NMI below the released", released_nmi - nmi, maximum=0.005, note=note)
    jobs = [(X, len(set(classes)), range(5), {"preset": "fast"}) for X, classes in raw_text_sets]
    fast_nmi = _compute_mean_nmi(raw_text_sets, json.loads(_run_script([sys.executable], _FIT_SCRIPT, jobs)))
    report_result("fast, raw text: share of the default's NMI", fast_nmi / nmi, minimum=0.9)
    X, model = compute_reference_vectors(load_wikipedia_counts()), covey.Buckshot(128, preset="fast")
    seconds, _ = time_call(lambda: model.fit(X), repeats=4)
    peer_seconds, _ = time_call(lambda: BisectingKMeans(128, random_state=0).fit(X), repeats=3)
    note = f"{seconds:.2f} s, {peer_seconds:.2f} s"
    report_result("fast, 100,000: times scikit-learn's speed", peer_seconds / seconds, minimum=3, note=note)


def measure_small_jobs():
    counts = load_wikipedia_counts()
    concatenation = sparse.kron(sparse.eye_array(1000), np.ones((1, 100)), format="csr")
    inputs = {
        "1,000 articles, k=16": (counts[:1000], 16, 9),
        "20,000 articles, k=2": (counts[:20_000], 2, 5),
        "20,000 articles, k=128": (counts[:20_000], 128, 3),
        "100,000 articles, k=2": (counts, 2, 3),
        "1,000 long documents, k=16": (concatenation @ counts, 16, 1),
    }
    jobs = [(compute_reference_vectors(X), k, range(seed_count), {}) for X, k, seed_count in inputs.values()]
    for name, (_, seconds), (_, released_seconds) in zip(inputs, *_fit_both_versions(jobs), strict=True):
        note = f"{seconds:.3f} s, {released_seconds:.3f} s"
        report_result(f"{name}: times the released speed", released_seconds / seconds, minimum=2, note=note)


def measure_wide_matrices():
    collection = covey.Collection(ensure_collection("bbc", get_data_path("labelled/bbc.jsonl.xz")))
    texts = list(collection.texts(range(2000)))
    matrices = [HashingVectorizer(n_features=2**power).transform(texts) for power in (16, 28)]
    for estimator in (covey.Buckshot(8), covey.BisectingSphericalKMeans(8), covey.HAC(8), covey.SinglePass()):
        clone(estimator).fit(matrices[0])  # Fills the compile cache.
        narrow, wide = (
            np.array(_run_script([sys.executable], _WIDTH_SCRIPT, (X, estimator)).split(), float)
            for X in matrices
        )
        for quantity, ratio in zip(("time", "memory"), wide / narrow, strict=True):
            report_result(
                f"{type(estimator).__name__}, 2^28 over 2^16 columns: {quantity}", ratio, maximum=1.5
            )


def measure_first_demo():
    seconds = []
    for run_command in (run_covey, run_released_covey):
        with create_scratch_directory() as directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}
            seconds.append(run_command("demo", "-o", directory / "demo", env=environment)[0])
    note = f"{seconds[0]:.1f} s, {seconds[1]:.1f} s"
    report_result(
        "first demo: share of the released time",
        seconds[0] / seconds[1],
        maximum=0.5,
        note=note,
    )


def measure_ten_times():
    """Stream ten renamed copies of the synthetic disks through a pipe, so that they need no disk space."""
    disks = ensure_synthetic_disks()
    stream_script = (
        "import pathlib, sys\n"
        "paths = sorted(p for p in pathlib.Path(sys.argv[1]).rglob('*') if p.is_file() and 'read' not in p.name)\n"
        "for copy in range(10):\n"
        "    for data in map(pathlib.Path.read_bytes, paths):\n"
        "        if data.startswith(b'<DOC>'):\n"
        "            sys.stdout.buffer.write(data.replace(b'</DOCNO>', b'/%d</DOCNO>' % copy))\n"
    )

    def run_command(command, *arguments):
        if command != "ingest":
            return run_covey(command, *arguments)
        with subprocess.Popen([sys.executable, "-c", stream_script, disks], stdout=subprocess.PIPE) as writer:
            return run_process(*COVEY_COMMAND, "ingest", "-", *arguments[1:], stdin=writer.stdout)

    base_seconds, _, _ = _time_main_job(run_covey)
    with create_scratch_directory() as directory:
        seconds, peak_bytes, _ = _run_main_job(run_command, disks, directory)
    note = f"{_format_steps(seconds)}, {sum(base_seconds):.1f} s"
    report_result(
        "ten times the disks: times the time", sum(seconds) / sum(base_seconds), maximum=11, note=note
    )
    report_result("  GB", peak_bytes / 1e9, maximum=6)


if __name__ == "__main__":
    run_benchmarks(
        measure_main_job,
        measure_k_5000,
        measure_k_10000,
        measure_quality,
        measure_small_jobs,
        measure_wide_matrices,
        measure_first_demo,
        measure_ten_times,
    )
