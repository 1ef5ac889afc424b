"""The pages of the map and the trends, and the JSON that scripts fetch after a page has loaded."""

from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np
from flask import Blueprint, g, render_template, request

from covey.browse.cluster_view import View
from covey.browse.navigation import build_breadcrumbs, get_requested_view, paginate_items
from covey.browse.view_spec import parse_clusters
from covey.index.grouping import group_documents
lazy from covey.describe.charts import build_chart_data
lazy from covey.describe.map_data import build_map_data

_TRENDS_PER_PAGE = 24
_MAX_SUGGESTIONS = 500
_MAX_MAP_CENTROIDS = 1000
_POINT_KEYS = ("x", "y", "positions", "docnos", "titles", "clusters")

panels = Blueprint("panels", __name__)
_map_lock = Lock()  # A reload waits for the layout in progress, instead of starting another.


def _parse_requested_clusters(view: View) -> list[int]:
    text = request.args.get("clusters")
    return view.validate_clusters(parse_clusters(text)) if text else []


@panels.get("/map", endpoint="map")
def show_map() -> str:
    view = get_requested_view()
    breadcrumbs = build_breadcrumbs(g.session, view.spec)
    return render_template("map.html", spec=view.spec, view=view, breadcrumbs=breadcrumbs)


@panels.get("/trends", endpoint="trends")
def show_trends() -> str:
    view = get_requested_view()
    clusters, pagination = paginate_items(view.clusters_by_size, _TRENDS_PER_PAGE)
    return render_template(
        "trends.html",
        spec=view.spec,
        view=view,
        breadcrumbs=build_breadcrumbs(g.session, view.spec),
        page_clusters=clusters.tolist(),
        **pagination._asdict(),
    )


@panels.get("/captions.json", endpoint="captions")
def get_captions() -> dict[str, Any]:
    view = get_requested_view()
    view.captions.load_names()
    return {
        str(cluster): view.captions.get_caption(cluster)._asdict()
        for cluster in _parse_requested_clusters(view)
    }


@panels.get("/charts.json", endpoint="charts")
def get_chart_data() -> dict[str, Any]:
    view = get_requested_view()
    run = view.build_run()  # A filter may empty some clusters, and a run has no empty ones.
    old_clusters = run.settings["clusters"]
    clusters = np.flatnonzero(np.isin(old_clusters, _parse_requested_clusters(view))).tolist()
    data = build_chart_data(g.session.collection, run, clusters)
    return data | {"clusters": {old_clusters[int(key)]: entry for key, entry in data["clusters"].items()}}


@lru_cache(4)
def _build_map(view: View) -> dict[str, Any]:
    session = view.session
    return build_map_data(session.collection, view.run, session.context, max_centroids=_MAX_MAP_CENTROIDS)


@panels.get("/map.json", endpoint="map_data")
def get_map_data() -> dict[str, Any]:
    """Return the map of the whole clustering, without the points that the view's filters exclude."""
    view = get_requested_view()
    spec = view.spec
    if spec.is_stored:
        whole_view = g.session.run(spec.run)
        labels = g.session.get_view(replace(spec, parent=None)).labels
    else:
        is_restricted = view.labels is not view.run.labels
        whole_view = g.session.get_view(replace(spec, where=())) if is_restricted else view
        labels = view.labels
    with _map_lock:
        data = _build_map(whole_view)
    indices = np.flatnonzero(labels[data["positions"]] >= 0).tolist()
    points = {key: [data[key][index] for index in indices] for key in _POINT_KEYS}
    return data | points | {"document_count": int(np.count_nonzero(labels >= 0))}


@panels.get("/values.json", endpoint="values")
def list_field_values() -> list[str]:
    """Return the commonest values of the parameter `field`, or its months if it is a date."""
    grouping = group_documents(g.session.collection, request.args.get("field", ""))
    return grouping.values[: len(grouping.values) - grouping.has_missing_group][:_MAX_SUGGESTIONS]
