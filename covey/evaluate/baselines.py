"""Reference clusterings for a run: its baselines, and repetitions of its method with other seeds."""

from collections.abc import Container
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.cluster import BisectingKMeans
lazy from sklearn.preprocessing import normalize
lazy from threadpoolctl import threadpool_limits

from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.job import Job, get_selection_settings
from covey.cluster.methods import get_method, is_randomized
from covey.cluster.pipeline import create_run_from_labels, fit_run
from covey.cluster.refinement import refine_partition
from covey.describe.descriptions import get_run_positions
from covey.describe.sum_scores import load_or_build_scores, score_sums
from covey.errors import InputError, format_option
from covey.evaluate.metrics import pad_run
from covey.index.collection import Collection
from covey.index.runs import Run, VectorCache, load_run, open_run_vectors, save_run
from covey.options import MAX_DEFAULT_BASELINE_K
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext

_SKLEARN_METHOD = "sklearn-bisecting"
_METHOD_BY_KIND = {"bisecting": "bisecting", "refined": "bisecting", "sklearn": _SKLEARN_METHOD}


def _create_job(
    collection: Collection, run: Run, context: ExecutionContext, vector_cache: VectorCache
) -> Job:
    return replace(Job.from_run(collection, pad_run(collection, run), context), vector_cache=vector_cache)


def _fit_method(
    job: Job,
    run: Run,
    method: str,
    settings: dict[str, Any],
    seed: int,
) -> Run:
    """Return an unsaved run of `method` with `settings`, on `job`, which has the documents and vectors of `run`."""
    options = {item.name: settings.get(item.name) for item in fields(get_method(method).parameters_type)}
    new_run, _ = fit_run(
        job, method, options, seed, settings.get("refine", False), settings.get("deduplicate", False)
    )
    new_run.settings |= get_selection_settings(run)
    return new_run


def _refine_baseline(job: Job, baseline: Run) -> tuple[Run, ClusterSums | None]:
    """Return what the method and seed of the stored `baseline` give with `refine`, without bisecting again.

    Also return the new run's sums, if refinement computed them.
    """
    vectors = job.open_vectors()
    rng = np.random.default_rng(baseline.seed)
    objective = float(baseline.cosines.sum(dtype=np.float64, where=baseline.labels >= 0))
    with job.phases("refine"):
        partition = refine_partition(vectors, baseline.labels[job.positions], rng, job.context, objective)
    run = job.create_run(
        vectors,
        partition.labels,
        baseline.method,
        baseline.settings | {"refine": True},
        partition=partition,
        seed=baseline.seed,
        statistics=baseline.statistics | {"refined": True},
    )
    return run, partition.get_known_sums(vectors, partition.labels)


def _fit_sklearn_labels(collection: Collection, run: Run, seed: int, thread_count: int) -> NDArray[np.int32]:
    context = ExecutionContext(thread_count)
    positions = np.flatnonzero(run.labels >= 0)
    source = open_run_vectors(collection, run, positions, normalize=False, pool=context.pool)
    vectors = source.load_rows(context).to_csr(source.term_count)
    if run.weighting == "tf":
        # Euclidean k-means would split raw counts by document length, but the score is a cosine.
        vectors = normalize(vectors, copy=False)
    labels = pad_run(collection, run).labels
    with threadpool_limits(thread_count):
        labels[positions] = BisectingKMeans(run.k, random_state=seed).fit(vectors).labels_
    return labels


def _fit_sklearn_baseline(collection: Collection, run: Run, seed: int, context: ExecutionContext) -> Run:
    """Return an unsaved run of scikit-learn's BisectingKMeans with the k, documents and vectors of `run`.

    scikit-learn uses one process, so rank 0 fits it.
    """
    labels = context.comm.run_on_root(
        lambda: _fit_sklearn_labels(collection, run, seed, context.pool.thread_count)
    )
    return create_run_from_labels(
        collection,
        labels,
        method=_SKLEARN_METHOD,
        settings={"k": run.k, "normalized": True},
        seed=seed,
        context=context,
        **run.vector_spec._asdict(),
    )


def _format_baseline_name(run: Run, kind: str) -> str:
    return f"baseline-{kind}-{run.k}"


def _is_matching_baseline(candidate: Run, run: Run, kind: str) -> bool:
    if kind == "sklearn" and candidate.weighting == "tf" and not candidate.settings.get("normalized"):
        return False  # Fitted on raw counts, so every run would appear to beat it.
    return (
        candidate.method == _METHOD_BY_KIND[kind]
        and candidate.settings.get("k") == run.k
        and candidate.vector_spec == run.vector_spec
        and np.array_equal(get_run_positions(candidate), get_run_positions(run))
    )


def find_stored_baseline(collection: Collection, run: Run, kind: str) -> Run | None:
    """Return the stored baseline of `kind` with the k, documents and weighting of `run`, or None."""
    base_name = _format_baseline_name(run, kind)
    for name in collection.runs:
        if name == base_name or name.startswith(f"{base_name}-"):
            candidate = load_run(collection, name)
            if _is_matching_baseline(candidate, run, kind):
                return candidate
    return None


def get_default_baseline_kinds(run: Run) -> list[str]:
    """Return the default kinds of baseline for `run`.

    Refinement optimizes the evaluated metric directly, so a refined run also gets a refined baseline.
    """
    return ["bisecting", "refined"] if run.statistics.get("refined") else ["bisecting"]


def check_default_baseline_cost(collection: Collection, run: Run) -> None:
    """Raise `InputError` if a default baseline of `run` is not stored and k is too large to build it."""
    if run.k > MAX_DEFAULT_BASELINE_K and not all(
        find_stored_baseline(collection, run, kind) for kind in get_default_baseline_kinds(run)
    ):
        raise InputError(
            f"{run.name} has {run.k:,} clusters, and baselines above k={MAX_DEFAULT_BASELINE_K:,} are slow "
            f"to build. Pass {format_option('baseline', 'bisecting')} to build one, "
            f"or {format_option('baseline', 'none')}."
        )


def _save_baseline(collection: Collection, baseline: Run, used_names: Container[str]) -> str:
    """Save `baseline` and return its name, or return one not in `used_names` if it cannot be saved."""
    try:
        return save_run(collection, baseline, None)
    except OSError, InputError:
        log_message(f"{collection.path}: not writable, so the baseline is not saved.")
    name = baseline.name
    while name in used_names:
        name += "+"
    return name


def load_or_build_baseline(
    collection: Collection,
    run: Run,
    kind: str,
    used_names: Container[str],
    context: ExecutionContext,
    vector_cache: VectorCache,
) -> Run:
    """Return the baseline of `kind` for `run`. If none is stored, build one and save it as a run.

    If the collection is not writable, the baseline is returned unsaved, with a name not in `used_names`.
    Collective. Only rank 0 reads and writes runs.
    """

    def broadcast_stored_baseline(stored_kind: str) -> Run | None:
        return context.comm.run_on_root(lambda: find_stored_baseline(collection, run, stored_kind))

    if stored_baseline := broadcast_stored_baseline(kind):
        return stored_baseline
    log_message(f"Building the {kind} baseline at k={run.k}.")
    job = _create_job(collection, run, context, vector_cache)
    sums = None
    if kind == "sklearn":
        baseline = _fit_sklearn_baseline(collection, run, seed=0, context=context)
    elif kind == "refined" and (unrefined := broadcast_stored_baseline("bisecting")):
        baseline, sums = _refine_baseline(job, unrefined)
    else:
        baseline = _fit_method(job, run, "bisecting", {"k": run.k, "refine": kind == "refined"}, seed=0)
    baseline.name = _format_baseline_name(run, kind)
    baseline.name = context.comm.run_on_root(lambda: _save_baseline(collection, baseline, used_names))
    if sums is not None:
        # Fill the cache of its metrics, which would otherwise take another pass over the vectors.
        load_or_build_scores(collection, baseline, partial(score_sums, sums, baseline.sizes), context.comm)
    return baseline


def is_seed_dependent(run: Run) -> bool:
    """Return whether covey can refit `run`, and a different seed may change its labels."""
    if "updated_from" in run.statistics:
        return False
    return run.method == _SKLEARN_METHOD or is_randomized(run.method, run.settings)


def refit_run(
    collection: Collection, run: Run, seed: int, context: ExecutionContext, vector_cache: VectorCache
) -> Run:
    """Return an unsaved run with the method and settings of `run`, and `seed`."""
    if run.method == _SKLEARN_METHOD:
        return _fit_sklearn_baseline(collection, run, seed, context)
    job = _create_job(collection, run, context, vector_cache)
    return _fit_method(job, run, run.method, run.settings, seed).at_level(run.level)
