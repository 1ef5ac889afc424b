"""The steps that ingest shares with reading new documents: scan the sources, catalogue them, and log skips."""

from collections.abc import Iterator
from itertools import chain, islice
from os import PathLike
from typing import Any

from covey.errors import InputError
from covey.index.collection import Collection
from covey.ingest.batch import ReaderOptions
from covey.ingest.catalogue import Catalogue, build_catalogue
from covey.ingest.option_checks import check_field_options, report_unmatched_excludes
from covey.ingest.readers.matrices import ScannedMatrix, detect_matrix_format
from covey.ingest.reading import BatchSummary, ScannedInput, ScannedText
from covey.ingest.scheduling import parse_source_paths
from covey.ingest.spools import Spools
from covey.kernels.string_table import StringArray, StringTable
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext

_MAX_LOGGED_SKIPS = 10  # The stored report lists all skipped files and records.


def materialize_paths(sources: Any) -> Any:
    """Return `sources` as a list if it is an iterator of paths, such as a glob."""
    if not isinstance(sources, Iterator):
        return sources
    head = list(islice(sources, 1))
    return [*head, *sources] if head and isinstance(head[0], PathLike) else chain(head, sources)


def _describe_sources(sources: Any) -> str:
    return ", ".join(map(str, (parse_source_paths(sources) or [])[:3])) or "The input"


def scan_sources(
    sources: Any,
    options: ReaderOptions,
    analysis: dict[str, Any],
    terms: bytes,
    add_new_terms: bool,
    spools: Spools,
    context: ExecutionContext,
) -> ScannedInput:
    """Run the first pass over `sources`. `terms` has the existing vocabulary, as lines."""
    vocabulary = StringTable.from_strings(StringArray.from_lines(terms))
    paths = parse_source_paths(sources) or []
    for path in paths:
        if format := detect_matrix_format(path, options):
            if len(paths) > 1:
                raise InputError(f"{path}: a matrix of counts must be the only source. Pass it alone.")
            matrix = context.comm.run_on_root(
                lambda: ScannedMatrix(paths[0], str(format), vocabulary, add_new_terms)
            )
            matrix.summaries = [] if context.comm.rank else matrix.summaries
            return matrix
    return ScannedText(sources, options, analysis, vocabulary, add_new_terms, spools, context)


def log_skipped_input(report: dict[str, Any], overflow_hint: str) -> None:
    """Log the skipped files, skipped records, malformed dates and duplicates in `report`."""
    for key in ("skipped_files", "skipped_records"):
        for item in report[key][:_MAX_LOGGED_SKIPS]:
            log_message("Skipped {}: {}.".format(*item.values()))
        if len(report[key]) > _MAX_LOGGED_SKIPS:
            log_message(
                f"Skipped {len(report[key]) - _MAX_LOGGED_SKIPS:,} more {key.removeprefix('skipped_')}.{overflow_hint}"
            )
    for item in report["malformed_dates"][:_MAX_LOGGED_SKIPS]:
        log_message("{}: {}, so it counts as missing.".format(*item.values()))
    if len(report["malformed_dates"]) > _MAX_LOGGED_SKIPS:
        log_message(f"More dates count as missing.{overflow_hint}")
    if report["duplicates"]:
        log_message(f"Repeats of a document with the same id and text, kept once: {report['duplicates']:,}.")


def build_checked_catalogue(
    summaries: list[BatchSummary],
    base: Collection | None,
    duplicates: str,
    sources: Any,
    options: ReaderOptions,
) -> Catalogue:
    """Build the catalogue, and check that each explicit reader option took effect."""
    catalogue = build_catalogue(summaries, base, duplicates, _describe_sources(sources), options)
    check_field_options(catalogue.read_report, options, _describe_sources(sources))
    report_unmatched_excludes(catalogue.read_report, options)
    return catalogue
