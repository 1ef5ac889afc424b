"""The cost of storing metadata, beside the released covey, which drops it; and of filters and groups."""

import csv
import json
import lzma
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from harness import (
    ensure_synthetic_disks,
    get_data_path,
    report_result,
    run_benchmarks,
    run_covey,
    run_released_covey,
    time_call,
)
from ingest import create_scratch_directory

import covey
from covey.index.filters import select_documents
from covey.index.grouping import group_documents


def generate_records(dataset, record_count):
    """Return records with the texts of a labelled `dataset`, repeated, and five random metadata fields."""
    with lzma.open(get_data_path(f"labelled/{dataset}.jsonl.xz"), "rt") as file:
        texts = [json.loads(line)["text"] for line in file]
    rng = np.random.default_rng(0)
    return [
        {
            "id": index,
            "text": texts[index % len(texts)],
            "created": str(datetime(2020, 1, 1) + timedelta(seconds=offset)),
            "priority": offset % 5,
            "team": f"team {offset % 37}",
            "customer": f"{offset % 99_991:07}",
            "tags": [f"tag{offset % 11}", f"tag{11 + offset % 7}"],
        }
        for index, offset in enumerate(rng.integers(10**8, size=record_count).tolist())
    ]


def compare_ingest_times(name, source, repeats):
    """Report the time of a default ingest, relative to the released covey and to one without metadata."""
    # An installed package has bytecode, but under PYTHONDONTWRITEBYTECODE a checkout is compiled in each run.
    with create_scratch_directory() as directory:
        arguments = "ingest", source, "--force", "-o"
        times = [
            (
                run_covey(*arguments, directory / "all")[0],
                run_covey(*arguments, directory / "none", "--metadata-fields", "none")[0],
                run_released_covey(*arguments, directory / "released")[0],
            )
            for _ in range(repeats)
        ]
    seconds, *baselines = np.min(times, axis=0)
    for label, baseline in zip(("no metadata", "the released covey"), baselines, strict=True):
        note = f"{seconds:.2f} s, {baseline:.2f} s"
        report_result(f"{name}: ingest time relative to {label}", seconds / baseline, maximum=1.1, note=note)


def measure_reuters():
    compare_ingest_times("Reuters", get_data_path("reuters21578"), repeats=4)


def measure_disks():
    compare_ingest_times("Synthetic disks", ensure_synthetic_disks(), repeats=2)


def measure_records():
    with create_scratch_directory() as directory:
        with open(directory / "posts.jsonl", "w") as file:
            file.writelines(json.dumps(record) + "\n" for record in generate_records("20newsgroups", 100_000))
        records = generate_records("stackoverflow", 200_000)
        with open(directory / "titles.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
        compare_ingest_times("100,000 posts", directory / "posts.jsonl", repeats=2)
        compare_ingest_times("200,000 titles", directory / "titles.csv", repeats=2)


def measure_queries():
    records = generate_records("stackoverflow", 200_000)
    strings = pd.Series([record["created"] for record in records])
    with create_scratch_directory() as directory:
        collection = covey.ingest(records, directory / "collection")
        for label, function in {
            "filter by month": lambda: select_documents(collection, "created=2021-03"),
            "filter by list item": lambda: select_documents(collection, "tags=tag3"),
            "group by month": lambda: group_documents(collection, "created:month"),
            "group by month with pandas": lambda: pd.to_datetime(strings).dt.to_period("M").factorize(),
        }.items():
            report_result(f"200,000 documents, {label}: seconds", time_call(function, repeats=3)[0])


if __name__ == "__main__":
    run_benchmarks(measure_reuters, measure_disks, measure_records, measure_queries)
