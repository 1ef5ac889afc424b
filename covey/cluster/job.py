"""The steps that every run shares: selecting its documents, opening their vectors, and storing the result."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from covey.cluster.centroids import compute_cluster_cosines
from covey.cluster.phases import PhaseTimer
from covey.errors import InputError
from covey.index.collection import Collection
from covey.index.runs import (
    EMPTY,
    OUTSIDE,
    Run,
    RunVectors,
    VectorCache,
    VectorSpec,
    check_run_name,
    resolve_run,
    save_run,
)
from covey.kernels.indexing import Array
from covey.runtime.context import ExecutionContext
lazy from covey.cluster.partition import Partition


@dataclass
class Job:
    """The inputs and the timer of a run over the documents at `positions`."""

    collection: Collection
    context: ExecutionContext
    positions: Array
    weighting: str
    weighted_over: int
    phases: PhaseTimer = field(default_factory=PhaseTimer)
    document_count: int | None = None  # The collection's size for this run, if it has grown since.
    ignored_terms: tuple[int, ...] = ()
    representation: str = "terms"
    embeddings_checksum: str | None = None
    vector_cache: VectorCache = field(default_factory=VectorCache)

    @property
    def vector_spec(self) -> VectorSpec:
        return VectorSpec(*(getattr(self, name) for name in VectorSpec._fields))

    @classmethod
    def from_run(cls, collection: Collection, run: Run, context: ExecutionContext) -> Job:
        """Return a job on the documents and weights of `run`."""
        positions = np.flatnonzero(run.labels != OUTSIDE)
        return cls(
            collection, context, positions, **run.vector_spec._asdict(), document_count=len(run.labels)
        )

    def open_vectors(self, dtype: DTypeLike = np.float32, normalize: bool = True) -> RunVectors:
        """Return the weighted vectors of the documents, and count their read time in `phases`. Collective."""
        open_vectors = partial(
            self.vector_cache.open_vectors,
            self.collection,
            self.vector_spec,
            self.positions,
            dtype,
            normalize,
            self.context.pool,
        )
        if self.representation == "hybrid":
            # Rank 0 computes and caches the dense part, which the other ranks then only map.
            with self.phases("hybrid"):
                self.context.comm.run_on_root(lambda: open_vectors().row_count)
        vectors = open_vectors()
        self.phases.sources.add(vectors)
        return vectors

    def scatter_values(self, values: Array, fill_value: int = OUTSIDE) -> Array:
        """Return an array over the whole collection, with `values` at `positions` and `fill_value` elsewhere."""
        shape = (*values.shape[:-1], self.document_count or len(self.collection))
        all_values = np.full(shape, fill_value, values.dtype)
        all_values[..., self.positions] = values
        return all_values

    def _compute_cosines(self, vectors: RunVectors, labels: Array, partition: Partition | None) -> Array:
        # A singleton's cosine is 1. Skip its sum, since a high threshold produces mostly singletons.
        sizes = np.bincount(labels[labels >= 0])
        is_singleton = np.append(sizes == 1, False)[np.maximum(labels, -1)]
        other_labels = np.where(is_singleton, EMPTY, labels)
        sums = partition.get_known_sums(vectors, labels) if partition else None
        return is_singleton + compute_cluster_cosines(vectors, other_labels, self.context, sums)

    def create_run(
        self,
        vectors: RunVectors,
        labels: Array,
        method: str,
        settings: dict[str, Any],
        level: int = 0,
        partition: Partition | None = None,
        **fields: Any,
    ) -> Run:
        """Return the run with these `labels` of the job's unit `vectors`. `fields` go to `Run`.

        `labels` may have one row per level. Then `level` is the run's default level. The sums of
        `partition` are reused if it has the same labels.
        """
        if labels.max(initial=EMPTY) < 0:
            raise InputError(
                f"{self.collection.path}: none of these documents has a term. Select other documents."
            )
        level_labels = np.atleast_2d(labels).astype(np.int32)
        with self.phases("cosines"):
            level_cosines = np.array(
                [self._compute_cosines(vectors, row, partition) for row in level_labels], np.float32
            )
        all_labels, all_cosines = self.scatter_values(level_labels), self.scatter_values(level_cosines, 0)
        cluster_counts = "-".join(map(str, level_labels.max(axis=1) + 1))
        fields = {"name": f"{method}-{cluster_counts}", "seed": None} | fields
        if len(level_labels) > 1:
            fields |= {"nested_labels": all_labels, "nested_cosines": all_cosines}
        run = Run(
            **fields,
            **self.vector_spec._asdict(),
            method=method,
            settings=settings,
            level=level,
            labels=all_labels[level],
            cosines=all_cosines[level],
            seconds=self.phases.seconds,
            ranks=self.context.comm.gather_statistics(),
        )
        run.bind_collection(self.collection)
        return run


def get_selection_settings(run: Run) -> dict[str, Any]:
    """Return the settings that a run derived from `run` inherits. `covey.update` applies "where" again."""
    return {key: run.settings[key] for key in ("where", "ignore_terms") if key in run.settings}


def open_for_run(
    collection: Any, name: str | None, force: bool, save: bool, threads: int | None, comm: Any, memory: Any
) -> tuple[Collection, ExecutionContext]:
    """Open the collection on every rank, and raise before any work if the run could not be saved."""
    context = ExecutionContext(threads, comm, memory)
    collection = Collection.open(collection)
    context.comm.check_ranks_match(collection.checksum, str(collection.path))
    if save:
        context.comm.run_on_root(lambda: check_run_name(collection, name, force))
    return collection, context


def publish_run(job: Job, run: Run, name: str | None, force: bool, save: bool) -> Run:
    """Store `run` from rank 0, if `save`, and return it."""
    if save:
        run.name = job.context.comm.run_on_root(lambda: save_run(job.collection, run, name, force))
    elif name:
        run.name = name
    return run


def broadcast_run(collection: Collection, run: Run | str, context: ExecutionContext) -> Run:
    """Return `run` on every rank. A name is loaded by rank 0, so only its copy of the collection needs it."""
    if isinstance(run, str):
        return context.comm.run_on_root(lambda: resolve_run(collection, run))
    return resolve_run(collection, run)
