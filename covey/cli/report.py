"""The command that turns source files into a report."""

from pathlib import Path
from typing import Any

import click

from covey.cli import clustering, collections, shared
from covey.runtime.console import log_message
lazy from covey.report import write_report

# The parameters of `ingest` that have no meaning here, or a different one.
_UNUSED_INGEST_PARAMETERS = {"sources", "output", "append", "force", "as_json", "threads", "ranks"}
_CLUSTER_PARAMETERS = {"k", "where", "ignore_terms", "seed"}


@click.command("report", epilog="Example: covey report tickets.xlsx -o report.html")
@collections.sources_argument
@shared.make_output_option("The page to write.", default="report.html", metavar="FILE.html")
@click.option("--title", metavar="TEXT", help="Heading of the page.  [default: the source's name]")
@click.option("--text", is_flag=True, help="Include full texts, not only titles and short excerpts.")
@click.option(
    "--keep", type=click.Path(path_type=Path), metavar="COLL", help="Keep the collection in this directory."
)
@click.option(
    "--force", is_flag=True, help="Replace a file that is not a report, and the collection in --keep."
)
@click.option("--model", metavar="NAME", help="Also use embeddings from this model, as in 'covey embed'.")
@shared.threads
def run_report_command(title: str | None, **arguments: Any) -> None:
    """Ingest and cluster files, and write their themes, trends and map as one HTML page.

    The page needs no network. For a run that exists, use: covey export COLL RUN -o report.html
    """
    shared.shorten_switch_interval()
    log_message(f"Wrote {write_report(title=title and shared.decode_argument(title), **arguments)}.")


run_report_command.params += [
    *(
        option
        for option in clustering.build_cluster_group().commands["buckshot"].params
        if option.name in _CLUSTER_PARAMETERS
    ),
    *(option for option in collections.ingest.params if option.name not in _UNUSED_INGEST_PARAMETERS),
]

COMMANDS: list[click.Command] = [run_report_command]
