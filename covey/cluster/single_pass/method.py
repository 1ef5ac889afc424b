"""The "single-pass" method: order the documents, and pass them to a `SinglePassClusterer`."""

import numpy as np

from covey.cluster.fitting import FitInput, FitResult
from covey.cluster.methods import SinglePassParameters
from covey.cluster.single_pass.clusterer import SinglePassClusterer
from covey.kernels.indexing import Array


def compute_document_order(term_counts: Array, order: str, rng: np.random.Generator) -> Array:
    """Return the document indices in the given `order`. `term_counts` counts each one's distinct terms."""
    if order == "random":
        return rng.permutation(len(term_counts))
    if order == "unique-ascending":
        return np.argsort(term_counts, kind="stable")
    return np.arange(len(term_counts))


def fit_single_pass(
    parameters: SinglePassParameters,
    inputs: FitInput,
    clusterer: SinglePassClusterer | None = None,
    batch_size: int | None = None,
) -> FitResult:
    """Cluster the float64, unnormalised vectors. Pass `clusterer` to extend existing clusters."""
    vectors = inputs.vectors
    if clusterer is None:
        clusterer = SinglePassClusterer(vectors.term_count, parameters, inputs.context)
    # A caller's matrix may store explicit zeros, which `vectors.lengths` counts and the loaded rows omit.
    term_counts = vectors.load_rows(inputs.context).lengths if inputs.is_estimator else vectors.lengths
    order = compute_document_order(term_counts, parameters.order, inputs.rng)
    with inputs.phases("cluster"):
        labels = clusterer.add_documents(vectors, order, batch_size)
    return FitResult(labels, run_name=f"single-pass-{parameters.threshold:g}")
