"""The curve of a selective search: effectiveness against postings read, as more clusters are searched."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from covey.errors import InputError, format_option
from covey.runtime.atomic_files import write_atomically
from covey.runtime.output_paths import check_output_file
from covey.search.searcher import Ranking

_OVERLAP_DEPTH = 10
_PLOT_SUFFIXES = (".pdf", ".svg", ".png")
_MAX_PLOT_COLUMNS = 3


def parse_top_clusters(top_clusters: int | str | Sequence[int] | None) -> list[int]:
    """Return the distinct values of an integer, a sequence or a string such as "1,2,4", ascending."""
    if top_clusters is None:
        return []
    is_sequence = isinstance(top_clusters, Iterable) and not isinstance(top_clusters, str)
    text = ",".join(map(str, np.ravel(top_clusters))) if is_sequence else str(top_clusters)
    try:
        return sorted(set(map(int, text.split(","))))
    except ValueError:
        raise InputError(
            f"{format_option('top_clusters')} cannot be {text!r}. Pass an integer, or several such as 1,2,4,8."
        ) from None


def _compute_overlap(ranking: Ranking, exhaustive_ranking: Ranking) -> float:
    """Return the fraction of the top hits of `exhaustive_ranking` that are top hits of `ranking`."""
    expected = exhaustive_ranking.documents[:, :_OVERLAP_DEPTH]
    is_retrieved = (expected[:, :, None] == ranking.documents[:, None, :_OVERLAP_DEPTH]).any(axis=2)
    return float(is_retrieved[expected >= 0].mean()) if (expected >= 0).any() else 1.0


def build_curve(
    cluster_counts: Sequence[int],
    rankings: Sequence[Ranking],
    evaluations: Sequence[dict[str, Any]] | None,
    exhaustive_ranking: Ranking | None,
) -> list[dict[str, Any]]:
    """Return a point per cluster count. Without `evaluations`, the measure is overlap with `exhaustive_ranking`."""
    curve = []
    for index, (cluster_count, ranking) in enumerate(zip(cluster_counts, rankings, strict=True)):
        point: dict[str, Any] = {
            "top_clusters": cluster_count,
            "postings_read": ranking.postings_read,
            "postings_share": ranking.postings_share,
        }
        if evaluations:
            point |= {key: evaluations[index][key] for key in ("measures", "against_bm25")}
        elif exhaustive_ranking:
            depth = min(_OVERLAP_DEPTH, ranking.documents.shape[1])
            point["measures"] = {f"Overlap@{depth}": _compute_overlap(ranking, exhaustive_ranking)}
        curve.append(point)
    return curve


def check_plot_output(path: Path, *, has_curve: bool, overwrite: bool) -> None:
    """Raise `InputError` unless there is a curve, and its plot can be written to `path`."""
    if not has_curve:
        raise InputError(
            f"{format_option('plot')} requires several values as {format_option('top_clusters')}, such as 1,2,4,8."
        )
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(f"{path}: not a plot format. Use one of the suffixes {', '.join(_PLOT_SUFFIXES)}.")
    if path.is_file() and not overwrite:
        raise InputError(
            f"{path}: exists already. Pass another {format_option('plot')}, or {format_option('force', True)}."
        )
    check_output_file(path, overwrite=True)


def write_curve_plot(curve: Sequence[dict[str, Any]], path: Path) -> None:
    """Draw a panel per measure. Each point is labelled with its cluster count, and any baseline is dashed."""
    names = list(curve[0]["measures"])
    column_count = min(len(names), _MAX_PLOT_COLUMNS)
    row_count = math.ceil(len(names) / column_count)
    figure = Figure(figsize=(3.6 * column_count, 2.9 * row_count), layout="constrained")
    percentages = [100 * point["postings_share"] for point in curve]
    for panel, name in enumerate(names, 1):
        axes = figure.add_subplot(row_count, column_count, panel)
        values = [point["measures"][name] for point in curve]
        axes.plot(percentages, values, marker="o", markersize=4, label="Selective, by clusters searched")
        for point, position in zip(curve, zip(percentages, values, strict=True), strict=True):
            axes.annotate(
                str(point["top_clusters"]), position, (4, -10), textcoords="offset points", fontsize=8
            )
        if comparison := curve[0].get("against_bm25"):
            axes.axhline(comparison[name]["bm25"], color="grey", linestyle="--", label="Exhaustive BM25")
        axes.margins(0.1)
        axes.set(xlabel="Postings read (%)", ylabel=name, xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if panel == 1:
            axes.legend(fontsize=8, frameon=False, loc="lower right")
    with write_atomically(path) as temp_path:
        figure.savefig(temp_path, format=path.suffix.lower().removeprefix("."), dpi=130)
