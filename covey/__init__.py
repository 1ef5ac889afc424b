"""Index and cluster whole document collections.

Each public name is imported on first use, so `import covey` loads neither NumPy nor numba.
"""

from importlib import import_module as _import_module

from covey.version import __version__ as __version__

# Seven functions have the name of a subpackage. Python binds that name to the subpackage when it first
# imports it, so the empty subpackages are imported before the functions are bound.
for _name in ("browse", "cluster", "demo", "evaluate", "export", "ingest", "search"):
    _import_module(f"covey.{_name}")

# ruff: noqa: E402
lazy from covey.assignment import assign
lazy from covey.browse.server import browse
lazy from covey.browse.views import ScatterGather
lazy from covey.cluster.derived_runs import cut, hierarchy, update
lazy from covey.cluster.duplicates import find_duplicates
lazy from covey.cluster.editing import delete_run, merge_clusters, rename_cluster
lazy from covey.cluster.estimators import HAC, BisectingSphericalKMeans, Buckshot, SinglePass
lazy from covey.cluster.pipeline import cluster
lazy from covey.demo.pipeline import demo
lazy from covey.describe.overview import show
lazy from covey.embedding.pipeline import add_embeddings
lazy from covey.errors import CoveyError, DamagedError, InputError
lazy from covey.evaluate.evaluation import evaluate
lazy from covey.evaluate.experiments.runner import experiment
lazy from covey.evaluate.memberships import import_run
lazy from covey.export.dispatch import export
lazy from covey.index.collection import Collection, doc, info
lazy from covey.index.runs import Run, load_run
lazy from covey.index.verification import verify
lazy from covey.ingest.new_documents import count_sources
lazy from covey.ingest.pipeline import ingest
lazy from covey.ingest.queries import count_texts
lazy from covey.report import write_report
lazy from covey.search.retrieval import search
lazy from covey.search.searcher import Searcher

__all__ = [
    "HAC",
    "BisectingSphericalKMeans",
    "Buckshot",
    "Collection",
    "CoveyError",
    "DamagedError",
    "InputError",
    "Run",
    "ScatterGather",
    "Searcher",
    "SinglePass",
    "add_embeddings",
    "assign",
    "browse",
    "cluster",
    "count_sources",
    "count_texts",
    "cut",
    "delete_run",
    "demo",
    "doc",
    "evaluate",
    "experiment",
    "export",
    "find_duplicates",
    "hierarchy",
    "import_run",
    "info",
    "ingest",
    "load_run",
    "merge_clusters",
    "rename_cluster",
    "search",
    "show",
    "update",
    "verify",
    "write_report",
]
