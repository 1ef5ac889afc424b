"""Speculative assignment of one single-pass batch on several ranks, with the sequential result.

Two documents are connected if they are neighbours or share a candidate cluster. Each connected component is
assigned by one rank, as if it were the whole batch. That is exact unless a sum that one component changed
may reach a document of another. Such components are merged and assigned again in the next round.
"""

import numpy as np

from covey.cluster.single_pass.batch_assignment import Batch, BatchAssigner
from covey.kernels.indexing import Array
from covey.kernels.simd import find_lowest_bit
from covey.kernels.union_find import find_root
from covey.runtime.communicator import Communicator
from covey.runtime.jit import kernel_no_alloc

_ROUND_COST = 16  # The fixed cost of a round, in documents.
# Speculation ends before its critical path exceeds this fraction of the cost of sequential assignment.
_MAX_CRITICAL_PATH_FRACTION = 0.75


def assign_batch(assigner: BatchAssigner, comm: Communicator) -> Array:
    """Return the labels of the whole batch, with new clusters numbered consecutively from k. Collective."""
    document_count = assigner.batch.docs.row_count
    labels = _assign_components(assigner, comm) if comm.size > 1 else None
    if labels is None:
        labels, _ = assigner.assign_documents(np.ones(document_count, bool), np.zeros(document_count, bool))
    is_label_used = np.append(np.ones(assigner.k, bool), labels == assigner.k + np.arange(document_count))
    return (np.cumsum(is_label_used) - 1)[labels]


def _find_components(batch: Batch, k: int) -> Array:
    """Return the root of each document's component."""
    roots = np.arange(batch.docs.row_count)
    _link_neighbours(batch.neighbour_bits, roots)
    documents = np.repeat(np.arange(len(roots)), np.diff(batch.candidate_ends))
    representatives = np.empty(k, np.int64)
    representatives[batch.candidates] = documents
    _link_pairs(documents, representatives[batch.candidates], roots)
    return roots


def _assign_components(assigner: BatchAssigner, comm: Communicator) -> Array | None:
    """Return the labels, or None on every rank if the components are too large to gain from ranks."""
    roots = _find_components(assigner.batch, assigner.k)
    documents = np.arange(len(roots))
    labels = assigner.k + documents
    is_isolated = (np.bincount(roots)[roots] == 1) & (np.diff(assigner.batch.candidate_ends) == 0)
    is_pending = ~is_isolated
    remaining_cost = _MAX_CRITICAL_PATH_FRACTION * is_pending.sum()
    while is_pending.any():
        costs = np.bincount(roots[is_pending])
        remaining_cost -= max(costs.max(), costs.sum() / comm.size) + _ROUND_COST
        if remaining_cost < 0:
            return None
        start, stop = comm.get_local_range(costs)
        is_selected = is_pending & (start <= roots) & (roots < stop)
        local_labels, parents = assigner.assign_documents(is_selected, is_isolated)
        joined = np.flatnonzero(local_labels != assigner.k + documents)
        linked = np.flatnonzero(parents != documents)
        joined, joined_labels, linked, linked_parents = map(
            np.concatenate,
            zip(*comm.allgather((joined, local_labels[joined], linked, parents[linked])), strict=True),
        )
        labels[is_pending] = assigner.k + documents[is_pending]
        labels[joined] = joined_labels
        # An isolated document affects no other until it joins a cluster, so absorbing one is no conflict.
        previous_roots = np.flatnonzero((roots == documents) & ~is_isolated)
        _link_pairs(linked, linked_parents, roots)
        is_isolated &= np.bincount(roots)[roots] == 1
        is_pending = np.bincount(roots[previous_roots], minlength=len(roots))[roots] > 1
    return labels


@kernel_no_alloc
def _link_neighbours(neighbour_bits: Array, parents: Array) -> None:
    """Link each document with its earlier neighbours, which are the only ones whose cluster it can join."""
    for doc in range(len(parents)):
        for word in range(doc // 64 + 1):
            mask = neighbour_bits[doc, word]
            while mask:
                neighbour = min(64 * word + find_lowest_bit(mask), doc)
                mask &= mask - 1
                parents[find_root(parents, doc)] = find_root(parents, neighbour)


@kernel_no_alloc
def _link_pairs(first_nodes: Array, second_nodes: Array, parents: Array) -> None:
    """Link each pair of nodes, and then replace every parent with its root."""
    for pair in range(len(first_nodes)):
        parents[find_root(parents, first_nodes[pair])] = find_root(parents, second_nodes[pair])
    for node in range(len(parents)):
        parents[node] = find_root(parents, node)
