"""The options that several commands take, each defined once, and the functions that print results."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click

from covey import options
from covey.errors import CoveyError
from covey.runtime.console import sanitize_text
lazy from covey.cli.launch import check_arguments_match, run_on_ranks
lazy from covey.formats.table_rendering import Table, render_terminal
lazy from covey.index.manifest import get_runs_directory_name, read_manifest

_SWITCH_INTERVAL_SECONDS = 0.0002


def complete_run_name(context: click.Context, _: click.Parameter, prefix: str) -> list[str]:
    """Return the shell completions of `prefix` among the runs of the COLL argument."""
    with suppress(CoveyError, OSError):
        path = context.params["collection"]
        run_paths = (path / get_runs_directory_name(read_manifest(path)["segments"])).glob("*.npz")
        return sorted(run.stem for run in run_paths if run.stem.startswith(prefix))
    return []


def _limit_native_threads(
    _context: click.Context, _option: click.Parameter, threads: int | None
) -> int | None:
    """Limit the BLAS, OpenMP and Rayon thread pools, which read their sizes when their libraries load."""
    if threads is not None and "numpy" not in sys.modules:
        os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = str(threads)
        # Each BLAS library would start its own pool in addition to covey's worker threads.
        os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    return threads


collection = click.argument("collection", metavar="COLL", type=click.Path(path_type=Path))
run = click.argument("run", shell_complete=complete_run_name)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
force = click.option("--force", is_flag=True, help="Overwrite an existing output.")
level = click.option(
    "--level",
    type=click.IntRange(0),
    metavar="L",
    help="Level of the run; 0 is the coarsest.  [default: the run's default level]",
)
name = click.option(
    "--name", metavar="RUN", help="Name of the new run.  [default: an unused, descriptive name]"
)
representation = click.option(
    "--representation",
    type=click.Choice(options.REPRESENTATIONS),
    help="Vectors to compare.  [default: hybrid if the collection has embeddings, else terms]",
)
seed = click.option("--seed", type=click.IntRange(0), metavar="N", default=0, help="Random seed.")
threads = click.option(
    "--threads",
    type=click.IntRange(1),
    metavar="N",
    callback=_limit_native_threads,
    help="Threads per rank.  [default: its cores]",
)
weighting = click.option(
    "--weighting", type=click.Choice(options.WEIGHTINGS), default=options.WEIGHTINGS[0], help="Term weights."
)


def create_list_parser(item_type: click.ParamType[Any]) -> Callable[..., list[Any] | None]:
    """Return a click callback that parses a comma-separated list of `item_type`."""

    def parse_list(context: click.Context, option: click.Parameter, text: str | None) -> list[Any] | None:
        if text is None:
            return None
        return [item_type.convert(item.strip(), option, context) for item in text.split(",")]

    return parse_list


def make_output_option(help: str, **settings: Any) -> Callable[[Any], Any]:
    """Return the -o option."""
    return click.option("-o", "--output", type=click.Path(path_type=Path), help=help, **settings)


def add_parallel_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --threads and --ranks to `command`. It receives `threads`, and `comm`, which is None outside MPI."""

    @threads
    @click.option("--ranks", type=click.IntRange(1), metavar="N", help="Start this many MPI processes.")
    @wraps(command)
    def run_command(ranks: int | None, **arguments: Any) -> None:
        def run_rank(comm: Any) -> None:
            check_arguments_match(comm, arguments)
            command(comm=comm, **arguments)

        run_on_ranks(ranks, run_rank)

    return run_command


def shorten_switch_interval() -> None:
    """Let SQLite or t-SNE reacquire the GIL promptly while another thread names clusters in Python."""
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)


def decode_argument(argument: str) -> str:
    """Return the text of a UTF-8 argument, whose bytes an ASCII locale decodes as surrogates."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_text(text: str) -> None:
    click.echo(sanitize_text(text))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    """Print a table whose cells stay plain text. A column name that starts with > aligns right."""
    click.echo(render_terminal(Table(title or "", columns, list(rows))), nl=False)
