"""Nested levels without k, beside flat runs that are given the true k or the finest level's k."""

import numpy as np
from harness import ensure_collection, get_data_path, report_result, run_benchmarks, time_call
from sklearn.metrics import adjusted_mutual_info_score

import covey

RAW_TEXT_SETS = ("20newsgroups", "bbc", "stackoverflow", "search-snippets", "thucnews-titles")


def open_labelled_set(name):
    return covey.Collection(ensure_collection(name, get_data_path(f"labelled/{name}.jsonl.xz")))


def measure_agreement():
    scores = []
    for name in RAW_TEXT_SETS:
        collection = open_labelled_set(name)
        classes = np.unique(collection.labels, return_inverse=True)[1]
        flat_run = covey.cluster(collection, k=classes.max() + 1, save=False)
        run = covey.cluster(collection, save=False)
        level_scores = [adjusted_mutual_info_score(classes, labels) for labels in run.level_labels]
        flat_score = adjusted_mutual_info_score(classes, flat_run.labels)
        scores.append((flat_score, max(level_scores), level_scores[run.level]))
        note = "levels: " + ", ".join(f"{score:.3f}" for score in level_scores)
        report_result(f"  {name}: AMI at the true k={flat_run.k}", flat_score, note=note)
    flat_mean, best_mean, default_mean = np.mean(scores, axis=0)
    report_result("best level: fraction of the mean AMI at the true k", best_mean / flat_mean, minimum=0.92)
    report_result("default level: the same", default_mean / flat_mean, minimum=0.85)


def compare_time(collection):
    """Report the time of the default levels, relative to a flat run at their finest k."""
    covey.cluster(collection, within=range(2000), save=False)  # Loads the kernels.
    level_seconds, run = time_call(lambda: covey.cluster(collection, save=False))
    flat_seconds, _ = time_call(lambda: covey.cluster(collection, k=run.settings["k"][-1], save=False))
    report_result(
        f"{collection.path.name}: times a flat run at k={run.settings['k'][-1]}",
        level_seconds / flat_seconds,
        maximum=2,
        note=f"{level_seconds:.2f} s, {flat_seconds:.2f} s",
    )


def measure_time():
    for name in RAW_TEXT_SETS:
        compare_time(open_labelled_set(name))


def measure_wikipedia_time():
    compare_time(covey.Collection(ensure_collection("wikipedia", get_data_path("wikipedia"))))


if __name__ == "__main__":
    run_benchmarks(measure_agreement, measure_time, measure_wikipedia_time)
