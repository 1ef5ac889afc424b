"""The parts of a `covey.show` result that the terminal and a notebook present alike."""

from collections.abc import Iterator
from itertools import accumulate, islice
from math import log
from typing import Any

from covey.formats.table_rendering import Table

_MAX_LISTED_GROUPS = 8
_MAX_LISTED_PERIODS = 24
_MAX_FINDINGS = 25


def _iter_outline_rows(
    nodes: list[dict[str, Any]], level_count: int, prefix: str = ""
) -> Iterator[list[Any]]:
    """Yield a row for each of `nodes` and their descendants in the first `level_count` levels, in preorder."""
    for node in nodes:
        branch, continuation = ("└─ ", "   ") if node is nodes[-1] else ("├─ ", "│  ")
        if node["level"] == 0:
            branch = continuation = ""
        yield [node["level"], node["cluster"], f"{node['size']:,}", prefix + branch + node["name"]]
        if node["level"] + 1 < level_count:
            yield from _iter_outline_rows(node["children"], level_count, prefix + continuation)


def count_default_outline_rows(result: dict[str, Any]) -> int:
    """Return the number of clusters in the levels from the coarsest to the run's default."""
    return sum(result["run"]["levels"][: result["run"]["level"] + 1])


def build_outline_table(result: dict[str, Any], max_rows: int) -> Table:
    """Return the outline of as many whole levels as fit in `max_rows`, or the start of the first."""
    level_count = sum(total <= max_rows for total in accumulate(result["run"]["levels"]))
    rows = list(islice(_iter_outline_rows(result["outline"], level_count), max_rows))
    return Table("", [">level", ">cluster", ">size", "name"], rows)


def build_document_table(documents: list[dict[str, Any]]) -> Table:
    rows = [[f"{document['cosine']:.3f}", document["docno"], document["title"]] for document in documents]
    return Table("", [">cosine", "docno", "title"], rows)


def format_group_counts(counts: dict[str, int], is_date: bool) -> list[str]:
    """Return "group: count" for each period in order if there are few, and otherwise for the largest groups."""
    items = list(counts.items())
    if not is_date or len(items) > _MAX_LISTED_PERIODS:
        items = sorted(items, key=lambda item: -item[1])[:_MAX_LISTED_GROUPS]
    omitted_count = len(counts) - len(items)
    return [f"{group}: {count:,}" for group, count in items] + [f"{omitted_count:,} more"] * bool(
        omitted_count
    )


def _format_truncation_note(finding_count: int) -> str:
    if finding_count <= _MAX_FINDINGS:
        return ""
    return f" These are the largest {_MAX_FINDINGS} of {finding_count:,}; the JSON has all."


def _build_trend_table(clusters: list[dict[str, Any]], scope: str) -> Table:
    trending = [cluster for cluster in clusters if cluster["trend"]]
    trending.sort(key=lambda cluster: -abs(cluster["trend"]["late_share"] - cluster["trend"]["early_share"]))
    rows = [
        [
            cluster["cluster"],
            cluster["trend"]["direction"],
            f"{cluster['trend']['early_share']:.1%}",
            f"{cluster['trend']['late_share']:.1%}",
            cluster["name"],
        ]
        for cluster in trending[:_MAX_FINDINGS]
    ]
    rows.sort(key=lambda row: row[1], reverse=True)
    note = "Each cluster's share of the earlier and the later half of the documents."
    return Table(
        "Trends",
        [">cluster", "trend", ">earlier", ">later", "name"],
        rows,
        note + _format_truncation_note(len(trending))
        if rows
        else f"No {scope}'s share changes significantly.",
    )


def _build_over_representation_table(clusters: list[dict[str, Any]], scope: str) -> Table:
    findings = [(cluster, entry) for cluster in clusters for entry in cluster["over_represented"]]
    # The log-likelihood ratio favours neither large groups, as the excess does, nor tiny ones.
    findings.sort(key=lambda pair: -pair[1]["documents"] * log(pair[1]["documents"] / pair[1]["expected"]))
    rows = [
        [
            cluster["cluster"],
            entry["group"],
            f"{entry['documents']:,}",
            f"{entry['expected']:,.1f}",
            cluster["name"],
        ]
        for cluster, entry in findings[:_MAX_FINDINGS]
    ]
    note = "Expected is the count if the group were spread evenly over the clusters."
    return Table(
        "Over-represented",
        [">cluster", "group", ">count", ">expected", "name"],
        rows,
        note + _format_truncation_note(len(findings)) if rows else f"No {scope} differs significantly.",
    )


def build_finding_tables(result: dict[str, Any]) -> list[Table]:
    """Return the tables of trends and over-represented groups, or none if `result` is not grouped."""
    if "group_by" not in result:
        return []
    clusters = result["clusters"] + result["group_by"].get("unlisted_findings", [])
    scope = "listed cluster" if "documents" in result else "cluster"
    trend_tables = [_build_trend_table(clusters, scope)] if result["group_by"]["is_date"] else []
    return [*trend_tables, _build_over_representation_table(clusters, scope)]
