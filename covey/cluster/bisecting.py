"""Bisecting spherical k-means as in CLUTO: each split is the best of several trials by the cosine criterion.

See Steinbach, Karypis and Kumar (2000), "A comparison of document clustering techniques".
"""

import numpy as np

from covey.cluster.fitting import FitInput, FitResult
from covey.cluster.labels import renumber_labels
from covey.cluster.methods import BisectingParameters
from covey.cluster.sampling import SampleSpec, choose_sample_size, draw_sample, extend_labels
from covey.cluster.splitting import SplitSpec, bisect_clusters
from covey.index.vectors import Vectors
from covey.kernels.indexing import Array
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext

_SAMPLE_SPEC = SampleSpec(documents_per_cluster=400, entry_count=8_000_000)
_SPLIT_SPEC = SplitSpec(sample_size=16_384, pass_count=8)
# If every vector finally joins its nearest leaf, the first splits need less precision.
_SAMPLE_SPLIT_SPEC = SplitSpec(sample_size=4096, pass_count=8)


def fit_bisecting_kmeans(parameters: BisectingParameters, inputs: FitInput) -> FitResult:
    """Return `parameters.k` clusters of the unit vectors.

    A large input is bisected on a sample, and every other vector joins the nearest leaf.
    """
    vectors, context, k = inputs.vectors, inputs.context, int(parameters.k)
    rows = inputs.find_nonempty_rows(k)
    size = choose_sample_size(vectors, rows, k, _SAMPLE_SPEC, context)
    if size.row_count == len(rows):
        with inputs.phases("bisect"):
            return FitResult(_bisect_repeatedly(vectors, rows, k, _SPLIT_SPEC, inputs.rng, context))
    with inputs.phases("bisect"):
        sample = draw_sample(vectors, rows, size.row_count, inputs.rng, context)
        labels = _bisect_repeatedly(
            sample, np.arange(sample.row_count), k, _SAMPLE_SPLIT_SPEC, inputs.rng, context
        )
    with inputs.phases("assign"):
        labels = renumber_labels(extend_labels(vectors, sample, labels, context))
    return FitResult(labels, statistics={"memory_limited": True} if size.is_memory_limited else {})


def _bisect_repeatedly(
    vectors: Vectors,
    nonempty_rows: Array,
    k: int,
    spec: SplitSpec,
    rng: np.random.Generator,
    context: ExecutionContext,
) -> Array:
    """Return labels for `k` clusters of `nonempty_rows`, by splitting the clusters with the highest gains."""
    unsplit_clusters: list[Array] = [rng.permutation(nonempty_rows)]
    halves: list[tuple[Array, Array]] = []
    gains = np.zeros(0)
    with show_progress("Bisecting", np.log2(k)) as advance:
        while (count := len(unsplit_clusters) + len(halves)) < k:
            sizes = np.array([len(members) for members in unsplit_clusters])
            splits = bisect_clusters(
                vectors, np.concatenate(unsplit_clusters), sizes, len(sizes), spec, context
            )
            masks = np.split(splits.is_second_half, np.cumsum(sizes)[:-1])
            for members, is_second_half in zip(unsplit_clusters, masks, strict=True):
                halves.append((members[~is_second_half], members[is_second_half]))
            gains = np.append(gains, splits.gains)
            # For parallelism, apply all splits whose gain is near the best, up to half of those that remain.
            best = np.argsort(-gains, kind="stable")[: (k - count + 1) // 2]
            selected = best[gains[best] >= min(0.6 * gains.max(), gains.max())]
            unsplit_clusters = [half for cluster in selected for half in halves[cluster]]
            pending = np.setdiff1d(np.arange(len(halves)), selected)
            halves, gains = [halves[cluster] for cluster in pending], gains[pending]
            advance(np.log2(1 + len(selected) / count))
    labels = np.full(vectors.row_count, -1, np.int32)
    for label, members in enumerate([*unsplit_clusters, *map(np.concatenate, halves)]):
        labels[members] = label
    return renumber_labels(labels)
