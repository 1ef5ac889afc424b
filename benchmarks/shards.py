"""Clusters with a size bound beside unbounded ones, and the compression of postings in cluster order."""

import math
import time

from harness import WORK_DIRECTORY, ensure_collection, get_data_path, report_result, run_benchmarks, time_call

import covey

REPEATS = 3
SOURCES = {"reuters": "reuters21578", "wikipedia": "wikipedia"}


def open_collection(name):
    return covey.Collection(ensure_collection(name, get_data_path(SOURCES[name])))


def time_clustering(collection, **options):
    """Return the best wall-clock seconds, the mean CPU seconds and the run of `covey.cluster`."""
    start_time = time.process_time()
    seconds, run = time_call(lambda: covey.cluster(collection, save=False, **options), REPEATS)
    return seconds, (time.process_time() - start_time) / REPEATS, run


def measure_max_size():
    for name in SOURCES:
        collection = open_collection(name)
        covey.cluster(collection, k=20, max_size=101, within=range(2000), save=False)  # Loads the kernels.
        for k in (32, 128):
            seconds, cpu_seconds, run = time_clustering(collection, k=k)
            max_size = math.ceil(1.5 * run.sizes.mean())
            bounded_seconds, bounded_cpu_seconds, bounded = time_clustering(
                collection, k=k, max_size=max_size
            )
            report_result(
                f"{name}, k={k}: fraction of the unbounded tightness",
                bounded.tightness / run.tightness,
                minimum=0.97,
                note=f"largest cluster {bounded.sizes.max()}, unbounded {run.sizes.max()}",
            )
            report_result(
                f"{name}, k={k}: times the unbounded time",
                bounded_seconds / seconds,
                maximum=1.5,
                note=f"CPU {bounded_cpu_seconds:.2f} s, unbounded {cpu_seconds:.2f} s",
            )


def measure_ciff():
    """Time the export, which logs the size of the postings in cluster order and in file order."""
    for name in SOURCES:
        collection = open_collection(name)
        run = covey.cluster(collection, k=128, save=False)
        output = WORK_DIRECTORY / f"{name}.ciff"
        seconds, _ = time_call(lambda: covey.export(collection, run, output, force=True), repeats=2)  # noqa: B023
        report_result(f"{name}: seconds to write CIFF", seconds, note=f"{output.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    run_benchmarks(measure_max_size, measure_ciff)
