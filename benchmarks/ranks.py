"""Speed-up and memory on MPI ranks of one thread each.

The speed-up on p ranks is the `compute` of one rank over that of the busiest of p, so it needs no p cores.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    WORK_DIRECTORY,
    ensure_collection,
    ensure_synthetic_disks,
    get_data_path,
    report_result,
    run_benchmarks,
    run_covey,
)
from ingest import create_scratch_directory

import covey

RANK_COUNTS = 8, 12
LATENCY, BANDWIDTH = 2e-6, 1e10  # Seconds and bytes a second, about those of 100 Gb/s InfiniBand.
# Ingest stores no run, so this injects its own ExecutionContext and reads the statistics from it.
STATISTICS_SCRIPT = """
import json, sys
from mpi4py import MPI
from covey.cli.allocator import configure_allocator
from covey.ingest.pipeline import ExecutionContext, ingest
configure_allocator()
context = ExecutionContext(1, MPI.COMM_WORLD)
sys.modules[ingest.__module__].ExecutionContext = lambda *_: context
ingest(*sys.argv[1:])
statistics = context.comm.gather_statistics()
if context.comm.rank == 0:
    print(json.dumps(statistics))
"""


def ensure_wikipedia(document_count=None):
    full_path = ensure_collection("wikipedia", get_data_path("wikipedia"))
    if document_count is None:
        return full_path
    if not (path := WORK_DIRECTORY / f"wikipedia-{document_count}").exists():
        texts = covey.Collection(full_path).texts(range(document_count))
        covey.ingest(({"id": str(position), "text": text} for position, text in enumerate(texts)), path)
    return path


def ensure_disks_collection():
    return ensure_collection("robust", ensure_synthetic_disks())


def time_cluster_command(path, method, rank_count, name="ranks"):
    """Return the whole command's seconds, and its run."""
    options = "--ranks", rank_count, "--threads", 1, "--name", name, "--force"
    return run_covey("cluster", method[0], path, *method[1:], *options)[0], covey.load_run(path, name)


def get_max_compute(ranks):
    return max(rank["compute"] for rank in ranks)


def report_speedups(name, gather_statistics, targets, repeat_count=1):
    """Report the speed-up on each of `RANK_COUNTS`, and return the statistics of each rank by rank count.

    Of `repeat_count` interleaved runs on each rank count, that with the median compute is used.
    The projection adds Cathey's equation 4.0.2, as if every rank received all that any rank sent.
    """
    rounds = [{count: gather_statistics(count) for count in (1, *RANK_COUNTS)} for _ in range(repeat_count)]
    statistics = {
        count: sorted((runs[count] for runs in rounds), key=get_max_compute)[repeat_count // 2]
        for count in rounds[0]
    }
    one_rank_compute = statistics[1][0]["compute"]
    for rank_count, target in zip(RANK_COUNTS, targets, strict=True):
        ranks = statistics[rank_count]
        compute, message_count = (max(rank[key] for rank in ranks) for key in ("compute", "messages"))
        sent_bytes = sum(rank["bytes"] for rank in ranks)
        message_seconds = message_count * LATENCY * np.log2(rank_count) + sent_bytes / BANDWIDTH
        # Amdahl's law: compute = serial + (one_rank_compute - serial) / rank_count.
        serial_share = (rank_count * compute / one_rank_compute - 1) / (rank_count - 1)
        note = (
            f"{compute:.2f} s, {one_rank_compute:.1f} s; serial share {serial_share:.1%}; "
            f"{message_count} messages, {sent_bytes / 1e6:.0f} MB; "
            f"projected with them {one_rank_compute / (compute + message_seconds):.1f}"
        )
        report_result(
            f"{name}: speed-up on {rank_count} ranks", one_rank_compute / compute, minimum=target, note=note
        )
    return statistics


def report_wall_speedup(seconds):
    """Report the ratio of the `seconds` of a whole command on one rank and on two."""
    note = f"{seconds[2]:.1f} s, {seconds[1]:.1f} s"
    report_result("  2 ranks against 1, in wall time", seconds[1] / seconds[2], minimum=1.8, note=note)


def compare_rank_counts(
    name, path, method, targets, compare_memory=False, compare_wall_time=False, repeat_count=1
):
    seconds, labels = {}, {}

    def gather_statistics(rank_count):
        seconds[rank_count], run = time_cluster_command(path, method, rank_count)
        labels[rank_count] = run.labels
        assert (labels[rank_count] == labels[1]).all()
        return run.ranks

    # Fill the compile cache. Only a large collection is sampled, and so needs every kernel.
    warm_up_path = ensure_wikipedia(None if path.name == "robust" else 20_000)
    for rank_count in (1, 2):
        time_cluster_command(warm_up_path, method, rank_count)
    statistics = report_speedups(name, gather_statistics, targets, repeat_count)
    if compare_memory:
        single_peak, rank_peak = (max(rank["peak_memory"] for rank in statistics[p]) for p in (1, 8))
        note = f"{rank_peak / 1e6:.0f} MB, {single_peak / 1e6:.0f} MB"
        report_result(
            "  peak memory of a rank of 8 over one process's",
            rank_peak / single_peak,
            maximum=1 / 3,
            note=note,
        )
    if compare_wall_time:
        gather_statistics(2)
        report_wall_speedup(seconds)


def measure_paper():
    method = "buckshot", "-k", 128, "--preset", "paper"
    compare_rank_counts(
        "Buckshot, paper, k=128",
        ensure_disks_collection(),
        method,
        (6.7, 9.9),
        compare_memory=True,
        repeat_count=3,
    )


def measure_buckshot():
    method = "buckshot", "-k", 512
    compare_rank_counts(
        "Buckshot, k=512",
        ensure_disks_collection(),
        method,
        (6, 8),
        compare_memory=True,
        compare_wall_time=True,
    )


def measure_bisecting():
    method = "bisecting", "-k", 128
    compare_rank_counts(
        "Bisecting, k=128", ensure_disks_collection(), method, (5, 7), compare_memory=True, repeat_count=3
    )


def measure_matrix():
    method = "hac", "-k", 128, "--engine", "matrix"
    compare_rank_counts("Matrix HAC, 20,000", ensure_wikipedia(20_000), method, (2.9, 4.3), repeat_count=3)


def measure_matrix_free():
    compare_rank_counts("Matrix-free HAC", ensure_wikipedia(), ("hac", "-k", 128), (6.5, 9))


def measure_single_pass():
    compare_rank_counts(
        "Single-pass at 0.5", ensure_wikipedia(), ("single-pass", "--threshold", 0.5), (6.5, 9)
    )


def measure_matrix_memory():
    _, run = time_cluster_command(ensure_wikipedia(40_000), ("hac", "-k", 128, "--engine", "matrix"), 4)
    peak_bytes = max(rank["peak_memory"] for rank in run.ranks)
    report_result(
        "Matrix HAC, 40,000, 4 ranks: a rank's share of the matrix",
        peak_bytes / 6.4e9,
        maximum=0.3,
        note=f"{peak_bytes / 1e9:.2f} GB",
    )


def measure_contention():
    """Report the speed-up that a job with no serial part would get from ranks that share this machine's cores.

    Independent jobs of one rank run at once. They exchange nothing, so any extra compute is due to the machine.
    """
    path, method = ensure_wikipedia(40_000), ("single-pass", "--threshold", 0.5)

    def measure_compute(job):
        return get_max_compute(time_cluster_command(path, method, 1, f"contention-{job}")[1].ranks)

    lone_compute = np.median([measure_compute(0) for _ in range(5)])
    for job_count in (2, *RANK_COUNTS):
        with ThreadPoolExecutor(job_count) as executor:
            slowdown = max(executor.map(measure_compute, range(job_count))) / lone_compute
        note = f"the slowest takes {slowdown:.2f} times the {lone_compute:.2f} s of one alone"
        report_result(f"{job_count} independent jobs: speed-up", job_count / slowdown, note=note)


def gather_ingest_statistics(source, rank_count):
    launcher = Path(sys.executable).with_name("mpiexec"), "-n", str(rank_count)
    with create_scratch_directory() as directory:
        arguments = "-c", STATISTICS_SCRIPT, source, directory / "collection"
        return json.loads(subprocess.check_output([*launcher, sys.executable, *arguments]))


def measure_ingest():
    disks = ensure_synthetic_disks()
    for rank_count in (1, 2):
        gather_ingest_statistics(disks / "disk4/fr94", rank_count)  # Fills the compile cache.
    report_speedups("Ingest", partial(gather_ingest_statistics, disks), (6.5, 9))
    seconds = {}
    for rank_count in (1, 2):
        with create_scratch_directory() as directory:
            options = "--ranks", rank_count, "--threads", 1
            seconds[rank_count], _ = run_covey("ingest", disks, "-o", directory / "collection", *options)
    report_wall_speedup(seconds)


if __name__ == "__main__":
    run_benchmarks(
        measure_paper,
        measure_buckshot,
        measure_bisecting,
        measure_ingest,
        measure_matrix,
        measure_matrix_free,
        measure_single_pass,
        measure_matrix_memory,
        measure_contention,
    )
