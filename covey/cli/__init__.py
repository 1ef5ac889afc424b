"""The command line. It parses, calls and prints; each command imports its implementation lazily."""

import gc
import io
import sys
from importlib import import_module

import click

from covey.errors import describe_error, use_command_line_flags
from covey.runtime.console import sanitize_text
from covey.version import __version__

_COMMAND_MODULES = ("collections", "clustering", "duplicates", "report", "reports", "retrieval")


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100},
    epilog="Example: covey demo",
)
@click.version_option(__version__, prog_name="covey")
@click.pass_context
def covey(context: click.Context) -> None:
    """Index and cluster whole document collections."""
    context.with_resource(use_command_line_flags())


for _module_name in _COMMAND_MODULES:
    for _command in import_module(f"covey.cli.{_module_name}").COMMANDS:
        covey.add_command(_command)


def main() -> None:
    """Run a command, and print a user error as one line, without a traceback."""
    # Importing numba allocates many long-lived objects. Garbage collection would take 10% of a short command.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        covey(prog_name="covey")
    except Exception as error:
        if (message := describe_error(error)) is None:
            raise
        sys.exit(f"covey: {sanitize_text(message)}")
    finally:
        gc.freeze()
