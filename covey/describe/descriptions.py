"""Cluster descriptions: size, cohesion, top terms and central documents."""

import re
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from xxhash import xxh3_64_hexdigest

from covey.cluster.cluster_sums import ClusterSums
from covey.describe.cache import load_or_build_value
from covey.describe.central_documents import rank_documents, select_distinct_headings
from covey.describe.sum_scores import (
    DEFAULT_SCORED_TERM_COUNT,
    ClusterMetrics,
    SumScores,
    load_or_build_scores,
    score_sums,
)
from covey.errors import InputError
from covey.index.collection import Collection
from covey.index.runs import OUTSIDE, Run, open_run_vectors, resolve_run
from covey.index.vectors import MatrixVectors
from covey.kernels.indexing import signed
from covey.kernels.sparse_rows import wrap_csr
from covey.kernels.top_k import push_top_k, sort_top_k
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import kernel_no_alloc
lazy from covey.describe.text_samples import TextSample, find_term_spellings, read_text_sample

TOP_TERM_COUNT = 8
CENTRAL_DOCUMENT_COUNT = 3
_SPELLING_SAMPLE_SCALE = 0.3  # Top terms are frequent, so spelling them needs less text than naming does.
_NUMBER_FRAGMENT = re.compile(r"\d\d?|0\d*")  # Tokenizing "1,000.50" produces these, unlike "747" and "1987".
_MAX_NUMBER_FRAGMENTS = 10  # This many more terms are scored, to replace them.
_CANDIDATE_TERM_COUNT = DEFAULT_SCORED_TERM_COUNT - _MAX_NUMBER_FRAGMENTS
_SINGLE_PASS_MEMORY_LIMIT = 2 << 30  # One pass gains nothing from keeping more vectors in memory.


@dataclass(frozen=True)
class ClusterDescriptions(ClusterMetrics):
    """The metrics, top terms and central documents of the k clusters of one run.

    Attributes
    ----------
    collection : Collection
        The collection that the term ids and document positions refer to.
    run : Run
        The clustering.
    terms : ndarray of shape (k, top_term_count)
        The ids of the top terms by descending score, padded with -1.
    term_scores : ndarray of shape (k, top_term_count)
        Each top term's mean weight inside the cluster minus its mean weight outside.
    candidate_terms, candidate_scores : ndarray of shape (k, max(top_term_count, 30))
        Like `terms` and `term_scores`, which are their leading columns. Names are chosen from these.
    is_weighted : ndarray of shape (term_count,)
        Whether each term has a nonzero weight in any cluster.
    central_positions : ndarray of shape (k, central_count)
        The positions of the documents with the highest cosines, in descending order, padded with -1.
    """

    collection: Collection
    run: Run
    terms: NDArray[np.int64]
    term_scores: NDArray[np.float64]
    candidate_terms: NDArray[np.int64]
    candidate_scores: NDArray[np.float64]
    is_weighted: NDArray[np.bool_]
    central_positions: NDArray[np.int64]

    def load_spellings(self, sample: TextSample | None = None) -> list[tuple[int, int, str]]:
        """Return (cluster, term, spelling) for the candidate terms, and cache them if the run is stored.

        `sample` is the result of `read_text_sample` for the run, if the caller has it. A stored run is
        spelled from the same sample as its names, so that the text is read once.
        """

        def find_spellings() -> list[tuple[int, int, str]]:
            scale = 1 if self.run.name in self.collection.runs else _SPELLING_SAMPLE_SCALE
            text_sample = sample or read_text_sample(self.collection, self.run, scale)
            return find_term_spellings(text_sample, self.candidate_terms)

        terms_checksum = xxh3_64_hexdigest(self.candidate_terms.tobytes())
        return load_or_build_value(
            self.collection, convert_to_term_run(self.run), "spellings", find_spellings, terms_checksum
        )

    @cached_property
    def _spellings(self) -> dict[tuple[int, int], str]:
        entries = self.load_spellings()
        return {(cluster, term): spelling for cluster, term, spelling in entries}

    @cached_property
    def _ranking(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return rank_documents(self.run)

    def sort_by_size(self) -> list[int]:
        """Return the clusters by descending size."""
        return np.argsort(-self.sizes, kind="stable").tolist()

    def get_ranked_positions(self, cluster: int) -> NDArray[np.int64]:
        """Return the positions of the documents of `cluster`, by descending cosine."""
        positions, offsets = self._ranking
        return positions[offsets[cluster] : offsets[cluster + 1]]

    def get_top_words(self, cluster: int) -> list[str]:
        """Return the top terms of `cluster`, each in the cluster's commonest spelling.

        A term that is absent from the cluster's text sample has the collection's commonest spelling.
        """
        return [
            self._spellings.get((cluster, term)) or self.collection.words[term]
            for term in self.terms[cluster].tolist()
            if term >= 0
        ]

    def get_summaries(self, clusters: list[int]) -> list[dict[str, Any]]:
        """Return the metrics, top terms and central documents of `clusters` as JSON-serializable values."""
        rankings = [self.get_ranked_positions(cluster) for cluster in clusters]
        headings = select_distinct_headings(
            self.collection, rankings, self.run.cosines, CENTRAL_DOCUMENT_COUNT
        )
        docnos = self.collection.docnos
        return [
            self.get_metrics(cluster)
            | {
                "words": self.get_top_words(cluster),
                "central": [{"docno": docnos[position], "title": title} for position, title in central],
            }
            for cluster, central in zip(clusters, headings, strict=True)
        ]

    def get_summary(self, cluster: int) -> dict[str, Any]:
        """Return the element of `get_summaries` for one cluster."""
        return self.get_summaries([cluster])[0]


@kernel_no_alloc
def _select_central_documents(
    labels: NDArray[Any], cosines: NDArray[Any], top_positions: NDArray[Any], top_cosines: NDArray[Any]
) -> None:
    for position in range(len(labels)):
        if labels[position] >= 0:
            push_top_k(
                top_cosines,
                top_positions,
                signed(labels[position]),
                np.float64(cosines[position]),
                position,
            )


def resolve_runs(collection: Collection, runs: str | Run | Iterable[str | Run]) -> list[Run]:
    """Resolve `runs` and remove duplicates. Results are keyed by name, so names must be unique."""
    runs_by_name: dict[str, Run] = {}
    for run_or_name in [runs] if isinstance(runs, str | Run) else runs:
        run = resolve_run(collection, run_or_name)
        if not np.array_equal(runs_by_name.setdefault(run.name, run).labels, run.labels):
            raise InputError(f"Two different runs are named {run.name}. Change the name attribute of one.")
    return list(runs_by_name.values())


def convert_to_term_run(run: Run) -> Run:
    """Return `run` with term vectors as its representation. Names and spellings need no embeddings."""
    return replace(run, **run.vector_spec.to_terms()._asdict())


def get_run_positions(run: Run) -> NDArray[np.int64]:
    """Return the positions of the documents that `run` covers."""
    return np.flatnonzero(run.labels != OUTSIDE)


def describe_clusters(
    collection: Collection,
    run: Run,
    *,
    vectors: csr_array | None = None,
    words: int = TOP_TERM_COUNT,
    context: ExecutionContext | None = None,
) -> ClusterDescriptions:
    """Describe every cluster of `run` in one pass over its vectors, or from the cache of such a pass.

    Parameters
    ----------
    collection : Collection
        The collection that was clustered.
    run : Run
        The clustering. It need not be stored.
    vectors : csr_array of shape (covered_count, term_count), default=None
        A unit row for each document whose label is not OUTSIDE, in collection order. If None, the
        vectors are streamed from `collection`.
    words : int, default=8
        The number of top terms per cluster, at least 1.
    context : ExecutionContext, default=None
        If None, all cores are used.
    """
    positions = get_run_positions(run)
    if vectors is not None and vectors.shape[0] != len(positions):
        raise ValueError(f"vectors has {vectors.shape[0]} rows, but run covers {len(positions)} documents")
    context = context or ExecutionContext()
    if vectors is None:
        scores = _score_run(collection, run, words, context)
    else:
        sums = ClusterSums.from_vectors(MatrixVectors(vectors), run.labels[positions], run.k, context)
        scores = score_sums(sums, run.sizes, _count_scored_terms(words))
    return _describe_scores(collection, run, scores, words, context)


def _count_scored_terms(top_term_count: int) -> int:
    if top_term_count < 1:
        raise ValueError(f"top_term_count must be at least 1, got {top_term_count}")
    return max(top_term_count, _CANDIDATE_TERM_COUNT) + _MAX_NUMBER_FRAGMENTS


def _score_run(collection: Collection, run: Run, top_term_count: int, context: ExecutionContext) -> SumScores:
    """Return the scores of the sums of `run`, whose vectors are streamed from `collection` if necessary."""
    scored_term_count = _count_scored_terms(top_term_count)

    def build_scores() -> SumScores:
        streaming_context = copy(context)
        streaming_context.memory_limit = min(context.memory_limit, _SINGLE_PASS_MEMORY_LIMIT)
        positions = get_run_positions(run)
        vectors = open_run_vectors(collection, run, positions, pool=context.pool)
        sums = ClusterSums.from_vectors(vectors, run.labels[positions], run.k, streaming_context)
        return score_sums(sums, run.sizes, scored_term_count)

    if scored_term_count != DEFAULT_SCORED_TERM_COUNT:
        return build_scores()
    return load_or_build_scores(collection, run, build_scores, context.comm)


def _select_candidate_terms(
    collection: Collection, scores: SumScores, term_count: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the best `term_count` terms of each cluster and their scores, without fragments of numbers.

    A cluster with only numbers retains them, since the terms of an unlabelled matrix are column numbers.
    """
    sorted_scores, terms = scores.top_scores.copy(), scores.top_terms.copy()
    # The last element of each mask is for the padding, -1.
    is_fragment, has_letter = np.zeros((2, collection.term_count + 1), bool)
    is_listed = np.zeros_like(is_fragment)
    is_listed[terms] = True
    listed_terms = np.flatnonzero(is_listed[:-1])
    words = [collection.words[term] for term in listed_terms.tolist()]
    is_fragment[listed_terms] = [_NUMBER_FRAGMENT.fullmatch(word) is not None for word in words]
    has_letter[listed_terms] = [not word.isdecimal() for word in words]
    is_dropped = is_fragment[terms] & has_letter[terms].any(axis=1, keepdims=True)
    terms[is_dropped], sorted_scores[is_dropped] = -1, 0
    order = np.argsort(is_dropped, axis=1, kind="stable")[:, :term_count]
    return np.take_along_axis(terms, order, axis=1), np.take_along_axis(sorted_scores, order, axis=1)


def _describe_scores(
    collection: Collection, run: Run, scores: SumScores, top_term_count: int, context: ExecutionContext
) -> ClusterDescriptions:
    """Describe `run` from the `scores` of its own vectors. The top terms always come from term vectors."""
    word_scores = scores
    if run.representation != "terms":
        word_scores = _score_run(collection, convert_to_term_run(run), top_term_count, context)
    central_positions = np.full((run.k, CENTRAL_DOCUMENT_COUNT), -1)
    central_cosines = np.full((run.k, CENTRAL_DOCUMENT_COUNT), -np.inf)
    _select_central_documents(run.labels, run.cosines, central_positions, central_cosines)
    _, sorted_positions = sort_top_k(central_cosines, central_positions)
    candidate_count = max(top_term_count, _CANDIDATE_TERM_COUNT)
    candidate_terms, candidate_scores = _select_candidate_terms(collection, word_scores, candidate_count)
    return ClusterDescriptions(
        **vars(scores.compute_metrics(run.sizes)),
        collection=collection,
        run=run,
        terms=candidate_terms[:, :top_term_count],
        term_scores=candidate_scores[:, :top_term_count],
        candidate_terms=candidate_terms,
        candidate_scores=candidate_scores,
        is_weighted=word_scores.is_weighted,
        central_positions=sorted_positions,
    )


def describe_sums(
    collection: Collection,
    run: Run,
    sums: csr_array,
    top_term_count: int = TOP_TERM_COUNT,
    context: ExecutionContext | None = None,
) -> ClusterDescriptions:
    """Describe the clusters of `run` from `sums`, the sum of the run's unit vectors in each.

    If those are not term vectors, the top terms take another pass over the documents.
    """
    context = context or ExecutionContext()
    cluster_sums = ClusterSums.from_rows(wrap_csr(sums), sums.shape[1], context)
    scores = score_sums(cluster_sums, run.sizes, _count_scored_terms(top_term_count))
    return _describe_scores(collection, run, scores, top_term_count, context)
