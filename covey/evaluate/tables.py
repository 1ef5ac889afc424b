"""Conversion of a `covey.evaluate` result into tables of formatted cells."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from covey.evaluate.significance import TestResult
from covey.formats.table_rendering import Table

# Each of these maps a key of the result to its column header.
_SIZE_HEADERS = {
    "clustered": "clustered",
    "empty": "empty",
    "not_covered": "not covered",
    "balance": "balance",
    "largest_share": "largest",
    "singletons": "singletons",
}
_INTERNAL_HEADERS = {
    "k": "k",
    "internal_cosine": "cosine",
    "cluster_mean_cosine": "by cluster",
    "leave_one_out_cosine": "leave-one-out",
    "isim": "ISim",
    "esim": "ESim",
}
_CLASS_HEADERS = {
    "labelled": "labelled",
    "nmi": "NMI",
    "ari": "ARI",
    "purity": "purity",
    "entropy": "entropy",
    "f_measure": "F-measure",
}
SIGNIFICANCE_LEGEND = "* is p < 0.05 and ** is p < 0.01, after Holm's correction."


def format_number(value: float | None, float_format: str = ".4f") -> str:
    """Format a float with `float_format`, an integer with thousands separators, and None as "-"."""
    return "-" if value is None else format(value, "," if isinstance(value, int) else float_format)


def format_mean_and_sd(values: Sequence[float | None]) -> list[str]:
    """Return two cells: the mean and the sample standard deviation of the `values` that are not None."""
    sample = [value for value in values if value is not None]
    return [
        format_number(fmean(sample) if sample else None),
        format_number(stdev(sample) if len(sample) > 1 else None),
    ]


def _format_statistics(test: TestResult) -> list[str]:
    """Return the cells for the confidence interval, the effect size, t and p."""
    if not test["comparable"]:
        return ["-", "-", "-", f"not comparable: {test['reason']}"]
    p_value = test["p_holm"]
    text = "<0.0001" if p_value is not None and p_value < 0.0001 else format_number(p_value)
    return [
        format_number(None if test["p"] is None else test["ci_high"] - test["mean_difference"]),
        format_number(test["effect_size"], "+.2f"),
        format_number(test["t"], ".1f"),
        f"{text} {test['mark']}".strip(),
    ]


def _build_metric_table(title: str, runs: dict[str, Any], headers: dict[str, str], note: str = "") -> Table:
    """Return a table with one row per run, and one column per key of `headers`."""
    rows = [[name, *(format_number(metrics.get(key)) for key in headers)] for name, metrics in runs.items()]
    return Table(title, ["run", *(f">{header}" for header in headers.values())], rows, note)


def _build_test_table(title: str, tests: Sequence[TestResult], note: str) -> Table:
    columns = ["run", "baseline", ">difference", ">± (95%)", ">effect", ">t", "p (Holm)"]
    rows = [
        [
            test["run"],
            test["baseline"],
            format_number(test["mean_difference"], "+.4f"),
            *_format_statistics(test),
        ]
        for test in tests
    ]
    return Table(title, columns, rows, f"{SIGNIFICANCE_LEGEND} {note}")


def _build_seed_tables(result: dict[str, Any]) -> list[Table]:
    samples_by_run = {name: metrics["seeds"] for name, metrics in result["runs"].items()}
    metric_keys = [key for key in next(iter(samples_by_run.values())) if key != "seed"]
    columns = ["run", ">seeds"]
    for key in metric_keys:
        columns += [f">{(_INTERNAL_HEADERS | _CLASS_HEADERS)[key]}", ">sd"]
    rows = []
    for name, samples in samples_by_run.items():
        cells = [cell for key in metric_keys for cell in format_mean_and_sd(samples[key])]
        rows.append([name, str(len(samples["seed"])), *cells])
    note = ""
    if any(len(samples["seed"]) == 1 for samples in samples_by_run.values()):
        note = "A run with one seed is deterministic, derived or imported, and is treated as a constant."
    return [
        Table("Means across seeds", columns, rows, note),
        _build_test_table(
            "Methods: Welch's t-test across seeds", result["seed_comparisons"], "This compares the methods."
        ),
    ]


def _build_hypothesis_tables(result: dict[str, Any]) -> list[Table]:
    test = result["neighbour_test"]
    recall_headers = {
        key: key.replace("documents", "all").replace("_in_best_", " ")
        for key in next(iter(result["runs"].values()))
        if "_in_best_" in key
    } | {"aurec": "AUReC"}
    recall_note = (
        "AUReC is the area under the curve of recall against the fraction of clusters searched, best first. "
        "It increases with k, so compare it only at equal k."
    )
    recall_title = f"Shares of documents in a topic's best 1, 3 and 5 clusters; {test['topics']} topics"
    neighbour_row = [
        *(f"{fraction:.1%}" for fraction in test["shares"]),
        format_number(test["mean"]),
        format_number(test["by_chance"]),
    ]
    return [
        _build_metric_table(recall_title, result["runs"], recall_headers, recall_note),
        Table(
            f"Nearest-neighbour test: relevant among a relevant document's {test['neighbours']} nearest",
            [*(f">{count}" for count in range(len(test["shares"]))), ">mean", ">by chance"],
            [neighbour_row],
        ),
    ]


def _build_cluster_table(run_name: str, clusters: Sequence[dict[str, Any]]) -> Table:
    rows = [[format_number(value) for value in cluster.values()] for cluster in clusters]
    return Table(f"Clusters of {run_name}", [">cluster", ">size", ">tightness", ">ISim", ">ESim"], rows)


def build_evaluation_tables(result: dict[str, Any], per_cluster: bool = False) -> list[Table]:
    """Return the non-empty tables for `result`. `per_cluster` adds a table of clusters for each run."""
    runs = result["runs"]
    space = result["space"]
    vector_kind = {"terms": space["weighting"], "embeddings": "embedding", "hybrid": "hybrid"}[
        space["representation"]
    ]
    tightness_title = f"Tightness, on {vector_kind} vectors"
    tightness_note = "The cosine is the internal cosine: the mean cosine of a document with its centroid."
    if rescored_names := [name for name, metrics in runs.items() if metrics["rescored"]]:
        tightness_note += f" Fitted on other vectors, and rescored on these: {', '.join(rescored_names)}."
    tables = [
        _build_metric_table(tightness_title, runs, _INTERNAL_HEADERS, tightness_note),
        _build_metric_table("Sizes", runs, _SIZE_HEADERS),
    ]
    if any("labelled" in metrics for metrics in runs.values()):
        tables.append(_build_metric_table("Agreement with the labels", runs, _CLASS_HEADERS))
    test_note = (
        "This compares these particular clusterings, not their methods, which need several seeds. Documents "
        "that share a centroid are not independent, and over many of them any difference is significant, "
        "so judge it by the effect size."
    )
    test_title = "Internal cosine: paired t-test over documents"
    tables.append(_build_test_table(test_title, result["comparisons"], test_note))
    if "seed_comparisons" in result:
        tables += _build_seed_tables(result)
    if "neighbour_test" in result:
        tables += _build_hypothesis_tables(result)
    if per_cluster:
        tables += [_build_cluster_table(name, metrics["clusters"]) for name, metrics in runs.items()]
    return [table for table in tables if table.rows]
