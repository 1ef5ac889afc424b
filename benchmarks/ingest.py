"""Ingest beside tantivy, and across formats, sizes and appends. Every time is a whole command."""

import csv
import json
import lzma
import shutil
import sys
from contextlib import contextmanager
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
    run_process,
)
from sklearn.metrics import normalized_mutual_info_score as nmi
from sklearn.preprocessing import normalize
from tightness import compute_tightness

import covey


@contextmanager
def create_scratch_directory():
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        yield Path(directory)


def time_tantivy(source):
    """Return the seconds that tantivy takes, with 2 threads, to index a directory of TREC SGML."""
    with create_scratch_directory() as directory:
        return run_process(sys.executable, Path(__file__).with_name("tantivy_peer.py"), source, directory)[0]


def time_ingest(source, *options, repeats=1):
    """Return the minimum seconds, and the peak bytes, of ingesting `source`."""
    results = []
    for _ in range(repeats):
        with create_scratch_directory() as directory:
            results.append(run_covey("ingest", source, "-o", directory / "collection", *options))
    return min(results)


def compile_kernels():
    time_ingest(get_data_path("retrieval/cisi/docs.sgml"))
    time_ingest(get_data_path("format-tests/ir_datasets/dummy/docs.tsv"))


def _compare_with_tantivy(name, source, target):
    compile_kernels()
    peer_seconds = time_tantivy(source)
    seconds, peak_bytes = time_ingest(source, "--threads", 2)
    report_result(
        f"{name}: times as fast as tantivy",
        peer_seconds / seconds,
        minimum=target,
        note=f"{seconds:.1f} s, {peer_seconds:.1f} s",
    )
    report_result(f"{name}: peak GB", peak_bytes / 1e9, maximum=2)


def measure_wikipedia():
    _compare_with_tantivy("Ingest of Wikipedia", get_data_path("wikipedia"), 1.5)


def measure_disks():
    _compare_with_tantivy("Ingest of the synthetic corpus", ensure_synthetic_disks(), 3)


def measure_formats():
    compile_kernels()
    wiki = covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia")))
    rows = [
        {"id": docno, "title": title, "text": text.removeprefix(title).lstrip()}
        for docno, title, text in zip(wiki.docnos, wiki.titles, wiki.texts(range(len(wiki))), strict=True)
    ]
    with create_scratch_directory() as directory:
        with open(directory / "wiki.sgml", "wb") as file:
            file.writelines(
                lzma.decompress(path.read_bytes()) for path in sorted(get_data_path("wikipedia").glob("*.xz"))
            )
        with open(directory / "wiki.jsonl", "w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        with open(directory / "wiki.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, ["id", "title", "text"])
            writer.writeheader()
            writer.writerows(rows)
        sgml_seconds = time_ingest(directory / "wiki.sgml", repeats=2)[0]
        for suffix in ("jsonl", "csv"):
            seconds = time_ingest(directory / f"wiki.{suffix}", repeats=2)[0]
            report_result(
                f"{suffix}: share of the SGML rate",
                sgml_seconds / seconds,
                minimum=2 / 3,
                note=f"{seconds:.1f} s, {sgml_seconds:.1f} s",
            )


def measure_one_file():
    compile_kernels()
    files = sorted(
        path
        for path in ensure_synthetic_disks().rglob("*")
        if path.is_file() and path.stat().st_size > 10_000
    )
    with create_scratch_directory() as directory:
        for name, paths in (("all", files), ("tenth", files[::10])):
            with open(directory / name, "wb") as file:
                file.writelines(path.read_bytes() for path in paths)
        whole_seconds, peak_bytes = time_ingest(directory / "all")
        tenth_seconds, _ = time_ingest(directory / "tenth")
        _, many_files_bytes = time_ingest(ensure_synthetic_disks())
    report_result(
        "One 2 GB file: memory against many small ones",
        peak_bytes / many_files_bytes,
        note=f"{peak_bytes / 1e9:.2f} GB, {many_files_bytes / 1e9:.2f} GB",
    )
    report_result(
        "Ten times the input: times as long",
        whole_seconds / tenth_seconds,
        maximum=11,
        note=f"{whole_seconds:.1f} s, {tenth_seconds:.1f} s",
    )


def measure_append():
    compile_kernels()
    with create_scratch_directory() as directory:
        articles = lzma.decompress(get_data_path("wikipedia/wiki00.sgml.xz").read_bytes()).split(b"</DOC>")[
            :1000
        ]
        (directory / "new.sgml").write_bytes(b"</DOC>".join([*articles, b""]).replace(b"WIKI-", b"NEW-"))
        copy_path = shutil.copytree(
            ensure_collection("wikipedia", get_data_path("wikipedia")), directory / "grown"
        )
        seconds, _ = run_covey("ingest", directory / "new.sgml", "-o", copy_path, "--append")
    report_result("Append of 1,000 documents to 200,000: seconds", seconds)


def _apply_weighting(counts, tf, power, min_df):
    df = np.maximum(np.bincount(counts.indices, minlength=counts.shape[1]), 1)
    vectors = counts.astype(float)
    vectors.data = (
        tf(vectors.data) * (np.log((counts.shape[0] + 1) / df) ** power * (df >= min_df))[counts.indices]
    )
    vectors.eliminate_zeros()
    return normalize(vectors).astype(np.float32)


def measure_weightings():
    """Compare forms of tf-idf. Every partition's tightness is taken on the same, textbook vectors."""
    datasets = {}
    for path in [
        *sorted(get_data_path("labelled").glob("*.mat.gz")),
        get_data_path("labelled/20newsgroups.jsonl.xz"),
    ]:
        labelled = covey.Collection(ensure_collection(path.name.partition(".")[0], path))
        datasets[path.name] = labelled.counts(), labelled.labels
    tfs = {"1 + ln tf": lambda tf: 1 + np.log(tf), "ln(1 + tf)": np.log1p}
    forms = [("1 + ln tf", 1, min_df) for min_df in (1, 2, 3)] + [
        ("ln(1 + tf)", power, 2) for power in (1, 1.5, 2)
    ]
    for tf, power, min_df in forms:
        scores = []
        for counts, classes in datasets.values():
            vectors = _apply_weighting(counts, tfs[tf], power, min_df)
            textbook = _apply_weighting(counts, tfs["1 + ln tf"], 1, 2)
            runs = [
                covey.Buckshot(len(set(classes)), random_state=seed).fit(vectors).labels_ for seed in range(3)
            ]
            scores.append(
                np.mean(
                    [
                        (nmi(classes, labels), compute_tightness(textbook[labels >= 0], labels[labels >= 0]))
                        for labels in runs
                    ],
                    axis=0,
                )
            )
        mean, mean_tightness = np.mean(scores[:-1], axis=0)
        note = f"tightness {mean_tightness:.4f}; 20 Newsgroups NMI {scores[-1][0]:.3f}"
        report_result(f"{tf}, idf^{power}, df >= {min_df}: mean NMI of the ten sets", mean, note=note)


if __name__ == "__main__":
    run_benchmarks(
        measure_wikipedia,
        measure_disks,
        measure_formats,
        measure_one_file,
        measure_append,
        measure_weightings,
    )
