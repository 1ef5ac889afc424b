"""Manual edits of runs: naming a cluster, merging clusters, and deleting a run."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.cluster.labels import map_labels
from covey.errors import InputError
from covey.index.collection import Collection
from covey.index.runs import Run, find_run_path, load_run, write_run
from covey.runtime.atomic_files import flush_path, lock_directory
from covey.runtime.console import sanitize_text
lazy from covey.cluster.job import Job, broadcast_run, get_selection_settings, open_for_run, publish_run


def normalize_cluster_name(name: str) -> str:
    """Return `name` as one line without control characters."""
    return " ".join(sanitize_text(name).split())


def _load_stored_version(collection: Collection, run: Run | str) -> Run:
    """Return the stored run that `run` names, after checking that a `Run` has the same clusters."""
    if not isinstance(run, Run):
        return load_run(collection, run)
    stored_run = load_run(collection, run.name)
    if not np.array_equal(stored_run.level_labels, run.level_labels):
        raise InputError(
            f"{collection.path}: the stored run {run.name} has other clusters than this one. "
            "Pass its name, or load it again."
        )
    return stored_run


def rename_cluster(
    collection: Collection | str | Path, run: Run | str, cluster: int, name: str, *, level: int | None = None
) -> Run:
    """Store a name for one cluster of a stored run.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    run : Run or str
        The run, or its name. A `Run` receives the name too.
    cluster : int
        The number of the cluster.
    name : str
        The new name. An empty string restores the automatic name.
    level : int, default=None
        The level of `cluster`. By default, that of `run`.

    Returns
    -------
    Run
        The run at that level, with the new name.
    """
    collection = Collection.open(collection)
    if not isinstance(name, str):
        raise InputError(f"A cluster's name cannot be {name!r}. Pass a string.")
    # The lock covers the read, so that concurrent renames do not overwrite each other.
    with lock_directory(collection.path):
        stored_run = _load_stored_version(collection, run)
        view = (run if isinstance(run, Run) else stored_run).at_level(level)
        (cluster,) = view.validate_clusters([cluster])
        names = stored_run.custom_names.setdefault(view.level, {})
        names[cluster] = normalize_cluster_name(name)
        if not names[cluster]:
            del names[cluster]
        if not names:
            del stored_run.custom_names[view.level]
        write_run(collection, stored_run, overwrite=True)
    if isinstance(run, Run):
        run.custom_names = stored_run.custom_names
        vars(run).pop("cluster_names", None)  # Invalidate the cached property.
    return replace(view, custom_names=stored_run.custom_names)


def merge_clusters(
    collection: Collection | str | Path,
    run: Run | str,
    clusters: Iterable[int],
    *,
    level: int | None = None,
    name: str | None = None,
    force: bool = False,
    save: bool = True,
    memory: int | str | None = None,
    threads: int | None = None,
    comm: Any = None,
) -> Run:
    """Return a new run in which `clusters` of `run` are one cluster.

    The merged cluster takes the lowest of their numbers, and later clusters are renumbered to leave no gap.
    It has the parent of the largest of them, and the custom name of the largest that has one.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    run : Run or str
        The source run, or its name.
    clusters : iterable of int
        Two or more cluster numbers.
    level : int, default=None
        The level of `clusters`, which becomes the new run's default level. By default, that of `run`.
    name, force, save, memory, threads, comm
        As in `covey.cluster`. `name` is that of the new run.

    Returns
    -------
    Run
    """
    collection, context = open_for_run(collection, name, force, save, threads, comm, memory)
    source = broadcast_run(collection, run, context).at_level(level)
    merged_clusters = sorted(set(source.validate_clusters(clusters)))
    if len(merged_clusters) < 2:
        raise InputError("A merge needs two or more different clusters. Pass them as in 3,7.")
    sizes = source.sizes
    clusters_by_size = sorted(merged_clusters, key=lambda cluster: -sizes[cluster])
    job = Job.from_run(collection, source, context)
    level_labels = source.level_labels[:, job.positions]
    is_merged = np.isin(level_labels[source.level], merged_clusters)
    largest_member = np.argmax(level_labels[source.level] == clusters_by_size[0])
    level_labels[: source.level, is_merged] = level_labels[: source.level, [largest_member]]
    level_labels[source.level, is_merged] = merged_clusters[0]

    custom_names = {}
    for level_index, labels in enumerate(level_labels):
        names = dict(source.custom_names.get(level_index, {}))
        if level_index == source.level and (named := [key for key in clusters_by_size if key in names]):
            names[merged_clusters[0]] = names[named[0]]
        # A parent is empty if all of its children moved.
        is_used = np.bincount(labels[labels >= 0]) > 0
        labels[:] = map_labels(labels, np.cumsum(is_used) - 1)
        used_clusters = np.flatnonzero(is_used).tolist()
        if new_names := {new: names[old] for new, old in enumerate(used_clusters) if old in names}:
            custom_names[level_index] = new_names
    settings = {"run": source.name, "clusters": merged_clusters} | get_selection_settings(source)
    merged_run = job.create_run(
        job.open_vectors(),
        level_labels,
        "merge",
        settings,
        name=f"{source.name}-merged",
        level=source.level,
        custom_names=custom_names,
        statistics={"refined": source.statistics.get("refined", False)},
    )
    return publish_run(job, merged_run, name, force, save)


def delete_run(collection: Collection | str | Path, run: Run | str) -> None:
    """Delete a stored run. Runs that were derived from it are complete without it.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection, or its directory.
    run : Run or str
        The run, or its name.
    """
    collection = Collection.open(collection)
    with lock_directory(collection.path):
        # A name is not loaded, so that a damaged run can be deleted.
        name = _load_stored_version(collection, run).name if isinstance(run, Run) else run
        find_run_path(collection, name).unlink()
        flush_path(collection.runs_directory)
