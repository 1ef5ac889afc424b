"""Resolution of duplicate ids across all ranks' batches, and the report that a segment stores."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.ingest.batch import ReaderOptions, ReadReport
from covey.ingest.metadata_tables import build_metadata_tables
from covey.ingest.reading import BatchSummary
from covey.ingest.scheduling import BatchKey
from covey.kernels.string_table import StringArray, StringTable, encode_lines

_MAX_SUBCOLLECTIONS = 30


class Catalogue(NamedTuple):
    """The retained document indices by batch, in input order, with the tables and report to store."""

    retained_documents: dict[BatchKey, NDArray[np.int64]]
    tables: dict[str, bytes]
    report: dict[str, Any]
    read_report: ReadReport


def _count_subcollections(docnos: StringArray) -> dict[str, int]:
    """Count documents by the letters that start their ids, as TREC's sub-collections are named."""
    spans = docnos.spans.copy()
    # Extend all prefixes by one letter per iteration. The line feed after each id ends its prefix.
    unfinished, stops = np.arange(len(spans)), spans[:, 0].copy()
    while len(unfinished):
        is_letter = (docnos.buffer[stops] | 32) - np.uint8(ord("a")) < 26
        if not is_letter.all():
            spans[unfinished, 1] = stops
            unfinished, stops = unfinished[is_letter], stops[is_letter]
        stops += 1
    prefixes = StringTable()
    counts = np.bincount(prefixes.add_strings(StringArray(docnos.buffer, spans)))
    if len(prefixes) > _MAX_SUBCOLLECTIONS:
        return {}
    return {
        name: int(size) for name, size in zip(prefixes.get_strings().tolist(), counts, strict=True) if name
    }


def _build_report(read_report: ReadReport, docnos: StringArray, duplicate_count: int) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    for name, document_count in read_report.files:
        totals[name] += document_count
    empty_files = [
        {"file": name, "reason": "it holds no document"} for name, total in totals.items() if not total
    ]
    file_encodings = dict.fromkeys(read_report.encodings)
    non_ascii_files = {name for name, encoding in file_encodings if encoding != "ascii"}
    return {
        "documents": len(docnos.spans),
        "duplicates": duplicate_count,
        "subcollections": _count_subcollections(docnos) if read_report.sgml else {},
        "encodings": Counter(
            encoding
            for name, encoding in file_encodings
            if encoding != "ascii" or name not in non_ascii_files
        ),
        "skipped_files": read_report.skipped_files + empty_files,
        "skipped_records": read_report.skipped_records,
    }


def _make_no_documents_error(source: str, report: dict[str, Any]) -> InputError:
    reasons = [*report["skipped_records"], *report["skipped_files"]]
    detail = " ({}: {})".format(*reasons[0].values()) if reasons else ""
    return InputError(
        f"{source}: no documents found{detail}. Check the path, or pass {format_option('format')}."
    )


class _Conflict(NamedTuple):
    """A document with the id of the earlier document `original`, but different text."""

    document: int
    original: int
    docno: str


def _describe_conflict(conflict: _Conflict, format_location: Callable[[int], str]) -> str:
    return f"the id {conflict.docno} is also at {format_location(conflict.original)}"


def _rename_conflicts(
    conflicts: list[_Conflict], digests: NDArray[np.uint64], docno_table: StringTable
) -> dict[int, str]:
    """Return a new id (docno~2, docno~3...) by document index, for the first copy of each distinct text."""
    new_docnos: dict[int, str] = {}
    versions: set[tuple[str, int]] = set()
    suffixes: dict[str, Iterator[int]] = {}
    for document, _, docno in conflicts:
        version = (docno, int(digests[document]))
        if version in versions:
            continue
        versions.add(version)
        for suffix in suffixes.setdefault(docno, count(2)):
            candidate = f"{docno}~{suffix}"
            if docno_table.find_ids(StringArray.from_lines(encode_lines([candidate])))[0] < 0:
                new_docnos[document] = candidate
                break
    return new_docnos


def build_catalogue(
    summaries: list[BatchSummary],
    base: Collection | None,
    duplicates: str,
    source: str,
    options: ReaderOptions,
) -> Catalogue:
    """Apply the policy `duplicates` to ids that repeat in `summaries` or occur in the collection `base`.

    Documents with equal ids and equal text are stored once. `source` names the input in errors.
    """
    summaries = sorted(summaries, key=lambda summary: summary.key)
    read_report = ReadReport()
    for summary in summaries:
        read_report.extend(summary.report)
    if not any(summary.is_valid.any() for summary in summaries):
        raise _make_no_documents_error(source, _build_report(read_report, StringArray.from_lines(b""), 0))
    base_count = len(base) if base else 0
    lines = np.concatenate([summary.lines for summary in summaries])
    valid_indices = np.flatnonzero(
        np.concatenate([np.ones(base_count, bool), *(summary.is_valid for summary in summaries)])
    )
    docnos = StringArray.from_lines(
        b"".join([base.read_table("docnos") if base else b"", *(summary.docnos for summary in summaries)])
    )
    base_digests = np.frombuffer(base.read_table("digests") if base else b"", np.uint64)
    digests = np.concatenate([base_digests, *(summary.digests for summary in summaries)])

    def format_location(document: int) -> str:
        return (
            f"the collection {base.path}"
            if base and document < base_count
            else read_report.format_location(document - base_count, lines)
        )

    docno_table = StringTable(len(valid_indices))
    ids = docno_table.add_strings(docnos.select_strings(valid_indices))
    # Table ids are sequential, so a first occurrence is one that increases the running maximum.
    is_first = np.diff(np.maximum.accumulate(ids), prepend=-1) > 0
    duplicate_indices = valid_indices[~is_first]
    original_indices = valid_indices[is_first][ids[~is_first]]
    is_conflict = digests[duplicate_indices] != digests[original_indices]
    is_retained = np.zeros(len(digests), bool)
    is_retained[valid_indices[is_first]] = True
    conflicts = list(
        map(
            _Conflict,
            duplicate_indices[is_conflict].tolist(),
            original_indices[is_conflict].tolist(),
            docnos.select_strings(duplicate_indices[is_conflict]).tolist(),
            strict=True,
        )
    )
    if conflicts and duplicates == "stop":
        location = format_location(conflicts[0].document)
        raise InputError(
            f"{location}: {_describe_conflict(conflicts[0], format_location)}, with different text. "
            f"Pass {format_option('duplicates', 'first')} to keep the first, "
            f"or {format_option('duplicates', 'rename')} to keep both."
        )
    if duplicates == "first":
        read_report.skipped_records += [
            {
                "place": format_location(conflict.document),
                "problem": _describe_conflict(conflict, format_location),
            }
            for conflict in conflicts
        ]
    new_docnos = _rename_conflicts(conflicts, digests, docno_table) if duplicates == "rename" else {}
    if new_docnos:
        is_retained[list(new_docnos)] = True
        docnos = StringArray.from_lines(
            encode_lines(new_docnos.get(document, docno) for document, docno in enumerate(docnos.tolist()))
        )
    documents = np.flatnonzero(is_retained[base_count:])
    docnos = docnos.select_strings(documents + base_count)
    tables = {"docnos": docnos.to_lines(), "digests": digests[documents + base_count].tobytes()}
    for name in ("titles", "labels"):
        table = b"".join(getattr(summary, name) for summary in summaries)
        tables[name] = (
            table
            if len(documents) == len(lines)
            else StringArray.from_lines(table).select_strings(documents).to_lines()
        )
    stops = np.cumsum([len(summary.lines) for summary in summaries])
    parts = zip(summaries, np.split(is_retained[base_count:], stops[:-1]), strict=True)
    retained_documents = {summary.key: np.flatnonzero(part) for summary, part in parts if part.any()}
    exact_duplicate_count = len(duplicate_indices) - (
        len(conflicts) if duplicates == "first" else len(new_docnos)
    )
    metadata = build_metadata_tables(
        summaries,
        documents,
        base,
        options,
        source,
        lambda index: read_report.format_location(documents[index], lines),
    )
    report = _build_report(read_report, docnos, exact_duplicate_count) | {
        "malformed_dates": metadata.malformed_dates
    }
    return Catalogue(retained_documents, tables | metadata.tables, report, read_report)
