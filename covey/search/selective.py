"""Selective search: a run's clusters are shards, and a query reads only the highest-scoring shards.

See Kulkarni and Callan (2015), "Selective Search: Efficient and Effective Search of Large Textual Collections".
"""

from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray
from scipy.sparse import csr_array

from covey.index.array_cache import load_or_build_arrays
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.partitioning import split_by_cost
from covey.search.options import DEFAULT_B, DEFAULT_K1
from covey.search.postings import Postings, QueryPlan

_POSTINGS_PER_CHUNK = 1_000_000


class _ShardLayout(NamedTuple):
    """Postings sorted by term and then by shard. A span is the postings of one term in one shard.

    Term t has the spans in range(term_offsets[t], term_offsets[t + 1]). Span s belongs to
    `span_shards[s]`, and is the postings in range(span_offsets[s], span_offsets[s + 1]).
    `span_scores[s]` is the root mean square of the term's saturated count over the shard's documents.
    That favours a few strong matches more than the mean does, and has less variance than the maximum.
    """

    documents: NDArray[np.uint32]
    counts: NDArray[np.uint16]
    term_offsets: NDArray[np.int64]
    span_shards: NDArray[np.int32]
    span_offsets: NDArray[np.int64]
    span_scores: NDArray[np.float32]


def _build_layout(postings: Postings, document_shards: NDArray[np.int32], shard_count: int) -> _ShardLayout:
    documents = np.empty_like(postings.documents)
    counts = np.empty_like(postings.counts)
    frequencies = np.diff(postings.offsets)
    length_norms = postings.compute_length_norms(DEFAULT_B)
    shard_sizes = np.bincount(document_shards, minlength=shard_count)
    span_keys, span_offsets, square_sums = [], [], []
    # An empty vocabulary has no slice, but np.concatenate needs at least one array.
    for terms in split_by_cost(frequencies, len(documents) // _POSTINGS_PER_CHUNK + 1) or [slice(0, 0)]:
        chunk = slice(postings.offsets[terms.start], postings.offsets[terms.stop])
        term_keys = np.repeat(np.arange(terms.start, terms.stop) * shard_count, frequencies[terms])
        keys = term_keys + document_shards[postings.documents[chunk]]
        order = np.argsort(keys, kind="stable")
        documents[chunk] = postings.documents[chunk][order]
        counts[chunk] = postings.counts[chunk][order]
        span_starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        saturated_counts = counts[chunk] / (counts[chunk] + DEFAULT_K1 * length_norms[documents[chunk]])
        span_keys.append(keys[order[span_starts]])
        span_offsets.append(chunk.start + span_starts)
        square_sums.append(np.add.reduceat(saturated_counts**2, span_starts))
    span_terms, span_shards = np.divmod(np.concatenate(span_keys), shard_count)
    return _ShardLayout(
        documents=documents,
        counts=counts,
        term_offsets=np.searchsorted(span_terms, np.arange(len(frequencies) + 1)),
        span_shards=span_shards.astype(np.int32),
        span_offsets=np.concatenate([*span_offsets, [len(documents)]]),
        span_scores=np.sqrt(np.concatenate(square_sums) / shard_sizes[span_shards]).astype(np.float32),
    )


class ShardedIndex:
    """`postings` partitioned by the clusters of `run`. Unassigned documents form a last shard, always read."""

    def __init__(self, collection: Collection, postings: Postings, run: Run) -> None:
        self.shard_count = run.k + 1
        self.document_shards = np.full(len(collection), run.k, np.int32)
        labels = run.labels[: len(collection)]
        self.document_shards[: len(labels)] = np.where(labels < 0, run.k, labels)
        arrays = load_or_build_arrays(
            collection,
            f"shards of {run.name}",
            lambda: _build_layout(postings, self.document_shards, self.shard_count),
            variant=xxhash.xxh3_64_hexdigest(self.document_shards.tobytes()),
        )
        self._layout = _ShardLayout(*arrays)
        self.postings = postings._replace(documents=self._layout.documents, counts=self._layout.counts)

    def select_shards(
        self, plan: QueryPlan, queries: csr_array, top_clusters: int
    ) -> tuple[QueryPlan, NDArray[np.bool_], NDArray[np.int32]]:
        """Restrict the exhaustive `plan` to the `top_clusters` best shards of each query.

        Return the new plan, the mask of shards to read with shape (query_count, shard_count), and each
        query's selected clusters, best first.
        """
        layout = self._layout
        query_count = queries.shape[0]
        # List every span of every query term, with the query term and the query that it belongs to.
        first_spans = layout.term_offsets[queries.indices]
        span_counts = layout.term_offsets[queries.indices + 1] - first_spans
        span_terms = np.repeat(np.arange(len(span_counts)), span_counts)
        list_offsets = np.cumsum(span_counts) - span_counts
        spans = np.arange(len(span_terms)) + (first_spans - list_offsets)[span_terms]
        span_queries = np.repeat(np.arange(query_count), np.diff(plan.query_offsets))[span_terms]

        flat_indices = span_queries * self.shard_count + layout.span_shards[spans]
        span_scores = plan.term_weights[span_terms] * layout.span_scores[spans]
        shard_scores = np.bincount(flat_indices, span_scores, query_count * self.shard_count)
        cluster_scores = shard_scores.reshape(query_count, -1)[:, :-1]
        best_shards = np.argsort(-cluster_scores, axis=1, kind="stable")[:, :top_clusters]
        shard_mask = np.zeros((query_count, self.shard_count), bool)
        np.put_along_axis(shard_mask, best_shards, True, axis=1)
        shard_mask[:, -1] = True

        span_mask = shard_mask.ravel()[flat_indices]
        selective_plan = plan._replace(
            term_offsets=np.searchsorted(span_terms[span_mask], np.arange(len(span_counts) + 1)),
            span_starts=layout.span_offsets[spans[span_mask]],
            span_stops=layout.span_offsets[spans[span_mask] + 1],
        )
        return selective_plan, shard_mask, best_shards.astype(np.int32)
