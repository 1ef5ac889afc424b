"""Clustering a collection into a stored run."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from covey.cluster.fitting import FitInput, FitResult
from covey.cluster.job import Job, open_for_run, publish_run
from covey.cluster.methods import Method, get_method
from covey.cluster.selection import filter_positions, find_terms, resolve_within, split_words
from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.representations import resolve_representation
from covey.index.runs import EMPTY, OUTSIDE, Run, VectorSpec
from covey.index.vectors import SubsetVectors, Vectors
from covey.kernels.indexing import Array
from covey.options import WEIGHTINGS, validate_choice, validate_level_counts
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext
lazy from covey.cluster.duplicates import DEFAULT_THRESHOLD, find_representatives
lazy from covey.cluster.hac.checkpoints import Checkpoint
lazy from covey.cluster.levels import fit_levels
lazy from covey.cluster.refinement import refine_partition


def cluster(
    collection: Collection | str | Path,
    method: str = "buckshot",
    *,
    refine: bool = False,
    within: str | ArrayLike | None = None,
    level: int | None = None,
    where: str | Iterable[str] | None = None,
    deduplicate: bool = False,
    ignore_terms: str | Iterable[str] | None = None,
    seed: int = 0,
    representation: str | None = None,
    weighting: str = WEIGHTINGS[0],
    weighted_over: int | None = None,
    name: str | None = None,
    force: bool = False,
    save: bool = True,
    memory: int | str | None = None,
    threads: int | None = None,
    comm: Any = None,
    **options: Any,
) -> Run:
    """Cluster a collection into a new run.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    method : {"buckshot", "hac", "single-pass", "bisecting"}, default="buckshot"
        The clustering method.
    refine : bool, default=False
        Whether to refine the method's clusters by single moves, splits and merges.
    within : str or array-like of int, default=None
        The documents to cluster: clusters of a run as "RUN:3,7", or positions. By default, all.
    level : int, default=None
        The level of the run in `within`. By default, its default level.
    where : str or iterable of str, default=None
        Cluster only the documents whose metadata satisfies every condition, such as "places=japan".
    deduplicate : bool, default=False
        Whether to cluster one representative of each group of near-duplicates, as `covey.find_duplicates`
        finds them, and then give each copy its representative's cluster.
    ignore_terms : str or iterable of str, default=None
        Words, as a list or separated by commas, to omit from the vectors wherever this run is used.
        They add to those of the run in `within`.
    seed : int, default=0
        The seed of every random choice.
    representation : {"terms", "embeddings", "hybrid"}, default=None
        The vectors to cluster. By default, that of the run in `within`; or else "hybrid" if the collection has
        embeddings (see `covey.add_embeddings`), and "terms" if not.
    weighting : {"tfidf", "tf", "bm25", "ltc"}, default="tfidf"
        The term weighting.
    weighted_over : int, default=None
        Compute the term weights from this many leading documents. By default, from all.
    name : str, default=None
        The name of the run. By default, an unused name such as "buckshot-128".
    force : bool, default=False
        Whether to replace a run of the same `name`.
    save : bool, default=True
        Whether to store the run in the collection.
    memory : int or str, default=None
        The memory limit of each rank, in bytes or as "4G". By default, half of the host's memory.
    threads : int, default=None
        The threads of each rank. By default, its usable cores.
    comm : mpi4py.MPI.Intracomm, default=None
        If passed, the call is collective, and every rank receives the run.
    **options
        The parameters of the method, which are the options of its command:

        - "buckshot": k, preset, linkage, max_size. Without k the run has two to four nested levels, and a
          sequence such as [8, 40, 200] gives their cluster counts.
        - "hac": k, linkage, engine, min_size
        - "single-pass": threshold, order, fit
        - "bisecting": k, max_size

    Returns
    -------
    Run
    """
    entry = get_method(method)
    _parse_options(entry, options)
    validate_choice("weighting", weighting, WEIGHTINGS)
    collection, context = open_for_run(collection, name, force, save, threads, comm, memory)
    conditions = [where] if isinstance(where, str) else list(where or ())
    ignored_words = split_words(() if ignore_terms is None else ignore_terms)

    def select_inputs() -> tuple[Array, VectorSpec, dict[str, Any]]:
        positions, parent_run = resolve_within(collection, within, level)
        positions = filter_positions(collection, positions, conditions)
        if not len(positions):
            raise InputError(
                f"{collection.path}: no document matches {' and '.join(conditions)}. "
                f"Pass another {format_option('where')}."
            )
        terms = find_terms(collection, ignored_words)
        settings: dict[str, Any] = {}
        if conditions:
            settings["where"] = conditions
        words = ignored_words
        if parent_run is not None:
            terms.update(parent_run.ignored_terms)
            words = [*parent_run.settings.get("ignore_terms", ()), *words]
            settings["within"] = within
            if parent_run.level_count > 1:
                settings["level"] = parent_run.level
        if words:
            settings["ignore_terms"] = list(dict.fromkeys(words))
        document_count = weighted_over or len(collection)
        requested = representation or (parent_run.representation if parent_run else None)
        kind, checksum = resolve_representation(collection, requested, document_count)
        if terms and kind == "embeddings":
            log_message("Embeddings have no terms, so the ignored terms are omitted only from descriptions.")
        return (
            positions,
            VectorSpec(weighting, document_count, tuple(sorted(terms)), kind, checksum),
            settings,
        )

    # Only rank 0 needs the run that `within` names.
    positions, spec, selection_settings = context.comm.run_on_root(select_inputs)
    job = Job(collection, context, positions, **spec._asdict())
    run, cleanup = fit_run(job, method, options, seed, refine, deduplicate, use_checkpoint=save)
    run.settings |= selection_settings
    publish_run(job, run, name, force, save)
    if cleanup:
        cleanup()
    return run


def _parse_options(entry: Method, options: dict[str, Any]) -> tuple[Any, list[int] | None]:
    """Return the parameters of `entry`, and the cluster count of each level.

    The counts are None if they are left to `fit_levels`, and empty for a flat run.
    """
    # The settings are stored as JSON, which has no NumPy scalars.
    values = {key: value.item() if isinstance(value, np.generic) else value for key, value in options.items()}
    if not entry.supports_levels:
        return entry.parse_parameters(values), []
    counts = None if values.get("k") is None else validate_level_counts(values["k"])
    parameters = entry.parse_parameters(values | {"k": counts[0] if counts else 1})
    return parameters, [] if counts and len(counts) == 1 else counts


def _expand_to_copies(result: FitResult, source_rows: Array) -> FitResult:
    """Return `result` with the labels and leaf of row `source_rows[i]` at row i, or `EMPTY` if that is negative."""
    arrays: dict[str, Any] = {
        name: np.where(source_rows >= 0, values[..., source_rows], EMPTY).astype(np.int32)
        for name in ("labels", "level_labels", "leaves")
        if (values := getattr(result, name)) is not None
    }
    return replace(result, **arrays)


def fit_run(
    job: Job,
    method: str,
    options: dict[str, Any],
    seed: int = 0,
    refine: bool = False,
    deduplicate: bool = False,
    use_checkpoint: bool = False,
) -> tuple[Run, Callable[[], None] | None]:
    """Return an unsaved run of `method` on `job`, and a function to call once the run is stored, if any."""
    entry = get_method(method)
    parameters, level_counts = _parse_options(entry, options)
    if deduplicate and options.get("max_size") is not None:
        raise InputError(
            f"With {format_option('deduplicate', True)}, copies join their cluster afterwards and could exceed "
            f"{format_option('max_size')}. Omit one of them."
        )
    context = job.context
    vectors = job.open_vectors(entry.dtype, entry.normalize)
    # Cosines need unit vectors. Refinement and deduplication also need them in float32.
    is_reusable = entry.normalize and (vectors.dtype == np.float32 or not (refine or deduplicate))
    unit_vectors = vectors if is_reusable else job.open_vectors()
    statistics: dict[str, Any] = {}
    fitted_rows = None
    if deduplicate and len(unit_vectors.find_nonempty_rows(context)):
        with job.phases("deduplicate"):
            representatives = find_representatives(unit_vectors, DEFAULT_THRESHOLD, context)
        fitted_rows = np.unique(representatives[representatives >= 0])
        statistics["duplicates"] = int((representatives >= 0).sum()) - len(fitted_rows)

    def select_fitted(source: Vectors) -> Vectors:
        return source if fitted_rows is None else SubsetVectors(source, fitted_rows)

    def fit_flat(flat_parameters: Any, inputs: FitInput) -> FitResult:
        def refine_result(result: FitResult) -> FitResult:
            if result.is_refined or result.labels.max() < 0:
                return result
            with job.phases("refine"):
                refined_vectors = inputs.vectors if is_reusable else select_fitted(unit_vectors)
                partition = refine_partition(refined_vectors, result.labels, inputs.rng, context)
            return replace(result, labels=partition.labels, partition=partition, is_refined=True)

        return entry.fit(flat_parameters, inputs, refine_result if refine else None)

    fitted_job = job if fitted_rows is None else replace(job, positions=job.positions[fitted_rows])
    inputs = FitInput(
        select_fitted(vectors),
        np.random.default_rng(seed),
        context,
        job.phases,
        location=f"{job.collection.path}{' without duplicates' if deduplicate else ''}",
        create_checkpoint=lambda linkage: Checkpoint(
            fitted_job, f"{linkage} {job.vector_spec}", use_checkpoint
        ),
    )
    if level_counts == []:
        result = fit_flat(parameters, inputs)
    else:
        result = fit_levels(fit_flat, parameters, level_counts, inputs)
    if fitted_rows is not None:
        source_rows = np.where(representatives >= 0, np.searchsorted(fitted_rows, representatives), EMPTY)
        result = _expand_to_copies(result, source_rows)

    settings = asdict(parameters) | result.resolved_settings
    if refine:
        settings["refine"] = True
    if deduplicate:
        settings["deduplicate"] = True
    fields: dict[str, Any] = {
        "seed": int(seed),
        "statistics": result.statistics | statistics | {"refined": bool(refine or result.is_refined)},
    }
    if result.run_name:
        fields["name"] = result.run_name
    if result.tree is not None and result.leaves is not None:
        fields["linkage"] = result.tree.linkage
        fields["merge_values"] = result.tree.values
        if deduplicate:
            fields["statistics"]["leaves"] = "clusters"  # A leaf is a group of near-duplicates.
        fields["leaves"] = job.scatter_values(result.leaves)
    labels = result.labels if result.level_labels is None else result.level_labels
    run = job.create_run(unit_vectors, labels, method, settings, result.level, result.partition, **fields)
    return run, result.cleanup


def create_run_from_labels(
    collection: Collection,
    labels: ArrayLike,
    *,
    method: str,
    settings: dict[str, Any],
    weighting: str = WEIGHTINGS[0],
    weighted_over: int | None = None,
    ignored_terms: tuple[int, ...] = (),
    representation: str = "terms",
    embeddings_checksum: str | None = None,
    seed: int | None = None,
    context: ExecutionContext | None = None,
) -> Run:
    """Return an unsaved run with `labels`: one per leading document, and negative for no cluster.

    Clusters keep their order, and are numbered from 0 with no gaps.
    """
    input_labels = np.asarray(labels)
    context = context or ExecutionContext()
    positions = np.flatnonzero(input_labels != OUTSIDE)
    job = Job(
        collection,
        context,
        positions,
        weighting,
        weighted_over or len(collection),
        document_count=len(input_labels),
        ignored_terms=ignored_terms,
        representation=representation,
        embeddings_checksum=embeddings_checksum,
    )
    vectors = job.open_vectors()
    new_labels = np.full(len(positions), EMPTY, np.int32)
    nonempty_rows = vectors.find_nonempty_rows(context)
    clustered_rows = nonempty_rows[input_labels[positions[nonempty_rows]] >= 0]
    new_labels[nonempty_rows] = OUTSIDE
    new_labels[clustered_rows] = np.unique(input_labels[positions[clustered_rows]], return_inverse=True)[1]
    return job.create_run(vectors, new_labels, method, settings, seed=seed)
