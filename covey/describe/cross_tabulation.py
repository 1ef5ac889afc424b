"""Document counts by cluster and metadata group, with tests for trends and over-representation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
lazy from scipy.special import ndtr
lazy from scipy.stats import hypergeom

from covey.index.collection import Collection
from covey.index.grouping import group_documents
from covey.index.runs import OUTSIDE, Run

SIGNIFICANCE_LEVEL = 0.01  # For each family of tests, after Bonferroni's correction.
# In a large collection, trivial differences are significant, so an effect must also reach these ratios.
MIN_OVER_REPRESENTATION = 1.5
MIN_TREND_RATIO = 1.25


class Trend(NamedTuple):
    """A cluster's direction, "rising" or "falling", and its share of the earlier and later half of documents."""

    direction: str
    early_share: float
    late_share: float
    p_value: float


class OverRepresentation(NamedTuple):
    """A group's documents in a cluster, and their expected number if groups were independent of clusters."""

    group: str
    documents: int
    expected: float
    p_value: float


@dataclass(frozen=True)
class CrossTabulation:
    """The clustered documents of a run, counted by cluster and group.

    Attributes
    ----------
    groups : list of str
        The name of each group.
    counts : csr_array of shape (k, group_count)
        A document with a list of values counts once in the group of each.
    sizes : ndarray of shape (k,)
        The number of documents in each cluster.
    period_count : int
        The number of leading groups that are periods in chronological order, or 0 if they are not dates.
    """

    groups: list[str]
    counts: csr_array
    sizes: NDArray[np.int64]
    period_count: int

    @property
    def totals(self) -> NDArray[np.int64]:
        """The number of clustered documents in each group."""
        return self.counts.sum(axis=0)

    def get_group_counts(self, cluster: int) -> dict[str, int]:
        """Return the nonzero counts of `cluster`, in the order of `groups`."""
        entries = slice(*self.counts.indptr[cluster : cluster + 2])
        groups = [self.groups[index] for index in self.counts.indices[entries].tolist()]
        return dict(zip(groups, self.counts.data[entries].tolist(), strict=True))

    def find_trends(self) -> dict[int, Trend]:
        """Return the clusters whose share of the dated documents rises or falls.

        The test is Cochran and Armitage's, with midranks as scores, so that a few outlying dates cannot
        produce a trend. It equals the Mann-Whitney test of a cluster's dates against all others. The
        p-values are two-sided and corrected for the number of clusters.
        """
        counts = self.counts[:, : self.period_count]
        totals = counts.sum(axis=0)
        if np.count_nonzero(totals) < 2:
            return {}
        sizes = counts.sum(axis=1).astype(np.float64)
        document_count = totals.sum()
        period_starts = np.cumsum(totals) - totals
        scores = period_starts + totals / 2 - document_count / 2
        variances = (
            sizes * (document_count - sizes) / document_count / (document_count - 1) * (totals @ scores**2)
        )
        z_scores = counts @ scores / np.sqrt(np.where(variances > 0, variances, np.inf))
        p_values = 2 * ndtr(-np.abs(z_scores)) * len(sizes)
        # The halves are split at the boundary between periods that is nearest to the median document.
        is_late = period_starts >= period_starts[np.argmin(np.abs(period_starts - document_count / 2))]
        early_shares, late_shares = (counts @ mask / (totals @ mask) for mask in (1 - is_late, 1 * is_late))
        trends = {}
        for cluster in np.flatnonzero(p_values < SIGNIFICANCE_LEVEL).tolist():
            early, late = early_shares.item(cluster), late_shares.item(cluster)
            direction, lower, higher = (
                ("rising", early, late) if z_scores[cluster] > 0 else ("falling", late, early)
            )
            if higher >= MIN_TREND_RATIO * lower:
                trends[cluster] = Trend(direction, early, late, p_values.item(cluster))
        return trends

    def find_over_represented(self) -> dict[int, list[OverRepresentation]]:
        """Return each cluster's over-represented groups, by descending excess of documents.

        The test is Fisher's exact test, one-sided, and corrected for the number of cells in the table.
        """
        clusters, groups = self.counts.tocoo().coords
        document_count = self.sizes.sum()
        observed, totals, sizes = self.counts.data, self.totals[groups], self.sizes[clusters]
        expected = totals * (sizes / document_count)
        # The group's share inside the cluster is compared with its share outside.
        has_effect = (
            observed * (document_count - sizes) >= MIN_OVER_REPRESENTATION * (totals - observed) * sizes
        )
        cells = np.flatnonzero(has_effect & (observed > expected) & (observed > 1))
        cells = cells[np.argsort((expected - observed)[cells], kind="stable")]
        p_values = hypergeom.sf(observed[cells] - 1, document_count, totals[cells], sizes[cells])
        p_values *= len(self.sizes) * np.count_nonzero(self.totals)
        is_significant = p_values < SIGNIFICANCE_LEVEL
        results: dict[int, list[OverRepresentation]] = {}
        for cell, p_value in zip(cells[is_significant], p_values[is_significant].tolist(), strict=True):
            results.setdefault(clusters.item(cell), []).append(
                OverRepresentation(
                    self.groups[groups[cell]], observed.item(cell), expected.item(cell), p_value
                )
            )
        return results

    def get_summaries(self, clusters: list[int]) -> list[dict[str, Any]]:
        """Return the counts, trend and over-represented groups of `clusters` as JSON-serializable values."""
        trends = self.find_trends()
        over_represented = self.find_over_represented()
        return [
            {
                "groups": self.get_group_counts(cluster),
                "trend": trends[cluster]._asdict() if cluster in trends else None,
                "over_represented": [entry._asdict() for entry in over_represented.get(cluster, [])],
            }
            for cluster in clusters
        ]


def cross_tabulate(collection: Collection, run: Run, group_by: str) -> CrossTabulation:
    """Count the clustered documents of `run` by cluster and metadata group.

    Parameters
    ----------
    collection : Collection
        The collection that was clustered.
    run : Run
        The clustering, at the level to count.
    group_by : str
        A metadata field, or a date field and a period, as in "date:month".

    Returns
    -------
    CrossTabulation
    """
    grouping = group_documents(collection, group_by)
    # Documents that were appended after the run have no label.
    labels = np.pad(run.labels, (0, len(collection) - len(run.labels)), constant_values=OUTSIDE)
    clusters = labels[grouping.documents]
    coordinates = (clusters[clusters >= 0], grouping.groups[clusters >= 0])
    counts = csr_array((np.ones(len(coordinates[0]), np.int64), coordinates), (run.k, len(grouping.values)))
    period_count = len(grouping.values) - grouping.has_missing_group if grouping.is_temporal else 0
    return CrossTabulation(grouping.values, counts, run.sizes, period_count)
