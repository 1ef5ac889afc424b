"""Near-duplicate search beside ingest and single-pass clustering, and exports beside the released covey."""

import json
import shutil

import numpy as np
from harness import (
    WORK_DIRECTORY,
    ensure_collection,
    get_data_path,
    report_result,
    run_benchmarks,
    run_covey,
    run_released_covey,
    time_call,
)
from scipy import sparse

import covey
from covey.cluster.duplicates import find_representatives
from covey.index.vectors import CollectionVectors, MatrixVectors
from covey.runtime.context import ExecutionContext

REPEATS = 3


def time_command(*arguments, run=run_covey):
    return min(run(*arguments)[0] for _ in range(REPEATS))


def time_find_duplicates(path):
    return time_command("find-duplicates", path, "--name", "copies", "--force")


def ensure_wikipedia():
    return ensure_collection("wikipedia", get_data_path("wikipedia"))


def measure_ingest_ratio():
    path = WORK_DIRECTORY / "duplicates-ingest"
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    ingest_seconds, _ = run_covey("ingest", get_data_path("wikipedia"), "-o", path, "--force")
    seconds = time_find_duplicates(path)
    note = f"{seconds:.2f} s, {ingest_seconds:.2f} s"
    report_result("200,000 at 0.9: multiples of ingest", seconds / ingest_seconds, maximum=1, note=note)
    single_pass_seconds, _ = run_covey("cluster", "single-pass", path, "--threshold", 0.9)
    report_result("  speed-up over single-pass", single_pass_seconds / seconds)
    shutil.rmtree(path)


def measure_scaling():
    collection = covey.Collection(ensure_wikipedia())
    count = len(collection) // 10
    source = WORK_DIRECTORY / "wikipedia-tenth.jsonl"
    records = zip(collection.docnos, collection.texts(range(count)), strict=False)
    source.write_text("".join(json.dumps({"id": docno, "text": text}) + "\n" for docno, text in records))
    collections = covey.Collection(ensure_collection("wikipedia-tenth", source)), collection
    context = ExecutionContext()
    timers = {
        "command": lambda item: time_find_duplicates(item.path),
        "read and search": lambda item: time_call(
            lambda: find_representatives(CollectionVectors(item, "tfidf"), 0.9, context), REPEATS
        )[0],
    }
    for label, timer in timers.items():
        small, large = map(timer, collections)
        note = f"{small:.2f} s, {large:.2f} s"
        report_result(f"ten times the documents, {label}: ratio", large / small, maximum=15, note=note)


def measure_copies():
    row = sparse.random_array((1, 50_000), density=0.002, format="csr", rng=0)
    context = ExecutionContext()

    def time_copies(count):
        matrix = row[np.zeros(count, int)]
        return time_call(lambda: find_representatives(MatrixVectors(matrix), 0.9, context), REPEATS)[0]

    small, large = map(time_copies, (20_000, 200_000))
    note = f"{small:.2f} s, {large:.2f} s"
    report_result("ten times the copies of one document: ratio", large / small, maximum=15, note=note)


def measure_sqlite():
    path = WORK_DIRECTORY / "export-released"
    if not path.exists():  # The released covey opens only the collections and runs that it wrote.
        run_released_covey("ingest", get_data_path("wikipedia"), "-o", path)
        run_released_covey("cluster", "buckshot", path, "-k", 128, "--preset", "fast", "--name", "export")
    output = WORK_DIRECTORY / "export.db"

    def time_export(run):
        output.unlink(missing_ok=True)
        return run("export", path, "export", "-o", output)[0]

    seconds, released_seconds = (min(map(time_export, [run] * 2)) for run in (run_covey, run_released_covey))
    note = f"{seconds:.2f} s, {released_seconds:.2f} s"
    report_result("200,000 to SQLite: multiples of the released covey", seconds / released_seconds, note=note)


def measure_tables():
    path = ensure_wikipedia()
    covey.cluster(path, k=128, preset="fast", name="export", force=True)
    for suffix in (".csv", ".jsonl", ".parquet", ".xlsx"):
        output = WORK_DIRECTORY / f"export{suffix}"
        seconds, peak = run_covey("export", path, "export", "-o", output, "--force")
        report_result(f"200,000 to {suffix}: seconds", seconds, note=f"{peak / 1e9:.2f} GB")


if __name__ == "__main__":
    run_benchmarks(measure_ingest_ratio, measure_scaling, measure_copies, measure_sqlite, measure_tables)
