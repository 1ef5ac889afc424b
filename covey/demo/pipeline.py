"""The demo: ingest, cluster, evaluate, export and report on a corpus that is already installed."""

import shlex
import sys
from importlib import import_module
from pathlib import Path
from shutil import which
from typing import Any, NamedTuple

from covey.demo.precompilation import precompile_kernels
from covey.runtime.console import log_message
from covey.runtime.output_paths import check_output_directory
lazy from covey.cluster.pipeline import cluster
lazy from covey.demo.corpus import write_corpus
lazy from covey.describe.overview import show
lazy from covey.evaluate.evaluation import evaluate
lazy from covey.evaluate.memberships import read_labels
lazy from covey.export.dispatch import export
lazy from covey.index.collection import Collection
lazy from covey.ingest.pipeline import ingest

_CLUSTER_COUNT = 20
_RUN_NAME = "demo"
_LEVELS_RUN_NAME = "demo-levels"


class Demo(NamedTuple):
    """The collection, the results of `covey.show` and `covey.evaluate`, commands to try next, and the report."""

    collection: Collection
    description: dict[str, Any]
    evaluation: dict[str, Any]
    suggestions: list[str]
    report_path: Path


def _format_command(*arguments: object) -> str:
    # The program may be in a virtual environment that is not on PATH, as after `make demo`.
    script_path = Path(sys.executable).with_name("covey")
    program = "covey" if which("covey") or not script_path.exists() else str(script_path)
    return shlex.join([program, *map(str, arguments)])


def _log_command(*arguments: object, end: str = "") -> None:
    log_message(f"$ {_format_command(*arguments)}{end}")


def demo(output: str | Path = "covey-demo") -> Demo:
    """Ingest, cluster, evaluate and export the docstrings of SciPy and scikit-learn, and write a report.

    Parameters
    ----------
    output : str or Path, default="covey-demo"
        The directory for the corpus, the collection, the database and report.html. A second call reuses
        the collection, and replaces only the runs named "demo" and "demo-levels".

    Returns
    -------
    Demo
    """
    output_directory = Path(output)
    collection_path = output_directory / "docstrings"
    sgml_path = output_directory / "docstrings.sgml"
    labels_path = output_directory / "docstrings-labels.csv"
    database_path = output_directory / "docstrings.db"
    report_path = output_directory / "report.html"

    check_output_directory(
        output_directory, [collection_path.name, report_path.name], marker=sgml_path.name, creator="the demo"
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    with precompile_kernels():
        if not sgml_path.exists():
            log_message(f"Writing the docstrings of SciPy and scikit-learn to {sgml_path}.")
            write_corpus(sgml_path, labels_path)
        if not collection_path.exists():
            _log_command("ingest", sgml_path, "-o", collection_path)
            ingest([sgml_path], collection_path)
        collection = Collection(collection_path)
        # The workers are still compiling the clustering kernels, so prepare the later stages meanwhile.
        read_labels(collection, labels_path)
        import_module("sklearn.manifold")
        _log_command("cluster", "buckshot", collection_path, "-k", _CLUSTER_COUNT, "--name", _RUN_NAME)
        run = cluster(collection, "buckshot", k=_CLUSTER_COUNT, name=_RUN_NAME, force=True)
        _log_command("evaluate", collection_path, _RUN_NAME, "--labels", labels_path)
        evaluation = evaluate(collection, run, labels=labels_path)
        _log_command("export", collection_path, _RUN_NAME, "-o", database_path, "--text")
        export(collection, run, database_path, text=True)
        _log_command("cluster", "buckshot", collection_path, "--deduplicate", "--name", _LEVELS_RUN_NAME)
        levels_run = cluster(collection, "buckshot", deduplicate=True, name=_LEVELS_RUN_NAME, force=True)
        _log_command("export", collection_path, _LEVELS_RUN_NAME, "-o", report_path, "--text")
        export(collection, levels_run, report_path, text=True)
    suggestions = [
        _format_command("browse", collection_path),
        _format_command("show", collection_path, _RUN_NAME, 0),
        _format_command("search", collection_path, "sparse eigenvalue solver"),
        _format_command("cluster", "hac", collection_path, "-k", _CLUSTER_COUNT, "--name", "tree"),
        _format_command("export", collection_path, "tree", "-o", output_directory / "tree.svg"),
        _format_command("experiment", collection_path, "-o", output_directory / "experiment"),
    ]
    return Demo(collection, show(collection, run, limit=8), evaluation, suggestions, report_path)
