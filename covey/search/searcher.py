"""`Searcher`: a collection's inverted index, loaded once to rank many queries."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.filters import select_documents
from covey.index.runs import Run, resolve_run
from covey.ingest.queries import build_query_weights
from covey.options import validate_choice
from covey.runtime.context import ExecutionContext
from covey.search import options
from covey.search.expansion import K1_FACTOR, load_expansion_weights
from covey.search.feedback import expand_queries
from covey.search.hit_buffers import allocate_accumulators, allocate_hit_buffers, extract_top_hits
from covey.search.postings import build_exhaustive_plan, load_postings
from covey.search.scoring import score_bm25, score_expanded_bm25
from covey.search.selective import ShardedIndex
lazy from covey.search.pyterrier_retriever import Retriever

_MAX_BATCH_SIZE = 64  # Queries per task.


class Ranking(NamedTuple):
    """The top documents of each query, by descending score. Ties keep the collection's order.

    Attributes
    ----------
    documents : ndarray of int32, shape (query_count, top)
        Document indices, padded with -1.
    scores : ndarray of float32, shape (query_count, top)
        Their scores, padded with 0.
    postings_read : int
        Postings read, including the first pass of feedback.
    postings : int
        Postings that the same queries would read without shard selection.
    shards : ndarray of int32, shape (query_count, top_clusters)
        The clusters that each query selected, best first; with feedback, in its second pass. It has no
        columns unless the search is selective.
    """

    documents: NDArray[np.int32]
    scores: NDArray[np.float32]
    postings_read: int
    postings: int
    shards: NDArray[np.int32]

    @property
    def postings_share(self) -> float:
        """`postings_read` as a fraction of `postings`."""
        return self.postings_read / self.postings if self.postings else 1.0


def _validate_range(name: str, value: float, minimum: int, maximum: int = 10**9) -> None:
    if not minimum <= value <= maximum:
        raise InputError(
            f"{format_option(name)} cannot be {value}. Pass a number from {minimum} to {maximum}."
        )


def _remove_hits(ranking: Ranking, excluded_documents: NDArray[np.int64], top: int) -> Ranking:
    """Return the first `top` hits of each query other than its item of `excluded_documents`."""
    is_excluded = ranking.documents == excluded_documents[:, None]
    order = np.argsort(is_excluded, axis=1, kind="stable")[:, :top]
    return ranking._replace(
        documents=np.take_along_axis(np.where(is_excluded, -1, ranking.documents), order, axis=1),
        scores=np.take_along_axis(np.where(is_excluded, 0, ranking.scores), order, axis=1),
    )


class Searcher:
    """A retrieval model over one collection. Instances are thread-safe.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection to search.
    model : {"bm25", "clusters"}, default="bm25"
        Lucene's BM25, or the same over counts smoothed with each document's nearest neighbours.
    k1 : float, default=1.2
        BM25's term frequency saturation, from 0 to 1000.
    b : float, default=0.75
        BM25's length normalization, from 0 to 1.
    feedback : bool, default=False
        Whether to search again with the query expanded by RM3.
    feedback_documents : int, default=10
        Top documents from which RM3 estimates the relevance model.
    feedback_terms : int, default=10
        Terms retained in the relevance model.
    feedback_weight : float, default=0.5
        Weight of the relevance model in the expanded query, from 0 to 1.
    run : Run or str, default=None
        A run whose clusters are the shards of a selective search. Requires `top_clusters`.
    top_clusters : int, default=None
        Clusters of `run` to search for each query.
    graph : {"auto", "exact", "approximate"}, default="auto"
        How the model "clusters" finds neighbours. "auto" is exact for up to 100,000 documents.
    where : str or sequence of str, default=()
        Conditions on metadata that every hit satisfies, such as "places=usa" or "date>=1987-03". Term
        statistics remain those of the whole collection.
    threads : int, default=None
        Worker threads. By default, one per usable core.
    """

    def __init__(
        self,
        collection: Collection | str | Path,
        model: str = options.DEFAULT_MODEL,
        *,
        k1: float = options.DEFAULT_K1,
        b: float = options.DEFAULT_B,
        feedback: bool = False,
        feedback_documents: int = options.DEFAULT_FEEDBACK_DOCUMENTS,
        feedback_terms: int = options.DEFAULT_FEEDBACK_TERMS,
        feedback_weight: float = options.DEFAULT_FEEDBACK_WEIGHT,
        run: Run | str | None = None,
        top_clusters: int | None = None,
        graph: str = options.DEFAULT_GRAPH_METHOD,
        where: str | Sequence[str] | None = (),
        threads: int | None = None,
    ) -> None:
        self.collection = Collection.open(collection)
        validate_choice("model", model, options.MODELS)
        validate_choice("graph", graph, options.GRAPH_METHODS)
        _validate_range("k1", k1, 0, 1000)
        _validate_range("b", b, 0, 1)
        _validate_range("feedback_documents", feedback_documents, 1, 1000)
        _validate_range("feedback_terms", feedback_terms, 1, 1000)
        _validate_range("feedback_weight", feedback_weight, 0, 1)
        if (run is None) != (top_clusters is None):
            raise InputError(
                f"Selective search requires {format_option('run')} and {format_option('top_clusters')} "
                f"together. {format_option('model', 'clusters')} requires neither."
            )
        if top_clusters is not None:
            _validate_range("top_clusters", top_clusters, 1)
        if run is not None:
            run = resolve_run(self.collection, run)
        self._filter_weights = np.zeros(len(self.collection) if where else 0, np.float32)
        if where:
            self._filter_weights[select_documents(self.collection, where)] = 1
            if not self._filter_weights.any():
                conditions = " and ".join([where] if isinstance(where, str) else where)
                raise InputError(
                    f"{self.collection.path}: no document satisfies {conditions}. Change {format_option('where')}."
                )
        self._k1 = float(k1)
        self._top_clusters = min(top_clusters or 0, 0 if run is None else run.k)
        self._use_feedback = feedback
        self._feedback_documents = feedback_documents
        self._feedback_terms = feedback_terms
        self._feedback_weight = feedback_weight
        context = ExecutionContext(threads)
        self._pool = context.pool
        self._postings = load_postings(self.collection)
        self._length_norms = self._postings.compute_length_norms(b)
        self._sharded_index = None if run is None else ShardedIndex(self.collection, self._postings, run)
        self._expansion = (
            load_expansion_weights(self.collection, context, graph) if model == "clusters" else None
        )

    def to_pyterrier(self, top: int = options.DEFAULT_TOP, *, ignore_identical_ids: bool = False) -> Any:
        """Return a PyTerrier retriever, for `pt.Experiment` and pipelines. It needs the extra "pyterrier".

        Parameters
        ----------
        top : int, default=1000
            Documents to return per query.
        ignore_identical_ids : bool, default=False
            Whether to drop a hit whose docno is its query's qid.

        Returns
        -------
        pyterrier.Transformer
            It maps the columns qid and query to those and docid, docno, score and rank.
        """
        if find_spec("pyterrier") is None:
            raise InputError("PyTerrier is not installed. Run: pip install 'covey[pyterrier]'")
        return Retriever(self, top, ignore_identical_ids)

    def rank(
        self,
        queries: Sequence[str] | csr_array,
        top: int = options.DEFAULT_TOP,
        *,
        excluded_docnos: Sequence[str] | None = None,
    ) -> Ranking:
        """Rank the documents for each query.

        Parameters
        ----------
        queries : sequence of str, or csr_array of shape (query_count, term_count)
            Query texts, or non-negative term weights.
        top : int, default=1000
            Documents to return per query, capped at the size of the collection.
        excluded_docnos : sequence of str, default=None
            For each query, the id of a document that is neither a hit nor used as feedback.
            An id that is not in the collection excludes nothing.

        Returns
        -------
        Ranking
        """
        _validate_range("top", top, 1)
        if isinstance(queries, str):
            raise InputError("queries must be a list of queries, not a string. Pass [query].")
        if not isinstance(queries, csr_array):
            queries = build_query_weights(self.collection, list(queries))
        queries.check_format()
        term_count = self.collection.term_count
        if queries.shape[1] != term_count or not (queries.data >= 0).all():
            raise InputError(f"queries must have {term_count} columns, and no negative weights.")
        if excluded_docnos is not None and len(excluded_docnos) != queries.shape[0]:
            raise InputError(f"excluded_docnos must have one id for each of {queries.shape[0]} queries.")
        excluded_documents = None if excluded_docnos is None else self._find_documents(excluded_docnos)

        def run_pass(weights: csr_array, depth: int) -> Ranking:
            if excluded_documents is None:
                return self._rank_queries(weights, depth)
            return _remove_hits(self._rank_queries(weights, depth + 1), excluded_documents, depth)

        if not self._use_feedback:
            return run_pass(queries, top)
        initial_ranking = run_pass(queries, self._feedback_documents)
        expanded_queries = expand_queries(
            self.collection,
            queries,
            initial_ranking.documents,
            initial_ranking.scores,
            term_count=self._feedback_terms,
            weight=self._feedback_weight,
        )
        ranking = run_pass(expanded_queries, top)
        return ranking._replace(
            postings_read=initial_ranking.postings_read + ranking.postings_read,
            postings=initial_ranking.postings + ranking.postings,
        )

    def _find_documents(self, docnos: Sequence[str]) -> NDArray[np.int64]:
        """Return the index of each of `docnos`, or -1 if it is not in the collection."""
        indices = np.full(len(docnos), -1)
        for row, docno in enumerate(docnos):
            with suppress(InputError):
                indices[row] = self.collection.position(docno)
        return indices

    def _rank_queries(self, queries: csr_array, top: int) -> Ranking:
        """Run one retrieval pass, in parallel over batches of `queries`."""
        query_count = queries.shape[0]
        top = min(int(top), len(self.collection))
        documents = np.empty((query_count, top), np.int32)
        scores = np.empty((query_count, top), np.float32)
        shards = np.empty((query_count, self._top_clusters), np.int32)
        batch_size = min(_MAX_BATCH_SIZE, query_count // (2 * self._pool.thread_count) + 1)

        def fill_rows(start: int) -> tuple[int, int]:
            rows = slice(start, start + batch_size)
            batch = self._rank_batch(queries[rows], top)
            documents[rows] = batch.documents
            scores[rows] = batch.scores
            shards[rows] = batch.shards
            return batch.postings_read, batch.postings

        posting_counts = self._pool.map(fill_rows, range(0, query_count, batch_size))
        return Ranking(
            documents=documents,
            scores=scores,
            postings_read=sum(read_count for read_count, _ in posting_counts),
            postings=sum(total_count for _, total_count in posting_counts),
            shards=shards,
        )

    def _rank_batch(self, queries: csr_array, top: int) -> Ranking:
        exhaustive_plan = build_exhaustive_plan(self._postings, queries)
        if self._sharded_index is None:
            postings = self._postings
            plan = exhaustive_plan
            document_shards = np.zeros(0, np.int32)
            shard_mask = np.zeros((0, 0), bool)
            shards = np.zeros((queries.shape[0], 0), np.int32)
        else:
            postings = self._sharded_index.postings
            document_shards = self._sharded_index.document_shards
            plan, shard_mask, shards = self._sharded_index.select_shards(
                exhaustive_plan, queries, self._top_clusters
            )
        hit_buffers = allocate_hit_buffers(queries.shape[0], top)
        accumulators = allocate_accumulators(len(self._length_norms))
        if self._expansion is None:
            score_bm25(
                postings,
                plan,
                self._length_norms,
                self._k1,
                top,
                hit_buffers,
                accumulators,
                self._filter_weights,
            )
        else:
            score_expanded_bm25(
                postings,
                plan,
                self._length_norms,
                K1_FACTOR * self._k1,
                top,
                hit_buffers,
                accumulators,
                self._filter_weights,
                self._expansion,
                document_shards,
                shard_mask,
            )
        documents, scores = extract_top_hits(hit_buffers, top)
        return Ranking(
            documents,
            scores,
            postings_read=plan.count_postings(),
            postings=exhaustive_plan.count_postings(),
            shards=shards,
        )
