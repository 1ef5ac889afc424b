"""Runs and results of `covey.show` as HTML for notebooks, and as data frames."""

from importlib import import_module
from typing import Any

import numpy as np

from covey.describe.names import get_cluster_names
from covey.describe.overview_tables import (
    build_document_table,
    build_finding_tables,
    build_outline_table,
    count_default_outline_rows,
    format_group_counts,
)
from covey.errors import CoveyError
from covey.formats.table_rendering import Table, render_html
from covey.index.collection import Collection
from covey.index.runs import Run
lazy from covey.describe.overview import show

_MAX_ROWS = 300  # Per table. A notebook stores its output, so the HTML must stay small.


def _add_omission_note(table: Table, total_count: int) -> Table:
    omitted_count = total_count - len(table.rows)
    return table._replace(note=f"{omitted_count:,} more are not listed.") if omitted_count else table


def _build_cluster_table(result: dict[str, Any]) -> Table:
    grouping = result.get("group_by")
    rows = [
        [
            cluster["cluster"],
            f"{cluster['size']:,}",
            cluster["name"],
            f"{cluster['tightness']:.3f}",
            ", ".join(cluster["words"]),
            ", ".join(format_group_counts(cluster["groups"], grouping["is_date"]))
            if grouping
            else " · ".join(document["title"] for document in cluster["central"]),
        ]
        for cluster in result["clusters"][:_MAX_ROWS]
    ]
    last_column = grouping["field"] if grouping else "central documents"
    return Table("", [">cluster", ">size", "name", ">tightness", "top terms", last_column], rows)


def render_overview_html(result: dict[str, Any]) -> str:
    """Return a result of `covey.show` as HTML tables, with all text escaped."""
    title = "Run {name} ({method}): {k:,} clusters of {clustered:,} documents".format(**result["run"])
    if "outline" in result:
        outline_table = build_outline_table(result, min(count_default_outline_rows(result), _MAX_ROWS))
        tables = [_add_omission_note(outline_table, sum(result["run"]["levels"]))]
    elif "documents" in result:
        document_table = build_document_table(result["documents"][:_MAX_ROWS])
        tables = [
            _build_cluster_table(result),
            _add_omission_note(document_table, result["clusters"][0]["size"]),
        ]
    else:
        tables = [_add_omission_note(_build_cluster_table(result), result["run"]["k"])]
    tables[0] = tables[0]._replace(title=title)
    return "".join(map(render_html, tables + build_finding_tables(result)))


def render_run_html(collection: Collection, run: Run) -> str:
    """Return the largest clusters of `run`, or its outline if it has levels, as an HTML table."""
    return render_overview_html(show(collection, run, limit=_MAX_ROWS))


def _create_frame(data: Any) -> Any:
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise CoveyError("to_frame needs pandas. Install it with 'pip install pandas'.") from None
    return pandas.DataFrame(data)


def build_overview_frame(result: dict[str, Any]) -> Any:
    """Return a result of `covey.show` as a pandas DataFrame.

    It has a row per cluster, or per document if one cluster was shown. Each group is a column of counts,
    named "FIELD=VALUE".
    """
    if "documents" in result:
        return _create_frame(result["documents"])
    rows = []
    for cluster in result["clusters"]:
        row = {
            key: value for key, value in cluster.items() if key not in ("groups", "trend", "over_represented")
        }
        row["words"] = ", ".join(cluster["words"])
        row["central"] = cluster["central"][0]["title"]
        if grouping := result.get("group_by"):
            row["trend"] = cluster["trend"] and cluster["trend"]["direction"]
            row["over_represented"] = [entry["group"] for entry in cluster["over_represented"]]
            row |= {
                f"{grouping['field']}={group}": cluster["groups"].get(group, 0)
                for group in grouping["totals"]
            }
        rows.append(row)
    return _create_frame(rows)


def build_run_frame(collection: Collection, run: Run) -> Any:
    """Return a pandas DataFrame with a row for each document of `run.labels`, indexed by position.

    The columns are docno, title, cluster, name and cosine. A run with levels adds cluster_L and name_L for
    each level L. A document without a cluster has a negative label and no name.
    """

    def list_names(level_run: Run) -> Any:
        names = np.array([*get_cluster_names(collection, level_run), None], object)
        return names[np.maximum(level_run.labels, -1)]

    document_count = len(run.labels)
    columns = {
        "docno": collection.docnos[:document_count],
        "title": collection.titles[:document_count],
        "cluster": run.labels,
        "name": list_names(run),
        "cosine": run.cosines,
    }
    if run.level_count > 1:
        for level in range(run.level_count):
            columns[f"cluster_{level}"] = run.level_labels[level]
            columns[f"name_{level}"] = list_names(run.at_level(level))
    return _create_frame(columns)
