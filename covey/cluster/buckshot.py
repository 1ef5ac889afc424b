"""Buckshot: HAC of a sample of sqrt(k * n) documents gives the centroids, and each document joins the nearest.

See Cutting, Karger, Pedersen and Tukey (1992), "Scatter/Gather: a cluster-based approach to browsing large
document collections". The preset "paper" follows Cathey's Figure 7.
"""

import math

import numpy as np

from covey.cluster.centroids import can_index_sums
from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.fitting import FitInput, FitResult
from covey.cluster.merging import cluster_to_k, get_max_matrix_size, merge_by_cohesion
from covey.cluster.methods import BuckshotParameters
from covey.cluster.nearest import CentroidIndex
from covey.cluster.partition import Partition
from covey.cluster.refinement import (
    FAST_SCHEDULE,
    TIGHT_SCHEDULE,
    choose_extension_moves,
    run_refinement_rounds,
)
from covey.cluster.sampling import choose_sample_size, draw_sample, extend_labels
from covey.index.vectors import Vectors
from covey.kernels.indexing import Array
from covey.runtime.console import show_progress

_SCHEDULES = {"tight": TIGHT_SCHEDULE, "fast": FAST_SCHEDULE}


def fit_buckshot(parameters: BuckshotParameters, inputs: FitInput) -> FitResult:
    """Return `parameters.k` nonempty clusters of the unit vectors.

    If the memory budget changed the result, the statistics have "memory_limited".
    """
    k = int(parameters.k)
    linkage = parameters.linkage or ("cathey" if parameters.preset == "paper" else "cohesion")
    rows = inputs.find_nonempty_rows(k)
    partition = None
    if parameters.preset == "paper":
        labels, is_memory_limited = _fit_paper_preset(inputs, rows, k, linkage)
    else:
        partition, is_memory_limited = _fit_with_refinement(inputs, rows, k, linkage, parameters)
        labels = partition.labels
    return FitResult(
        labels,
        statistics={"memory_limited": True} if is_memory_limited else {},
        resolved_settings={"linkage": linkage},
        is_refined=parameters.preset == "tight",
        partition=partition,
    )


def _assign_to_seeds(
    vectors: Vectors, rows: Array, k: int, linkage: str, inputs: FitInput, may_quantize: bool = True
) -> tuple[Array, bool]:
    """Cluster sqrt(k * n) of the n `rows` by HAC, and give each other row the nearest of those clusters.

    Return the labels, and whether the memory budget shrank the sample or its matrix.
    """
    context = inputs.context
    sample_size = math.isqrt(k * len(rows) - 1) + 1
    # Cohesion linkage needs no matrix of the whole sample.
    max_size = len(rows) if linkage == "cohesion" else max(k, get_max_matrix_size(context))
    with inputs.phases("sample"):
        sample = draw_sample(vectors, rows, min(sample_size, max_size), inputs.rng, context)
        leaves = vectors.gather_rows(sample.ids, context)
        if linkage == "cohesion":
            labels = merge_by_cohesion(ClusterSums.from_rows(leaves, vectors.term_count, context), k)
        else:
            labels = cluster_to_k(leaves, vectors.term_count, np.ones(leaves.row_count), linkage, k, context)
    with inputs.phases("assign"):
        return extend_labels(vectors, sample, labels, context, may_quantize), max_size < sample_size


def _fit_paper_preset(inputs: FitInput, rows: Array, k: int, linkage: str) -> tuple[Array, bool]:
    """Assign all rows to the seeds, then once more to the new centroids."""
    vectors, context = inputs.vectors, inputs.context
    labels, is_memory_limited = _assign_to_seeds(vectors, rows, k, linkage, inputs, may_quantize=False)
    if not can_index_sums(vectors, labels, context):
        return labels, True
    with inputs.phases("assign"), show_progress("Assigning"):
        centroids = CentroidIndex.from_sums(ClusterSums.from_vectors(vectors, labels, k, context))
        labels, cosines = centroids.find_best_for_all(vectors, context)
        _relocate_empty_clusters(labels, cosines, k)
    return labels, is_memory_limited


def _fit_with_refinement(
    inputs: FitInput, rows: Array, k: int, linkage: str, parameters: BuckshotParameters
) -> tuple[Partition, bool]:
    """Cluster and refine a sample, then extend its clusters to all rows."""
    vectors, context, schedule = inputs.vectors, inputs.context, _SCHEDULES[parameters.preset]
    size = choose_sample_size(vectors, rows, k, schedule.sample, context)
    sample = (
        draw_sample(vectors, rows, size.row_count, inputs.rng, context)
        if size.row_count < len(rows)
        else None
    )
    if sample is None:
        labels, has_limited_seeds = _assign_to_seeds(vectors, rows, k, linkage, inputs)
    else:
        labels, has_limited_seeds = _assign_to_seeds(sample, np.arange(sample.row_count), k, linkage, inputs)
    is_memory_limited = size.is_memory_limited or has_limited_seeds
    with inputs.phases("refine"):
        partition = Partition(sample or vectors, labels, context)
        partition = run_refinement_rounds(
            partition, size.mean_length, schedule, inputs.rng, is_sample=sample is not None
        )
    if sample is None:
        return partition, is_memory_limited
    with inputs.phases("assign"), show_progress("Assigning"):
        partition = Partition(vectors, extend_labels(vectors, sample, partition.labels, context), context)
        del sample
    with inputs.phases("refine"), show_progress("Refining"):
        if not can_index_sums(vectors, partition.labels, context):
            return partition, True
        # If a cluster exceeds `max_size`, `fit_with_size_bound` makes these moves under the bound.
        if parameters.max_size is None or partition.sizes.max() <= parameters.max_size:
            partition.move_documents(choose_extension_moves(schedule, size, vectors))
    return partition, is_memory_limited


def _relocate_empty_clusters(labels: Array, cosines: Array, k: int) -> None:
    """Move one of the documents with the lowest `cosines` into each empty cluster, in place."""
    empty_clusters = np.flatnonzero(np.bincount(labels[labels >= 0], minlength=k) == 0)
    if len(empty_clusters):
        candidates = np.argsort(cosines, kind="stable")
        candidates = candidates[labels[candidates] >= 0]
        # Each cluster keeps its document with the highest cosine, so that no other cluster becomes empty.
        retained_indices = len(candidates) - 1 - np.unique(labels[candidates[::-1]], return_index=True)[1]
        labels[np.delete(candidates, retained_indices)[: len(empty_clusters)]] = empty_clusters
