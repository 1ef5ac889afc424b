"""Assignment of documents from outside a collection to the clusters of one of its runs."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covey.cluster.centroids import compute_cluster_sums
from covey.cluster.job import Job, broadcast_run
from covey.cluster.nearest import CentroidIndex
from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.runs import EMPTY, Run, open_term_vectors
from covey.index.vectors import MatrixVectors, Vectors
from covey.ingest.new_documents import NewDocuments, read_new_documents
from covey.kernels.indexing import Array
from covey.options import COSINE_BOUNDS, validate_range
from covey.runtime.context import ExecutionContext
lazy from covey.embedding.imported import read_embeddings
lazy from covey.embedding.models import join_title, load_recorded_model
lazy from covey.index.dense_vectors import build_new_hybrid_vectors
lazy from covey.index.representations import require_embeddings


class _AssignmentFields(NamedTuple):
    docno: str
    cluster: int
    cosine: float


class Assignment(_AssignmentFields):
    """The tuple (docno, cluster, cosine) of a document's nearest centroid, with the attribute `name`."""

    _run: Run

    @property
    def name(self) -> str:
        """The name of the cluster, or "" if the document is unassigned. Automatic names are computed on first use."""
        if self.cluster < 0:
            return ""
        custom_names = self._run.custom_names.get(self._run.level, {})
        return custom_names.get(self.cluster) or self._run.cluster_names[self.cluster]


def _embed_documents(collection: Collection, documents: NewDocuments, source: Any) -> Array:
    """Return the rows of `documents` in `source` or, if that is None, from the recorded model."""
    stored = require_embeddings(collection, 0)
    if source is not None:
        imported = read_embeddings(source, documents.docnos)
        imported.check_dimensions(stored.dimensions, "Pass vectors from the same model")
        return np.concatenate(list(imported.iter_batches(imported.match_rows(documents.docnos))))
    hint = f"the new documents' vectors with {format_option('embeddings')}"
    if documents.counts.nnz and not any(documents.texts + documents.titles):
        raise InputError(f"A matrix of counts has no text to embed. Pass {hint}.")
    try:
        model = load_recorded_model(collection, stored)
    except InputError as error:
        raise InputError(f"{error} Or pass {hint}.") from None
    return model.embed_texts(list(map(join_title, documents.titles, documents.texts, strict=True)))


def _read_new_vectors(
    collection: Collection,
    run: Run,
    sources: Any,
    embeddings: Any,
    context: ExecutionContext,
    reader_options: dict[str, Any],
) -> tuple[list[str], Vectors]:
    """Return the ids of the documents in `sources`, and their unit vectors in the representation of `run`."""
    option = format_option("embeddings")
    if run.representation == "terms" and embeddings is not None:
        raise InputError(f"Run {run.name} was clustered on terms alone. Omit {option}.")
    needs_model = run.representation != "terms" and embeddings is None
    if needs_model and require_embeddings(collection, 0).model is None:
        raise InputError(
            f"Run {run.name} uses imported embeddings, so no model can embed new documents. "
            f"Pass their vectors with {option}."
        )
    documents = read_new_documents(collection, sources, context, needs_model, **reader_options)
    if run.representation == "embeddings":
        return documents.docnos, MatrixVectors(_embed_documents(collection, documents, embeddings))
    term_vectors = open_term_vectors(collection, run)
    term_rows = term_vectors.term_weighting(documents.counts)
    if run.representation == "terms":
        return documents.docnos, MatrixVectors(term_rows)
    dense_rows = _embed_documents(collection, documents, embeddings)
    return documents.docnos, build_new_hybrid_vectors(term_vectors, term_rows, dense_rows, context.pool)


def assign(
    collection: Collection | str | Path,
    run: Run | str,
    sources: Any,
    *,
    level: int | None = None,
    min_cosine: float | None = None,
    embeddings: Any = None,
    threads: int | None = None,
    **reader_options: Any,
) -> list[Assignment]:
    """Return the cluster with the nearest centroid for each new document. The collection is not modified.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    run : Run or str
        The run, or its name.
    sources
        The documents, as in `covey.ingest`.
    level : int, default=None
        The level whose centroids are compared. By default, the run's default level.
    min_cosine : float, default=None
        Leave a document unassigned if its highest cosine is below this.
    embeddings : array-like, mapping or path-like, default=None
        The embeddings of the new documents, as in `covey.add_embeddings`, for a run that uses embeddings.
        By default, they come from the model that the collection records.
    threads : int, default=None
        The number of threads. By default, the usable cores.
    **reader_options
        As in `covey.ingest`.

    Returns
    -------
    list of Assignment
        In input order. A document below `min_cosine`, or whose vector is zero, has cluster -1.
    """
    if min_cosine is not None:
        validate_range(format_option("min_cosine"), min_cosine, COSINE_BOUNDS)
    collection = Collection.open(collection)
    context = ExecutionContext(threads)
    source = broadcast_run(collection, run, context).at_level(level)
    job = Job.from_run(collection, source, context)
    vectors = job.open_vectors()
    docnos, new_vectors = _read_new_vectors(collection, source, sources, embeddings, context, reader_options)
    centroids = CentroidIndex(
        compute_cluster_sums(vectors, source.labels[job.positions], source.k, context),
        vectors.term_count,
        context.pool,
    )
    labels, cosines = centroids.find_best_for_all(new_vectors, context)
    cosines = np.clip(cosines.astype(np.float64), -1, 1)
    if min_cosine is not None:
        labels[cosines < min_cosine] = EMPTY
    assignments = list(map(Assignment, docnos, labels.tolist(), cosines.tolist(), strict=True))
    for assignment in assignments:
        assignment._run = source
    return assignments
