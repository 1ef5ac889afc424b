"""The commands that create, describe and verify a collection."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from covey import options
from covey.cli import shared
from covey.cli.embeddings import embed, format_embeddings
lazy from covey.index.collection import Collection
lazy from covey.index.verification import verify as verify_collection
lazy from covey.ingest.pipeline import ingest as ingest_sources

sources_argument = click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)

_READER_OPTIONS = [
    click.option(
        "--format",
        type=click.Choice(options.INPUT_FORMATS, case_sensitive=False),
        help="Format of every file.  [default: detected]",
    ),
    click.option("--encoding", metavar="NAME", help="Encoding of every file.  [default: detected]"),
    click.option(
        "--exclude", metavar="GLOB", multiple=True, help="Skip matching files or directories. Repeatable."
    ),
    click.option(
        "--tags", metavar="LIST", help="SGML tags to index, or anserini.  [default: all but metadata]"
    ),
    click.option("--id-field", metavar="NAME", help="Field, column or tag that contains the id."),
    click.option("--title-field", metavar="NAME", help="Field, column or tag that contains the title."),
    click.option("--text-field", metavar="LIST", help="Fields or columns that contain the text."),
    click.option(
        "--label-field",
        metavar="NAME",
        help="Field, column or tag that contains the label; folder, for text files.",
    ),
    click.option("--record-tag", metavar="TAG", help="XML element that contains one document."),
    click.option(
        "--strip-html/--no-strip-html",
        default=None,
        help="Remove HTML markup from the text of records.  [default: as in the collection, or no]",
    ),
    click.option(
        "--duplicates",
        type=click.Choice(options.DUPLICATE_POLICIES),
        default=options.DUPLICATE_POLICIES[0],
        help="Policy for an id that repeats with different text.",
    ),
    click.option("--skip-bad", is_flag=True, help="List malformed records and continue."),
]


def add_reader_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the reader options of `covey.ingest` and `covey.count_sources` to `command`."""
    for option in reversed(_READER_OPTIONS):
        command = option(command)
    return command


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _print_fields(fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if value != "":
            shared.print_text(f"{name:<18}{value:,}" if isinstance(value, int) else f"{name:<18}{value}")


def _print_info(path: Path, info: dict[str, Any]) -> None:
    analysis = info["analysis"]
    _print_fields(
        {
            "Collection": path,
            "Documents": info["documents"],
            "Empty": info["empty"],
            "Terms": info["terms"],
            "Labels": info["labels"] or "",
            "Metadata": ", ".join(f"{name} ({type})" for name, type in info["metadata_fields"].items()),
            "Date field": info["date_field"] or "",
            "Malformed dates": len(info["malformed_dates"]) or "",
            "Sub-collections": _format_counts(info["subcollections"]),
            "Files by encoding": _format_counts(info["encodings"]),
            "Repeats kept once": info["duplicates"] or "",
            "Skipped files": len(info["skipped_files"]) or "",
            "Skipped records": len(info["skipped_records"]) or "",
            "Analysis": f"stop list {analysis['stoplist']}, stemmer {analysis['stemmer']}",
            "Embeddings": format_embeddings(info["embeddings"]) if info["embeddings"] else "",
            "Size": f"{info['bytes'] / 2**20:,.1f} MiB",
            "Runs": ", ".join(info["runs"]),
        }
    )


@click.command(epilog="Example: covey ingest disks/ -o robust --exclude cr")
@sources_argument
@shared.make_output_option("Directory of the collection.", required=True, metavar="COLL")
@click.option("--append", is_flag=True, help="Add the documents to the collection.")
@click.option("--force", is_flag=True, help="Replace the collection, its embeddings and its runs.")
@click.option("--stoplist", metavar="S", help="smart, fox, nltk, mysql, none, or a file.  [default: smart]")
@click.option(
    "--stemmer",
    metavar="S",
    help="porter, porter-nltk, lancaster, snowball, none, or a language.  [default: porter]",
)
@click.option("--language", metavar="L", help="Sets the stop list and the stemmer.  [default: english]")
@click.option("--extra-stop-words", metavar="A,B|FILE", help="Words to add to the stop list.")
@add_reader_options
@click.option(
    "--metadata-fields",
    metavar="LIST",
    help="Other fields to store: all, none, or their names.  [default: all]",
)
@click.option("--date-field", metavar="NAME", help="Field that contains the date.  [default: detected]")
@click.option(
    "--date-order",
    type=click.Choice(options.DATE_ORDERS, case_sensitive=False),
    help="Order of day and month in 03/04/2020.  [default: inferred]",
)
@shared.as_json
@shared.add_parallel_options
def ingest(sources: tuple[Path, ...], output: Path, as_json: bool, **arguments: Any) -> None:
    """Index files, directories or archives into a collection. A SOURCE of - is standard input."""
    collection = ingest_sources(sources, output, **arguments)
    if arguments["comm"] is None or arguments["comm"].Get_rank() == 0:
        if as_json:
            shared.print_json(collection.info())
        else:
            _print_info(output, collection.info())


@click.command(epilog="Example: covey info robust --json")
@shared.collection
@shared.as_json
def info(collection: Path, as_json: bool) -> None:
    """Describe a collection, and list the files and records that were skipped."""
    summary = Collection(collection).info()
    if as_json:
        return shared.print_json(summary)
    _print_info(collection, summary)
    for item in summary["skipped_files"] + summary["skipped_records"]:
        shared.print_text("Skipped {}: {}.".format(*item.values()))
    for item in summary["malformed_dates"]:
        shared.print_text("{}: {}.".format(*item.values()))


@click.command(epilog="Example: covey doc robust FT911-1")
@shared.collection
@click.argument("docno")
@shared.as_json
def doc(collection: Path, docno: str, as_json: bool) -> None:
    """Print a document's title, metadata, text and term counts."""
    docno = shared.decode_argument(docno)
    document = Collection(collection).doc(docno)
    if as_json:
        return shared.print_json(document)
    _print_fields({"Document": docno, "Title": document["title"], "Label": document["label"] or ""})
    for name, value in document["metadata"].items():
        shared.print_text(f"{name:<17} {', '.join(value) if isinstance(value, list) else value}")
    shared.print_text(f"\n{document['text']}\n\nTerms: {_format_counts(document['terms'])}")


@click.command(epilog="Example: covey verify robust")
@shared.collection
@shared.as_json
def verify(collection: Path, as_json: bool) -> None:
    """Check every byte of a collection, its embeddings and its runs."""
    totals = verify_collection(collection)
    if as_json:
        return shared.print_json(totals)
    shared.print_text(f"{collection}: intact. Documents: {totals['documents']:,}. Runs: {totals['runs']:,}.")


COMMANDS: list[click.Command] = [ingest, embed, info, doc, verify]
