"""Flat clusterings by HAC, for Buckshot's seeds, refinement's merges and nested levels.

Cohesion linkage merges the pair that least reduces the total norm of the cluster sums (CLUTO's I2).
"""

import math
from dataclasses import replace

import numpy as np

from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.hac.matrix.engine import run_matrix_hac
from covey.cluster.hac.trees import build_linkage_matrix, cut_leaves
from covey.cluster.shortlist import build_cluster_search
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows, allocate_rows, scale_rows
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import kernel_no_alloc

MAX_MATRIX_CLUSTERS = 3000  # Above this, rounds of greedy matching are faster than the matrix.
_MIN_PRUNED_ENTRIES = 2**20  # Below this, the similarity matrix of the whole centroids takes little time.


def get_max_matrix_size(context: ExecutionContext) -> int:
    """Return the most leaves whose float32 matrix, with its padding, takes half of the memory budget."""
    return math.isqrt(context.memory_budget // 8) - 80


def cluster_to_k(
    leaves: SparseRows, term_count: int, sizes: Array, linkage: str, k: int, context: ExecutionContext
) -> Array:
    """Return the labels of `leaves` once the matrix engine has merged them into `k` clusters.

    The caller keeps the matrix within the memory budget.
    """
    leaf_count = leaves.row_count
    if leaf_count == k:
        return np.arange(k, dtype=np.int32)
    merges = run_matrix_hac(leaves, term_count, sizes, linkage, k, context)
    linkage_matrix = build_linkage_matrix(merges.pairs, merges.values, leaf_count)
    return cut_leaves(linkage_matrix, np.ones(leaf_count), leaf_count - k)


def merge_by_cohesion(sums: ClusterSums, k: int) -> Array:
    """Return a label in [0, k) for each of the cluster `sums`, under cohesion linkage. Collective.

    Rounds of greedy matching first reduce the clusters to `MAX_MATRIX_CLUSTERS`, which is approximate.
    """
    labels = np.arange(sums.cluster_count, dtype=np.int32)
    target_count = max(k, MAX_MATRIX_CLUSTERS)
    while sums.cluster_count > target_count:
        # A round makes half of the remaining merges, so that the next can see the merged clusters.
        excess = sums.cluster_count - target_count
        groups = _match_clusters(sums, min(excess, max(excess // 2, target_count // 8, 1)))
        sums = sums.regroup_clusters(groups, int(groups.max()) + 1)
        labels = groups[labels]
    if sums.cluster_count == k:
        return labels
    rows, context = sums.local_rows, sums.context
    centroids = allocate_rows(rows.lengths, np.float32)
    context.pool.map_slices(
        lambda chunk: scale_rows(rows.select_rows(chunk), centroids.select_rows(chunk), True), rows.lengths
    )
    if sums.lengths.sum() >= _MIN_PRUNED_ENTRIES and sums.is_sparse:
        centroids = _prune_centroids(centroids)
    leaves = replace(sums, local_rows=centroids).allgather()
    return cluster_to_k(leaves, sums.term_count, np.sqrt(sums.squared_norms), "cohesion", k, context)[labels]


def _prune_centroids(centroids: SparseRows) -> SparseRows:
    """Return the unit rows, which must have no gaps, without the weights below half of their root mean square.

    Those are most of the entries, and add little to the cosine of two centroids.
    """
    thresholds = (0.5 / np.sqrt(np.maximum(centroids.lengths, 1))).astype(np.float32)
    retained = np.flatnonzero(np.abs(centroids.weights) >= thresholds.repeat(centroids.lengths))
    starts, ends = np.searchsorted(retained, centroids[:2])
    return SparseRows(starts, ends, centroids.terms[retained], centroids.weights[retained])


def _match_clusters(sums: ClusterSums, max_pair_count: int) -> Array:
    """Return dense labels that join up to `max_pair_count` disjoint pairs of `sums`, least loss first."""
    owned_clusters = sums.owned_clusters
    candidates = build_cluster_search(sums).find_candidates(
        sums.owned_rows, sums.context.pool, owned_clusters, sums.squared_norms[owned_clusters]
    )
    partners, gains = map(sums.allgather_values, candidates)
    order = np.argsort(-gains.ravel(), kind="stable")[: gains.size // 2 + 1]
    labels, is_matched = np.arange(sums.cluster_count), np.zeros(sums.cluster_count, bool)
    _match_greedily(order // partners.shape[1], partners.ravel()[order], max_pair_count, labels, is_matched)
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


@kernel_no_alloc
def _match_greedily(
    clusters: Array, partners: Array, max_pair_count: int, labels: Array, is_matched: Array
) -> None:
    pair_count = 0
    for edge, cluster in enumerate(clusters):
        partner = partners[edge]
        if pair_count < max_pair_count and not is_matched[cluster] and not is_matched[partner]:
            labels[partner] = cluster
            is_matched[cluster] = is_matched[partner] = True
            pair_count += 1
