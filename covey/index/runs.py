"""A run: one clustering of a collection, stored in an immutable file beside it."""

import io
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple
lazy from pkgutil import resolve_name

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh3_128_digest

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.verification import append_checksum, read_verified
from covey.runtime.atomic_files import lock_directory, write_atomically
from covey.runtime.thread_pool import ThreadPool
from covey.version import __version__
lazy from covey.index.dense_vectors import (
    EmbeddingVectors,
    HybridVectors,
    open_embedding_vectors,
    open_hybrid_vectors,
)
lazy from covey.index.representations import require_embeddings
lazy from covey.index.vectors import CollectionVectors

type RunVectors = CollectionVectors | EmbeddingVectors | HybridVectors

EMPTY = -1  # The label of a document whose vector is zero.
OUTSIDE = -2  # The label of a document outside the subset that the run clustered.

_FORBIDDEN_NAME_CHARACTER = re.compile(r"[^\w.+=@-]")
_MAX_NAME_LENGTH = 80
_MAX_NAME_BYTES = 200  # File systems allow 255, including the suffix.
_ARRAY_FIELDS = ("labels", "cosines", "linkage", "merge_values", "leaves", "nested_labels", "nested_cosines")
_UNSTORED_FIELDS = ("segment_names", "collection_path")


class VectorSpec(NamedTuple):
    """Everything that defines the vectors of a run. The fields are the `Run` attributes of the same names."""

    weighting: str
    weighted_over: int
    ignored_terms: tuple[int, ...] = ()
    representation: str = "terms"
    embeddings_checksum: str | None = None

    def to_terms(self) -> VectorSpec:
        """Return the definition of the term vectors alone, from which descriptions come."""
        return VectorSpec(self.weighting, self.weighted_over, self.ignored_terms)


@dataclass
class Run:
    """A clustering, and the settings that produced it.

    Attributes
    ----------
    name, method : str
        The name under which the run is stored, and the clustering method.
    settings : dict
        The parameters of the method.
    seed : int or None
        The random seed, if the method has one.
    weighting : str
        The term weighting.
    weighted_over : int
        The number of leading documents whose statistics define the term weights.
    labels : int32 array of shape (document_count,)
        The cluster, at `level`, of each document that the collection contained at the time, or `EMPTY` or
        `OUTSIDE`. Clusters are numbered from 0, and none is empty.
    cosines : float32 array of shape (document_count,)
        Each document's cosine with its cluster's final centroid, or 0 if it has no cluster.
    linkage : float64 array of shape (leaf_count - 1, 4), or None
        The tree in SciPy's format, if the run has one.
    merge_values : float64 array of shape (leaf_count - 1,), or None
        The raw similarity of each merge.
    leaves : int32 array of shape (document_count,), or None
        Each document's leaf, or a negative label.
    statistics, seconds : dict
        The method's counters, and the duration of each phase.
    ranks : list of dict
        The measurements of each MPI rank.
    version, created : str
        The version of covey, and the creation time in ISO 8601 format.
    ignored_terms : tuple of int
        The indices in `Collection.terms` of the terms that the run's vectors omit.
    representation : {"terms", "embeddings", "hybrid"}
        The kind of vector that was clustered, and that every later use of the run compares.
    embeddings_checksum : str or None
        Identifies the embeddings of the first `weighted_over` documents, if the run uses them.
    level : int
        The level that `labels` and `cosines` describe. Level 0 is the coarsest, and a flat run's only level.
    nested_labels, nested_cosines : arrays of shape (level_count, document_count), or None
        The labels and cosines of every level, or None for a flat run. `level_labels` covers both cases.
    custom_names : dict of int to (dict of int to str)
        The names that `covey.rename_cluster` or `covey.import_run` stored, by level and then by cluster.
    collection_path : Path or None
        The directory of the run's collection. It is set when a run is created or loaded, and is not stored.
    segment_names : tuple of str
        Identifies the run's collection, including its copies and appended versions. It is set when a run
        is created or loaded, and is not stored.
    """

    name: str
    method: str
    settings: dict[str, Any]
    seed: int | None
    weighting: str
    weighted_over: int
    labels: NDArray[np.int32] = field(repr=False)
    cosines: NDArray[np.float32] = field(repr=False)
    linkage: NDArray[np.float64] | None = field(default=None, repr=False)
    merge_values: NDArray[np.float64] | None = field(default=None, repr=False)
    leaves: NDArray[np.int32] | None = field(default=None, repr=False)
    statistics: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    ranks: list[dict[str, float]] = field(default_factory=list, repr=False)
    version: str = __version__
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    segment_names: tuple[str, ...] = field(default=(), repr=False, compare=False)
    ignored_terms: tuple[int, ...] = field(default=(), repr=False)
    level: int = 0
    nested_labels: NDArray[np.int32] | None = field(default=None, repr=False)
    nested_cosines: NDArray[np.float32] | None = field(default=None, repr=False)
    custom_names: dict[int, dict[int, str]] = field(default_factory=dict, repr=False)
    collection_path: Path | None = field(default=None, repr=False, compare=False)
    representation: str = "terms"
    embeddings_checksum: str | None = field(default=None, repr=False)

    @property
    def vector_spec(self) -> VectorSpec:
        """The definition of the vectors that were clustered."""
        return VectorSpec(*(getattr(self, name) for name in VectorSpec._fields))

    @property
    def level_labels(self) -> NDArray[np.int32]:
        """The labels of every level, coarsest first, with shape (level_count, document_count)."""
        return self.labels[np.newaxis] if self.nested_labels is None else self.nested_labels

    @property
    def level_count(self) -> int:
        """The number of levels, which is 1 for a flat run."""
        return len(self.level_labels)

    def at_level(self, level: int | None) -> Run:
        """Return a view of this run whose `labels` and `cosines` describe `level`. None keeps the current one."""
        if level is None or level == self.level:
            return self
        if self.nested_labels is None or self.nested_cosines is None:
            raise InputError(f"Run {self.name} has only level 0. Omit {format_option('level')}.")
        if not isinstance(level, Integral) or not 0 <= int(level) < self.level_count:
            raise InputError(f"Run {self.name} has no level {level!r}. Pass 0 to {self.level_count - 1}.")
        return replace(
            self, level=int(level), labels=self.nested_labels[level], cosines=self.nested_cosines[level]
        )

    def validate_clusters(self, clusters: Iterable[object]) -> list[int]:
        """Return `clusters` as a list of int, or raise `InputError` unless each is a cluster at `level`."""
        k = self.k
        numbers = []
        for cluster in clusters:
            if not isinstance(cluster, Integral) or not 0 <= int(cluster) < k:
                location = f" at level {self.level}" if self.level_count > 1 else ""
                raise InputError(
                    f"Run {self.name} has no cluster {cluster}{location}. Choose from 0 to {k - 1}."
                )
            numbers.append(int(cluster))
        return numbers

    @cached_property
    def cluster_names(self) -> list[str]:
        """The name of each cluster at `level`: its custom name, or else one derived from its text."""
        return self._describe("covey.describe.names:get_cluster_names")

    def to_frame(self) -> Any:
        """Return the run as a data frame."""
        return self._describe("covey.describe.display:build_run_frame")

    def _repr_html_(self) -> str:
        return self._describe("covey.describe.display:render_run_html")

    def _describe(self, function_path: str) -> Any:
        """Return `function(collection, self)`. It is resolved by name because its package imports this one."""
        if self.collection_path is None:
            raise InputError(f"Run {self.name} has no collection. Store it, and load it with covey.load_run.")
        collection = Collection.open(self.collection_path)
        self.check_collection(collection)
        return resolve_name(function_path)(collection, self)

    def bind_collection(self, collection: Collection) -> None:
        """Record that this run was made from `collection`."""
        self.segment_names = collection.get_segment_names(self.document_count)
        self.collection_path = collection.path.absolute()

    @property
    def k(self) -> int:
        """The number of clusters."""
        return int(self.labels.max(initial=-1)) + 1

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The number of documents in each cluster."""
        return np.bincount(self.labels[self.labels >= 0])

    @property
    def tightness(self) -> float:
        """The mean cosine between a clustered document and its centroid."""
        return float(self.cosines[self.labels >= 0].mean(dtype=np.float64))

    @property
    def document_count(self) -> int:
        """The number of documents, from the first, on which the labels and term weights depend."""
        return max(len(self.labels), self.weighted_over)

    def check_collection(self, collection: Collection) -> None:
        """Raise `InputError` unless `collection` starts with the documents that this run was made from."""
        if collection.get_segment_names(len(collection))[: len(self.segment_names)] != self.segment_names:
            raise InputError(
                f"{collection.path}: run {self.name} belongs to a different collection, or to another "
                "version of this one. Pass the collection that it was made from, or cluster again."
            )
        if self.document_count > len(collection):
            raise InputError(
                f"{collection.path}: run {self.name} needs {self.document_count:,} documents, but the "
                f"collection had {len(collection):,} when it was opened. Reopen it, or cluster again."
            )

    def to_record(self) -> dict[str, Any]:
        """Return the stored fields other than the arrays, as JSON-serializable values."""
        excluded = (*_ARRAY_FIELDS, *_UNSTORED_FIELDS)
        record = {item.name: getattr(self, item.name) for item in fields(self) if item.name not in excluded}
        record["ignored_terms"] = list(self.ignored_terms)
        record["custom_names"] = {
            str(level): {str(cluster): name for cluster, name in names.items()}
            for level, names in self.custom_names.items()
        }
        return record

    def summary(self, collection: Collection) -> dict[str, Any]:
        """Return `to_record()`, with the document counts and cluster size statistics."""
        self.check_collection(collection)
        sizes = self.sizes
        empty_count = int((self.labels == EMPTY).sum())
        return self.to_record() | {
            "k": self.k,
            "levels": (self.level_labels.max(axis=1) + 1).tolist(),
            "clustered": int(sizes.sum()),
            "empty": empty_count,
            "not_covered": len(collection) - int(sizes.sum()) - empty_count,
            "tightness": self.tightness,
            "size_mean": float(sizes.mean()),
            "size_sd": float(sizes.std()),
            "tree": self.linkage is not None,
        }


def open_run_vectors(
    collection: Collection,
    run: Run | VectorSpec,
    positions: NDArray[Any] | None = None,
    dtype: DTypeLike = np.float32,
    normalize: bool = True,
    pool: ThreadPool | None = None,
) -> RunVectors:
    """Return the vectors that `run` defines for the documents at `positions`, by default all in `collection`.

    Every use of a run opens its vectors here. Embeddings and hybrid vectors are always normalized.
    Hybrid vectors that are not cached are computed on `pool`, by default on all usable cores.
    """
    spec = run.vector_spec if isinstance(run, Run) else run
    if spec.representation != "terms":
        document_count = len(collection) if positions is None else int(np.max(positions, initial=-1)) + 1
        embeddings = require_embeddings(collection, max(document_count, spec.weighted_over))
        if embeddings.compute_prefix_checksum(spec.weighted_over) != spec.embeddings_checksum:
            raise InputError(
                f"{collection.path}: the embeddings were replaced after this run was made. "
                "Cluster again, or restore the earlier ones with 'covey embed --force'."
            )
    if spec.representation == "embeddings":
        return open_embedding_vectors(collection, positions, dtype)
    is_hybrid = spec.representation == "hybrid"
    term_vectors = CollectionVectors(
        collection,
        spec.weighting,
        spec.weighted_over,
        positions,
        dtype,
        normalize or is_hybrid,
        spec.ignored_terms,
    )
    return open_hybrid_vectors(term_vectors, pool) if is_hybrid else term_vectors


def open_term_vectors(
    collection: Collection, run: Run | VectorSpec, positions: NDArray[Any] | None = None
) -> CollectionVectors:
    """Return the unit term vectors of `run`, whatever its representation."""
    return CollectionVectors(
        collection, run.weighting, run.weighted_over, positions, ignored_terms=run.ignored_terms
    )


class VectorCache:
    """Remembers the last result of `open_run_vectors`, so that successive steps read the rows only once."""

    def __init__(self) -> None:
        self._entry: tuple[tuple[object, ...], RunVectors] | None = None

    def open_vectors(
        self,
        collection: Collection,
        spec: VectorSpec,
        positions: NDArray[Any],
        dtype: DTypeLike = np.float32,
        normalize: bool = True,
        pool: ThreadPool | None = None,
    ) -> RunVectors:
        key = (
            collection.checksum,
            spec,
            xxh3_128_digest(np.ascontiguousarray(positions).data),
            np.dtype(dtype),
            normalize,
        )
        if self._entry is None or self._entry[0] != key:
            self._entry = key, open_run_vectors(collection, spec, positions, dtype, normalize, pool)
        return self._entry[1]


def validate_run_name(name: str) -> None:
    """Raise an `InputError` that states the rule which `name` breaks, if any."""
    max_length = min(
        _MAX_NAME_LENGTH, len(name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore"))
    )
    if match := _FORBIDDEN_NAME_CHARACTER.search(name):
        character = "a space" if match[0].isspace() else f"“{match[0]}”"
        rule = f"A name cannot contain {character}. Use letters, digits and _ . + = @ -"
    elif not name:
        rule = "A name cannot be empty."
    elif not re.match(r"\w", name):
        rule = f"A name cannot start with “{name[0]}”. Start with a letter or a digit."
    elif len(name) > max_length:
        rule = f"It is too long: it has {len(name)} characters. Shorten it to {max_length}."
    else:
        return
    raise InputError(f"{name[:_MAX_NAME_LENGTH]!r} cannot name a run. {rule}")


def get_run_path(collection: Collection, name: str) -> Path:
    validate_run_name(name)
    return collection.runs_directory / f"{name}.npz"


def find_run_path(collection: Collection, name: str) -> Path:
    """Return the path of the stored run `name`, or raise an `InputError` that lists the runs."""
    path = get_run_path(collection, name)
    if not path.exists():
        run_names = ", ".join(collection.runs) or "none; create one with 'covey cluster'"
        raise InputError(f"{collection.path}: no run is named {name}. Runs: {run_names}.")
    return path


def check_run_name(collection: Collection, name: str | None, force: bool) -> None:
    """Raise `InputError` if the run could not be stored as `name`. `save_run` repeats this check."""
    if not os.access(collection.runs_directory, os.W_OK):
        raise InputError(
            f"{collection.runs_directory}: cannot store a run here. Make it writable, or work on a copy."
        )
    if name is not None and get_run_path(collection, name).exists() and not force:
        raise InputError(
            f"{collection.path}: a run is already named {name}. "
            f"Pass another {format_option('name')}, or {format_option('force', True)}."
        )


def write_run(collection: Collection, run: Run, overwrite: bool) -> None:
    """Write the file of `run` atomically. The caller holds the collection's lock."""
    arrays = {key: getattr(run, key) for key in _ARRAY_FIELDS if getattr(run, key) is not None}
    with write_atomically(get_run_path(collection, run.name), overwrite=overwrite) as temp_path:
        np.savez(temp_path, record=np.frombuffer(json.dumps(run.to_record()).encode(), np.uint8), **arrays)
        append_checksum(temp_path)


def save_run(collection: Collection, run: Run, name: str | None, force: bool = False) -> str:
    """Publish `run` as `name`, or under `run.name` with the first unused numeric suffix, and return the name."""
    run.check_collection(collection)
    run.bind_collection(collection)
    prefix = run.name[:70]
    overwrite = force and name is not None
    default_names = (prefix if suffix == 1 else f"{prefix}-{suffix}" for suffix in count(1))
    free_names = (
        candidate for candidate in default_names if not get_run_path(collection, candidate).exists()
    )
    with lock_directory(collection.path):
        # If locks are local to a host, another writer can take the name first. Then it is checked again.
        while True:
            candidate = next(free_names) if name is None else name
            check_run_name(collection, name, force)
            run.name = candidate
            with suppress(FileExistsError):
                write_run(collection, run, overwrite)
                return candidate


def load_run(collection: Collection | str | Path, name: str) -> Run:
    """Return a stored run.

    Parameters
    ----------
    collection : Collection or path-like
        The collection in which the run is stored.
    name : str
        The name of the run.
    """
    collection = Collection.open(collection)
    with np.load(io.BytesIO(read_verified(find_run_path(collection, name)))) as archive:
        arrays = {key: archive[key] for key in archive}
    record = json.loads(arrays.pop("record").tobytes())
    record["name"] = name  # The file may have been copied or renamed.
    record["ignored_terms"] = tuple(record.get("ignored_terms", ()))
    record["custom_names"] = {
        int(level): {int(cluster): name for cluster, name in names.items()}
        for level, names in record.get("custom_names", {}).items()
    }
    run = Run(**record, **arrays)
    run.bind_collection(collection)
    return run


def resolve_run(collection: Collection, run: Run | str) -> Run:
    """Return `run`, or the stored run of that name. Raise `InputError` if it is not a run of `collection`."""
    result = run if isinstance(run, Run) else load_run(collection, run)
    result.check_collection(collection)
    return result
