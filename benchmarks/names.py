"""Automatic cluster names: the time to derive them, beside that of top terms alone, and their form."""

from dataclasses import replace

import numpy as np
from harness import ensure_collection, get_data_path, report_result, run_benchmarks, time_call

import covey
from covey.describe.descriptions import describe_clusters
from covey.describe.names import get_cluster_names


def cluster_corpus(name, source, k):
    collection = covey.Collection(ensure_collection(name, get_data_path(source)))
    return collection, covey.cluster(collection, "buckshot", k=k, name="named", force=True)


def time_uncached_names(collection, run):
    """Return the seconds to name `run` with an empty cache, in a newly opened collection."""

    def compute_names():
        for path in (collection.path / "cache").glob("names-*"):
            path.unlink()
        return get_cluster_names(covey.Collection(collection.path), run)

    return time_call(compute_names, repeats=2)[0]


def measure_speed():
    collection, run = cluster_corpus("wikipedia", "wikipedia", 128)
    report_result(
        "top terms alone, 200,000 articles, k=128, s",
        time_call(lambda: describe_clusters(collection, run), 2)[0],
    )
    report_result("names, s", time_uncached_names(collection, run), maximum=3)
    report_result("names from the cache, s", time_call(lambda: get_cluster_names(collection, run))[0])
    pair_labels = np.arange(len(collection), dtype=np.int32) // 2
    report_result(
        "names of 100,000 pairs, s", time_uncached_names(collection, replace(run, labels=pair_labels))
    )


def measure_phrases():
    _, run = cluster_corpus("reuters", "reuters21578", 60)
    has_phrase = [any(" " in phrase for phrase in name.split(", ")) for name in run.cluster_names]
    report_result("Reuters, k=60: share of names with a multiword phrase", np.mean(has_phrase), minimum=0.6)


if __name__ == "__main__":
    run_benchmarks(measure_speed, measure_phrases)
