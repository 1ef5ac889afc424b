"""Runs made from other runs: a new cut, a tree over the clusters, and an update after an append."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.cluster.centroids import compute_cluster_sums
from covey.cluster.fitting import FitInput
from covey.cluster.hac.engines import build_tree, cut_tree
from covey.cluster.hac.trees import COSINE_LINKAGES
from covey.cluster.job import Job, broadcast_run, get_selection_settings, open_for_run, publish_run
from covey.cluster.levels import assign_to_levels
from covey.cluster.methods import get_method
from covey.cluster.selection import filter_positions
from covey.cluster.single_pass.batch_assignment import COSINE_TOLERANCE
from covey.cluster.single_pass.clusterer import SinglePassClusterer
from covey.cluster.single_pass.method import fit_single_pass
from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.runs import OUTSIDE, Run
from covey.kernels.group_sums import sum_rows
from covey.kernels.indexing import Array
from covey.options import HIERARCHY_LINKAGES, validate_choice, validate_cluster_count, validate_threshold
lazy from covey.cluster.size_bounds import extend_within_bound


def cut(
    collection: Collection | str | Path,
    run: Run | str,
    k: int | None = None,
    *,
    threshold: float | None = None,
    min_size: int | None = None,
    name: str | None = None,
    force: bool = False,
    save: bool = True,
    memory: int | str | None = None,
    threads: int | None = None,
    comm: Any = None,
) -> Run:
    """Cut the tree of `run` into k clusters, or where merges fall below the cosine `threshold`.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    run : Run or str
        The source run, or its name.
    k : int, default=None
        The number of clusters. Pass either `k` or `threshold`.
    threshold : float, default=None
        Keep the merges whose cosine is at least this.
    min_size : int, default=None
        The minimum cluster size. Each leaf of a smaller cluster moves, whole, to the nearest centroid.
        By default it is derived from `k`, and is 1 with `threshold`.
    name, force, save, memory, threads, comm
        As in `covey.cluster`.

    Returns
    -------
    Run
    """
    collection, context = open_for_run(collection, name, force, save, threads, comm, memory)
    source = broadcast_run(collection, run, context)
    merge_count = None
    if source.linkage is None or source.leaves is None or source.merge_values is None:
        raise InputError(
            f"Run {source.name} has no tree. Make one with 'covey hierarchy' or 'covey cluster hac'."
        )
    if (k is None) == (threshold is None):
        raise InputError(f"A cut needs {format_option('k')} or a threshold. Pass exactly one of them.")
    if k is not None:
        k = validate_cluster_count(k, int((source.leaves >= 0).sum()), f"Run {source.name}")
    elif source.settings["linkage"] not in COSINE_LINKAGES:
        raise InputError(
            f"The merges of {source.settings['linkage']} linkage are not cosines. Pass {format_option('k')} instead."
        )
    else:
        merge_count = int((source.merge_values >= validate_threshold(threshold) - COSINE_TOLERANCE).sum())
    job = Job.from_run(collection, source, context)
    vectors = job.open_vectors()
    with job.phases("cut"):
        labels, effective_min_size = cut_tree(
            source.linkage, source.leaves[job.positions], vectors, context, k, merge_count, min_size
        )
    settings = {"run": source.name, "k": k, "threshold": threshold and float(threshold), "min_size": min_size}
    settings |= get_selection_settings(source)
    return publish_run(
        job,
        job.create_run(vectors, labels, "cut", settings, statistics={"min_size": effective_min_size}),
        name,
        force,
        save,
    )


def hierarchy(
    collection: Collection | str | Path,
    run: Run | str,
    *,
    linkage: str = HIERARCHY_LINKAGES[0],
    level: int | None = None,
    name: str | None = None,
    force: bool = False,
    save: bool = True,
    memory: int | str | None = None,
    threads: int | None = None,
    comm: Any = None,
) -> Run:
    """Return a run with the clusters of `run` and a tree whose leaves they are.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    run : Run or str
        The source run, or its name.
    linkage : {"single", "average"}, default="single"
        "single" links the centroids by cosine. "average" is the group average over their documents.
    level : int, default=None
        The level of `run` whose clusters are the leaves. By default, its default level.
    name, force, save, memory, threads, comm
        As in `covey.cluster`.

    Returns
    -------
    Run
    """
    validate_choice("linkage", linkage, HIERARCHY_LINKAGES)
    collection, context = open_for_run(collection, name, force, save, threads, comm, memory)
    source = broadcast_run(collection, run, context).at_level(level)
    job = Job.from_run(collection, source, context)
    vectors = job.open_vectors()
    labels = source.labels[job.positions]
    sizes = source.sizes
    with job.phases("tree"):
        rows = compute_cluster_sums(vectors, labels, source.k, context)
        scales = 1 / (sizes if linkage == "average" else np.sqrt(rows.compute_squared_norms()))
        rows = sum_rows(
            rows,
            np.arange(rows.row_count),
            rows.row_count,
            vectors.term_count,
            context.pool,
            factors=scales,
            rounded=False,
        )
        tree = build_tree(
            rows, vectors.term_count, linkage, "matrix-free", context, sizes if linkage == "average" else None
        )
    fields: dict[str, Any] = {
        "linkage": tree.linkage,
        "merge_values": tree.values,
        "leaves": job.scatter_values(labels),
    }
    statistics = {
        "engine": tree.engine,
        "leaves": "clusters",
        "refined": source.statistics.get("refined", False),
    }
    settings = {"run": source.name, "linkage": linkage} | get_selection_settings(source)
    if source.level in source.custom_names:
        fields["custom_names"] = {0: dict(source.custom_names[source.level])}
    return publish_run(
        job,
        job.create_run(vectors, labels, "hierarchy", settings, statistics=statistics, **fields),
        name,
        force,
        save,
    )


def update(
    collection: Collection | str | Path,
    run: Run | str,
    *,
    level: int | None = None,
    name: str | None = None,
    force: bool = False,
    save: bool = True,
    memory: int | str | None = None,
    threads: int | None = None,
    comm: Any = None,
) -> Run:
    """Extend `run` over the documents appended since, with its weights, cluster numbers and custom names.

    A single-pass run continues its pass, and may gain clusters. In any other, each new
    document joins the nearest centroid, or in a flat run with `max_size` the nearest that is not full.
    A document that fails the run's `where` conditions is not covered.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    run : Run or str
        The source run, or its name.
    level : int, default=None
        The level at which documents join the nearest centroid, which becomes the new run's default level.
        They join that cluster's ancestors, and its nearest child at each finer level. By default, that of `run`.
    name, force, save, memory, threads, comm
        As in `covey.cluster`.

    Returns
    -------
    Run
    """
    collection, context = open_for_run(collection, name, force, save, threads, comm, memory)
    source = broadcast_run(collection, run, context).at_level(level)
    if len(source.labels) == len(collection):
        raise InputError(
            f"Run {source.name} is up to date. Add documents with 'covey ingest --append' first."
        )
    old_job = Job.from_run(collection, source, context)
    new_positions = filter_positions(
        collection, np.arange(len(source.labels), len(collection)), source.settings.get("where")
    )
    job = replace(old_job, positions=np.append(old_job.positions, new_positions), document_count=None)
    new_job = replace(job, positions=new_positions)
    old_count = len(old_job.positions)
    level_labels = np.full((source.level_count, len(job.positions)), OUTSIDE, np.int32)
    level_labels[:, :old_count] = source.level_labels[:, old_job.positions]
    vectors = job.open_vectors()
    max_size = source.settings.get("max_size")
    if len(new_positions):
        with job.phases("update"):
            if source.method == "single-pass" and not source.statistics["refined"]:
                level_labels[0, old_count:] = _continue_single_pass(source, old_job, new_job)
            elif max_size is not None and source.level_count == 1:
                level_labels[0, old_count:] = extend_within_bound(
                    vectors, level_labels[0], new_job.open_vectors(), max_size, context
                )
            else:
                level_labels[:, old_count:] = assign_to_levels(
                    vectors, level_labels, source.level, new_job.open_vectors(), context
                )
    if max_size is not None and np.bincount(level_labels[0, level_labels[0] >= 0]).max() > max_size:
        raise InputError(
            f"Run {source.name} has levels, and the new documents would make a cluster exceed "
            f"{format_option('max_size', max_size)}. Cluster the collection again."
        )
    updated_run = job.create_run(
        vectors,
        level_labels,
        source.method,
        source.settings,
        source.level,
        name=f"{source.name}-updated",
        seed=source.seed,
        statistics={"refined": source.statistics.get("refined", False), "updated_from": source.name},
        custom_names=deepcopy(source.custom_names),
    )
    return publish_run(job, updated_run, name, force, save)


def _continue_single_pass(source: Run, old_job: Job, new_job: Job) -> Array:
    """Return the labels that the pass of `source`, over `old_job`, gives to the documents of `new_job`."""
    context = old_job.context
    old_vectors = old_job.open_vectors(np.float64, normalize=False)
    sums = compute_cluster_sums(
        old_vectors, source.labels[old_job.positions], source.k, context, rounded=False
    )
    parameters = get_method("single-pass").parse_parameters(
        {key: source.settings[key] for key in ("threshold", "order", "fit")}
    )
    clusterer = SinglePassClusterer(old_vectors.term_count, parameters, context, sums)
    inputs = FitInput(
        new_job.open_vectors(np.float64, normalize=False), np.random.default_rng(source.seed), context
    )
    return fit_single_pass(parameters, inputs, clusterer).labels
