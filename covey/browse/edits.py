"""The handlers that write to the collection. GET shows a form, and only POST applies it.

Each is idempotent, so a form that is submitted twice has the effect and the response of one submission.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np
from flask import Blueprint, g, redirect, render_template, request
from flask.typing import ResponseReturnValue

from covey.browse.cluster_view import View
from covey.browse.navigation import (
    build_breadcrumbs,
    build_url,
    build_view_url,
    get_requested_view,
    parse_selection,
)
from covey.browse.view_spec import ViewSpec, format_clusters, parse_integer
from covey.browse.views import ScatterGather
from covey.cluster.editing import delete_run, merge_clusters, rename_cluster
from covey.errors import DamagedError, InputError
from covey.index.runs import Run, find_run_path, get_run_path, save_run, validate_run_name

edits = Blueprint("edits", __name__)
_write_lock = Lock()


def _is_stored_as(session: ScatterGather, run: Run, name: str) -> bool:
    try:
        stored_run = session.get_stored_run(name)
    except DamagedError:
        return False
    return all(
        getattr(stored_run, key) == getattr(run, key) for key in ("settings", "vector_spec", "custom_names")
    ) and np.array_equal(stored_run.level_labels, run.level_labels)


def _store_run_once(build_run: Callable[[], Run]) -> str:
    """Store a run under the form's name, unless an identical one is stored there, and return its URL."""
    session: ScatterGather = g.session
    collection = session.collection
    if name := request.form.get("name", "").strip():
        validate_run_name(name)
    run = build_run()
    for candidate in collection.runs:
        # `save_run` may truncate a default name, and append a number.
        is_candidate = candidate == name if name else candidate.startswith(run.name[:70])
        if is_candidate and _is_stored_as(session, run, candidate):
            return build_url("view", ViewSpec(run=candidate))
    if name in collection.runs:
        raise InputError(f"A run is already named {name}. Choose another name.")
    return build_url("view", ViewSpec(run=save_run(collection, run, name or None)))


def _handle_form(template: str, apply_form: Callable[[], str], **context: Any) -> ResponseReturnValue:
    """On POST, redirect to the URL that `apply_form` returns. Otherwise, or on error, render `template`."""
    error_message = None
    if request.method == "POST":
        try:
            with _write_lock:
                return redirect(apply_form(), 303)
        except InputError as error:
            error_message = str(error)
        except OSError as error:
            error_message = f"Cannot write to the collection's directory: {error.strerror}."
    return render_template(template, error_message=error_message, **context), 400 if error_message else 200


def _build_view_context(view: View, cluster: int | None = None) -> dict[str, Any]:
    """Return the template variables of a form that was opened from the card of `cluster` in `view`."""
    return {
        "spec": view.spec,
        "view": view,
        "breadcrumbs": build_breadcrumbs(g.session, view.spec),
        "return_url": build_view_url(view, cluster, tick=format_clusters(parse_selection()) or None),
    }


def _get_stored_view() -> View:
    view = get_requested_view()
    if not view.spec.is_stored:
        raise InputError("Only the clusters of a stored run can be edited. Save this view as a run first.")
    return view


@edits.route("/save", methods=["GET", "POST"], endpoint="save")
def save_selection() -> ResponseReturnValue:
    view = get_requested_view()
    selection = parse_selection() or None
    sizes = view.sizes[view.validate_clusters(selection)] if selection else view.sizes
    return _handle_form(
        "save.html",
        lambda: _store_run_once(lambda: view.build_run(selection)),
        document_count=sizes.sum(),
        cluster_count=np.count_nonzero(sizes),
        **_build_view_context(view),
    )


@edits.route("/merge", methods=["GET", "POST"], endpoint="merge")
def merge_selection() -> ResponseReturnValue:
    view = _get_stored_view()
    clusters = [cluster for cluster in view.validate_clusters(parse_selection()) if view.sizes[cluster]]
    if len(clusters) < 2:
        raise InputError("A merge needs two or more clusters. Go back, and select them.")

    def build_run() -> Run:
        thread_count = view.session.context.pool.thread_count
        return merge_clusters(view.session.collection, view.run, clusters, save=False, threads=thread_count)

    return _handle_form(
        "merge.html", lambda: _store_run_once(build_run), clusters=clusters, **_build_view_context(view)
    )


@edits.route("/rename", methods=["GET", "POST"], endpoint="rename")
def edit_cluster_name() -> ResponseReturnValue:
    view = _get_stored_view()
    run = view.run
    (cluster,) = view.validate_clusters([parse_integer(request.args.get("cluster", ""), "A cluster")])
    context = _build_view_context(view, cluster)

    def store_name() -> str:
        rename_cluster(view.session.collection, run.name, cluster, request.form["name"], level=run.level)
        if view.captions.is_loaded:  # Then the automatic names are cached, and the next page can have them.
            get_requested_view().captions.load_names()
        return f"{context['return_url']}#select-{cluster}"

    return _handle_form("rename.html", store_name, cluster=cluster, **context)


@edits.route("/delete", methods=["GET", "POST"], endpoint="delete")
def confirm_deletion() -> ResponseReturnValue:
    collection = g.session.collection
    name = request.args.get("run", "")
    if request.method != "POST":
        find_run_path(collection, name)

    def delete_if_present() -> str:
        if get_run_path(collection, name).exists():
            delete_run(collection, name)
        return build_url("home")

    return _handle_form("delete.html", delete_if_present, run_name=name, return_url=build_url("home"))
