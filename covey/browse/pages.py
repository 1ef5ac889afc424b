"""The handlers of the pages that list runs, clusters and documents. Each reads its view from the URL."""

import shlex
from contextlib import suppress
from typing import Any

import numpy as np
from flask import Blueprint, Response, abort, current_app, g, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from covey.browse import navigation
from covey.browse.cluster_view import View
from covey.browse.navigation import (
    DOCUMENTS_PER_PAGE,
    Breadcrumb,
    build_breadcrumbs,
    build_url,
    find_page,
    get_requested_view,
    paginate_items,
    parse_selection,
)
from covey.browse.query_words import find_dropped_words
from covey.browse.treemap import compute_tiles
from covey.browse.view_spec import MAX_K, ViewSpec, format_clusters, parse_integer
from covey.browse.views import EmptySelectionError, ScatterGather
from covey.describe.headings import get_excerpt, get_heading
from covey.describe.names import get_parents
from covey.errors import CoveyError, InputError
from covey.index.collection import Collection
from covey.index.runs import EMPTY

_EXCERPT_LENGTH = 300
_RESULTS_TITLE = "Results by rank"

pages = Blueprint("pages", __name__)
pages.add_app_template_global(build_url)
pages.add_app_template_global(format_clusters)
pages.add_app_template_global(ViewSpec, "ViewSpec")


@pages.before_app_request
def _load_session() -> None:
    """Set `g.session`, reopening the collection if it has changed, since new runs cover its new documents."""
    if request.endpoint in ("static", "shared.static"):
        return
    session = current_app.extensions["covey"]
    collection = Collection(session.collection.path)
    if collection.checksum != session.collection.checksum:
        session = current_app.extensions["covey"] = ScatterGather(
            collection, session.context.pool.thread_count
        )
    g.session = session


@pages.app_template_global()
def get_document_heading(position: int) -> str:
    return get_heading(g.session.collection, position)


@pages.app_template_global()
def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@pages.app_template_global()
def list_filter_fields() -> dict[str, str]:
    """Return the type of each field that a condition can name."""
    collection = g.session.collection
    return ({"label": "list"} if collection.labels else {}) | collection.metadata_fields


@pages.app_context_processor
def _get_template_context() -> dict[str, Any]:
    collection = current_app.extensions["covey"].collection
    return {"collection": collection, "collection_name": collection.path.resolve().name, "max_k": MAX_K}


@pages.app_errorhandler(CoveyError)
@pages.app_errorhandler(OSError)
@pages.app_errorhandler(HTTPException)
def _render_error(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        page = render_template("error.html", heading=error.name, message=error.description)
        return page, error.code or 500
    unfiltered_url = None
    with suppress(InputError):
        if (spec := ViewSpec.from_url_parameters(request.args)).where:
            unfiltered_url = build_url("view", spec.replace_fields(where=spec.where[:-1]))
    page = render_template(
        "error.html", heading="This cannot be shown", message=str(error), unfiltered_url=unfiltered_url
    )
    return page, 400 if isinstance(error, InputError) else 500


@pages.get("/", endpoint="home")
def list_runs() -> str:
    collection = g.session.collection
    runs = []
    load_errors = {}
    for name in collection.runs:
        try:
            runs.append(g.session.get_stored_run(name))
        except CoveyError as error:
            load_errors[name] = str(error)
    runs.sort(key=lambda run: run.created, reverse=True)
    command = shlex.join(["covey", "cluster", "buckshot", str(collection.path.resolve())])
    return render_template("home.html", runs=runs, load_errors=load_errors, command=command)


def _count_children(view: View) -> list[int]:
    """Return the number of children of each cluster, or an empty list at the finest level."""
    run = view.run
    if run.level + 1 == run.level_count:
        return []
    child_run = run.at_level(run.level + 1)
    children = np.flatnonzero(np.bincount(child_run.labels[view.labels >= 0]))
    return np.bincount(np.array(get_parents(child_run))[children], minlength=len(view.sizes)).tolist()


@pages.get("/view", endpoint="view")
def show_view() -> ResponseReturnValue:
    session: ScatterGather = g.session
    spec = ViewSpec.from_url_parameters(request.args)
    try:
        view = session.get_view(spec)
    except EmptySelectionError:
        if spec.query is None or spec.steps:
            raise
        return redirect(build_url("documents", spec))
    clusters, pagination = paginate_items(view.clusters_by_size, navigation.CLUSTERS_PER_PAGE)
    page_clusters = (np.sort(clusters) if view.subtree else clusters).tolist()
    selection = {cluster for cluster in parse_selection() if 0 <= cluster < len(view.sizes)}
    query = None if spec.steps else spec.query
    return render_template(
        "view.html",
        spec=spec,
        view=view,
        breadcrumbs=build_breadcrumbs(session, spec),
        page_clusters=page_clusters,
        cards=zip(page_clusters, view.list_central_documents(page_clusters), strict=True),
        tiles=[] if view.subtree else compute_tiles(view.clusters_by_size, view.sizes),
        child_counts=_count_children(view),
        empty_count=np.count_nonzero(view.labels == EMPTY),
        leaf_count=session.get_tree(spec.run).leaf_count if view.subtree and spec.run else 0,
        selection=selection,
        other_pages_selection=sorted(selection.difference(page_clusters)),
        next_k=request.args.get("into", spec.current_k, type=int),
        top_hits=session.rank_documents(query, spec.where)[0][:3].tolist() if query else [],
        dropped_words=find_dropped_words(session.collection, query or ""),
        **pagination._asdict(),
    )


def _parse_next_k(spec: ViewSpec) -> int:
    return parse_integer(request.args.get("into", str(spec.current_k)), "The number of clusters")


@pages.get("/gather", endpoint="gather")
def gather_clusters() -> ResponseReturnValue:
    if not (clusters := parse_selection()):
        raise InputError("No cluster is selected. Go back, and select the clusters to gather.")
    spec = ViewSpec.from_url_parameters(request.args)
    return redirect(build_url("view", spec.append_step(clusters, _parse_next_k(spec))), 303)


@pages.get("/rescatter", endpoint="rescatter")
def change_cluster_count() -> ResponseReturnValue:
    spec = ViewSpec.from_url_parameters(request.args)
    return redirect(build_url("view", spec.replace_current_k(_parse_next_k(spec))), 303)


@pages.get("/filter", endpoint="filter")
def add_filter() -> ResponseReturnValue:
    """Redirect to the page `target`, with the condition of `field`, `operator` and `value` added."""
    spec = ViewSpec.from_url_parameters(request.args)
    condition = "".join(request.args.get(name, "").strip() for name in ("field", "operator", "value"))
    target = request.args.get("target", "")
    endpoint = target if target in ("pages.documents", "panels.map", "panels.trends") else "view"
    filtered_spec = spec.replace_fields(where=(*spec.where, condition))
    return redirect(build_url(endpoint, filtered_spec, cluster=request.args.get("cluster")), 303)


@pages.get("/documents", endpoint="documents")
def list_documents() -> str:
    """List a cluster's documents, or a query's results if the URL has no `cluster`."""
    session: ScatterGather = g.session
    collection = session.collection
    spec = ViewSpec.from_url_parameters(request.args)
    view = cluster = None
    dropped_words = {}
    if "cluster" in request.args or spec.query is None or spec.steps:
        view = session.get_view(spec)
        cluster = parse_integer(request.args.get("cluster", ""), "A cluster")
        positions: np.ndarray = view.get_ranked_positions(cluster)
        scores = view.run.cosines[positions]
    else:
        positions, scores = session.rank_documents(spec.query, spec.where)
        dropped_words = find_dropped_words(collection, spec.query)
    indices, pagination = paginate_items(np.arange(len(positions)), DOCUMENTS_PER_PAGE)
    page_positions = positions[indices].tolist()
    excerpts = [
        get_excerpt(text.lstrip().removeprefix(collection.titles[position]), _EXCERPT_LENGTH)
        for position, text in zip(page_positions, collection.texts(page_positions), strict=True)
    ]
    return render_template(
        "documents.html",
        spec=spec,
        view=view,
        cluster=cluster,
        heading=_RESULTS_TITLE
        if view is None or cluster is None
        else view.captions.get_caption(cluster).name,
        breadcrumbs=build_breadcrumbs(session, spec, cluster),
        rows=list(zip(page_positions, scores[indices].tolist(), excerpts, strict=True)),
        document_count=len(positions),
        dropped_words=dropped_words,
        **pagination._asdict(),
    )


def _build_document_breadcrumbs(session: ScatterGather, spec: ViewSpec, position: int) -> list[Breadcrumb]:
    """Return the breadcrumbs of `spec`, then one for the page of the list that leads to `position`.

    The parameter `results` is the page of a query's results from which the document was opened.
    """
    if spec.query is not None and "results" in request.args:
        page = parse_integer(request.args["results"], "The page")
        results_url = build_url("documents", spec, page=page if page > 1 else None)
        return [*build_breadcrumbs(session, spec), Breadcrumb(_RESULTS_TITLE, results_url)]
    with suppress(EmptySelectionError):
        view = session.get_view(spec)
        if position < len(view.labels) and (cluster := view.labels.item(position)) >= 0:
            list_page = find_page(view.get_ranked_positions(cluster), position, DOCUMENTS_PER_PAGE)
            url = build_url("documents", spec, cluster=cluster, page=list_page)
            label = view.captions.get_caption(cluster).name
            return [*build_breadcrumbs(session, spec, cluster), Breadcrumb(label, url)]
    return build_breadcrumbs(session, spec)


@pages.get("/document", endpoint="document")
def show_document() -> str:
    """Show a document, with the breadcrumbs of the view that it was opened from, if any."""
    session: ScatterGather = g.session
    collection = session.collection
    try:
        position = collection.position(request.args.get("id", ""))
    except InputError:
        abort(404, "This collection has no document with that id.")
    spec = ViewSpec.from_url_parameters(request.args) if set(request.args) - {"id", "token"} else None
    values = {name: session.get_column(name).get_json_value(position) for name in collection.metadata_fields}
    return render_template(
        "document.html",
        spec=spec,
        breadcrumbs=_build_document_breadcrumbs(session, spec, position) if spec else [],
        position=position,
        text=collection.text(position),
        metadata={name: value for name, value in values.items() if value is not None},
        neighbours=session.neighbours(position),
    )


@pages.get("/selection.csv", endpoint="download")
def download_selection() -> Response:
    headers = {"Content-Disposition": "attachment; filename=selection.csv"}
    return Response(get_requested_view().csv(parse_selection() or None), mimetype="text/csv", headers=headers)
