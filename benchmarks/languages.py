"""Clustering quality and ingest speed for Chinese, and the cost of language support for English."""

import json
import lzma
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import (
    WORK_DIRECTORY,
    ensure_collection,
    ensure_synthetic_disks,
    get_data_path,
    report_result,
    run_benchmarks,
    run_covey,
    run_released_covey,
)
from sklearn.metrics import normalized_mutual_info_score as nmi

import covey

CHINESE_TITLES = "labelled/thucnews-titles.jsonl.xz"


def time_ingest(run_command, source, repeats):
    """Return the minimum seconds, and the peak bytes, of ingesting `source`."""
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        return min(run_command("ingest", source, "-o", f"{directory}/{index}") for index in range(repeats))


def measure_chinese_quality():
    collection = covey.Collection(ensure_collection("thucnews-titles", get_data_path(CHINESE_TITLES)))
    runs = (
        covey.cluster(collection, "buckshot", k=10, seed=seed, name="nmi", force=True) for seed in range(10)
    )
    scores = [nmi(collection.labels, run.labels) for run in runs]
    report_result("THUCNews titles, k=10: NMI, mean of 10 seeds", np.mean(scores), minimum=0.52)


def measure_chinese_scaling():
    """Ingest random sequences of titles, with no whitespace or punctuation between them."""
    with lzma.open(get_data_path(CHINESE_TITLES)) as file:
        titles = ["".join(filter(str.isalpha, json.loads(line)["text"])) for line in file]
    rng = np.random.default_rng(0)
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for document_count in (5_000, 20_000):
        with TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
            path = Path(directory, "chinese.tsv")
            with path.open("w") as file:
                for docno, indices in enumerate(rng.integers(len(titles), size=(document_count, 100))):
                    print(docno, "".join(titles[index] for index in indices), sep="\t", file=file)
            seconds, peak_bytes = time_ingest(run_covey, path, repeats=2)
            label = f"Ingest of {path.stat().st_size / 1e6:.0f} MB of Chinese: seconds"
            report_result(label, seconds, note=f"peak {peak_bytes / 1e6:.0f} MB")


def measure_english_overhead():
    sources = {
        "Wikipedia (UTF-8)": get_data_path("wikipedia"),
        "Reuters": get_data_path("reuters21578"),
        "synthetic FBIS (Latin-1)": ensure_synthetic_disks() / "disk5/fbis",
    }
    for name, source in sources.items():
        # Runs are interleaved, so that a change in the machine's speed affects both versions.
        rounds = [
            [time_ingest(run, source, 1)[0] for run in (run_covey, run_released_covey)] for _ in range(4)
        ]
        seconds, released_seconds = map(min, zip(*rounds, strict=True))
        report_result(f"Ingest of {name}: time / released", seconds / released_seconds, maximum=1.05)


if __name__ == "__main__":
    run_benchmarks(measure_chinese_quality, measure_chinese_scaling, measure_english_overhead)
