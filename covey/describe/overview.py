"""`covey.show`: the names, descriptions and metadata groups of a run's clusters."""

from pathlib import Path
from typing import Any

from covey.describe.descriptions import TOP_TERM_COUNT, ClusterDescriptions, describe_clusters
from covey.describe.headings import get_headings
from covey.describe.names import get_cluster_names, get_parents
from covey.errors import InputError
from covey.index.collection import Collection
from covey.index.runs import Run, resolve_run
from covey.runtime.context import ExecutionContext
lazy from covey.describe.cross_tabulation import cross_tabulate
lazy from covey.describe.display import build_overview_frame, render_overview_html

_DETAILED_TOP_TERM_COUNT = 20  # When `show` describes a single cluster.


class Overview(dict[str, Any]):
    """The result of `covey.show`: a dict that displays as a table in a notebook."""

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row per cluster, or per document if one cluster was shown."""
        return build_overview_frame(self)

    def _repr_html_(self) -> str:
        return render_overview_html(self)


def _list_cluster_documents(
    descriptions: ClusterDescriptions, cluster: int, limit: int | None
) -> list[dict[str, Any]]:
    """Return up to `limit` documents of `cluster`, by descending cosine."""
    positions = descriptions.get_ranked_positions(cluster)[:limit].tolist()
    headings = get_headings(descriptions.collection, positions)
    docnos = descriptions.collection.docnos
    cosines = descriptions.run.cosines
    return [
        {"docno": docnos[position], "title": headings[position], "cosine": cosines.item(position)}
        for position in positions
    ]


def _build_outline(collection: Collection, run: Run, context: ExecutionContext) -> list[dict[str, Any]]:
    """Return the clusters of the coarsest level, each with its "children", by descending size."""
    root: dict[str, Any] = {"children": []}
    parent_nodes = [root]
    for level in range(run.level_count):
        level_run = run.at_level(level)
        names = get_cluster_names(collection, level_run, context)
        parents = get_parents(level_run)
        nodes: list[dict[str, Any]] = [
            {"level": level, "cluster": cluster, "size": size, "name": names[cluster], "children": []}
            for cluster, size in enumerate(level_run.sizes.tolist())
        ]
        for node in sorted(nodes, key=lambda node: -node["size"]):
            parent_nodes[parents[node["cluster"]]]["children"].append(node)
        parent_nodes = nodes
    return root["children"]


def show(
    collection: Collection | str | Path,
    run: str | Run,
    cluster: int | None = None,
    *,
    level: int | None = None,
    group_by: str | None = None,
    limit: int | None = None,
    threads: int | None = None,
) -> Overview:
    """Describe the clusters of a run, or list the documents of one cluster.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection or its path.
    run : str or Run
        The run or its name.
    cluster : int, default=None
        If set, describe only this cluster, and list its documents.
    level : int, default=None
        The level to describe, where 0 is the coarsest. If None, the run's default level.
    group_by : str, default=None
        A metadata field, or a date field and a period, as in "date:month", by which to count documents.
    limit : int, default=None
        The maximum number of clusters or documents to list. If None, all are listed.
    threads : int, default=None
        The number of threads. If None, all cores are used.

    Returns
    -------
    result : dict
        It displays as a table in a notebook, and has the method `to_frame`.

        - "run" is the summary of the run, and "clusters" lists the clusters by descending size, each
          with its "name", its top "words", its "central" documents and, below level 0, its "parent".
        - With `cluster`, "documents" lists its documents (docno, title, cosine) by descending cosine.
        - With `group_by`, each cluster has "groups", a dict of document counts, and the significant
          findings "trend" and "over_represented". "group_by" has the totals of the groups, and as
          "unlisted_findings" the findings of the clusters that `limit` omits.
        - With none of `cluster`, `level` and `group_by`, a run with levels has a nested "outline".
    """
    collection = Collection.open(collection)
    run = resolve_run(collection, run).at_level(level)
    if cluster is not None and not 0 <= cluster < run.k:
        location = f" at level {run.level}" if run.level_count > 1 else ""
        raise InputError(
            f"{collection.path}: {run.name} has no cluster {cluster}{location}. Pass 0 to {run.k - 1}."
        )
    table = None if group_by is None else cross_tabulate(collection, run, group_by)
    context = ExecutionContext(threads)
    top_term_count = TOP_TERM_COUNT if cluster is None else _DETAILED_TOP_TERM_COUNT
    descriptions = describe_clusters(collection, run, words=top_term_count, context=context)
    names = get_cluster_names(collection, run, context, descriptions)
    parents = get_parents(run)
    clusters = descriptions.sort_by_size()[:limit] if cluster is None else [cluster]
    summaries = [
        {"cluster": int(label), "name": names[label]}
        | summary
        | ({"parent": parents[label]} if run.level else {})
        for label, summary in zip(clusters, descriptions.get_summaries(clusters), strict=True)
    ]
    result = Overview(run=run.summary(collection), clusters=summaries)
    if table is not None:
        for summary, group_summary in zip(summaries, table.get_summaries(clusters), strict=True):
            summary |= group_summary
        result["group_by"] = {
            "field": group_by,
            "is_date": table.period_count > 0,
            "totals": {
                group: total
                for group, total in zip(table.groups, table.totals.tolist(), strict=True)
                if total
            },
        }
        if cluster is None:
            unlisted_clusters = descriptions.sort_by_size()[len(clusters) :]
            result["group_by"]["unlisted_findings"] = [
                {"cluster": label, "name": names[label]}
                | {key: summary[key] for key in ("trend", "over_represented")}
                for label, summary in zip(
                    unlisted_clusters, table.get_summaries(unlisted_clusters), strict=True
                )
                if summary["trend"] or summary["over_represented"]
            ]
    if cluster is not None:
        result["documents"] = _list_cluster_documents(descriptions, cluster, limit)
    elif run.level_count > 1 and level is None and group_by is None:
        result["outline"] = _build_outline(collection, run, context)
    return result
