"""Dispatch of each file of a source to the reader of its format."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from pathlib import PurePath

from covey.errors import InputError
from covey.formats.streams import MalformedInputError, open_stream
from covey.formats.unsupported import MATRIX_SKIP_REASON
from covey.ingest.batch import ParseTask, ReaderOptions, ReadReport
from covey.ingest.classification import (
    SourceLayout,
    classify_source,
    get_skip_reason,
    is_small_json_among_documents,
)
from covey.ingest.detection import detect_file
from covey.ingest.readers.documents import read_document
from covey.ingest.readers.fields import make_member_name
from covey.ingest.readers.registry import get_reader, load_function, strip_compression_suffixes
from covey.ingest.sources import Member, SourceFile, iter_members
from covey.runtime.console import log_message

_PIPE_SAMPLE_BYTES = 4 << 20


def _parse_or_skip(tasks: Iterator[ParseTask], file_name: str) -> list[ParseTask]:
    """Return `tasks`, which are those of a small file, if they parse. Otherwise list the file as skipped."""
    try:
        task_list = list(tasks)
        batches = [task.parse() for task in task_list]
    except InputError as error:
        problem = error.problem if isinstance(error, MalformedInputError) else str(error).partition(": ")[2]
        return [ParseTask.from_skipped_file(file_name, problem.rstrip("."))]
    return [
        ParseTask(task.size, partial(copy, batch)) for task, batch in zip(task_list, batches, strict=True)
    ]


def _read_member(
    member: Member, layout: SourceLayout, docno_prefix: str, options: ReaderOptions
) -> Iterator[ParseTask]:
    if member.skip_reason:
        yield ParseTask.from_skipped_file(member.name, member.skip_reason)
        return
    file = detect_file(member, options)
    if skip_reason := get_skip_reason(member, file, layout, options):
        yield ParseTask.from_skipped_file(member.name, skip_reason)
        return
    reader, stream, declared_encoding, _ = file
    assert reader
    if reader.kind in ("document", "message") and layout.kind == "trec":
        # The SGML reader finds records anywhere in a file, and reports a file that has none as skipped.
        reader = get_reader("trec")
    if reader.kind == "matrix":
        yield ParseTask.from_skipped_file(member.name, MATRIX_SKIP_REASON)
        return
    read_function = load_function(reader.read_function)
    if reader.kind in ("records", "sgml"):
        # Generated ids start with the path within the source, which distinguishes files of one name.
        stream.name = make_member_name(
            stream.name, member.relative_path and docno_prefix + member.relative_path
        )
        tasks = read_function(stream, declared_encoding, options)
        yield from (
            _parse_or_skip(tasks, member.name) if is_small_json_among_documents(file, layout) else tasks
        )
        return
    path = docno_prefix + member.relative_path if member.relative_path else PurePath(member.name).name
    docno = strip_compression_suffixes(path)
    if reader.kind == "message":
        yield from read_function(stream, declared_encoding, options, docno)
    else:
        yield from read_document(stream, declared_encoding, options, read_function, docno)


def _handle_malformed_input(tasks: Iterator[ParseTask], options: ReaderOptions) -> Iterator[ParseTask]:
    """Yield `tasks`. With `options.skip_bad`, a `MalformedInputError` ends them and is only reported."""
    try:
        yield from tasks
    except MalformedInputError as error:
        report = ReadReport()
        report.reject_record(error, options)
        report.skipped_records[0]["problem"] += ", so the rest of the file is left out"
        yield ParseTask.from_report(report)


def read_source_file(
    source_file: SourceFile, layout: SourceLayout | None, docno_prefix: str, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Yield the parse tasks of one stored file.

    `layout` comes from `classify_source`, or is None for a pipe, which can be read only once.
    `docno_prefix` precedes the relative path in the id of a file that is one document.
    """
    if source_file.skip_reason:
        yield ParseTask.from_skipped_file(str(source_file.path), source_file.skip_reason)
        return
    stream = open_stream(source_file.path)
    if layout is None:
        sample_stream = stream.replace_chunks([stream.peek(_PIPE_SAMPLE_BYTES)])
        layout, warnings = classify_source(iter([(sample_stream, "")]), options)
        for warning in warnings:
            log_message(warning)
    tasks = (
        task
        for member in iter_members(stream, source_file.relative_path, options)
        for task in _handle_malformed_input(_read_member(member, layout, docno_prefix, options), options)
    )
    yield from _handle_malformed_input(tasks, options)
