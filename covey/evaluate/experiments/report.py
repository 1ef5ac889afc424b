"""The sections of an experiment's report, and its HTML: one page without scripts or external resources."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from covey.evaluate.experiments.paper_tables import build_score_table
from covey.evaluate.experiments.plots import METRIC_LABELS, Plot, render_plot
from covey.evaluate.experiments.trials import (
    BUCKSHOT_METHODS,
    HAC_METHODS,
    SINGLE_PASS_METHODS,
    Record,
    filter_by_most_workers,
    filter_records,
    format_workers,
    get_distinct_values,
    select_timing_sweep,
)
from covey.evaluate.tables import SIGNIFICANCE_LEGEND, format_mean_and_sd, format_number
from covey.formats.table_rendering import Table

_METHOD_LABELS = {
    "bisecting": "bisecting k-means",
    "refined": "bisecting, refined",
    "paper": "Buckshot, paper",
    "fast": "Buckshot, fast",
    "tight": "Buckshot, tight",
    "hac-cathey": "HAC, cathey",
    "hac-average": "HAC, average",
}


class Section(NamedTuple):
    """One section of templates/report.html. `paper_tables` replace `tables` in LaTeX and Markdown."""

    heading: str
    introduction: str
    plots: list[Plot]
    tables: list[Table]
    paper_tables: list[Table]


def build_claims_table(results: dict[str, Any]) -> Table:
    """Return the table of the papers' claims, with the verdicts in `results`."""
    rows = [[claim["claim"], claim["verdict"], claim["evidence"]] for claim in results["claims"]]
    note = f"Differences are in internal cosine. {SIGNIFICANCE_LEGEND}"
    return Table("The papers' claims on this collection", ["claim", "verdict", "evidence"], rows, note)


def _build_metric_table(series: dict[str, list[Record]], k_values: Sequence[int], key: str) -> Table:
    """Return the mean and standard deviation of the metric `key`, by k and method."""
    rows = []
    for k in k_values:
        row = [str(k)]
        for trials in series.values():
            mean, standard_deviation = format_mean_and_sd(
                [trial[key] for trial in filter_records(trials, k=k)]
            )
            row.append(mean if standard_deviation == "-" else f"{mean} ± {standard_deviation}")
        rows.append(row)
    columns = [f">{header}" for header in ("k", *series)]
    return Table(f"Mean {METRIC_LABELS[key]} ± sd across seeds", columns, rows)


def _build_comparison_table(comparisons: Sequence[Record]) -> Table:
    document_columns = [">difference", ">effect size", ">t", ""]
    seed_columns = [">difference of means", ">t", ""]
    rows = [
        [
            _METHOD_LABELS[comparison["method"]],
            _METHOD_LABELS[comparison["baseline"]],
            str(comparison["k"]),
            format_number(comparison["documents"]["mean_difference"], "+.4f"),
            format_number(comparison["documents"]["effect_size"], "+.2f"),
            format_number(comparison["documents"]["t"], ".1f"),
            comparison["documents"]["mark"],
            format_number(comparison["seeds"]["mean_difference"], "+.4f"),
            format_number(comparison["seeds"]["t"], ".1f"),
            comparison["seeds"]["mark"],
        ]
        for comparison in comparisons
    ]
    note = (
        "The paper's paired test compares two particular clusterings, here the first seed's, and its "
        f"documents are not independent. Welch's test across seeds compares the methods. {SIGNIFICANCE_LEGEND}"
    )
    columns = ["method", "baseline", ">k", *document_columns, *seed_columns]
    return Table("Tests over documents (left) and across seeds (right)", columns, rows, note)


def _build_tightness_section(
    heading: str, results: dict[str, Any], part: str, methods: Sequence[str]
) -> Section | None:
    trials = filter_records(results["trials"], part=part)
    if not trials:
        return None
    series = {_METHOD_LABELS[method]: filter_records(trials, method=method) for method in methods}
    metric_keys = [key for key in METRIC_LABELS if trials[0].get(key) is not None]
    introduction = (
        f"{trials[0]['documents']:,} documents; seeds: {len(get_distinct_values(trials, 'seed'))}. "
        "Internal cosine increases with k on any data. To choose k, look for where the leave-one-out "
        "cosine levels off."
    )
    plots = [
        render_plot(f"{part}-{key}", f"Mean {METRIC_LABELS[key]}", series, x_key="k", y_key=key)
        for key in metric_keys
    ]
    tables = [_build_metric_table(series, get_distinct_values(trials, "k"), key) for key in metric_keys]
    comparisons = filter_records(results["comparisons"], part=part)
    tables.append(_build_comparison_table(comparisons))
    paper_tables = [
        build_score_table(results["collection"]["name"], trials, comparisons, methods, key)
        for key in metric_keys
    ]
    return Section(heading, introduction, plots, tables, paper_tables)


def _group_by_workers(trials: list[Record]) -> dict[str, list[Record]]:
    groups = (filter_records(trials, workers=count) for count in get_distinct_values(trials, "workers"))
    return {format_workers(group[0]): group for group in groups}


def _describe_oversubscription(trials: list[Record]) -> str:
    """Return a sentence that says from which worker count the cores limited the wall time, or ""."""
    if oversubscribed_trials := filter_records(trials, oversubscribed=True):
        first_trial = min(oversubscribed_trials, key=lambda trial: trial["workers"])
        return f"From {format_workers(first_trial)} on, workers outnumber cores, which limits the speed-up."
    return ""


def _build_compute_tables(title: str, trials: list[Record], variables: Sequence[str]) -> list[Table]:
    """Return the table of compute speed-ups, with a row for each value of `variables`, or none for threads."""
    if trials[0]["worker_type"] != "rank":
        return []
    first_label, *other_labels = _group_by_workers(trials)
    rows = []
    for values in sorted({tuple(trial[variable] for variable in variables) for trial in trials}):
        row_trials = filter_records(trials, **dict(zip(variables, values, strict=True)))
        first_compute = row_trials[0]["compute"]
        rows.append(
            [
                *(f"{value:,}" if isinstance(value, int) else str(value) for value in values),
                format_number(first_compute, ".3f"),
                *(f"{first_compute / trial['compute']:.2f}" for trial in row_trials[1:]),
                f"{row_trials[-1]['sent_bytes'] / 1e6:,.1f}",
            ]
        )
    headers = (*variables, f"seconds on {first_label}", *other_labels, "MB sent")
    note = (
        f"Processor time of the busiest rank on {first_label}, divided by that on each rank count. It omits "
        "messages and waits for them, so wall time with a core for each rank gains less. MB sent is the "
        "total at the highest rank count."
    )
    return [Table(f"{title}: compute speed-up", [f">{header}" for header in headers], rows, note)]


def _format_timing_cells(trials: list[Record]) -> list[str]:
    """Return the seconds of `trials`, which are in ascending order of workers, and the overall speed-up."""
    speedup = trials[0]["seconds"] / trials[-1]["seconds"]
    return [*(format_number(trial["seconds"], ".3f") for trial in trials), f"{speedup:.2f}"]


def _build_timing_table(title: str, trials: list[Record], variable: str) -> Table:
    phases = list(trials[0]["phases"])
    rows = []
    for value in get_distinct_values(trials, variable):
        row_trials = filter_records(trials, **{variable: value})
        phase_cells = [format_number(row_trials[-1]["phases"].get(phase), ".3f") for phase in phases]
        rows.append([format_number(value), *_format_timing_cells(row_trials), *phase_cells])
    columns = [f">{header}" for header in (variable, *_group_by_workers(trials), "speed-up", *phases)]
    note = f"Phase times are for {format_workers(trials[-1])}. {_describe_oversubscription(trials)}"
    return Table(f"{title}: seconds", columns, rows, note.rstrip())


def _build_timing_section(
    heading: str, records: list[Record], sweeps: Sequence[tuple[str, str]]
) -> Section | None:
    """Return a section with a plot and a table for each (method, variable) in `sweeps` that was run."""
    plots = []
    tables = []
    for method, variable in sweeps:
        if trials := select_timing_sweep(records, method, variable):
            constant = f"{trials[0]['documents']:,} documents" if variable == "k" else f"k={trials[0]['k']}"
            title = f"{_METHOD_LABELS[method]}, {constant}"
            plots.append(
                render_plot(
                    f"time-{method}-{variable}",
                    title,
                    _group_by_workers(trials),
                    x_key=variable,
                    y_key="seconds",
                )
            )
            tables.append(_build_timing_table(title, trials, variable))
            tables += _build_compute_tables(title, trials, [variable])
    return Section(heading, "", plots, tables, tables) if plots else None


def _build_single_pass_section(records: list[Record]) -> Section | None:
    trials = filter_records(records, part="single-pass", seed=0)
    if not trials:
        return None
    max_worker_trials = filter_by_most_workers(trials)
    series = {order: filter_records(max_worker_trials, method=order) for order in SINGLE_PASS_METHODS}
    rows = []
    for order in SINGLE_PASS_METHODS:
        for threshold in get_distinct_values(trials, "threshold"):
            row_trials = filter_records(trials, method=order, threshold=threshold)
            size_cells = [
                format_number(row_trials[0][key], ".2f") for key in ("clusters", "size_mean", "size_sd")
            ]
            rows.append([order, str(threshold), *size_cells, *_format_timing_cells(row_trials)])
    headers = ("threshold", "clusters", "mean size", "sd of size", *_group_by_workers(trials), "speed-up")
    columns = ["order", *(f">{header}" for header in headers)]
    tables = [
        Table("Single-pass: clusters and seconds", columns, rows, _describe_oversubscription(trials)),
        *_build_compute_tables("Single-pass", trials, ["method", "threshold"]),
    ]
    return Section(
        heading="Single-pass (Ruocco and Frieder)",
        introduction=f"{trials[0]['documents']:,} documents, raw counts, first fit.",
        plots=[
            render_plot(
                "single-pass-clusters", "Number of clusters", series, x_key="threshold", y_key="clusters"
            ),
            render_plot(
                "single-pass-time",
                f"Time on {format_workers(max_worker_trials[0])}",
                series,
                x_key="threshold",
                y_key="seconds",
            ),
        ],
        tables=tables,
        paper_tables=tables,
    )


def build_sections(results: dict[str, Any]) -> list[Section]:
    """Return a section for each part that a result of `covey.experiment` includes."""
    records = results["trials"]
    sections = [
        _build_tightness_section("Tightness of Buckshot (Table 8)", results, "buckshot", BUCKSHOT_METHODS),
        _build_tightness_section(
            "Tightness of HAC, with the textbook cut (Table 4)", results, "hac", ("bisecting", *HAC_METHODS)
        ),
        _build_timing_section(
            "Time of HAC (Tables 1 to 3)", records, [(method, "documents") for method in HAC_METHODS]
        ),
        _build_timing_section(
            "Time of Buckshot (Tables 5 to 7)", records, [("paper", "k"), ("paper", "documents")]
        ),
        _build_single_pass_section(records),
    ]
    return [section for section in sections if section is not None]


def render_report(results: dict[str, Any], sections: list[Section]) -> str:
    """Return the HTML page for a result of `covey.experiment`, and its `sections`."""
    environment = Environment(
        loader=PackageLoader("covey.evaluate.experiments"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html").render(
        results=results,
        claims_table=build_claims_table(results),
        sections=sections,
    )
