"""What the sums of a run's clusters determine: each cluster's cohesion, and the scores of its terms."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.kernels.indexing import iter_offsets, signed
from covey.kernels.sparse_rows import SparseRows
from covey.kernels.top_k import push_top_k, sort_top_k
from covey.runtime.communicator import Communicator
from covey.runtime.jit import kernel_no_alloc
lazy from covey.cluster.cluster_sums import ClusterSums
lazy from covey.describe.cache import CacheEntry
lazy from covey.index.collection import Collection
lazy from covey.index.runs import Run

DEFAULT_SCORED_TERM_COUNT = 40
_MIN_CACHED_CLUSTER_SIZE = 100  # Below this mean size, a cache entry is no faster to read than the vectors.


@dataclass(frozen=True)
class ClusterMetrics:
    """The size and cohesion of the k clusters of one run.

    Attributes
    ----------
    sizes : ndarray of shape (k,)
        The number of documents in each cluster.
    tightness : ndarray of shape (k,)
        The mean cosine between a cluster's documents and its centroid.
    isim : ndarray of shape (k,)
        CLUTO's internal similarity: the mean cosine over all pairs in a cluster, self-pairs included.
    esim : ndarray of shape (k,)
        CLUTO's external similarity: the mean cosine between a cluster's documents and those of the others.
    """

    sizes: NDArray[np.int64]
    tightness: NDArray[np.float64]
    isim: NDArray[np.float64]
    esim: NDArray[np.float64]

    def get_metrics(self, cluster: int) -> dict[str, Any]:
        """Return the label, size, tightness, isim and esim of `cluster` as JSON-serializable values."""
        return {
            "cluster": int(cluster),
            "size": self.sizes.item(cluster),
            "tightness": self.tightness.item(cluster),
            "isim": self.isim.item(cluster),
            "esim": self.esim.item(cluster),
        }


def _count_outside_documents(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.maximum(sizes.sum() - sizes, 1)


class SumScores(NamedTuple):
    """A summary of k cluster sums.

    Attributes
    ----------
    internal_dots, external_dots : ndarray of shape (k,)
        The dot product of each sum with itself, and with the total of the others.
    top_terms, top_scores : ndarray of shape (k, scored_term_count)
        Each cluster's terms by descending score, padded with -1. A score is the term's mean weight inside
        the cluster minus its mean weight outside.
    is_weighted : ndarray of shape (term_count,)
        Whether each term has a nonzero weight in any cluster.
    """

    internal_dots: NDArray[np.float64]
    external_dots: NDArray[np.float64]
    top_terms: NDArray[np.int64]
    top_scores: NDArray[np.float64]
    is_weighted: NDArray[np.bool_]

    def compute_metrics(self, sizes: NDArray[np.int64]) -> ClusterMetrics:
        isim = np.minimum(self.internal_dots / sizes**2, 1)
        esim = self.external_dots / sizes / _count_outside_documents(sizes)
        return ClusterMetrics(sizes=sizes, tightness=np.sqrt(isim), isim=isim, esim=esim)


@kernel_no_alloc
def _add_term_totals(sums: SparseRows, term_totals: NDArray[Any]) -> None:
    for cluster in range(len(sums.starts)):
        for offset in iter_offsets(sums.starts[cluster], sums.ends[cluster]):
            term_totals[sums.terms[offset]] += sums.weights[offset]


@kernel_no_alloc
def _score_terms(
    sums: SparseRows,
    sizes: NDArray[Any],
    outside_sizes: NDArray[Any],
    term_totals: NDArray[Any],
    internal_dots: NDArray[Any],
    external_dots: NDArray[Any],
    top_terms: NDArray[Any],
    top_scores: NDArray[Any],
) -> None:
    """Select the top terms of each cluster sum, and take its dot products with itself and with the rest.

    The parameters after `term_totals` are outputs.
    """
    for cluster in range(len(sizes)):
        for offset in iter_offsets(sums.starts[cluster], sums.ends[cluster]):
            term, inside_weight = sums.terms[offset], sums.weights[offset]
            outside_weight = term_totals[term] - inside_weight
            internal_dots[cluster] += inside_weight * inside_weight
            external_dots[cluster] += inside_weight * outside_weight
            score = inside_weight / sizes[cluster] - outside_weight / outside_sizes[cluster]
            # The lower bound ranks terms by weight if none is distinctive, as in a duplicate cluster.
            push_top_k(top_scores, top_terms, cluster, max(score, 1e-12 * inside_weight), signed(term))


def score_sums(
    sums: ClusterSums, sizes: NDArray[np.int64], scored_term_count: int = DEFAULT_SCORED_TERM_COUNT
) -> SumScores:
    """Summarize the `sums` of clusters with these `sizes`. Collective: each rank scores those that it owns."""
    if sums.cluster_count != len(sizes):
        raise ValueError(f"sums has {sums.cluster_count} rows, but there are {len(sizes)} sizes")
    clusters, rows = sums.owned_clusters, sums.owned_rows
    term_totals = np.zeros(sums.term_count)
    _add_term_totals(rows, term_totals)
    # The weights are rounded so that their sums are exact, whatever their division among the ranks.
    sums.context.comm.allreduce_sum(term_totals)
    internal_dots, external_dots = np.zeros((2, len(clusters)))
    top_terms = np.full((len(clusters), scored_term_count), -1)
    top_scores = np.zeros(top_terms.shape)
    outside_sizes = _count_outside_documents(sizes)[clusters]
    _score_terms(
        rows, sizes[clusters], outside_sizes, term_totals, internal_dots, external_dots, top_terms, top_scores
    )
    top_scores, top_terms = sort_top_k(top_scores, top_terms)
    return SumScores(
        internal_dots=sums.allgather_values(internal_dots),
        external_dots=sums.allgather_values(external_dots),
        top_terms=sums.allgather_values(top_terms),
        top_scores=sums.allgather_values(top_scores),
        is_weighted=term_totals != 0,
    )


def _encode_scores(scores: SumScores) -> list[Any]:
    return [[array.dtype.str, array.shape, b64encode(array.tobytes()).decode()] for array in scores]


def _decode_scores(value: list[Any]) -> SumScores:
    return SumScores(*(np.frombuffer(b64decode(data), dtype).reshape(shape) for dtype, shape, data in value))


def load_or_build_scores(
    collection: Collection, run: Run, build: Callable[[], SumScores], comm: Communicator
) -> SumScores:
    """Return the scores of `run` on its own vectors, with `DEFAULT_SCORED_TERM_COUNT` terms. Collective.

    `build` is collective, and is called on a cache miss. The cache saves later commands a pass over the vectors.
    """
    if len(run.labels) < _MIN_CACHED_CLUSTER_SIZE * run.k:
        return build()
    entry = CacheEntry(collection, run, f"sums-{run.representation}", DEFAULT_SCORED_TERM_COUNT)
    if (value := comm.run_on_root(entry.load_value)) is not None:
        return _decode_scores(value)
    scores = build()
    comm.run_on_root(lambda: entry.store_value(_encode_scores(scores)))
    return scores
