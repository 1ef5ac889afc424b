"""The commands that describe, evaluate and export runs."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from covey import options
from covey.cli import shared
from covey.evaluate.experiments import DEFAULT_SAMPLE_SIZE, DEFAULT_SEED_COUNT, REPORT_FILE_NAME
from covey.runtime.console import log_message
lazy from covey.cli.launch import run_once_per_job
lazy from covey.cli.overviews import format_run_summary, print_overview
lazy from covey.demo.pipeline import demo
lazy from covey.describe.overview import show
lazy from covey.describe.overview_tables import count_default_outline_rows
lazy from covey.evaluate.evaluation import evaluate
lazy from covey.evaluate.experiments.report import build_claims_table
lazy from covey.evaluate.experiments.runner import experiment
lazy from covey.evaluate.memberships import import_run
lazy from covey.evaluate.tables import build_evaluation_tables
lazy from covey.export.dispatch import export
lazy from covey.formats.table_rendering import RENDERERS, render_terminal
lazy from covey.index.collection import Collection

_DEFAULT_CLUSTER_LIMIT = 1000
_DEFAULT_DOCUMENT_LIMIT = 30
_FILE = click.Path(path_type=Path)


@contextmanager
def _block_import(module_name: str) -> Iterator[None]:
    """Make imports of `module_name` raise ImportError inside the context, unless it is already loaded."""
    modules: dict[str, Any] = sys.modules
    is_blocked = modules.setdefault(module_name, None) is None
    try:
        yield
    finally:
        if is_blocked:
            del modules[module_name]


def _print_evaluation(result: dict[str, Any], table_format: str = "table", per_cluster: bool = False) -> None:
    """Print a result of `covey.evaluate`."""
    tables = build_evaluation_tables(result, per_cluster)
    shared.print_text("\n".join(map(RENDERERS[table_format], tables)).rstrip())


@click.command("show", epilog="Example: covey show robust b128 7")
@shared.collection
@shared.run
@click.argument("cluster", type=int, required=False)
@shared.level
@click.option(
    "--group-by",
    metavar="FIELD[:PERIOD]",
    help="Count documents by a metadata field, or by a period of a date, as in date:month.",
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    help="Maximum number of clusters or documents to list.  "
    f"[default: {_DEFAULT_CLUSTER_LIMIT} clusters or {_DEFAULT_DOCUMENT_LIMIT} documents; all in JSON]",
)
@shared.threads
@shared.as_json
def run_show_command(as_json: bool, limit: int | None, **arguments: Any) -> None:
    """List a run's named clusters, largest first, or one cluster's documents.

    A run with levels is printed as an outline down to its default level, unless --level or --group-by is
    passed. A higher --limit adds the finer levels.
    """
    if as_json:
        shared.print_json(show(**arguments, limit=limit))
    else:
        default_limit = _DEFAULT_CLUSTER_LIMIT if arguments["cluster"] is None else _DEFAULT_DOCUMENT_LIMIT
        result = show(**arguments, limit=limit or default_limit)
        print_overview(result, limit or min(count_default_outline_rows(result), default_limit))


@click.command("evaluate", epilog="Example: covey evaluate robust b128 tight-128 --seeds 5 --format markdown")
@shared.collection
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, shell_complete=shared.complete_run_name)
@shared.level
@click.option(
    "--baseline",
    metavar=f"[{'|'.join(options.BASELINES)}|none|RUN]",
    help=f"The baseline for each run. Required above k={options.MAX_DEFAULT_BASELINE_K}.  "
    "[default: bisecting, and refined too for a refined run]",
)
@click.option("--labels", type=_FILE, help="Classes of the documents.  [default: the collection's own]")
@click.option("--qrels", type=_FILE, help="Relevance judgments, to test the cluster hypothesis.")
@click.option("--seeds", type=click.IntRange(1), default=1, help="Test the methods across this many seeds.")
@click.option(
    "--weighting",
    type=click.Choice(options.WEIGHTINGS),
    help="Term weights to score under.  [default: the runs' if they agree, or else tfidf]",
)
@click.option("--per-cluster", is_flag=True, help="Add each cluster's metrics. JSON always includes them.")
@click.option(
    "--format",
    "table_format",
    type=click.Choice(options.TABLE_FORMATS),
    default="table",
    help="Output format.",
)
@shared.as_json
@shared.add_parallel_options
def run_evaluate_command(as_json: bool, table_format: str, per_cluster: bool, **arguments: Any) -> None:
    """Score runs, and test them against bisecting k-means and each other."""
    result = evaluate(**arguments)
    if as_json or table_format == "json":
        shared.print_json(result)
    else:
        _print_evaluation(result, table_format, per_cluster)


@click.command("import", epilog="Example: covey import tr31 tr31.mat.clustering.7 --name cluto")
@shared.collection
@click.argument("file", type=_FILE)
@shared.name
@shared.representation
@shared.weighting
@shared.force
@shared.threads
@shared.as_json
def run_import_command(collection: Path, as_json: bool, **arguments: Any) -> None:
    """Store another tool's clustering as a run.

    FILE is a CSV, TSV, Excel or Parquet table with the columns docno and cluster, or CLUTO's list of one
    cluster per line.
    """
    open_collection = Collection.open(collection)
    summary = import_run(open_collection, **arguments).summary(open_collection)
    if as_json:
        shared.print_json(summary)
    else:
        shared.print_text(format_run_summary(summary))


@click.command("export", epilog="Example: covey export robust b128 -o robust.db --text")
@shared.collection
@click.argument("runs", metavar="[RUN]...", nargs=-1, shell_complete=shared.complete_run_name)
@shared.make_output_option("The path to write. Its suffix selects the format.", required=True, metavar="PATH")
@click.option(
    "--format",
    type=click.Choice(("shards", "shard-map", "corpus-graph")),
    help="A format that no suffix selects.",
)
@click.option("--text", is_flag=True, help="Add the documents' text; in SQLite, with full-text search.")
@click.option("--metadata", is_flag=True, help="In CSV, add cluster names, titles and metadata.")
@shared.level
@click.option(
    "--weighting",
    type=click.Choice(options.WEIGHTINGS),
    help="Weights of the vectors.  [default: the run's, or tfidf]",
)
@click.option("--branches", type=int, help="Branches of a dendrogram.  [default: 30]")
@click.option(
    "--min-size",
    type=click.IntRange(1),
    help="Minimum documents per dendrogram branch.  [default: depends on the document count]",
)
@shared.force
@shared.threads
def run_export_command(**arguments: Any) -> None:
    """Write runs, trees or vectors for other tools.

    \b
    .db .sqlite   SQLite; exporting again replaces only these runs' rows
    .csv .jsonl   each document's cluster and cosine
    .xlsx         the same with names and metadata; likewise .parquet
    .npy .nwk     a run's tree, as SciPy's linkage array or as Newick
    .svg .png     a dendrogram of the tree's top levels
    .npz .mat     the vectors, for SciPy or CLUTO; these need no run
    .html         a self-contained report
    .ciff         the inverted index, with documents in cluster order

    \b
    --format shard-map     a line of docno, tab and shard for each document
    --format shards        a directory of JSON Lines files for Anserini
    --format corpus-graph  a directory for pyterrier-adaptive; needs no run
    """

    def write_export() -> None:
        shared.shorten_switch_interval()
        # sqlite-utils imports pandas if it is installed, which doubles the time of a small export.
        is_sqlite = arguments["output"].suffix.lower() in (".db", ".sqlite")
        with _block_import("pandas") if is_sqlite else nullcontext():
            log_message(f"Wrote {', '.join(map(str, export(**arguments)))}.")

    run_once_per_job(
        {name: arguments[name] for name in arguments.keys() - {"collection", "threads"}}, write_export
    )


@click.command(
    "experiment", epilog="Example: covey experiment reuters -o reuters-report -k 16,32,64 --parts buckshot"
)
@shared.collection
@shared.make_output_option("Output directory for the results and the report.", required=True, metavar="DIR")
@click.option(
    "--parts",
    default=",".join(options.EXPERIMENT_PARTS),
    callback=shared.create_list_parser(click.Choice(options.EXPERIMENT_PARTS)),
    metavar="LIST",
    help="The experiments to run.",
)
@click.option(
    "-k",
    default=",".join(map(str, options.EXPERIMENT_KS)),
    callback=shared.create_list_parser(click.IntRange(1)),
    metavar="LIST",
    help="Numbers of clusters.",
)
@click.option(
    "--seeds", type=click.IntRange(1), default=DEFAULT_SEED_COUNT, help="Seeds for each randomized method."
)
@click.option(
    "--workers",
    callback=shared.create_list_parser(click.IntRange(1)),
    metavar="LIST",
    help="Numbers of ranks to time, or of threads outside an MPI job.  [default: 1, 2, 4 and so on]",
)
@click.option("--documents", type=click.IntRange(1), help="Use this many random documents.  [default: all]")
@click.option(
    "--sample", type=click.IntRange(1), default=DEFAULT_SAMPLE_SIZE, help="Documents for HAC and single-pass."
)
@shared.weighting
@shared.as_json
@shared.add_parallel_options
def run_experiment_command(as_json: bool, **arguments: Any) -> None:
    """Reproduce the papers' experiments. A rerun skips completed trials.

    Writes an HTML report, tables as LaTeX and Markdown, and plots as PDF.
    """
    results = experiment(**arguments)
    if arguments["comm"] is not None and arguments["comm"].rank:
        return
    if as_json:
        shared.print_json(results)
    else:
        # The claim and evidence columns share the width that the verdict column and the separators leave.
        max_cell_width = max((shutil.get_terminal_size(fallback=(200, 24)).columns - 17) // 2, 20)
        shared.print_text(render_terminal(build_claims_table(results), max_cell_width).rstrip())
    log_message(
        f"The report is {arguments['output'] / REPORT_FILE_NAME}. Tables and plots for a paper are beside it."
    )


@click.command("demo", epilog="Example: covey demo -o covey-demo")
@shared.make_output_option("Output directory.", default="covey-demo", metavar="DIR")
def run_demo_command(output: Path) -> None:
    """Ingest, cluster, evaluate and export the docstrings of SciPy and scikit-learn."""
    shared.shorten_switch_interval()
    result = demo(output)
    print_overview(result.description, _DEFAULT_CLUSTER_LIMIT)
    shared.print_text("")
    _print_evaluation(result.evaluation)
    shared.print_text("\n  ".join(["\nWhat to try next:", *result.suggestions]))
    shared.print_text(f"\nOpen the report in a browser: {result.report_path}")


COMMANDS: list[click.Command] = [
    run_show_command,
    run_evaluate_command,
    run_import_command,
    run_export_command,
    run_experiment_command,
    run_demo_command,
]
