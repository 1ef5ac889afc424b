"""Readers of 100 MB count matrices beside their libraries' bare parse, and the cost of metadata.

Times are CPU seconds of this process, with one thread.
"""

import math
import time
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import WORK_DIRECTORY, get_data_path, load_wikipedia_counts, report_result, run_benchmarks
from readers import ensure_input
from scipy import sparse
from scipy.io import mmread, mmwrite
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import covey
from covey.ingest.readers import matrix_formats

MATRIX_BYTES = 100_000_000
BLOCK_ROW_COUNT = 10_000


@contextmanager
def create_scratch_directory():
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        yield Path(directory)


def compare_cpu_seconds(*functions, repeats=5):
    """Return the minimum CPU seconds of each function, over interleaved calls."""
    min_seconds = [math.inf] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start_time = time.process_time()
            function()
            min_seconds[index] = min(min_seconds[index], time.process_time() - start_time)
    return min_seconds


def load_articles():
    """Return Wikipedia articles with four synthetic metadata columns."""
    with create_scratch_directory() as directory:
        collection = covey.ingest(get_data_path("wikipedia/wiki00.sgml.xz"), directory / "c")
        texts = list(collection.texts(range(len(collection))))
        frame = pd.DataFrame({"id": collection.docnos, "title": collection.titles, "text": texts})
    rng = np.random.default_rng(0)
    return frame.assign(
        date=(np.datetime64("2020-01-01") + rng.integers(2000, size=len(frame))).astype(str),
        country=rng.choice(["usa", "uk", "japan", "brazil"], len(frame)),
        author=[f"user{number}" for number in rng.integers(5000, size=len(frame))],
        views=rng.integers(10_000, size=len(frame)),
    )


def measure_metadata():
    frame = load_articles()
    with create_scratch_directory() as directory:
        frame.to_csv(directory / "a.csv", index=False)
        frame.to_json(directory / "a.jsonl", orient="records", lines=True)
        frame.to_parquet(directory / "a.parquet")
        sources = {path.suffix[1:]: path for path in sorted(directory.iterdir())} | {"data frame": frame}
        for name, source in sources.items():
            ingest = partial(covey.ingest, source, directory / "c", force=True, threads=1)
            seconds, baseline_seconds = compare_cpu_seconds(ingest, partial(ingest, metadata_fields="none"))
            label = f"{name}: ingest time with metadata / without"
            report_result(label, seconds / baseline_seconds, maximum=1.1, note=f"{seconds:.2f} s")


def load_block():
    """Return the counts that the matrix files repeat until they have `MATRIX_BYTES`."""
    counts = load_wikipedia_counts(BLOCK_ROW_COUNT).astype(np.int32)
    counts.indices, counts.indptr = counts.indices.astype(np.int32), counts.indptr.astype(np.int32)
    return counts


def write_matrix_market(path):
    block = load_block()
    mmwrite(path, block)
    mmwrite(path, sparse.vstack([block] * math.ceil(MATRIX_BYTES / path.stat().st_size)))


def write_docword(market_path, path):
    _, _, sizes, entries = market_path.read_bytes().split(b"\n", 3)
    path.write_bytes(b"\n".join([*sizes.split(), entries]))


def write_svmlight(path):
    buffer = BytesIO()
    dump_svmlight_file(load_block(), np.zeros(BLOCK_ROW_COUNT), buffer)
    path.write_bytes(buffer.getvalue() * math.ceil(MATRIX_BYTES / buffer.tell()))


def measure_matrices():
    market_path = ensure_input("counts.mtx", write_matrix_market)
    docword_path = ensure_input("docword.counts", partial(write_docword, market_path))
    svmlight_path = ensure_input("counts.svm", write_svmlight)
    parse_market = partial(mmread, market_path, spmatrix=False)
    for reader, path, parse_only in (
        (matrix_formats.read_matrix_market, market_path, parse_market),
        (matrix_formats.read_docword, docword_path, parse_market),
        (matrix_formats.read_svmlight, svmlight_path, partial(load_svmlight_file, svmlight_path)),
    ):
        with create_scratch_directory() as directory:
            ingest = partial(covey.ingest, path, directory / "c", force=True, threads=1)
            seconds, parse_seconds, ingest_seconds = compare_cpu_seconds(
                partial(reader, path), parse_only, ingest, repeats=2
            )
        note = f"{path.stat().st_size / 1e6:.0f} MB in {seconds:.2f} s; whole ingest {ingest_seconds:.2f} s"
        report_result(
            f"{reader.__name__}: speed / bare parse", parse_seconds / seconds, minimum=2 / 3, note=note
        )


if __name__ == "__main__":
    run_benchmarks(measure_metadata, measure_matrices)
