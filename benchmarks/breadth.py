"""Every command and estimator at three sizes and on edge-case inputs, ranked by elapsed time.

A peer does the same job with the usual library. Peers that would take minutes are left out.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from hac import run_fastcluster
from harness import (
    WORK_DIRECTORY,
    ensure_collection,
    generate_embeddings,
    get_data_path,
    run_benchmarks,
    run_covey,
    run_process,
    time_call,
)
from sklearn.cluster import BisectingKMeans

import covey

RESULT_ROWS = []


def record_result(label, seconds, peak_bytes, peer_seconds=None):
    comparison = f"{peer_seconds / seconds:6.2f} times as fast as its peer" if peer_seconds else ""
    RESULT_ROWS.append((seconds, f"{label:<58}{seconds:8.2f} s{peak_bytes / 1e9:6.2f} GB {comparison}"))
    print(RESULT_ROWS[-1][1], flush=True)


def load_texts(kind, document_count):
    """Return `document_count` texts of one kind: Wikipedia articles, or "short", "long" or "copies"."""
    if kind == "short":
        return list(
            covey.Collection(
                ensure_collection("vaswani", get_data_path("retrieval/vaswani/docs.sgml"))
            ).texts(range(document_count))
        )
    wikipedia = covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia")))
    if kind == "long":
        articles = list(wikipedia.texts(range(100 * document_count)))
        return ["\n".join(articles[start::document_count]) for start in range(document_count)]
    articles = list(wikipedia.texts(range(document_count // 20 if kind == "copies" else document_count)))
    return articles * (document_count // len(articles))


def write_source(path, documents, prefix):
    path.write_text(
        "".join(
            json.dumps({"id": f"{prefix}{position}", "text": text}) + "\n"
            for position, text in enumerate(documents)
        )
    )
    return path


def time_commands(kind, document_count, cold=False):
    directory = WORK_DIRECTORY / "breadth"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    documents = load_texts(kind, document_count)
    path = directory / "c"
    k = 128 if document_count > 1000 else 16
    source = write_source(directory / "old.jsonl", documents, "")
    new_source = write_source(directory / "new.jsonl", documents[:100], "new")
    for label, *arguments in (
        ("ingest", "ingest", source, "-o", path),
        ("info", "info", path),
        ("doc", "doc", path, 7),
        ("verify", "verify", path),
        ("cluster buckshot", "cluster", "buckshot", path, "-k", k, "--name", "b"),
        ("cluster bisecting", "cluster", "bisecting", path, "-k", k),
        ("cluster hac", "cluster", "hac", path, "-k", k, "--name", "h"),
        ("cluster single-pass", "cluster", "single-pass", path, "--threshold", 0.2, "--name", "s"),
        ("hierarchy", "hierarchy", path, "s"),
        ("cut", "cut", path, "h", "-k", 8),
        ("show", "show", path, "b"),
        ("evaluate", "evaluate", path, "b"),
        ("export --text", "export", path, "b", "-o", directory / "b.db", "--text"),
        ("export a dendrogram", "export", path, "h", "-o", directory / "h.svg"),
        ("export CSV", "export", path, "b", "-o", directory / "b.csv"),
        ("import", "import", path, directory / "b.csv"),
        ("search", "search", path, "electron density"),
        ("assign", "assign", path, "b", new_source),
        ("ingest --append", "ingest", new_source, "-o", path, "--append"),
        ("update", "update", path, "b"),
    ):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if cold else {})
            record_result(
                f"{label}, {document_count:,} {kind}{', cold' * cold}",
                *run_covey(*arguments, env=environment),
            )


def load_matrix(kind, document_count):
    if kind == "dense":
        return generate_embeddings(document_count)
    if not (path := WORK_DIRECTORY / f"breadth-{kind}-{document_count}").exists():
        covey.ingest(
            (
                {"id": str(position), "text": text}
                for position, text in enumerate(load_texts(kind, document_count))
            ),
            path,
        )
    return covey.Collection(path).vectors()


def time_warm_call(function):
    """Return the minimum of two times, since the first includes page faults. A call of 20 s or more runs once."""
    first_seconds = time_call(function)[0]
    return min(first_seconds, time_call(function)[0]) if first_seconds < 20 else first_seconds


def time_estimator(expression, kind, document_count, output_path):
    X = load_matrix(kind, document_count)
    model = eval(expression)
    type(model)(**model.get_params() | ({"n_clusters": 2} if hasattr(model, "n_clusters") else {})).fit(
        X[:5000]
    )
    Path(output_path).write_text(str(time_warm_call(lambda: model.fit(X))))


def time_estimators(kind, document_count, cluster_counts):
    X = load_matrix(kind, document_count)
    output_path = WORK_DIRECTORY / "breadth-seconds"
    cases = [
        ("covey.HAC()", time_warm_call(lambda: run_fastcluster(X)) if document_count <= 20_000 else None),
        ("covey.SinglePass()", None),
    ]
    for k in cluster_counts:
        peer_seconds = time_warm_call(lambda: BisectingKMeans(k, random_state=0).fit(X))  # noqa: B023
        expressions = (
            f"covey.Buckshot({k}, preset='fast')",
            f"covey.Buckshot({k})",
            f"covey.BisectingSphericalKMeans({k})",
        )
        cases += [(expression, peer_seconds) for expression in expressions]
    for expression, peer_seconds in cases:
        script = (
            f"from breadth import *; time_estimator{(expression, kind, document_count, str(output_path))!r}"
        )
        peak_bytes = run_process(sys.executable, "-c", script, cwd=Path(__file__).parent)[1]
        record_result(
            f"{expression.removeprefix('covey.')}, {document_count:,} {kind}",
            float(output_path.read_text()),
            peak_bytes,
            peer_seconds,
        )


def measure_cold():
    time_commands("articles", 1000, cold=True)


def measure_small():
    time_commands("articles", 1000)
    time_estimators("articles", 1000, [16])


def measure_medium():
    time_commands("articles", 20_000)
    time_estimators("articles", 20_000, [2, 128, 5000])


def measure_large():
    time_commands("articles", 200_000)
    time_estimators("articles", 200_000, [2, 128])


def measure_edge_cases():
    for kind, document_count in (("short", 11_000), ("long", 1000), ("copies", 20_000)):
        time_commands(kind, document_count)
        time_estimators(kind, document_count, [128 if document_count > 1000 else 16])


def measure_dense():
    time_estimators("dense", 20_000, [2, 128])


if __name__ == "__main__":
    run_benchmarks(
        measure_cold, measure_small, measure_medium, measure_large, measure_edge_cases, measure_dense
    )
    print("\nSlowest:", *(row for _, row in sorted(RESULT_ROWS, reverse=True)[:10]), sep="\n")
