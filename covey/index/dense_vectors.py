"""Document vectors from a collection's embeddings: alone, or as hybrid vectors beside the terms."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array
from xxhash import xxh3_64_hexdigest
lazy from threadpoolctl import threadpool_limits

from covey.index.array_cache import Arrays, load_or_build_arrays
from covey.index.collection import Collection
from covey.index.embeddings import Embeddings, open_embeddings
from covey.index.smoothing import (
    SmoothingModel,
    append_dense_columns,
    choose_landmark_count,
    choose_sample_size,
    fit_smoothing_model,
)
from covey.index.vectors import CollectionVectors, MatrixVectors, Vectors
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows, allocate_rows, scale_rows
from covey.runtime.console import show_progress
from covey.runtime.thread_pool import ThreadPool

_DENSE_WEIGHT = 0.4  # The norm of a hybrid vector's dense part, relative to that of its terms.
_BATCH_SIZE = 2048  # Fixed, because the rounding of a matrix product depends on its shape.
_METHOD_VERSION = 4  # Increment this when the dense part of any hybrid vector changes.


class EmbeddingVectors(Vectors):
    """The stored embeddings of the documents at `positions`, scaled to unit length."""

    def __init__(self, collection: Collection, positions: Array | None, dtype: DTypeLike) -> None:
        self.collection = collection
        self.positions = np.arange(len(collection)) if positions is None else np.asarray(positions)
        self._all_rows = MatrixVectors(_get_embeddings(collection).vectors)
        dimensions = self._all_rows.term_count
        super().__init__(np.full(len(self.positions), dimensions), dimensions, dtype, normalize=True)

    def _fill_rows(self, ids: Array, target: SparseRows) -> None:
        self._all_rows._fill_rows(self.positions[ids], target)


class JoinedVectors(Vectors):
    """Unit rows: row i of `term_vectors`, followed by row `positions[i]` of `dense_rows`, scaled down."""

    def __init__(self, term_vectors: Vectors, dense_rows: Array, positions: Array) -> None:
        self.term_vectors = term_vectors
        self.positions = positions
        self._dense_rows = dense_rows
        dimensions = dense_rows.shape[1]
        super().__init__(
            term_vectors.lengths + dimensions, term_vectors.term_count + dimensions, term_vectors.dtype, True
        )

    def _fill_rows(self, ids: Array, target: SparseRows) -> None:
        dense_rows = _DENSE_WEIGHT * self._dense_rows[self.positions[ids]]
        term_rows = _read_unit_rows(self.term_vectors, ids)
        scale_rows(append_dense_columns(term_rows, dense_rows, self.term_vectors.term_count), target, True)


class HybridVectors(JoinedVectors):
    """The hybrid vectors of the documents of `term_vectors`, whose attributes they share."""

    term_vectors: CollectionVectors

    def __init__(self, term_vectors: CollectionVectors, dense_rows: Array) -> None:
        super().__init__(term_vectors, dense_rows, term_vectors.positions)
        self.collection = term_vectors.collection
        self.weighting = term_vectors.weighting
        self.weighted_over = term_vectors.weighted_over
        self.term_weighting = term_vectors.term_weighting


def _get_embeddings(collection: Collection) -> Embeddings:
    if (embeddings := open_embeddings(collection)) is None:
        raise ValueError(f"{collection.path} has no embeddings")
    return embeddings


def _read_unit_rows(vectors: Vectors, ids: Array) -> SparseRows:
    rows = allocate_rows(vectors.lengths[ids], vectors.dtype)
    vectors._fill_rows(ids, rows)
    if not vectors.is_normalized:
        scale_rows(rows, rows, True)
    return rows


def _read_documents(term_vectors: CollectionVectors, positions: Array) -> tuple[csr_array, Array]:
    """Return the weighted terms and the embeddings of any documents of the collection."""
    collection = term_vectors.collection
    term_rows = term_vectors.term_weighting(collection.read_counts(positions))
    return _normalize_terms(term_rows), _get_embeddings(collection).vectors[positions]


def _normalize_terms(term_rows: csr_array) -> csr_array:
    rows = _read_unit_rows(MatrixVectors(term_rows), np.arange(term_rows.shape[0]))
    return rows.to_csr(term_rows.shape[1])


def _load_or_build(
    term_vectors: CollectionVectors, name: str, row_count: int, build: Callable[[], Arrays]
) -> Arrays:
    """Return cached arrays that depend on the weighting and on the first `row_count` embeddings."""
    collection = term_vectors.collection
    # A row with every term shows which terms the weighting drops.
    retained_terms = term_vectors.term_weighting(csr_array(np.ones((1, collection.term_count)))).indices
    return load_or_build_arrays(
        collection,
        f"{name}-{term_vectors.weighting}-{term_vectors.weighted_over}-{xxh3_64_hexdigest(retained_terms)}",
        build,
        variant=f"{_METHOD_VERSION}-{_get_embeddings(collection).compute_prefix_checksum(row_count)}",
    )


def _draw_sample(document_count: int) -> Array:
    sample_size = choose_sample_size(document_count, choose_landmark_count(document_count))
    return np.sort(np.random.default_rng(0).choice(document_count, sample_size, replace=False))


def _load_model(term_vectors: CollectionVectors, pool: ThreadPool) -> SmoothingModel:
    """Return the model of the first `weighted_over` documents."""

    def build_arrays() -> Arrays:
        sample = _read_documents(term_vectors, _draw_sample(term_vectors.weighted_over))
        landmark_count = choose_landmark_count(term_vectors.weighted_over)
        with show_progress("Linking neighbours"), threadpool_limits(1, "blas"):
            return fit_smoothing_model(*sample, landmark_count, pool).to_arrays()

    return SmoothingModel.from_arrays(
        _load_or_build(term_vectors, "hybrid-model", term_vectors.weighted_over, build_arrays)
    )


def _transform_batches(
    model: SmoothingModel,
    ids: Array,
    read_batch: Callable[[Array], tuple[csr_array, Array]],
    pool: ThreadPool,
    out: Array,
) -> None:
    """Write the dense part of each of the documents `ids` to its row of `out`."""
    landmark_index = model.index_landmarks()

    def transform_batch(batch: Array) -> None:
        out[batch] = model.transform_rows(*read_batch(batch), landmark_index)

    batches = [ids[start : start + _BATCH_SIZE] for start in range(0, len(ids), _BATCH_SIZE)]
    with show_progress("Smoothing embeddings", len(batches)) as advance, threadpool_limits(1, "blas"):
        for _ in pool.map_lazily(transform_batch, batches):
            advance(1)


def open_embedding_vectors(
    collection: Collection, positions: Array | None = None, dtype: DTypeLike = np.float32
) -> EmbeddingVectors:
    """Return the unit embeddings of the documents at `positions`, by default all."""
    return EmbeddingVectors(collection, positions, dtype)


def open_hybrid_vectors(term_vectors: CollectionVectors, pool: ThreadPool | None = None) -> HybridVectors:
    """Return unit rows with the columns of `term_vectors`, followed by those of the smoothed embeddings.

    The dense part is computed on `pool`, by default on all usable cores, and cached in the collection.
    Not collective. A row does not depend on which other documents `term_vectors` selects.
    """
    row_count = _get_embeddings(term_vectors.collection).row_count
    pool = pool or ThreadPool()

    def build_arrays() -> Arrays:
        model, sample = _load_model(term_vectors, pool), _draw_sample(term_vectors.weighted_over)
        dense_rows = np.empty((row_count, model.sample_outputs.shape[1]), np.float32)
        dense_rows[sample] = model.sample_outputs
        other_positions = np.delete(np.arange(row_count), sample)
        _transform_batches(model, other_positions, partial(_read_documents, term_vectors), pool, dense_rows)
        return [dense_rows]

    return HybridVectors(
        term_vectors, *_load_or_build(term_vectors, "hybrid-vectors", row_count, build_arrays)
    )


def build_new_hybrid_vectors(
    term_vectors: CollectionVectors,
    new_term_rows: csr_array,
    new_embeddings: Array,
    pool: ThreadPool | None = None,
) -> Vectors:
    """Return the hybrid vectors of documents outside the collection, in the columns of its own.

    `new_term_rows` are weighted by `term_vectors.term_weighting`, and `new_embeddings` has one row for each.
    """
    row_count = new_term_rows.shape[0]
    if len(new_embeddings) != row_count:
        raise ValueError(f"new_embeddings has {len(new_embeddings)} rows, but new_term_rows has {row_count}")
    term_rows = _normalize_terms(new_term_rows)
    term_rows.resize((row_count, term_vectors.term_count))
    pool = pool or ThreadPool()
    model, ids = _load_model(term_vectors, pool), np.arange(row_count)
    dense_rows = np.empty((row_count, model.sample_outputs.shape[1]), np.float32)
    _transform_batches(model, ids, lambda batch: (term_rows[batch], new_embeddings[batch]), pool, dense_rows)
    return JoinedVectors(MatrixVectors(term_rows, term_vectors.dtype), dense_rows, ids)
