"""The cluster model at scale: recall, effectiveness and speed of the approximate graph, and of an append."""

import shutil

import numpy as np
from harness import (
    WORK_DIRECTORY,
    ensure_collection,
    ensure_synthetic_disks,
    get_data_path,
    report_result,
    run_benchmarks,
    run_covey,
    time_call,
)
from search import JUDGED_COLLECTIONS, evaluate_search

import covey
from covey.kernels.knn import build_knn_graph
from covey.runtime.context import ExecutionContext
from covey.search.neighbour_graph import NEIGHBOUR_COUNT, WEIGHTING, load_neighbour_graph
from covey.search.postings import load_postings

SAMPLE_SIZE = 500
APPENDED_FRACTION = 0.01


def open_without_cache(path):
    shutil.rmtree(path / "cache", ignore_errors=True)
    return covey.Collection(path)


def load_index_and_graph(collection):
    load_postings(collection)
    return load_neighbour_graph(collection, ExecutionContext(), "approximate")


def compute_recall(collection, ids, cosines):
    """Return the percentage of a sample's exact neighbours in the graph. A tie with the last one counts."""
    sample = np.random.default_rng(0).choice(len(collection), SAMPLE_SIZE, replace=False)
    vectors = collection.vectors(WEIGHTING)
    exact_ids, exact_cosines = build_knn_graph(vectors, NEIGHBOUR_COUNT, ExecutionContext(), sample)
    is_exact = (ids[sample] >= 0) & (cosines[sample] >= exact_cosines[:, -1:] - 1e-6)
    return 100 * is_exact.sum() / (exact_ids >= 0).sum()


def measure_recall():
    collection = open_without_cache(ensure_collection("wikipedia", get_data_path("wikipedia")))
    seconds, graph = time_call(lambda: load_index_and_graph(collection))
    recall = compute_recall(collection, *graph)
    report_result(
        "wikipedia: % of the exact neighbours", recall, minimum=90, note=f"built in {seconds:.1f} s"
    )


def measure_effectiveness():
    for name in JUDGED_COLLECTIONS:
        exact_gain, approximate_gain = (
            evaluate_search(name, model="clusters", graph=graph, measures="MAP")["against_bm25"]["MAP"][
                "gain"
            ]
            for graph in ("exact", "approximate")
        )
        report_result(
            f"{name}: % of the exact graph's gain in MAP",
            100 * approximate_gain / exact_gain,
            minimum=95,
            note=f"{approximate_gain:.1%} against {exact_gain:.1%}",
        )


def measure_disks():
    path = WORK_DIRECTORY / "graph-disks"
    ingest_seconds, _ = run_covey("ingest", ensure_synthetic_disks(), "-o", path, "--force")
    collection = open_without_cache(path)
    load_postings(collection)
    seconds, graph = time_call(lambda: load_index_and_graph(collection))
    note = f"{seconds:.1f} s against {ingest_seconds:.1f} s; recall {compute_recall(collection, *graph):.1f}%"
    report_result("disks: graph time as a multiple of ingest", seconds / ingest_seconds, maximum=3, note=note)


def measure_append():
    path = WORK_DIRECTORY / "graph-append"
    shutil.rmtree(path, ignore_errors=True)
    shutil.copytree(ensure_collection("wikipedia", get_data_path("wikipedia")), path)
    collection = open_without_cache(path)
    rebuild_seconds, _ = time_call(lambda: load_index_and_graph(collection))
    texts = collection.texts(range(0, len(collection), round(1 / APPENDED_FRACTION)))
    documents = [{"id": f"appended-{index}", "text": text} for index, text in enumerate(texts)]
    collection = covey.ingest(documents, path, append=True)
    seconds, _ = time_call(lambda: load_index_and_graph(collection))
    report_result(
        f"wikipedia + {APPENDED_FRACTION:.0%}: update as a fraction of a rebuild",
        seconds / rebuild_seconds,
        maximum=0.2,
        note=f"{seconds:.1f} s against {rebuild_seconds:.1f} s",
    )


if __name__ == "__main__":
    run_benchmarks(measure_recall, measure_effectiveness, measure_disks, measure_append)
