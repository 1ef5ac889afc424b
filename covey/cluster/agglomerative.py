"""The "hac" method: build the whole tree with an engine of `covey.cluster.hac`, then cut it."""

from typing import Any

import numpy as np

from covey.cluster.fitting import FitInput, FitResult
from covey.cluster.hac.engines import build_tree, cut_tree
from covey.cluster.methods import HACParameters


def fit_hac(parameters: HACParameters, inputs: FitInput) -> FitResult:
    """Return the tree of the float64 unit vectors, and its cut into `parameters.k` clusters."""
    vectors, context = inputs.vectors, inputs.context
    nonempty_rows = inputs.find_nonempty_rows(parameters.k)
    leaves = np.full(vectors.row_count, -1, np.int32)
    if inputs.is_estimator:
        # As in SciPy, every row of X is a leaf. A stored tree omits the empty documents.
        leaves[nonempty_rows] = nonempty_rows
        rows = vectors.load_rows(context)
    else:
        leaves[nonempty_rows] = np.arange(len(nonempty_rows))
        rows = vectors.gather_rows(nonempty_rows, context)

    checkpoint = inputs.create_checkpoint(parameters.linkage) if inputs.create_checkpoint else None
    with inputs.phases("tree"):
        tree = build_tree(
            rows, vectors.term_count, parameters.linkage, parameters.engine, context, checkpoint=checkpoint
        )
    statistics: dict[str, Any] = {"engine": tree.engine}
    if tree.updates is not None:
        statistics |= {"alpha": float(tree.updates.mean()), "alpha_max": float(tree.updates.max())}
    with inputs.phases("cut"):
        # A run lowers an infeasible min_size, since an error would discard a tree that may have taken hours.
        labels, statistics["min_size"] = cut_tree(
            tree.linkage,
            leaves,
            vectors,
            context,
            int(parameters.k),
            min_size=parameters.min_size,
            strict=inputs.is_estimator,
        )
    return FitResult(
        labels, tree, leaves, statistics=statistics, cleanup=checkpoint.clear if checkpoint else None
    )
