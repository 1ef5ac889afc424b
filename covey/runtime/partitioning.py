"""Load balancing: partitions of weighted items into parts of about equal cost."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def compute_balanced_boundaries(costs: ArrayLike, part_count: int) -> NDArray[np.int64]:
    """Return `part_count` + 1 ascending indices that split `costs` into ranges with about equal sums."""
    if part_count == 1:
        return np.array([0, np.size(costs)])
    cumulative_costs = np.cumulative_sum(np.asarray(costs), dtype=np.float64, include_initial=True)
    boundaries = np.searchsorted(cumulative_costs, np.linspace(0, cumulative_costs[-1], part_count + 1))
    boundaries[-1] = len(cumulative_costs) - 1
    return boundaries


def split_by_cost(costs: ArrayLike, part_count: int) -> list[slice]:
    """Return the nonempty ranges of `compute_balanced_boundaries` as slices."""
    boundaries = compute_balanced_boundaries(costs, part_count).tolist()
    return [slice(start, stop) for start, stop in pairwise(boundaries) if start < stop]


def invert_permutation(order: NDArray[Any]) -> NDArray[np.int64]:
    """Return the index of each value in `order`."""
    indices = np.empty(len(order), np.int64)
    indices[order] = np.arange(len(order))
    return indices


def compute_gathered_indices(owners: NDArray[Any]) -> NDArray[np.int64]:
    """Return each item's index after the items are concatenated in order of their `owners`."""
    return invert_permutation(np.argsort(owners, kind="stable"))


def schedule_longest_first(costs: ArrayLike, worker_count: int) -> list[list[int]]:
    """Return each worker's item indices, by descending cost.

    This is Graham's longest-processing-time rule: the next costliest item goes to the least loaded worker.
    """
    item_costs, loads = np.asarray(costs, float), np.zeros(worker_count)
    schedule: list[list[int]] = [[] for _ in range(worker_count)]
    for index in np.argsort(-item_costs, kind="stable").tolist():
        worker = loads.argmin()
        loads[worker] += item_costs[index]
        schedule[worker].append(index)
    return schedule
