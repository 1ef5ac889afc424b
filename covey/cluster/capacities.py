"""Assignment of documents to clusters of limited capacity.

The assignment is a transportation problem, solved approximately by ascending prices. See Bertsekas and
Castañon (1989), "The auction algorithm for the transportation problem".
"""

import numpy as np

from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.nearest import CentroidIndex
from covey.index.vectors import SubsetVectors, Vectors
from covey.kernels.group_sums import sort_by_group
from covey.kernels.indexing import Array

# The minimum price increase in each round. It grows, to end price wars between clusters of equal value.
_MIN_PRICE_STEPS = np.geomspace(2e-4, 2e-2, 20)
_MAX_ASSIGNMENT_ROUNDS = 32  # Identical documents would otherwise fill only one cluster per round.


def find_overflow(labels: Array, priorities: Array, capacities: Array) -> Array:
    """Return the indices that exceed their cluster's capacity when the highest `priorities` are admitted first."""
    excess_counts = np.maximum(np.bincount(labels, minlength=len(capacities)) - capacities, 0)
    members = np.flatnonzero(excess_counts[labels])
    members = members[np.argsort(priorities[members], kind="stable")]
    order, bounds = sort_by_group(labels[members], len(capacities))
    members = members[order]
    sorted_labels = labels[members]
    index_in_cluster = np.arange(len(members)) - bounds[sorted_labels]
    return members[index_in_cluster < excess_counts[sorted_labels]]


def run_auction(candidates: Array, values: Array, capacities: Array) -> tuple[Array, Array]:
    """Return each row's best candidate cluster after prices, and its margin over the second best.

    `candidates` and `values` have shape (rows, 2 or more). A cluster may still exceed its capacity.
    """
    prices = np.zeros(len(capacities), np.float32)
    labels = np.empty(len(candidates), np.int32)
    margins = np.empty(len(candidates), np.float32)
    bidders = np.arange(len(candidates))
    for min_step in _MIN_PRICE_STEPS:
        net_values = values[bidders] - prices[candidates[bidders]]
        row_indices, best_columns = np.arange(len(bidders)), net_values.argmax(axis=1)
        best_values = net_values[row_indices, best_columns]
        net_values[row_indices, best_columns] = -np.inf
        labels[bidders] = candidates[bidders, best_columns]
        margins[bidders] = best_values - net_values[row_indices, net_values.argmax(axis=1)]
        overflow = find_overflow(labels, margins, capacities)
        if not len(overflow):
            break
        price_steps = np.zeros_like(prices)
        np.maximum.at(price_steps, labels[overflow], margins[overflow] + float(min_step))
        prices += price_steps
        # Prices only rise, so a stored margin is a lower bound, and a row with a positive one keeps its label.
        margins -= price_steps[labels]
        bidders = np.flatnonzero(margins <= 0)
    return labels, margins


def assign_within_capacities(vectors: Vectors, rows: Array, sums: ClusterSums, capacities: Array) -> Array:
    """Return, for each of the ascending nonzero `rows`, the nearest of the clusters `sums` that has capacity.

    Where rows compete, the higher cosine wins. `capacities` must sum to at least `len(rows)`. Collective.
    """
    labels = np.empty(len(rows), np.int32)
    capacities = capacities.copy()
    pending = np.arange(len(rows))
    for _ in range(_MAX_ASSIGNMENT_ROUNDS):
        if not len(pending):
            break
        open_clusters = np.flatnonzero(capacities)
        open_indices = np.where(capacities > 0, np.cumsum(capacities > 0) - 1, -1)
        index = CentroidIndex.from_sums(sums.regroup_clusters(open_indices, len(open_clusters)))
        nearest, cosines = index.find_best_for_all(SubsetVectors(vectors, rows[pending]), sums.context)
        labels[pending] = targets = open_clusters[nearest]
        overflow = np.sort(find_overflow(targets, cosines, capacities))
        capacities -= np.bincount(np.delete(targets, overflow), minlength=len(capacities))
        pending = pending[overflow]
    labels[pending] = np.searchsorted(np.cumsum(capacities), np.arange(len(pending)), side="right")
    return labels
