"""The data from which `charts.js` draws a cluster's trend over time and its breakdown by metadata."""

from collections.abc import Iterable
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.describe.cross_tabulation import CrossTabulation, cross_tabulate
from covey.index.collection import Collection
from covey.index.dates import Precision
from covey.index.grouping import Grouping, group_documents
from covey.index.runs import Run

_PERIOD_DAYS = {"day": 1, "week": 7, "month": 30.44, "quarter": 91.31, "year": 365.25}
_MAX_PERIOD_COUNT = 64
_MAX_FIELD_COUNT = 24
_MAX_BAR_COUNT = 12
_TRUNCATED_BAR_COUNT = 6  # For a field with more than `_MAX_BAR_COUNT` values.
# A field has few values if this many of them account for `_MIN_COVERAGE` of its occurrences.
_FEW_VALUES = 30
_MIN_COVERAGE = 0.75
_MAX_VALUE_LENGTH = 80


def _choose_period(collection: Collection, field: str, is_clustered: NDArray[np.bool_]) -> str | None:
    """Return the finest period that divides the central 98% of the dates into at most `_MAX_PERIOD_COUNT`."""
    column = collection.read_column(field)
    value_indices = column.value_indices[is_clustered[column.documents]]
    if not len(value_indices):
        return None
    days = column.values[value_indices].astype("datetime64[D]").view(np.int64)
    first_day, last_day = np.quantile(days, [0.01, 0.99], method="nearest")
    precision = np.quantile(column.precisions[value_indices], 0.1, method="nearest")
    finest = "day" if precision >= Precision.DAY else "month" if precision >= Precision.MONTH else "year"
    min_days = max(_PERIOD_DAYS[finest], (last_day - first_day) / _MAX_PERIOD_COUNT)
    return next((period for period, length in _PERIOD_DAYS.items() if length >= min_days), "year")


def _parse_period(name: str, period: str) -> int:
    """Return the ordinal of the period `name`, so that consecutive periods differ by 1."""
    if period == "week":
        return date.fromisoformat(name).toordinal() // 7
    if period == "quarter":
        return 4 * int(name[:-3]) + int(name[-1])
    return int(np.datetime64(name).astype(np.int64))


def _has_few_values(grouping: Grouping, is_clustered: NDArray[np.bool_]) -> bool:
    """Return whether the clustered documents fall into two or more groups, most of them into a few."""
    totals = np.bincount(grouping.groups[is_clustered[grouping.documents]], minlength=len(grouping.values))
    if np.count_nonzero(totals) < 2:
        return False
    totals = np.sort(totals[: len(totals) - grouping.has_missing_group])[::-1]
    is_repeated = totals.sum() >= 2 * np.count_nonzero(totals)  # False for identifiers and free text.
    return bool(is_repeated and totals[:_FEW_VALUES].sum() >= _MIN_COVERAGE * totals.sum())


def _list_bars(
    table: CrossTabulation, counts: NDArray[np.int64], totals: NDArray[np.int64], flagged: set[str]
) -> dict[str, Any]:
    """Return the largest of `counts` as [value, count, total, is over-represented], and how many are omitted."""
    groups = np.flatnonzero(counts)
    limit = _MAX_BAR_COUNT if np.count_nonzero(totals) <= _MAX_BAR_COUNT else _TRUNCATED_BAR_COUNT
    largest = groups[np.argsort(-counts[groups], kind="stable")[:limit]].tolist()
    bars = [
        [value[:_MAX_VALUE_LENGTH], counts.item(group), totals.item(group), int(value in flagged)]
        for group in largest
        for value in [table.groups[group]]
    ]
    return {"bars": bars, "omitted": len(groups) - len(bars)}


class ChartBuilder:
    """Chooses the period and the fields for `run` once, and builds the chart data of any of its levels.

    Attributes
    ----------
    fields : list of str
        The first 24 metadata fields, including the label, that have few values among the clustered documents.
    """

    def __init__(self, collection: Collection, run: Run) -> None:
        self._collection = collection
        self._run = run
        is_clustered = np.pad(run.labels >= 0, (0, len(collection) - len(run.labels)))
        self._period = None
        if collection.date_field:
            self._period = _choose_period(collection, collection.date_field, is_clustered)
        names = [name for name, value_type in collection.metadata_fields.items() if value_type != "date"]
        if collection.labels and "label" not in map(str.casefold, collection.metadata_fields):
            names.append("label")
        groupings: dict[str, Grouping] = {}
        for name in names:
            grouping = group_documents(collection, name)
            # The label is often a copy of a field.
            is_copy = name == "label" and any(grouping.values == other.values for other in groupings.values())
            if not is_copy and _has_few_values(grouping, is_clustered):
                groupings[name] = grouping
                if len(groupings) == _MAX_FIELD_COUNT:
                    break
        self.fields = list(groupings)

    def _add_trends(self, run: Run, entries: dict[int, dict[str, Any]]) -> dict[str, Any] | None:
        """Add each cluster's counts by period to `entries`, and return the time axis, if it has two periods."""
        if self._period is None:
            return None
        table = cross_tabulate(self._collection, run, f"{self._collection.date_field}:{self._period}")
        groups = np.flatnonzero(table.totals[: table.period_count])
        if len(groups) < 2:
            return None
        periods = [table.groups[group] for group in groups]
        gaps = np.diff([_parse_period(name, self._period) for name in periods])
        if self._period == "week":
            periods = [f"week of {date.fromisoformat(name)}" for name in periods]
        trends = table.find_trends()
        counts = table.counts[list(entries)][:, groups].toarray()
        for (cluster, entry), cluster_counts in zip(entries.items(), counts.tolist(), strict=True):
            entry["periods"] = cluster_counts
            entry["trend"] = trends[cluster]._asdict() if cluster in trends else None
        return {
            "field": self._collection.date_field,
            "period": self._period,
            "periods": periods,
            # Gaps are bounded, so that an outlying date does not compress the rest of the axis.
            "slots": [0, *np.cumsum(np.minimum(gaps, _MAX_PERIOD_COUNT // 2)).tolist()],
            "totals": table.totals[groups].tolist(),
        }

    def build_level(self, level: int, clusters: Iterable[int] | None = None) -> dict[str, Any]:
        """Return the result of `build_chart_data` for `level`."""
        run = self._run.at_level(level)
        sizes = run.sizes
        entries: dict[int, dict[str, Any]] = {
            int(cluster): {"size": sizes.item(cluster), "fields": []}
            for cluster in (range(run.k) if clusters is None else clusters)
        }
        overall: dict[str, Any] = {"size": int(sizes.sum()), "fields": []}
        for field in self.fields:
            table = cross_tabulate(self._collection, run, field)
            totals = table.totals
            over_represented = table.find_over_represented()
            overall["fields"].append(_list_bars(table, totals, totals, set()))
            counts = table.counts[list(entries)].toarray()
            for (cluster, entry), cluster_counts in zip(entries.items(), counts, strict=True):
                flagged = {finding.group for finding in over_represented.get(cluster, [])}
                entry["fields"].append(_list_bars(table, cluster_counts, totals, flagged))
        return {
            "trend": self._add_trends(run, entries),
            "fields": self.fields,
            "overall": overall,
            "clusters": {str(cluster): entry for cluster, entry in entries.items()},
        }


def build_chart_data(
    collection: Collection, run: Run, clusters: Iterable[int] | None = None
) -> dict[str, Any]:
    """Return the trends and breakdowns of `run`, at its level, as JSON-serializable values.

    Parameters
    ----------
    collection : Collection
        The collection that was clustered.
    run : Run
        The clustering. It need not be stored.
    clusters : iterable of int, default=None
        The clusters to include. By default, all.

    Returns
    -------
    dict
        "trend" is the time axis or None, "fields" names the breakdowns, "clusters" has the counts of each
        cluster, and "overall" those of all clustered documents.
    """
    return ChartBuilder(collection, run).build_level(run.level, clusters)
