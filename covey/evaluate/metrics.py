"""Clustering metrics: internal ones from the vectors, and external ones against reference classes."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covey.cluster.centroids import compute_centroid_cosines
from covey.cluster.cluster_sums import ClusterSums
from covey.describe.sum_scores import ClusterMetrics, SumScores, load_or_build_scores, score_sums
from covey.index.collection import Collection
from covey.index.runs import OUTSIDE, Run, RunVectors, VectorSpec
from covey.runtime.context import ExecutionContext


def pad_run(collection: Collection, run: Run) -> Run:
    """Return a flat copy of `run` with one entry per document. Documents appended after the run are OUTSIDE."""
    padding = (0, len(collection) - len(run.labels))
    return replace(
        run,
        labels=np.pad(run.labels, padding, constant_values=OUTSIDE),
        cosines=np.pad(run.cosines, padding),
        level=0,
        nested_labels=None,
        nested_cosines=None,
        custom_names={0: run.custom_names[run.level]} if run.level in run.custom_names else {},
    )


def _compute_sum_norms(run: Run) -> NDArray[Any]:
    """Return the norm of each cluster's sum, to which the cosines of its documents add up."""
    is_clustered = run.labels >= 0
    return np.bincount(run.labels[is_clustered], run.cosines[is_clustered])


def rescore_run(
    vectors: RunVectors, spec: VectorSpec, run: Run, context: ExecutionContext
) -> tuple[Run, ClusterMetrics]:
    """Return a padded copy of `run` with its cosines on `vectors`, and its cluster metrics. Collective.

    `vectors` are those of `spec`, and must include every document that `run` covers.
    """
    rescored_run = replace(pad_run(vectors.collection, run), **spec._asdict())
    labels = rescored_run.labels[vectors.positions]
    get_sums = cache(partial(ClusterSums.from_vectors, vectors, labels, run.k, context))

    def build_scores() -> SumScores:
        return score_sums(get_sums(), run.sizes)

    if run.vector_spec == spec:
        scores = load_or_build_scores(vectors.collection, run, build_scores, context.comm)
        # A caller may have changed the labels of a `Run` without updating its cosines.
        has_valid_cosines = np.allclose(_compute_sum_norms(run), np.sqrt(scores.internal_dots), rtol=1e-6)
    else:
        scores, has_valid_cosines = build_scores(), False
    if not context.comm.broadcast(has_valid_cosines):
        rescored_run.cosines[vectors.positions] = compute_centroid_cosines(
            vectors, labels, get_sums().allgather(), context
        )
    return rescored_run, scores.compute_metrics(run.sizes)


def _compute_entropy(counts: NDArray[Any]) -> float:
    """Return the entropy, in nats, of the distribution that is proportional to `counts`."""
    probabilities = counts[counts > 0] / counts.sum()
    return abs(float(probabilities @ np.log(probabilities)))


def compute_internal_metrics(run: Run) -> dict[str, float]:
    """Return the metrics that depend only on the labels and cosines of `run`."""
    is_clustered = run.labels >= 0
    labels = run.labels[is_clustered]
    cosines = run.cosines[is_clustered].astype(np.float64)
    sizes = run.sizes
    sum_norms = _compute_sum_norms(run)
    # For a unit vector x in a cluster with sum s, cos(x, s - x) = (x.s - 1) / sqrt(|s|^2 - 2 x.s + 1).
    # That is undefined for a singleton, which scores 0.
    is_non_singleton = sizes[labels] > 1
    norms = sum_norms[labels[is_non_singleton]]
    dots = cosines[is_non_singleton] * norms
    leave_one_out_cosines = (dots - 1) / np.sqrt(norms**2 - 2 * dots + 1)
    return {
        "internal_cosine": float(cosines.mean()),
        "cluster_mean_cosine": float((sum_norms / sizes).mean()),
        "leave_one_out_cosine": float(leave_one_out_cosines.clip(0, 1).sum() / len(labels)),
        "balance": _compute_entropy(sizes) / float(np.log(len(sizes))) if len(sizes) > 1 else 1.0,
        "largest_share": float(sizes.max() / len(labels)),
        "singletons": int((sizes == 1).sum()),
    }


def encode_classes(labels: list[str] | None) -> NDArray[np.int64] | None:
    """Return the class id of each label, with -1 for "", or None if no document has a label."""
    if labels is None or not any(labels):
        return None
    class_ids = {"": -1}
    return np.array([class_ids.setdefault(label, len(class_ids) - 1) for label in labels])


def _count_pairs(group_sizes: NDArray[Any]) -> int:
    """Return the number of unordered pairs of documents that are in the same group."""
    return int(group_sizes @ (group_sizes - 1)) // 2


def _compute_adjusted_rand_index(
    cell_counts: NDArray[Any], cluster_sizes: NDArray[Any], class_sizes: NDArray[Any]
) -> float:
    """Return the index of Hubert and Arabie (1985) from a contingency table's cells and marginals."""
    agreeing_pairs = _count_pairs(cell_counts)
    cluster_pairs = _count_pairs(cluster_sizes)
    class_pairs = _count_pairs(class_sizes)
    if agreeing_pairs == cluster_pairs == class_pairs:
        return 1.0
    document_count = int(cell_counts.sum())
    expected_pairs = cluster_pairs * class_pairs / (document_count * (document_count - 1) // 2)
    return (agreeing_pairs - expected_pairs) / ((cluster_pairs + class_pairs) / 2 - expected_pairs)


def compute_class_metrics(clusters: ArrayLike, classes: ArrayLike) -> dict[str, float]:
    """Measure the agreement between a clustering and reference classes.

    Parameters
    ----------
    clusters, classes : array-like of shape (document_count,)
        Integer labels. A document is ignored if either of its labels is negative.

    Returns
    -------
    metrics : dict
        "labelled" is the number of documents compared, and the only key if that is 0. "nmi" is
        normalized by the arithmetic mean of the entropies, and "ari" is the adjusted Rand index.
        "purity" and "entropy" follow CLUTO. "f_measure" follows Larsen and Aone (1999): the best F1
        of each class in any cluster, weighted by class size.
    """
    clusters = np.asarray(clusters, np.int64)
    classes = np.asarray(classes, np.int64)
    is_labelled = (clusters >= 0) & (classes >= 0)
    labelled_count = int(is_labelled.sum())
    if not labelled_count:
        return {"labelled": 0}
    clusters = clusters[is_labelled]
    classes = classes[is_labelled]
    cluster_sizes = np.bincount(clusters)
    class_sizes = np.bincount(classes)

    # Only the nonzero cells of the contingency table are built, because the dense table can be too large.
    cell_ids, cell_counts = np.unique(clusters * len(class_sizes) + classes, return_counts=True)
    cell_clusters, cell_classes = np.divmod(cell_ids, len(class_sizes))
    majority_counts = np.zeros(len(cluster_sizes), np.int64)
    np.maximum.at(majority_counts, cell_clusters, cell_counts)
    cell_f1 = 2 * cell_counts / (cluster_sizes[cell_clusters] + class_sizes[cell_classes])
    best_f1 = np.zeros(len(class_sizes))
    np.maximum.at(best_f1, cell_classes, cell_f1)

    cluster_entropy = _compute_entropy(cluster_sizes)
    joint_entropy = _compute_entropy(cell_counts)
    entropy_sum = cluster_entropy + _compute_entropy(class_sizes)
    conditional_entropy = max(joint_entropy - cluster_entropy, 0.0)
    class_count = np.count_nonzero(class_sizes)
    return {
        "labelled": labelled_count,
        "nmi": max(2 - 2 * joint_entropy / entropy_sum, 0.0) if entropy_sum else 1.0,
        "ari": _compute_adjusted_rand_index(cell_counts, cluster_sizes, class_sizes),
        "purity": int(majority_counts.sum()) / labelled_count,
        "entropy": conditional_entropy / float(np.log(class_count)) if class_count > 1 else 0.0,
        "f_measure": float(best_f1 @ class_sizes) / labelled_count,
    }
