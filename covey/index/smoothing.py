"""The dense part of a hybrid vector: latent terms and an embedding, smoothed over a neighbour graph.

A document's features are its LSA coordinates beside its centred embedding. Each document of a sample is linked
to its nearest landmarks, which gives an anchor graph (Liu, He and Chang, 2010). The features are propagated over
it as in APPNP (Gasteiger, Bojchevski and Günnemann, 2019). Every document then mixes its own features with those
of its nearest landmarks. So the time is linear in the collection, and a new document gets the vector that it
would have as a member.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack
lazy from sklearn.utils.extmath import randomized_svd

from covey.kernels.indexing import Array
from covey.kernels.simd import SIMD_WIDTH, compare_at_least, find_lowest_bit, load_vector
from covey.kernels.similarity import Tile
from covey.kernels.sparse_rows import SparseRows, allocate_rows, copy_rows, wrap_csr
from covey.kernels.top_k import push_top_k
from covey.runtime.jit import kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

_MIN_LANDMARK_COUNT = 2048
_PAIR_BUDGET = 2**29  # The documents times the landmarks, if that allows more than the minimum.
_MAX_SAMPLE_SIZE = math.isqrt(_PAIR_BUDGET)  # Up to this many documents, each is a landmark.
_MAX_SAMPLE_ROWS_PER_LANDMARK = 6
_CENTROIDS_PER_DOCUMENT = 2  # The landmarks whose centroids include a document.
_MAX_CENTROID_TERMS = 128
_MAX_DIMENSIONS = 128  # Of the LSA coordinates, of the embedding, and of the result.
_MAX_SEARCH_DIMENSIONS = 64  # Of the embedding, in the choice of neighbours.
_MIN_LANDMARKS_PER_DIMENSION = 4
_NEIGHBOUR_COUNT = 10
_PROPAGATION_STEPS = 2  # Each goes from the documents to the landmarks and back.
_OWN_WEIGHT = 0.3  # The share of a document's own features. Its neighbours have the rest.
# The number of distinct terms that halves the embedding's squared weight. Terms describe a long document
# well, while its embedding is truncated, or averaged until it mostly shows style.
_HALF_WEIGHT_LENGTH = 16
_GRAPH_WEIGHT = 0.5  # Of the embeddings' cosine, beside that of the terms, in the choice of neighbours.


class Projection(NamedTuple):
    """An affine map to unit rows. A zero row stays zero."""

    mean: Array
    basis: Array

    def project_rows(self, rows: Array) -> Array:
        return normalize_rows((rows - self.mean) @ self.basis) * rows.any(axis=1, keepdims=True)


def choose_landmark_count(document_count: int) -> int:
    """Return the number of landmarks of a collection with `document_count` documents."""
    return min(document_count, max(_MIN_LANDMARK_COUNT, _PAIR_BUDGET // document_count))


def choose_sample_size(document_count: int, landmark_count: int) -> int:
    """Return how many of `document_count` documents the model is fitted on."""
    return min(document_count, _MAX_SAMPLE_SIZE, _MAX_SAMPLE_ROWS_PER_LANDMARK * landmark_count)


def normalize_rows(rows: Array) -> Array:
    """Return `rows` in float32, with each nonzero row scaled to unit L2 norm."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return np.divide(rows, np.where(norms > 0, norms, 1)[:, None], out=np.empty(rows.shape, np.float32))


def _fit_projection(rows: Array, max_dimensions: int) -> Projection:
    """Return the PCA of the nonzero `rows`."""
    rows = rows[rows.any(axis=1)].astype(np.float64)
    mean = rows.sum(axis=0) / max(len(rows), 1)
    centred = rows - mean
    variances, axes = np.linalg.eigh(centred.T @ centred / max(len(rows), 1))
    retained = np.flatnonzero(variances > 1e-10)[::-1][:max_dimensions]  # Less is rounding error.
    return Projection(mean.astype(np.float32), np.ascontiguousarray(axes[:, retained], np.float32))


def _fit_term_basis(term_rows: csr_array, max_dimensions: int) -> Array:
    """Return the leading right singular vectors of `term_rows` as columns. Unshared terms get zeros."""
    shared_terms = np.flatnonzero(np.bincount(term_rows.indices, minlength=term_rows.shape[1]) > 1)
    dimensions = min(max_dimensions, len(shared_terms))
    basis = np.zeros((term_rows.shape[1], dimensions), np.float32)
    if dimensions:
        _, values, axes = randomized_svd(term_rows[:, shared_terms], dimensions, n_iter=3, random_state=0)
        basis[shared_terms] = axes.T * (values > 1e-4 * values[0])
    return basis


def append_dense_columns(rows: SparseRows, dense: Array, first_column: int) -> SparseRows:
    """Return `rows` with the matrix `dense` in the columns from `first_column`."""
    joined = allocate_rows(rows.lengths + dense.shape[1], rows.weights.dtype)
    copy_rows(rows, joined)
    _append_columns(joined, np.ascontiguousarray(dense, np.float32), first_column)
    return joined


def _centre_embeddings(projection: Projection, term_rows: csr_array, embeddings: Array) -> Array:
    """Return the projected `embeddings`, with norms that decrease with the lengths of `term_rows`."""
    centred = projection.project_rows(normalize_rows(embeddings))
    centred *= np.sqrt(_HALF_WEIGHT_LENGTH / (_HALF_WEIGHT_LENGTH + np.diff(term_rows.indptr)))[:, None]
    return centred


def _build_search_rows(term_rows: csr_array, centred: Array) -> SparseRows:
    """Return the rows by which neighbours are found."""
    dense = _GRAPH_WEIGHT**0.5 * centred[:, :_MAX_SEARCH_DIMENSIONS]
    return append_dense_columns(wrap_csr(term_rows), dense, term_rows.shape[1])


def _build_tile(search_rows: SparseRows, term_count: int, dimensions: int) -> Tile:
    """Index `search_rows`. Only the embedding is stored as dense rows, so every query has all of those."""
    columns = np.arange(term_count + min(dimensions, _MAX_SEARCH_DIMENSIONS))
    return Tile(search_rows, len(columns), frequent=columns >= term_count)


class _Encoder(NamedTuple):
    """A document's features before smoothing."""

    terms: Array  # Those of the landmarks. No other is used, so a larger vocabulary changes nothing.
    term_basis: Array
    embedding_mean: Array
    embedding_basis: Array

    def encode_documents(self, term_rows: csr_array, embeddings: Array) -> tuple[SparseRows, Array]:
        """Return the rows by which neighbours are found, and the features to smooth."""
        centred = _centre_embeddings(
            Projection(self.embedding_mean, self.embedding_basis), term_rows, embeddings
        )
        term_rows = term_rows[:, self.terms]
        features = np.hstack([normalize_rows(term_rows @ self.term_basis), centred])
        return _build_search_rows(term_rows, centred), features

    def build_tile(self, search_rows: SparseRows) -> Tile:
        return _build_tile(search_rows, len(self.terms), self.embedding_basis.shape[1])


class SmoothingModel(NamedTuple):
    """A map from a document's unit term vector and embedding to a dense unit vector.

    Fit and apply it with BLAS limited to one thread: the rounding of a product may depend on the thread count.
    """

    encoder: _Encoder
    search_rows: SparseRows  # The landmarks, in the columns of `_Encoder.encode_documents`.
    landmark_features: Array  # After propagation.
    output_projection: Projection
    sample_outputs: Array  # The result of `transform_rows` for the sample.

    def to_arrays(self) -> list[Array]:
        return [array for field in self for array in (field if isinstance(field, tuple) else [field])]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array]) -> SmoothingModel:
        """Return the model that `to_arrays` flattened."""
        # The kernels are compiled for writable arrays.
        search_rows = SparseRows(*(np.require(array, requirements="W") for array in arrays[4:8]))
        return cls(_Encoder(*arrays[:4]), search_rows, arrays[8], Projection(*arrays[9:11]), arrays[11])

    def index_landmarks(self) -> Tile:
        return self.encoder.build_tile(self.search_rows)

    def transform_rows(self, term_rows: csr_array, embeddings: Array, landmark_index: Tile) -> Array:
        """Return one float32 row per document, which has unit norm or is zero."""
        search_rows, features = self.encoder.encode_documents(term_rows, embeddings)
        neighbours = _find_neighbours(search_rows, landmark_index, _NEIGHBOUR_COUNT)
        return self.output_projection.project_rows(
            _mix_features(features, neighbours, self.landmark_features)
        )


def fit_smoothing_model(
    term_rows: csr_array, embeddings: Array, landmark_count: int, pool: ThreadPool
) -> SmoothingModel:
    """Return the model of the sample that has these float32 unit `term_rows` and `embeddings`."""
    max_dimensions = min(_MAX_DIMENSIONS, max(2, landmark_count // _MIN_LANDMARKS_PER_DIMENSION))
    embedding_projection = _fit_projection(normalize_rows(embeddings), max_dimensions)
    landmark_terms, landmark_embeddings = _compute_landmarks(
        term_rows, _centre_embeddings(embedding_projection, term_rows, embeddings), landmark_count, pool
    )
    terms = np.unique(landmark_terms.indices)
    landmark_terms = landmark_terms[:, terms]
    encoder = _Encoder(terms, _fit_term_basis(landmark_terms, max_dimensions), *embedding_projection)
    landmark_rows = _build_search_rows(landmark_terms, landmark_embeddings)
    search_rows, features = encoder.encode_documents(term_rows, embeddings)
    neighbours = _link_rows(search_rows, encoder.build_tile(landmark_rows), _NEIGHBOUR_COUNT, pool)
    members = _scale_to_unit_sums(neighbours.T)
    smoothed = features
    for _ in range(_PROPAGATION_STEPS):
        landmark_features = members @ smoothed
        smoothed = _mix_features(features, neighbours, landmark_features)
    projection = _fit_projection(smoothed, max_dimensions)
    return SmoothingModel(
        encoder, landmark_rows, landmark_features, projection, projection.project_rows(smoothed)
    )


def _compute_landmarks(
    term_rows: csr_array, centred: Array, landmark_count: int, pool: ThreadPool
) -> tuple[csr_array, Array]:
    """Return the terms and embeddings of the landmarks: all rows, or else centroids after one k-means step.

    A centroid has more of its topic's terms than a document, so it gives better neighbours and a better LSA.
    """
    if landmark_count >= len(centred):
        return term_rows, centred
    seeds = np.random.default_rng(0).choice(len(centred), landmark_count, replace=False)
    search_rows = _build_search_rows(term_rows, centred)
    tile = _build_tile(search_rows.select_rows(seeds), term_rows.shape[1], centred.shape[1])
    neighbours = _link_rows(search_rows, tile, _CENTROIDS_PER_DOCUMENT, pool)
    members = _scale_to_unit_sums(_scale_to_unit_sums(neighbours).T)
    centroids = members @ term_rows
    centroids.sort_indices()
    for weights in np.split(centroids.data, centroids.indptr[1:-1]):
        weights[np.argsort(-np.abs(weights), kind="stable")[_MAX_CENTROID_TERMS:]] = 0
        weights /= np.linalg.norm(weights) or 1
    centroids.eliminate_zeros()
    mean_norms = members @ np.linalg.norm(centred, axis=1, keepdims=True)
    return centroids, mean_norms * normalize_rows(members @ centred)


def _link_rows(search_rows: SparseRows, tile: Tile, neighbour_count: int, pool: ThreadPool) -> csr_array:
    """Run `_find_neighbours` on the threads of `pool`."""
    parts = pool.map_slices(
        lambda chunk: _find_neighbours(search_rows.select_rows(chunk), tile, neighbour_count),
        search_rows.lengths + 1,
    )
    return vstack(parts, "csr")


def _find_neighbours(search_rows: SparseRows, tile: Tile, neighbour_count: int) -> csr_array:
    """Return each row's positive similarities to its nearest landmarks, with one column per landmark."""
    similarities = np.zeros((search_rows.row_count, neighbour_count), np.float32)
    ids = np.full(similarities.shape, -1, np.int32)
    for start, scores in tile.iter_score_blocks(search_rows):
        _select_top_scores(scores, tile.width, similarities[start:], ids[start:])
    is_found = ids >= 0
    return csr_array(
        (similarities[is_found], (is_found.nonzero()[0], ids[is_found])), shape=(len(ids), tile.target_count)
    )


def _scale_to_unit_sums(weights: csr_array) -> csr_array:
    """Return the nonnegative `weights` with each nonzero row divided by its sum."""
    return csr_array(diags_array(1 / np.maximum(weights.sum(axis=1), 1e-30)) @ weights)


def _mix_features(features: Array, neighbours: csr_array, landmark_features: Array) -> Array:
    return _OWN_WEIGHT * features + (1 - _OWN_WEIGHT) * _scale_to_unit_sums(neighbours) @ landmark_features


@kernel_no_alloc
def _append_columns(rows: SparseRows, dense: Array, first_column: int) -> None:
    """Extend each row, which must have the capacity, by its row of `dense`."""
    for row in range(len(dense)):
        terms, weights = rows.terms[rows.ends[row] :], rows.weights[rows.ends[row] :]
        for column in range(dense.shape[1]):
            terms[column], weights[column] = first_column + column, dense[row, column]
        rows.ends[row] += dense.shape[1]


@kernel_no_alloc
def _select_top_scores(scores: Array, width: int, heap_scores: Array, heap_ids: Array) -> None:
    """Push the first `width` scores of each row into its heap."""
    for row in range(len(scores)):
        for lane_offset in range(0, width, SIMD_WIDTH):
            vector = load_vector(scores, row * scores.shape[1] + lane_offset, SIMD_WIDTH)
            mask = compare_at_least(vector, max(heap_scores[row, 0], np.float32(1e-6)))
            while mask:
                lane = lane_offset + find_lowest_bit(mask)
                mask &= mask - 1
                push_top_k(heap_scores, heap_ids, row, scores[row, lane], lane)
