"""Links between pages: URLs, their parameters, breadcrumbs and pagination."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from flask import abort, g, request, url_for
from numpy.typing import NDArray

from covey.browse.cluster_view import View
from covey.browse.view_spec import ROOT, ViewSpec, format_clusters, parse_clusters, parse_integer
from covey.browse.views import ScatterGather

CLUSTERS_PER_PAGE = 150
DOCUMENTS_PER_PAGE = 25
_MAX_BREADCRUMB_PHRASES = 3


class Breadcrumb(NamedTuple):
    label: str
    url: str
    view_url: str | None = None  # Without a selection or a page. Scripts key the view's last URL by it.


class Pagination(NamedTuple):
    page: int  # 1-based.
    page_count: int
    offset: int  # The index of the page's first item.


def build_url(endpoint: str, spec: ViewSpec | None = None, **parameters: Any) -> str:
    """Return the URL of `endpoint` for the view `spec`, with additional query `parameters`.

    An endpoint without a blueprint's name belongs to `pages`.
    """
    qualified_endpoint = endpoint if "." in endpoint else f"pages.{endpoint}"
    return url_for(qualified_endpoint, **((spec.url_parameters if spec else {}) | parameters))


def get_requested_view() -> View:
    """Return the view that the request's URL encodes."""
    return g.session.get_view(ViewSpec.from_url_parameters(request.args))


def parse_selection() -> list[int]:
    """Return the selected clusters, which the URL lists as `tick` parameters."""
    values = request.values.getlist("tick")
    return list(parse_clusters(",".join(values))) if values else []


def paginate_items(items: NDArray[Any], page_size: int) -> tuple[NDArray[Any], Pagination]:
    """Return the slice of `items` that the request's `page` parameter selects, or abort with 404."""
    page = parse_integer(request.args.get("page", "1"), "The page")
    page_count = max(1, (len(items) + page_size - 1) // page_size)
    if not 1 <= page <= page_count:
        abort(404, f"There is no page {page}. The last is page {page_count}.")
    offset = (page - 1) * page_size
    return items[offset : offset + page_size], Pagination(page, page_count, offset)


def find_page(items: NDArray[Any], item: int, page_size: int) -> int | None:
    """Return the page of `items` that contains `item`, or None if that is the first, or there is none."""
    indices = np.flatnonzero(items == item)
    return indices.item(0) // page_size + 1 if len(indices) and indices[0] >= page_size else None


def build_view_url(view: View, cluster: int | None, **parameters: Any) -> str:
    """Return the URL of the page of `view` that has the card of `cluster`."""
    page = None if cluster is None else find_page(view.clusters_by_size, cluster, CLUSTERS_PER_PAGE)
    return build_url("view", view.spec, page=page, **parameters)


def _create_breadcrumb(label: str, spec: ViewSpec) -> Breadcrumb:
    url = build_url("view", spec)
    return Breadcrumb(label, url, url)


def _list_tree_breadcrumbs(session: ScatterGather, spec: ViewSpec, name: str, node: int) -> list[Breadcrumb]:
    tree = session.get_tree(name)
    node = tree.resolve_node(node)
    source_spec = replace(spec, node=ROOT)
    breadcrumbs = [_create_breadcrumb("Tree", source_spec)]
    for branch_node in [*tree.find_ancestors(node, spec.k), node][1:]:
        source = session.get_view(source_spec)
        leaves = source.subtree.list_leaves() if source.subtree else []
        label = next(
            (
                source.captions.get_caption(index).name
                for index, leaf in enumerate(leaves)
                if leaf.node == branch_node
            ),
            f"Branch of {tree.get_size(branch_node):,}",  # A URL may name a node that no view displays.
        )
        source_spec = replace(spec, node=branch_node)
        breadcrumbs.append(_create_breadcrumb(label, source_spec))
    return breadcrumbs


def _list_level_breadcrumbs(session: ScatterGather, spec: ViewSpec, name: str) -> list[Breadcrumb]:
    """Return a breadcrumb for the run, and one for the children of `spec.parent` and of each ancestor."""
    if spec.parent is None:
        return [_create_breadcrumb(name, spec)]
    run = session.get_view(spec).run
    member = np.argmax(run.level_labels[run.level - 1] == spec.parent)
    breadcrumbs = [_create_breadcrumb(name, replace(spec, level=0, parent=None))]
    for level, cluster in enumerate(run.level_labels[: run.level, member].tolist()):
        label = session.run(name, level).captions.get_caption(cluster).name
        breadcrumbs.append(_create_breadcrumb(label, replace(spec, level=level + 1, parent=cluster)))
    return breadcrumbs


def _describe_selection(view: View, clusters: tuple[int, ...]) -> str:
    """Return the name of a single cluster, or else the first phrases of the largest `clusters`."""
    ranked_clusters = view.clusters_by_size[np.isin(view.clusters_by_size, clusters)].tolist()
    names = [view.captions.get_caption(cluster).name for cluster in ranked_clusters[:_MAX_BREADCRUMB_PHRASES]]
    label = names[0] if len(names) == 1 else " + ".join(name.partition(", ")[0] for name in names)
    if len(ranked_clusters) > len(names):
        label += f" + {len(ranked_clusters) - len(names):,} more"
    return f"{label} ({' and '.join(view.spec.where)})" if view.spec.where else label


def build_breadcrumbs(session: ScatterGather, spec: ViewSpec, cluster: int | None = None) -> list[Breadcrumb]:
    """Return a breadcrumb for each view from the initial one to `spec`.

    Each leads to the selection that was gathered from it, and the last to the page that has `cluster`.
    """
    initial_spec = spec.truncate_steps(0)
    if spec.run is None:
        label = "Whole collection" if spec.query is None else f"“{spec.query}”"
        breadcrumbs = [_create_breadcrumb(label, initial_spec)]
    elif spec.node is None:
        breadcrumbs = _list_level_breadcrumbs(session, initial_spec, spec.run)
    else:
        breadcrumbs = [
            _create_breadcrumb(spec.run, ViewSpec(run=spec.run, where=initial_spec.where)),
            *_list_tree_breadcrumbs(session, initial_spec, spec.run, spec.node),
        ]
    for step_index, step in enumerate(spec.steps):
        source = session.get_view(spec.truncate_steps(step_index))
        largest_cluster = max(step.clusters, key=source.sizes.item)
        into = None if step.k == source.spec.current_k else step.k
        url = build_view_url(source, largest_cluster, tick=format_clusters(step.clusters), into=into)
        breadcrumbs[-1] = breadcrumbs[-1]._replace(url=url)
        label = _describe_selection(source, step.clusters)
        breadcrumbs.append(_create_breadcrumb(label, spec.truncate_steps(step_index + 1)))
    if cluster is not None:
        breadcrumbs[-1] = breadcrumbs[-1]._replace(url=build_view_url(session.get_view(spec), cluster))
    return breadcrumbs
