"""`covey.evaluate`: metrics of runs, and significance tests against baselines and between runs."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.cluster.job import Job
from covey.describe.descriptions import get_run_positions, resolve_runs
from covey.describe.sum_scores import ClusterMetrics
from covey.errors import InputError, format_option
from covey.evaluate import baselines
from covey.evaluate.metrics import (
    compute_class_metrics,
    compute_internal_metrics,
    encode_classes,
    pad_run,
    rescore_run,
)
from covey.evaluate.significance import TestResult, apply_holm_correction, run_paired_t_test, run_welch_t_test
from covey.index.collection import Collection
from covey.index.runs import EMPTY, OUTSIDE, Run, RunVectors, VectorCache, VectorSpec, load_run
from covey.options import BASELINES, WEIGHTINGS, validate_choice
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
lazy from covey.evaluate.cluster_hypothesis import (
    compute_best_cluster_recall,
    read_relevant_sets,
    run_neighbour_test,
)
lazy from covey.evaluate.memberships import read_labels

type Classes = NDArray[np.int64] | None
type NamePairs = list[tuple[str, str]]


def _load_requested_runs(
    collection: Collection, runs: str | Run | Iterable[str | Run], level: int | None
) -> list[Run]:
    requested_runs = resolve_runs(collection, runs)
    if not requested_runs:
        raise InputError(f"{collection.path}: no run to evaluate. Pass one of {', '.join(collection.runs)}.")
    # A flat run can be compared with any level of another run.
    has_levels = any(run.level_count > 1 for run in requested_runs)
    return [run if has_levels and run.level_count == 1 else run.at_level(level) for run in requested_runs]


def _load_baseline_run(collection: Collection, name: str) -> Run:
    return load_run(collection, validate_choice("baseline", name, [*BASELINES, "none", *collection.runs]))


def _resolve_baselines(
    collection: Collection,
    runs: Sequence[Run],
    baseline: str | None,
    context: ExecutionContext,
    vector_cache: VectorCache,
) -> tuple[dict[str, Run], NamePairs]:
    """Return `runs` and their baselines by name, and the (run, baseline) pairs of names."""
    runs_by_name = {run.name: run for run in runs}
    if baseline == "none":
        return runs_by_name, []
    if baseline is not None and baseline not in BASELINES:
        if baseline not in runs_by_name:
            runs_by_name[baseline] = context.comm.run_on_root(
                lambda: _load_baseline_run(collection, baseline)
            )
        return runs_by_name, [(run.name, baseline) for run in runs]

    if baseline is None:
        for run in runs:
            context.comm.run_on_root(partial(baselines.check_default_baseline_cost, collection, run))
    pairs = []
    # A read-only collection cannot store baselines, so this cache ensures that each is built once.
    cache: dict[tuple[object, ...], Run] = {}
    for run in runs:
        for kind in [baseline] if baseline else baselines.get_default_baseline_kinds(run):
            key = (kind, run.k, run.vector_spec, get_run_positions(run).tobytes())
            if key not in cache:
                cache[key] = baselines.load_or_build_baseline(
                    collection, run, kind, runs_by_name, context, vector_cache
                )
            runs_by_name.setdefault(cache[key].name, cache[key])
            pairs.append((run.name, cache[key].name))
    return runs_by_name, pairs


def _deduplicate_pairs(pairs: NamePairs) -> NamePairs:
    """Return the first occurrence of each unordered pair of two different names."""
    unique_pairs: dict[frozenset[str], tuple[str, str]] = {}
    for pair in pairs:
        unique_pairs.setdefault(frozenset(pair), pair)
    return [pair for names, pair in unique_pairs.items() if len(names) == 2]


def _select_common_spec(runs: Iterable[Run], weighting: str | None) -> VectorSpec:
    """Return the vectors on which all of `runs` are scored.

    They omit the terms that every run ignores. Runs of different representations are scored on terms.
    """
    specs = [run.vector_spec for run in runs]
    weightings = {spec.weighting for spec in specs}
    common_spec = max(specs, key=lambda spec: spec.weighted_over)._replace(
        weighting=weighting or (weightings.pop() if len(weightings) == 1 else WEIGHTINGS[0]),
        ignored_terms=tuple(sorted(set.intersection(*(set(spec.ignored_terms) for spec in specs)))),
    )
    return common_spec if len({spec.representation for spec in specs}) == 1 else common_spec.to_terms()


def compute_run_metrics(run: Run, cluster_metrics: ClusterMetrics, classes: Classes) -> dict[str, float]:
    """Return all metrics of `run`, which must be padded to one entry per document."""
    size_fractions = cluster_metrics.sizes / cluster_metrics.sizes.sum()
    return {
        "k": run.k,
        "clustered": int(cluster_metrics.sizes.sum()),
        "empty": int((run.labels == EMPTY).sum()),
        "not_covered": int((run.labels == OUTSIDE).sum()),
        **compute_internal_metrics(run),
        "isim": float(cluster_metrics.isim @ size_fractions),
        "esim": float(cluster_metrics.esim @ size_fractions),
        **({} if classes is None else compute_class_metrics(run.labels, classes)),
    }


def _covers_documents_of(run: Run, other_run: Run) -> bool:
    return not (run.labels[other_run.labels >= 0] == OUTSIDE).any()


def _describe_comparison(run: Run, baseline: Run) -> dict[str, Any]:
    """Return the names of two padded runs, and whether their internal cosines are comparable."""
    reason = None
    if run.k != baseline.k:
        reason = "different k"
    elif not (_covers_documents_of(run, baseline) and _covers_documents_of(baseline, run)):
        reason = "different documents"
    return {"run": run.name, "baseline": baseline.name, "comparable": reason is None, "reason": reason}


def compare_runs(run: Run, baseline: Run) -> TestResult:
    """Return the paired t-test of the cosines of two padded runs, over the documents that both cluster."""
    is_paired = (run.labels >= 0) & (baseline.labels >= 0)
    test = run_paired_t_test(run.cosines[is_paired], baseline.cosines[is_paired])
    return _describe_comparison(run, baseline) | test


def _measure_across_seeds(
    vectors: RunVectors,
    run: Run,
    rescored_run: Run,
    seed_count: int,
    classes: Classes,
    context: ExecutionContext,
    vector_cache: VectorCache,
) -> dict[str, list[Any]]:
    """Refit `run` with consecutive seeds, and return the seeds, starting with its own, and their metrics."""
    repetitions = [rescored_run]
    if baselines.is_seed_dependent(run):
        first_seed = run.seed or 0
        with show_progress(f"Repeating {run.name}", seed_count - 1) as advance_progress:
            for seed in range(first_seed + 1, first_seed + seed_count):
                refitted_run = baselines.refit_run(vectors.collection, run, seed, context, vector_cache)
                if refitted_run.vector_spec != rescored_run.vector_spec:
                    refitted_run, _ = rescore_run(vectors, rescored_run.vector_spec, refitted_run, context)
                repetitions.append(refitted_run)
                advance_progress(1)
    samples: dict[str, list[Any]] = {
        "seed": [repetition.seed for repetition in repetitions],
        "internal_cosine": [repetition.tightness for repetition in repetitions],
    }
    if classes is not None:
        samples["nmi"] = [
            compute_class_metrics(repetition.labels, classes).get("nmi") for repetition in repetitions
        ]
    return samples


def evaluate(
    collection: Collection | str | Path,
    runs: str | Run | Iterable[str | Run],
    *,
    level: int | None = None,
    baseline: str | None = None,
    labels: str | Path | None = None,
    qrels: str | Path | None = None,
    seeds: int = 1,
    weighting: str | None = None,
    threads: int | None = None,
    comm: Any = None,
) -> dict[str, Any]:
    """Score runs, and test each against its baseline and against the other runs.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection or its path.
    runs : str, Run, or iterable of those
        The runs or their names.
    level : int, default=None
        The level at which runs with levels are scored. If None, each run's default level.
    baseline : str, default=None
        "bisecting", "refined", "sklearn", "none" or the name of a run. None means "bisecting", and
        also "refined" for a refined run. A newly built baseline is saved as a run and reused.
    labels : str or Path, default=None
        A file of reference classes. If None, the labels stored in the collection are used.
    qrels : str or Path, default=None
        A file of relevance judgments, for the tests of the cluster hypothesis.
    seeds : int, default=1
        If above 1, each randomized method is refitted with this many seeds and tested across them.
    weighting : str, default=None
        The term weighting under which all runs are scored. If None, that of the runs if they agree,
        and otherwise "tfidf".
    threads : int, default=None
        The threads of each rank. By default, its usable cores.
    comm : mpi4py.MPI.Intracomm, default=None
        If passed, the call is collective, and every rank receives the result. Only rank 0 reads the runs,
        `labels` and `qrels`, and saves baselines.

    Returns
    -------
    result : dict
        JSON-serializable, with the keys "space" (the vectors), "runs" (metrics by run name) and
        "comparisons". `seeds` above 1 adds "seed_comparisons", and `qrels` adds "neighbour_test".
    """
    context = ExecutionContext(threads, comm)
    run_on_root = context.comm.run_on_root
    collection = Collection.open(collection)
    context.comm.check_ranks_match(collection.checksum, str(collection.path))
    requested_runs = run_on_root(lambda: _load_requested_runs(collection, runs, level))
    if seeds < 1:
        raise InputError(f"{format_option('seeds')} must be at least 1, got {seeds}.")
    if weighting is not None:
        validate_choice("weighting", weighting, WEIGHTINGS)
    # Read the input files first, so that an invalid one is reported before any baseline is built.
    classes = run_on_root(
        lambda: encode_classes(collection.labels if labels is None else read_labels(collection, Path(labels)))
    )
    relevant_sets = run_on_root(lambda: None if qrels is None else read_relevant_sets(collection, qrels))

    vector_cache = VectorCache()
    runs_by_name, baseline_pairs = _resolve_baselines(
        collection, requested_runs, baseline, context, vector_cache
    )
    pairs = _deduplicate_pairs([*baseline_pairs, *combinations([run.name for run in requested_runs], 2)])
    vector_spec = _select_common_spec(runs_by_name.values(), weighting)
    is_covered = np.any([pad_run(collection, run).labels != OUTSIDE for run in runs_by_name.values()], axis=0)
    positions = np.flatnonzero(is_covered)
    vectors = Job(
        collection, context, positions, **vector_spec._asdict(), vector_cache=vector_cache
    ).open_vectors()
    rescored_runs: dict[str, Run] = {}
    metrics_by_run: dict[str, dict[str, Any]] = {}
    for name, run in runs_by_name.items():
        rescored_run, cluster_metrics = rescore_run(vectors, vector_spec, run, context)
        metrics: dict[str, Any] = {
            "method": run.method,
            "rescored": run.vector_spec != vector_spec,
            **compute_run_metrics(rescored_run, cluster_metrics, classes),
        }
        if run.level_count > 1:
            metrics["level"] = run.level
        if relevant_sets is not None:
            metrics |= compute_best_cluster_recall(rescored_run, relevant_sets)
        if seeds > 1:
            metrics["seeds"] = _measure_across_seeds(
                vectors, run, rescored_run, seeds, classes, context, vector_cache
            )
        metrics["clusters"] = [cluster_metrics.get_metrics(label) for label in range(run.k)]
        rescored_runs[name] = rescored_run
        metrics_by_run[name] = metrics

    result: dict[str, Any] = {
        "space": vector_spec._asdict() | {"ignored_terms": list(vector_spec.ignored_terms)},
        "runs": metrics_by_run,
        "comparisons": [compare_runs(rescored_runs[first], rescored_runs[second]) for first, second in pairs],
    }
    apply_holm_correction(result["comparisons"])
    if seeds > 1:
        samples = {name: metrics["seeds"]["internal_cosine"] for name, metrics in metrics_by_run.items()}
        result["seed_comparisons"] = [
            _describe_comparison(rescored_runs[first], rescored_runs[second])
            | run_welch_t_test(samples[first], samples[second])
            for first, second in pairs
        ]
        apply_holm_correction(result["seed_comparisons"])
    if relevant_sets is not None:
        result["neighbour_test"] = run_neighbour_test(
            collection, vector_spec.to_terms(), relevant_sets, context
        )
    return result
