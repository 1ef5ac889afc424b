"""The entry points of HAC: building a tree with either engine, and cutting it into clusters."""

from typing import NamedTuple

import numpy as np

from covey.cluster.centroids import compute_cluster_sums
from covey.cluster.hac.identical_rows import find_first_occurrences
from covey.cluster.hac.matrix.engine import check_matrix_size, compute_matrix_bytes, run_matrix_hac
from covey.cluster.hac.matrix_free.average_linkage import run_average_linkage
from covey.cluster.hac.matrix_free.single_linkage import run_single_linkage
from covey.cluster.hac.trees import (
    COSINE_LINKAGES,
    Merges,
    build_linkage_matrix,
    count_merges_for_cut,
    cut_leaves,
    find_feasible_min_size,
    get_default_min_size,
)
from covey.cluster.labels import map_labels, renumber_labels
from covey.cluster.nearest import CentroidIndex
from covey.errors import InputError, format_option
from covey.index.vectors import Vectors
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows, allocate_rows, scale_rows
from covey.options import ENGINES, LINKAGES, validate_choice
from covey.runtime.context import ExecutionContext
lazy from covey.cluster.hac.checkpoints import Checkpoint

_MAX_AUTO_MATRIX_ROWS = 4000  # Up to this row count, the matrix engine is faster.


class Tree(NamedTuple):
    """A complete dendrogram."""

    linkage: Array  # SciPy's linkage matrix. Heights are 1 - cosine, or merge ranks for cathey and cohesion.
    values: Array  # The similarity of each merge.
    engine: str
    updates: Array | None  # As in `Merges`. None for the matrix-free engine.


def select_engine(row_count: int, linkage: str, engine: str, context: ExecutionContext) -> str:
    """Validate `linkage` and `engine`, and resolve "auto" to "matrix" or "matrix-free"."""
    validate_choice("linkage", linkage, LINKAGES)
    validate_choice("engine", engine, ENGINES)
    if linkage not in ("average", "single"):
        if engine == "matrix-free":
            raise InputError(
                f"The matrix-free engine does not support {linkage} linkage. Use average or single."
            )
        return "matrix"
    if engine != "auto":
        return engine
    fits_in_memory = compute_matrix_bytes(row_count, context) <= context.memory_limit
    return "matrix" if row_count <= _MAX_AUTO_MATRIX_ROWS and fits_in_memory else "matrix-free"


def build_tree(
    rows: SparseRows,
    term_count: int,
    linkage: str,
    engine: str,
    context: ExecutionContext,
    sizes: Array | None = None,
    checkpoint: Checkpoint | None = None,
) -> Tree:
    """Return the complete tree over the float64 `rows`. Empty rows merge last.

    Rows are unit vectors or, for `average` linkage, the means of `sizes` documents each.
    """
    nonempty_rows = np.flatnonzero(rows.lengths)
    engine = select_engine(len(nonempty_rows), linkage, engine, context)
    is_cosine = linkage in COSINE_LINKAGES
    # Identical unit vectors merge first under every cosine linkage, so the engines get only one of each.
    first_rows = find_first_occurrences(rows, nonempty_rows) if is_cosine and sizes is None else nonempty_rows
    is_first = first_rows == nonempty_rows
    unique_rows = nonempty_rows[is_first]
    duplicate_pairs = np.column_stack([first_rows, nonempty_rows])[~is_first]
    leaf_sizes = np.bincount(first_rows, None if sizes is None else sizes[nonempty_rows])[unique_rows]
    leaves = rows.select_rows(unique_rows)
    if len(unique_rows) < 2:
        merges = Merges(np.zeros((0, 2), np.int64), np.zeros(0))
    elif engine == "matrix":
        check_matrix_size(leaves.row_count, linkage, context)
        merges = run_matrix_hac(leaves, term_count, leaf_sizes, linkage, 1, context)
    elif linkage == "single":
        merges = run_single_linkage(leaves, term_count, context)
    else:
        merges = run_average_linkage(leaves, term_count, leaf_sizes, context, checkpoint)

    pairs = np.vstack([duplicate_pairs, unique_rows[merges.pairs]])
    values = np.append(np.ones(len(duplicate_pairs)), merges.values)
    if is_cosine:
        order = np.argsort(-np.minimum(values, 1), kind="stable")
        pairs, values = pairs[order], np.clip(values[order], -1, 1)
    pairs, values = _connect_components(pairs, values, rows)
    heights = np.maximum.accumulate(1 - values) if is_cosine else np.arange(1.0, rows.row_count)
    return Tree(build_linkage_matrix(pairs, heights, rows.row_count), values, engine, merges.updates)


def _connect_components(pairs: Array, values: Array, rows: SparseRows) -> tuple[Array, Array]:
    """Append merges at similarity 0 for the clusters that share no term, and then for the empty rows."""
    forest = build_linkage_matrix(pairs, values, rows.row_count)
    components = cut_leaves(forest, np.ones(rows.row_count), len(pairs))
    first_leaves = np.unique(components, return_index=True)[1]
    first_leaves = first_leaves[np.argsort(rows.lengths[first_leaves] == 0, kind="stable")]
    new_pairs = np.column_stack([np.full(len(first_leaves) - 1, first_leaves[0]), first_leaves[1:]])
    return np.vstack([pairs, new_pairs]), np.append(values, np.zeros(len(new_pairs)))


def cut_tree(
    linkage: Array,
    leaves: Array,
    vectors: Vectors,
    context: ExecutionContext,
    k: int | None = None,
    merges: int | None = None,
    min_size: int | None = None,
    strict: bool = True,
) -> tuple[Array, int]:
    """Return the labels of `vectors`, whose leaf indices are `leaves`, and the minimum cluster size used.

    The cut has `k` clusters of at least `min_size` documents or, without `k`, follows `merges` merges.
    Each leaf of a smaller cluster is assigned whole to the nearest centroid. A minimum size that no cut
    satisfies is reduced, unless it was passed explicitly and `strict` is true.
    """
    sizes = np.bincount(leaves[leaves >= 0], minlength=len(linkage) + 1)
    if min_size is not None and min_size < 1:
        raise InputError(f"{format_option('min_size')} cannot be {min_size}. Pass 1 or more.")
    effective_min_size = min_size or 1
    if k is not None:
        requested_min_size = min_size or get_default_min_size(int(sizes.sum()), k)
        effective_min_size = find_feasible_min_size(linkage, sizes, k, requested_min_size)
        if strict and min_size is not None and effective_min_size < min_size:
            raise InputError(
                f"No cut of this tree has {k:,} clusters of {min_size:,} documents. "
                f"Try {format_option('min_size', effective_min_size)}."
            )
        merges = count_merges_for_cut(linkage, sizes, k, effective_min_size)
    assert merges is not None
    leaf_labels = cut_leaves(linkage, sizes, merges, effective_min_size)
    labels = map_labels(leaves, leaf_labels)
    if labels.max() < 0:
        raise InputError(
            f"No cluster of this cut has {effective_min_size:,} documents. "
            f"Pass a smaller {format_option('min_size')}."
        )
    _assign_small_clusters(labels, leaves, sizes, vectors, context)
    return renumber_labels(labels), effective_min_size


def _assign_small_clusters(
    labels: Array, leaves: Array, sizes: Array, vectors: Vectors, context: ExecutionContext
) -> None:
    """Set the `labels` of each unlabelled leaf's documents to the centroid nearest to that leaf."""
    is_unassigned = (labels < 0) & (leaves >= 0)
    if not is_unassigned.any():
        return
    cluster_sums = compute_cluster_sums(vectors, labels, labels.max() + 1, context)
    centroids = CentroidIndex(cluster_sums, vectors.term_count, context.pool)
    if sizes.max() == 1:
        labels[is_unassigned] = centroids.find_best_for_all(vectors, context)[0][is_unassigned]
    else:
        leaf_sums = compute_cluster_sums(vectors, np.where(is_unassigned, leaves, -1), len(sizes), context)
        leaf_centroids = allocate_rows(leaf_sums.lengths, vectors.dtype)
        scale_rows(leaf_sums, leaf_centroids, True)
        labels[is_unassigned] = centroids.find_best(leaf_centroids, context.pool)[0][leaves[is_unassigned]]
