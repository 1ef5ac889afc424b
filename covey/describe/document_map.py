"""Coordinates in the plane for the documents of a run.

A sample of the documents is bisected into small cells within the run's clusters. t-SNE lays out the cells'
centroids, and each document is placed by its own centroid and the adjacent ones. The costs of bisection
and t-SNE are bounded, so the total is linear in the number of documents.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree
lazy from sklearn.manifold import TSNE
lazy from sklearn.utils.extmath import randomized_svd
lazy from threadpoolctl import threadpool_limits

from covey.cluster.levels import find_parents
from covey.cluster.nearest import CentroidIndex
from covey.index.collection import Collection
from covey.index.runs import Run, open_run_vectors
from covey.kernels.bisection import bisect_groups
from covey.kernels.group_sums import compute_group_dots, sort_by_group, sum_rows
from covey.kernels.knn import build_knn_graph
from covey.kernels.sparse_rows import SparseRows, scale_rows
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext

MAX_SAMPLE_SIZE = 25_000
MAX_CENTROID_COUNT = 2_000
# A larger sample has at least two documents per cell on average. That halves the time of t-SNE, and loses
# about 5% of the true neighbours on the map.
_MAX_UNGROUPED_SIZE = 1_000
_PERPLEXITY = 20
_NEIGHBOUR_COUNT = 100  # Centroids beyond this rank count as orthogonal.
_CLUSTER_AFFINITY = 0.06  # Added to the cosine of two centroids that share a cluster at every level.
_ADJACENT_CENTROID_COUNT = 5
_JITTER = 0.5  # Standard deviation, relative to a centroid's distance from the adjacent ones.


class DocumentMap(NamedTuple):
    """The ascending `positions` of documents, and their `coordinates`, of shape (len(positions), 2)."""

    positions: NDArray[np.int64]
    coordinates: NDArray[np.float64]


def _split_into_cells(
    rows: SparseRows, clusters: NDArray[np.int32], cell_count: int, term_count: int, context: ExecutionContext
) -> NDArray[np.int64]:
    """Return the cell of each of `rows`, which are in random order, by bisecting the largest of `clusters`."""
    if rows.row_count <= cell_count:
        return np.arange(rows.row_count)
    cells = np.unique(clusters, return_inverse=True)[1]
    while len(sizes := np.bincount(cells)) < cell_count:
        largest = np.argsort(-sizes, kind="stable")[: cell_count - len(sizes)]
        largest = largest[sizes[largest] > sizes.max() // 2]
        groups = np.full(len(sizes), -1)
        groups[largest] = np.arange(len(largest))
        members, bounds = sort_by_group(groups[cells], len(largest))
        sides, _ = bisect_groups(rows.select_rows(members), bounds, term_count, context.pool, passes=4)
        moved = members[sides == 1]
        cells[moved] = len(sizes) + groups[cells[moved]]
    return cells


def _compute_affinities(
    centroids: SparseRows, cell_clusters: list[NDArray[np.int32]], term_count: int, context: ExecutionContext
) -> NDArray[np.float32]:
    """Return the cosines of near `centroids`, raised for each level of `cell_clusters` at which two agree."""
    count = centroids.row_count
    ids, cosines = build_knn_graph(centroids.to_csr(term_count), min(_NEIGHBOUR_COUNT, count - 1), context)
    affinities = np.eye(count, dtype=np.float32)
    affinities[np.nonzero(ids >= 0)[0], ids[ids >= 0]] = cosines[ids >= 0]
    affinities = np.maximum(affinities, affinities.T)
    for clusters in cell_clusters:
        affinities += np.float32(_CLUSTER_AFFINITY / len(cell_clusters)) * (clusters[:, None] == clusters)
    return affinities


def _embed_affinities(affinities: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the t-SNE layout of three or more items, initialized with their principal components."""
    count = len(affinities)
    model = TSNE(
        metric="precomputed",
        perplexity=min(_PERPLEXITY, max(1.5, count / 4)),
        early_exaggeration=6,
        max_iter=450,
        angle=0.8,
        random_state=0,
    )
    # Parallel reductions would make the layout depend on the number of threads.
    with threadpool_limits(1):
        components, _, _ = randomized_svd(affinities - affinities.mean(axis=0), 2, random_state=0)
        # The noise separates identical items.
        model.init = 1e-4 * (components * np.sqrt(count) + rng.normal(0, 0.01, (count, 2)))
        return model.fit_transform(np.sqrt(affinities.max() - affinities)).astype(np.float64)


class _Layout:
    """Unit `centroids` and their `coordinates`, by which documents are placed."""

    def __init__(self, centroids: SparseRows, coordinates: NDArray[np.float64], term_count: int) -> None:
        self._centroids = centroids
        self._coordinates = coordinates
        self._term_count = term_count
        ranks = range(1, min(_ADJACENT_CENTROID_COUNT + 1, len(coordinates)) + 1)
        distances, self._adjacent = KDTree(coordinates).query(coordinates, list(ranks))
        spacings = distances.mean(axis=1)
        # The upper bound keeps the documents of an isolated centroid together.
        self._spacings = np.minimum(spacings, 1.5 * np.median(spacings)) + 1e-3

    def project_rows(
        self, rows: SparseRows, cells: NDArray[np.int64], rng: np.random.Generator, context: ExecutionContext
    ) -> NDArray[np.float64]:
        """Return for each row the mean of its cell's and the adjacent centroids, weighted by squared cosine."""
        origins = self._coordinates[cells]
        offsets = np.zeros_like(origins)
        total_weights = np.full((len(cells), 1), 1e-12)
        for adjacent in self._adjacent[cells].T:
            cosines = compute_group_dots(rows, adjacent, self._centroids, self._term_count, context.pool)
            weights = np.maximum(cosines, 0)[:, None] ** 2
            offsets += weights * (self._coordinates[adjacent] - origins)
            total_weights += weights
        jitter = rng.normal(0, _JITTER, origins.shape) * self._spacings[cells, None]
        return origins + offsets / total_weights + jitter


def compute_document_map(
    collection: Collection,
    run: Run,
    context: ExecutionContext | None = None,
    *,
    sample_only: bool = False,
    max_sample_size: int = MAX_SAMPLE_SIZE,
    max_centroid_count: int = MAX_CENTROID_COUNT,
) -> DocumentMap:
    """Lay out the clustered documents of `run`. The result depends on its seed, and not on its current level.

    Parameters
    ----------
    collection : Collection
        The collection that was clustered.
    run : Run
        The clustering. It need not be stored.
    context : ExecutionContext, default=None
        If None, all cores are used.
    sample_only : bool, default=False
        Whether to return only the sampled documents. Their coordinates are the same either way.
    max_sample_size : int, default=25_000
        The number of random documents that determine the layout.
    max_centroid_count : int, default=2_000
        The most centroids that t-SNE lays out.

    Returns
    -------
    DocumentMap
    """
    context = context or ExecutionContext()
    rng = np.random.default_rng(run.seed or 0)
    positions = np.flatnonzero(run.labels >= 0)
    sample = np.sort(rng.choice(positions, min(len(positions), max_sample_size), replace=False))
    order = rng.permutation(len(sample))
    vectors = open_run_vectors(collection, run, sample, pool=context.pool)
    rows, term_count = vectors.load_rows(context).select_rows(order), vectors.term_count
    max_cell_count = min(max_centroid_count, max(_MAX_UNGROUPED_SIZE, len(sample) // 2))
    # A level with more clusters than there are cells cannot constrain them.
    sample_levels = [
        labels for labels in run.level_labels[:, sample[order]] if len(np.unique(labels)) <= max_cell_count
    ] or [np.zeros(len(sample), np.int32)]

    with show_progress("Laying out the map", 3) as advance:
        cells = _split_into_cells(rows, sample_levels[-1], max_cell_count, term_count, context)
        cell_count = int(cells.max()) + 1
        centroids = sum_rows(rows, cells, cell_count, term_count, context.pool).compact_rows(np.float32)
        scale_rows(centroids, centroids, True)
        advance(1)
        if cell_count < 3:
            centroid_coordinates = np.eye(cell_count, 2)
        else:
            cell_clusters = [find_parents(cells, labels) for labels in sample_levels]
            affinities = _compute_affinities(centroids, cell_clusters, term_count, context)
            advance(1)
            centroid_coordinates = _embed_affinities(affinities, rng)
        advance(1)

    layout = _Layout(centroids, centroid_coordinates, term_count)
    coordinates = np.zeros((len(run.labels), 2))
    coordinates[sample[order]] = layout.project_rows(rows, cells, rng, context)
    if sample_only or len(sample) == len(positions):
        return DocumentMap(sample, coordinates[sample])
    other_positions = np.setdiff1d(positions, sample, assume_unique=True)
    index = CentroidIndex(centroids, term_count, context.pool)
    other_vectors = open_run_vectors(collection, run, other_positions, pool=context.pool)
    for batch, rows in other_vectors.iter_local_batches(context):
        nearest_cells, _ = index.find_best(rows, context.pool)
        coordinates[other_positions[batch]] = layout.project_rows(rows, nearest_cells, rng, context)
    return DocumentMap(positions, coordinates[positions])
