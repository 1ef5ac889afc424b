"""The terminal layout of a result of `covey.show`."""

import shutil
from itertools import accumulate
from typing import Any

from rich.cells import cell_len, set_cell_size

from covey.cli import shared
from covey.describe.overview_tables import (
    build_document_table,
    build_finding_tables,
    build_outline_table,
    format_group_counts,
)
from covey.formats.table_rendering import Table, format_cell, render_terminal
from covey.runtime.console import log_message

_MIN_WIDTH = 80
_MAX_WIDTH = 120
_SUMMARY_KEY_WIDTH = 12
_METRIC_HEADERS = {"tightness": "tightness", "isim": " ISim", "esim": " ESim"}


def _get_width() -> int:
    return min(max(shutil.get_terminal_size(fallback=(100, 24)).columns, _MIN_WIDTH), _MAX_WIDTH)


def _truncate_text(text: str, max_width: int) -> str:
    """Return `text` as one line of at most `max_width` terminal cells."""
    line = format_cell(text)
    return (
        line if cell_len(line) <= max_width else set_cell_size(line, max(max_width - 3, 0)).rstrip() + "..."
    )


def _wrap_items(items: list[str], max_width: int) -> list[str]:
    """Return comma-separated `items` as lines of at most `max_width` cells, without splitting an item."""
    lines: list[str] = []
    for item in items:
        text = _truncate_text(item, max_width - 1) + ","
        if lines and cell_len(lines[-1]) + 1 + cell_len(text) <= max_width:
            lines[-1] += f" {text}"
        else:
            lines.append(text)
    return lines[:-1] + [line.removesuffix(",") for line in lines[-1:]]


def _format_values(values: dict[str, Any]) -> list[str]:
    """Return the scalar items of `values` as "key value" pairs. A flag is its key alone, if it is set."""
    return [
        key.replace("_", " ")
        + ("" if value is True else f" {round(value, 3) if isinstance(value, float) else value}")
        for key, value in values.items()
        if value is not False and not isinstance(value, list | tuple | dict | None)
    ]


def _list_setting(summary: dict[str, Any], key: str) -> list[str]:
    value = summary["settings"].get(key)
    return list(map(str, value)) if isinstance(value, list | tuple) else []


def format_run_summary(summary: dict[str, Any]) -> str:
    """Return a result of `Run.summary` as labelled lines."""
    settings = _format_values(summary["settings"] | {key: summary[key] for key in ("seed", "weighting")})
    levels = [
        f"{k:,} at level {level}" + " (described here)" * (level == summary["level"])
        for level, k in enumerate(summary["levels"])
    ]
    fields = {
        "run": [summary["name"], "made {created} by covey {version}".format(**summary)],
        "method": [f"{summary['method']}: {settings[0]}", *settings[1:]],
        "documents": [
            "{clustered:,} clustered, {empty:,} empty, {not_covered:,} not covered".format(**summary)
        ],
        "where": _list_setting(summary, "where"),
        "ignored": _list_setting(summary, "ignore_terms"),
        "levels": levels if len(levels) > 1 else [],
        "clusters": [
            "{k:,} clusters of {size_mean:,.1f} ± {size_sd:,.1f} documents".format(**summary),
            f"tightness {summary['tightness']:.4f}",
            *["with a tree"] * summary["tree"],
        ],
        "statistics": _format_values(summary["statistics"]),
        "seconds": [f"{sum(summary['seconds'].values()):,.1f}"] if summary["seconds"] else [],
    }
    if summary["method"] == "duplicates" and "groups" in summary["statistics"]:
        del fields["clusters"], fields["statistics"]
        counts = "{groups:,} groups with {copies:,} copies".format(**summary["statistics"])
        largest = "the largest has {largest_group:,} documents".format(**summary["statistics"])
        fields = {"run": fields["run"], "duplicates": [counts, largest]} | fields
    return "\n".join(
        f"{'' if index else key:<{_SUMMARY_KEY_WIDTH}}{line}"
        for key, items in fields.items()
        for index, line in enumerate(_wrap_items(items, _get_width() - _SUMMARY_KEY_WIDTH))
    )


def _format_clusters(result: dict[str, Any], width: int) -> str:
    """Return a row for each cluster, followed by its top terms and its central documents or group counts."""
    clusters = result["clusters"]
    size_width = max([len("size"), *(len(f"{cluster['size']:,}") for cluster in clusters)])
    indent = " " * (len("cluster") + size_width + 4)
    text_width = width - len(indent)

    def format_row(label: object, size: str, name: str, metrics: list[str]) -> str:
        # A long name displaces the metrics instead of being truncated.
        suffix = "".join(f"  {metric}" for metric in metrics)
        padding = " " * (text_width - len(suffix) - cell_len(name))
        row = f"{label:>7}  {size:>{size_width}}  {name}{padding}{suffix}"
        return row if cell_len(row) <= width else f"{row.removesuffix(suffix)}\n{suffix:>{width}}"

    blocks = []
    for cluster in clusters:
        metrics = [f"{cluster[key]:.3f}" for key in _METRIC_HEADERS]
        details = _wrap_items(cluster["words"], text_width)
        if "group_by" in result:
            details += _wrap_items(
                format_group_counts(cluster["groups"], result["group_by"]["is_date"]), text_width
            )
        elif "documents" not in result:
            details += [
                _truncate_text(f"- {document['title']}", text_width) for document in cluster["central"]
            ]
        row = format_row(cluster["cluster"], f"{cluster['size']:,}", format_cell(cluster["name"]), metrics)
        blocks.append("\n".join([row, *(indent + line for line in details)]))
    header = format_row("cluster", "size", "name, then top terms", list(_METRIC_HEADERS.values()))
    return "\n".join([header, "-" * width, "\n\n".join(blocks)])


def _render_fitted_table(table: Table, width: int) -> str:
    """Return `table` with its last column truncated to the remaining width, or only its text if it is empty."""
    if not table.rows:
        return f"{table.title}\n{table.note}"
    columns = list(zip(table.headers, *table.rows, strict=True))
    used_width = sum(max(cell_len(str(cell)) for cell in column) + 2 for column in columns[:-1])
    text_width = max(width - used_width, _MIN_WIDTH // 4)
    rows = [[*row[:-1], _truncate_text(str(row[-1]), text_width)] for row in table.rows]
    return render_terminal(table._replace(rows=rows)).rstrip()


def print_overview(result: dict[str, Any], max_outline_rows: int) -> None:
    """Print a result of `covey.show`, and log what it omits."""
    width = _get_width()
    summary = result["run"]
    tables = build_finding_tables(result)
    sections = [format_run_summary(summary)]
    if "outline" in result:
        note = "Pass --level for the top terms and central documents of one level."
        tables.append(build_outline_table(result, max_outline_rows)._replace(note=note))
        omitted_count, omitted_kind = sum(summary["levels"]) - len(tables[-1].rows), "clusters"
    else:
        sections.append(_format_clusters(result, width))
        omitted_count, omitted_kind = summary["k"] - len(result["clusters"]), "smaller clusters"
    if "documents" in result:
        tables.append(build_document_table(result["documents"]))
        omitted_count, omitted_kind = result["clusters"][0]["size"] - len(result["documents"]), "documents"
    shared.print_text("\n\n".join([*sections, *(_render_fitted_table(table, width) for table in tables)]))
    if omitted_count and "outline" in result:
        row_count = len(tables[-1].rows)
        next_limit = next(total for total in accumulate(summary["levels"]) if total > row_count)
        log_message(
            f"{omitted_count:,} clusters are not listed. Pass --limit {next_limit} to list another level."
        )
    elif omitted_count:
        log_message(f"{omitted_count:,} {omitted_kind} are not listed. Pass a higher --limit to list more.")
