"""The command that adds embeddings to a collection."""

from pathlib import Path
from typing import Any

import click

import covey
from covey import options
from covey.cli import shared


def format_embeddings(summary: dict[str, Any]) -> str:
    """Return one line about the "embeddings" of `covey.info`."""
    origin = f"from {summary['model']}" if summary["model"] else "imported"
    return f"{summary['documents']:,} documents, {summary['dimensions']:,} dimensions, {origin}"


@click.command(epilog=f"Example: covey embed robust --model {options.DEFAULT_EMBEDDING_MODEL}")
@shared.collection
@click.option(
    "--model",
    metavar="NAME",
    help=f"Hugging Face name or local directory.  [default: the recorded model, or {options.DEFAULT_EMBEDDING_MODEL}]",
)
@click.option(
    "--from",
    "source",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Import a .npy, .npz or Parquet file, in document order or with ids.",
)
@click.option("--force", is_flag=True, help="Replace the stored embeddings.")
@shared.as_json
@shared.threads
def embed(
    collection: Path, model: str | None, source: Path | None, force: bool, as_json: bool, threads: int | None
) -> None:
    """Store an embedding for each document that has none."""
    del threads  # Its callback has already limited the native thread pools, in which the models run.
    if model is not None and source is not None:
        raise click.UsageError("Pass either --model or --from, not both.")
    summary = covey.add_embeddings(collection, source, model=model, force=force)
    if as_json:
        return shared.print_json(summary)
    shared.print_text(f"Added {summary['added']:,} embeddings. Stored: {format_embeddings(summary)}.")
