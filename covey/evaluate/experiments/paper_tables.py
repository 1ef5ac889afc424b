"""Tables for a paper: a row for each k, a column for each method, and significance marks."""

from collections.abc import Sequence
from statistics import fmean

from covey.evaluate.experiments.findings import select_test
from covey.evaluate.experiments.plots import METRIC_LABELS
from covey.evaluate.experiments.trials import Record, filter_records, get_distinct_values
from covey.evaluate.significance import apply_holm_correction, run_welch_t_test
from covey.evaluate.tables import SIGNIFICANCE_LEGEND, format_number
from covey.formats.table_rendering import Score, Table

_BASELINE = "bisecting"
# The headers are short enough for the table to fit the text width of a one-column article.
_HEADERS = {
    "bisecting": "Bisecting",
    "refined": "Refined",
    "paper": "Buckshot",
    "fast": "Fast",
    "tight": "Tight",
    "hac-cathey": "HAC, Cathey",
    "hac-average": "HAC, average",
}
_BUCKSHOT_LEGEND = (
    "Refined is bisecting k-means followed by local search. Buckshot is the published algorithm, "
    "and Fast and Tight add local search to it. "
)


def build_score_table(
    collection_name: str,
    trials: Sequence[Record],
    comparisons: Sequence[Record],
    methods: Sequence[str],
    key: str,
) -> Table:
    """Return the mean of the metric `key`, marked where a method differs significantly from bisecting k-means.

    The marks for the internal cosine are those of `comparisons`. Other metrics are tested across seeds.
    """
    k_values = get_distinct_values(trials, "k")
    seed_count = len(get_distinct_values(trials, "seed"))
    samples = {
        (k, method): [
            trial[key] for trial in filter_records(trials, k=k, method=method) if trial[key] is not None
        ]
        for k in k_values
        for method in methods
    }
    if key == "internal_cosine":
        tests = {
            (comparison["k"], comparison["method"]): select_test(comparison)
            for comparison in filter_records(comparisons, baseline=_BASELINE)
        }
    else:
        tests = {
            (k, method): run_welch_t_test(sample, samples[k, _BASELINE])
            for (k, method), sample in samples.items()
            if method != _BASELINE and sample and samples[k, _BASELINE]
        }
        apply_holm_correction(list(tests.values()))
    rows = []
    for k in k_values:
        means = {method: round(fmean(samples[k, method]), 4) for method in methods if samples[k, method]}
        scores = {
            method: Score(
                format_number(mean), tests.get((k, method), {}).get("mark", ""), mean == max(means.values())
            )
            for method, mean in means.items()
        }
        rows.append([format_number(k), *(scores.get(method, "-") for method in methods)])
    title = f"Mean {METRIC_LABELS[key]} on {collection_name} ({trials[0]['documents']:,} documents)"
    note = f"{_BUCKSHOT_LEGEND if 'paper' in methods else ''}The best in each row is bold."
    if seed_count > 1 or key == "internal_cosine":
        test_name = (
            f"Welch's t-test over {seed_count} seeds" if seed_count > 1 else "paired t-test over documents"
        )
        note += f" Marks show a difference from bisecting k-means ({test_name}): {SIGNIFICANCE_LEGEND}"
    return Table(title, [">k", *(f">{_HEADERS[method]}" for method in methods)], rows, note)
