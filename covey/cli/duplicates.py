"""The command that groups near-duplicate documents."""

from pathlib import Path
from typing import Any

import click

import covey
from covey.cli import shared
from covey.cluster.duplicates import DEFAULT_THRESHOLD


@click.command("find-duplicates", epilog="Example: covey find-duplicates robust --name copies")
@shared.collection
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="C",
    default=DEFAULT_THRESHOLD,
    help="Minimum cosine between a copy and its representative.",
)
@shared.representation
@shared.weighting
@shared.name
@shared.force
@shared.as_json
@shared.add_parallel_options
def find_duplicates(collection: Path, as_json: bool, **settings: Any) -> None:
    """Group near-duplicate documents into a new run."""
    open_collection = covey.Collection(collection)
    summary = covey.find_duplicates(open_collection, **settings).summary(open_collection)
    if as_json:
        return shared.print_json(summary)
    statistics = summary["statistics"]
    group_count, copy_count = statistics["groups"], statistics["copies"]
    lines = [
        f"Run {summary['name']}: {group_count:,} group{'' if group_count == 1 else 's'} of near-duplicates,"
        f" with {copy_count:,} cop{'y' if copy_count == 1 else 'ies'}",
        f"Documents: {len(open_collection):,} ({summary['k']:,} distinct, {summary['empty']:,} empty)",
    ]
    if group_count:
        lines.append(f"Largest group: {statistics['largest_group']:,} documents")
    lines.append("Seconds: " + ", ".join(f"{phase} {time:.2f}" for phase, time in summary["seconds"].items()))
    shared.print_text("\n".join(lines))


COMMANDS: list[click.Command] = [find_duplicates]
