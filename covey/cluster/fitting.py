"""The argument and the result of every method's fit function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.cluster.phases import PhaseTimer
from covey.index.vectors import Vectors
from covey.kernels.indexing import Array
from covey.options import validate_cluster_count
from covey.runtime.context import ExecutionContext
lazy from covey.cluster.hac.checkpoints import Checkpoint
lazy from covey.cluster.hac.engines import Tree
lazy from covey.cluster.partition import Partition


@dataclass(frozen=True)
class FitInput:
    """The data and resources of one fit. Every rank has an equal `rng`."""

    vectors: Vectors
    rng: np.random.Generator
    context: ExecutionContext
    phases: PhaseTimer = field(default_factory=PhaseTimer)
    location: str = "X"  # The name of the data in error messages.
    is_estimator: bool = False  # Whether the caller is an estimator, not `covey.cluster`.
    create_checkpoint: Callable[[str], Checkpoint] | None = None  # Takes the linkage.

    def find_nonempty_rows(self, k: int) -> Array:
        """Return the indices of the nonzero vectors, or raise an InputError if there are fewer than `k`."""
        rows = self.vectors.find_nonempty_rows(self.context)
        validate_cluster_count(k, len(rows), self.location, "n_clusters" if self.is_estimator else None)
        return rows


@dataclass(frozen=True)
class FitResult:
    """The output of one fit, equal on every rank. Only `labels` is required."""

    labels: Array  # One per vector: from 0 with no gaps, or -1 for a zero vector.
    tree: Tree | None = None
    leaves: Array | None = None  # Each vector's leaf in `tree`, or -1.
    statistics: dict[str, Any] = field(default_factory=dict)
    resolved_settings: dict[str, Any] = field(default_factory=dict)  # Defaults that the fit function chose.
    is_refined: bool = False  # If true, `refine=True` has nothing to add.
    run_name: str | None = None  # The default name of the run, instead of "METHOD-K".
    cleanup: Callable[[], None] | None = None  # Called once the run is stored.
    level_labels: Array | None = None  # Nested labels of shape (level_count, row_count), coarsest first.
    partition: Partition | None = None  # The last that was refined. Its sums are reused if its labels match.
    level: int = 0  # The row of `level_labels` that equals `labels`.
