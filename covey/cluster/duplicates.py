"""Exact groups of near-duplicate documents. The command line imports this module, so NumPy loads lazily."""

from numbers import Real
from pathlib import Path
from typing import Any

lazy import numpy as np

from covey.errors import InputError, format_option
from covey.options import WEIGHTINGS, validate_choice
lazy from covey.cluster.dense_index import DenseIndex
lazy from covey.cluster.job import Job, open_for_run, publish_run
lazy from covey.cluster.prefix_index import PrefixIndex, build_prefix_index
lazy from covey.index.collection import Collection
lazy from covey.index.representations import resolve_representation
lazy from covey.index.runs import EMPTY, Run
lazy from covey.index.vectors import Vectors
lazy from covey.kernels.indexing import Array
lazy from covey.runtime.context import ExecutionContext

DEFAULT_THRESHOLD = 0.9
# The relative tolerance of the threshold. In float32, a vector's cosine with itself can be below 1.
_TOLERANCE = 1e-6
_BATCH_COUNT = 32
_MIN_DENSE_FRACTION = 0.5  # The fraction of nonzero entries from which rows are searched as a dense matrix.


def _validate_threshold(threshold: float) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < threshold <= 1:
        raise InputError(
            f"{format_option('threshold')} cannot be {threshold!r}. Pass a cosine above 0 and at most 1."
        )
    return float(threshold)


def _match_batch(index: PrefixIndex | DenseIndex, row_ids: Array, context: ExecutionContext) -> Array:
    """Return the representatives of `row_ids`, and index the new ones. Collective."""
    # Representatives of earlier batches take precedence, so the search among them is parallel.
    local_ids = row_ids[slice(*context.comm.get_local_range(np.ones(len(row_ids))))]
    costs = index.rows.select_rows(local_ids).lengths
    parts = context.pool.map_slices(lambda chunk: index.match_rows(local_ids[chunk], False), costs)
    matches = context.comm.allgather_array(np.concatenate([local_ids[:0], *parts]))
    is_unmatched = matches == row_ids
    matches[is_unmatched] = index.match_rows(row_ids[is_unmatched], True)
    return matches


def find_representatives(vectors: Vectors, threshold: float, context: ExecutionContext) -> Array:
    """Return each row's representative: itself for a representative, and `EMPTY` for a zero vector.

    In row order, a row joins the first representative whose cosine with it reaches `threshold`, or else
    becomes a representative. `vectors` must be normalized, and may be signed or dense. Collective.
    """
    min_cosine = _validate_threshold(threshold) * (1 - _TOLERANCE)
    if not vectors.is_normalized:
        raise ValueError("vectors must be normalized")
    rows = vectors.load_rows(context)
    index: PrefixIndex | DenseIndex
    if rows.lengths.sum() > _MIN_DENSE_FRACTION * rows.row_count * vectors.term_count:
        index = DenseIndex(rows, vectors.term_count, min_cosine)
    else:
        index = build_prefix_index(rows, vectors.term_count, min_cosine, context.pool)
    representatives = np.full(rows.row_count, EMPTY, np.int64)
    for row_ids in np.array_split(np.flatnonzero(rows.lengths), _BATCH_COUNT):
        representatives[row_ids] = _match_batch(index, row_ids, context)
    return representatives


def find_duplicates(
    collection: Collection | str | Path,
    threshold: float = DEFAULT_THRESHOLD,
    *,
    representation: str | None = None,
    weighting: str = WEIGHTINGS[0],
    name: str | None = None,
    force: bool = False,
    save: bool = True,
    threads: int | None = None,
    comm: Any = None,
) -> Run:
    """Group near-duplicate documents into a new run.

    In collection order, a document joins the first representative whose cosine with it reaches
    `threshold`, or else becomes a representative. The result is exact.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    threshold : float, default=0.9
        The minimum cosine between a copy and its representative, above 0 and at most 1.
    representation : {"terms", "embeddings", "hybrid"}, default=None
        The vectors to compare. By default, "hybrid" if the collection has embeddings, and "terms" if not.
    weighting : {"tfidf", "tf", "bm25", "ltc"}, default="tfidf"
        The term weighting.
    name : str, default=None
        The name of the run. By default, an unused name such as "duplicates-0.9".
    force : bool, default=False
        Whether to replace a run of the same `name`.
    save : bool, default=True
        Whether to store the run in the collection.
    threads : int, default=None
        The threads of each rank. By default, its usable cores.
    comm : mpi4py.MPI.Intracomm, default=None
        If passed, the call is collective, and every rank receives the run.

    Returns
    -------
    Run
        One cluster per representative, in collection order. A cluster's first document is its
        representative. `statistics` has "groups", the number of clusters with several documents,
        "copies", the number of documents that are not representatives, and "largest_group".
    """
    threshold = _validate_threshold(threshold)
    validate_choice("weighting", weighting, WEIGHTINGS)
    collection, context = open_for_run(collection, name, force, save, threads, comm, None)
    kind, checksum = context.comm.run_on_root(
        lambda: resolve_representation(collection, representation, len(collection))
    )
    job = Job(
        collection,
        context,
        np.arange(len(collection)),
        weighting,
        len(collection),
        representation=kind,
        embeddings_checksum=checksum,
    )
    vectors = job.open_vectors()
    with job.phases("search"):
        labels = find_representatives(vectors, threshold, context)
    is_nonempty = labels != EMPTY
    _, labels[is_nonempty], sizes = np.unique(labels[is_nonempty], return_inverse=True, return_counts=True)
    statistics = {
        "groups": int((sizes > 1).sum()),
        "copies": int((sizes - 1).sum()),
        "largest_group": int(sizes.max(initial=0)),
    }
    run = job.create_run(
        vectors,
        labels,
        "duplicates",
        {"threshold": threshold},
        name=f"duplicates-{threshold:g}",
        statistics=statistics,
    )
    return publish_run(job, run, name, force, save)
