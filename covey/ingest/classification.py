"""Classification of a source from a sample of its files, which decides the files that are skipped."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from covey.errors import InputError, format_option
from covey.formats.delimited import DELIMITERS, HEAD_BYTES
from covey.formats.headers import select_fields
from covey.formats.streams import CHUNK_BYTES, ByteStream
from covey.ingest.batch import ReaderOptions
from covey.ingest.detection import DetectedFile, detect_file, detect_text_reader, make_sample
from covey.ingest.readers.fields import TEXT_NAMES
from covey.ingest.readers.registry import get_reader, get_suffix
from covey.ingest.readers.sample import decode_head
from covey.ingest.readers.sgml_detection import SGML_START, count_sgml_records
from covey.ingest.readers.xml_detection import guess_record_tag
from covey.ingest.sources import Member, iter_members

_README_OR_LICENSE = re.compile(
    r"(?i)(^|/)((read\.?me|readchg)[^/]*|(licen[cs]e|copying)(-(mit|apache|bsd|l?gpl)[^/]*)?(\.\w+)*)$"
)
_TREC_AUXILIARY_FILE = re.compile(r"(?i)(^|/)(aux|(\w*_)?dtds?)/|dtd(\.\w+)?$")
_SMART_QUERY_FILE = re.compile(r"(?i)(^|[/._-])(qry|que|query|queries)([._-][^/]*)?$")
_BEIR_CORPUS_FILE = re.compile(r"(^|/)corpus(\.jsonl(\.\w+)?|\.parquet|/corpus-[^/]*\.parquet)$")
_BEIR_AUXILIARY_FILE = re.compile(r"(^|/)(queries(\.jsonl(\.\w+)?|\.parquet)$|qrels/|queries/queries-)")
_JSON_KEY = re.compile(r'"([^"\n]{1,40})"\s*:')

# Limits on the sample from which a source is classified.
_SUFFICIENT_FILE_COUNT = 12
_MAX_SAMPLED_FILE_COUNT = 200
_MAX_SAMPLED_MEMBER_BYTES = 8 << 20
# A SMART collection is distributed with up to this many other text files for each SMART file.
_MAX_SMART_AUXILIARY_RATIO = 4
# A text file may hold a document per line if the source has few files, and the file has enough lines.
_MAX_WARNED_FILE_COUNT = 3
_MIN_ADJACENT_LINE_COUNT = 3
_MIN_LINE_COUNT = 10


class SourceLayout(NamedTuple):
    """What a source mostly holds.

    Attributes
    ----------
    kind : {"trec", "smart", "records", "mixed", "documents"}
        In a "trec" or "smart" source, files that are one document are skipped. In a "records" source,
        READMEs and licences are skipped. In a "mixed" source, every file is read. A "documents" source
        is mostly files that are one document, and a small JSON file that is not documents is skipped.
    is_beir : bool
        Whether it has a BEIR corpus, whose queries and relevance judgments are skipped.
    """

    kind: Literal["trec", "smart", "records", "mixed", "documents"]
    is_beir: bool = False


def _describe_possible_records(file: DetectedFile, format_name: str) -> str:
    """Return how to read a file as many documents if it resembles records, and "" otherwise."""
    head = file.stream.peek(HEAD_BYTES)
    if format_name == "xml":
        tag = guess_record_tag(decode_head(head, file.declared_encoding))
        return f"If each <{tag}> is a document, pass {format_option('record_tag', tag)}." if tag else ""
    lines = head.strip().split(b"\n")
    line_count = sum(bool(line.strip()) for line in lines)
    min_line_count = _MIN_ADJACENT_LINE_COUNT if line_count == len(lines) else _MIN_LINE_COUNT
    if line_count >= min_line_count or (line_count > 1 and len(head) == HEAD_BYTES):
        hint = f"If each line is a document, pass {format_option('format', 'lines')}."
        if any(2 * sum(delimiter in line for line in lines) > line_count for delimiter in DELIMITERS):
            hint += f" If the file is a table, pass {format_option('text_field')}."
        return hint
    return ""


@dataclass
class _SourceStatistics:
    """Counts over the sampled files of a source. READMEs and unreadable files are not counted."""

    file_counts: Counter[str] = field(default_factory=Counter)
    sgml_record_count: int = 0
    is_beir: bool = False
    warnings: list[str] = field(default_factory=list)

    def add_file(self, file: DetectedFile, relative_path: str) -> None:
        reader = file.reader
        if reader is None:
            return
        if reader.kind == "sgml":
            self.file_counts["sgml"] += 1
            self.sgml_record_count += count_sgml_records(file.stream.peek(CHUNK_BYTES))
        elif reader.kind not in ("document", "message"):
            self.file_counts["records"] += 1
            self.file_counts["smart"] += reader.name == "smart"
            self.is_beir |= bool(_BEIR_CORPUS_FILE.search(relative_path))
        elif reader.is_binary:
            self.file_counts["binary"] += 1
        elif _TREC_AUXILIARY_FILE.search(relative_path):
            self.file_counts["auxiliary"] += 1
        elif not _README_OR_LICENSE.search(relative_path):
            self.file_counts["text"] += 1
            is_candidate = (
                reader.name in ("text", "xml") and self.file_counts["text"] <= _MAX_WARNED_FILE_COUNT
            )
            if is_candidate and (hint := _describe_possible_records(file, reader.name)):
                self.warnings.append(f"{file.stream.name}: read as one document. {hint}")
                self.file_counts["xml_records"] += reader.name == "xml"

    def get_layout(self) -> SourceLayout:
        counts = self.file_counts
        document_count = counts["text"] + counts["binary"]
        # Plain text is skipped in a TREC source, so a few SGML files among notes must not make it one.
        is_mostly_sgml = counts["sgml"] >= counts["text"] and self.sgml_record_count > 1
        if counts["sgml"] and (not counts["text"] or is_mostly_sgml):
            return SourceLayout("trec", self.is_beir)
        if counts["smart"] and document_count <= _MAX_SMART_AUXILIARY_RATIO * counts["smart"]:
            return SourceLayout("smart", self.is_beir)
        if document_count >= max(1, counts["records"]):
            return SourceLayout("documents", self.is_beir)
        is_only_records = counts["records"] and not counts["text"] and not counts["auxiliary"]
        return SourceLayout("records" if is_only_records else "mixed", self.is_beir)

    def get_warnings(self) -> list[str]:
        """Return the warnings about files that are read as one document, unless the source has many such."""
        is_relevant = (
            self.file_counts["text"] <= _MAX_WARNED_FILE_COUNT or self.file_counts["xml_records"] > 1
        )
        return self.warnings if is_relevant and self.get_layout().kind not in ("trec", "smart") else []


def classify_source(
    streams: Iterator[tuple[ByteStream, str]], options: ReaderOptions
) -> tuple[SourceLayout, list[str]]:
    """Return the layout of a source, and warnings, from a sample of its files and their relative paths."""
    if options.format and options.format not in ("jsonl", "parquet"):
        reader = get_reader(options.format)
        if reader.kind == "sgml" or reader.name == "smart":
            return SourceLayout("trec" if reader.kind == "sgml" else "smart"), []
        return SourceLayout("mixed" if reader.kind == "document" else "records"), []
    statistics = _SourceStatistics()
    counts = statistics.file_counts
    for stream, relative_path in islice(streams, _MAX_SAMPLED_FILE_COUNT):
        # Invalid input is reported by the pass that reads it.
        with suppress(InputError):
            for member in islice(iter_members(stream, relative_path, options), _MAX_SAMPLED_FILE_COUNT):
                if not member.stream:
                    continue
                file = detect_file(member, options)
                statistics.add_file(file, member.relative_path)
                if counts["sgml"] >= _SUFFICIENT_FILE_COUNT and not counts["text"]:
                    return SourceLayout("trec"), []
                # Reaching the next member of an archive means reading this one, so stop at a large one.
                is_in_archive = member.relative_path != relative_path
                if (
                    is_in_archive
                    and len(file.stream.peek(_MAX_SAMPLED_MEMBER_BYTES)) == _MAX_SAMPLED_MEMBER_BYTES
                ):
                    break
        if counts["sgml"] + counts["records"] >= max(_SUFFICIENT_FILE_COUNT, counts["text"]):
            break
    return statistics.get_layout(), statistics.get_warnings()


def _is_documentation(
    member: Member, file: DetectedFile, layout: SourceLayout, options: ReaderOptions
) -> bool:
    """Return whether a file is named like a README or DTD, and holds no records."""
    if layout.kind in ("mixed", "documents") or file.reader is None:
        return False
    if file.reader.is_binary:
        return file.reader.kind == "document" and layout.kind == "trec"
    is_auxiliary = layout.kind == "trec" and _TREC_AUXILIARY_FILE.search(member.relative_path)
    if not is_auxiliary and not _README_OR_LICENSE.search(member.relative_path):
        return False
    head = file.stream.peek(HEAD_BYTES)
    if is_auxiliary and b"<!ELEMENT" in head and not SGML_START.match(head):
        return True
    # `file.reader` may come from `options.format`, which says nothing about this file's content.
    reader = detect_text_reader(make_sample(member, head, file.declared_encoding, options))
    return reader is None or reader.kind in ("document", "message")


def is_small_json_among_documents(file: DetectedFile, layout: SourceLayout) -> bool:
    """Return whether a file is small JSON among documents, which may be settings rather than records."""
    is_json = layout.kind == "documents" and file.reader and file.reader.name == "jsonl"
    is_small = is_json and len(file.stream.peek(HEAD_BYTES)) < HEAD_BYTES
    return bool(is_small) and get_suffix(file.stream.name) == ".json"


def _is_object_without_text(file: DetectedFile, options: ReaderOptions) -> bool:
    """Return whether JSON is an object with no text field. The reader would take it for ids and texts."""
    head = file.stream.peek(HEAD_BYTES)
    names = _JSON_KEY.findall(head.decode("latin-1"))
    text_names = [name.rpartition(".")[2] for name in options.inherit_fields("records").text_fields]
    return not head.lstrip().startswith(b"[") and not select_fields(names, [*text_names, *TEXT_NAMES])


def get_skip_reason(member: Member, file: DetectedFile, layout: SourceLayout, options: ReaderOptions) -> str:
    """Return why a file of a source with `layout` holds none of its documents, or "" if it is to be read."""
    path = member.relative_path
    if _is_documentation(member, file, layout, options):
        return "documentation"
    if file.reader is None:
        return file.skip_reason
    if layout.is_beir and _BEIR_AUXILIARY_FILE.search(path):
        return "the queries or relevance judgments of a BEIR collection"
    if layout.kind == "smart" and path:
        if _SMART_QUERY_FILE.search(path):
            return "the queries of a SMART collection"
        if file.reader.kind == "document":
            return "not a SMART file; name it as a source to index it"
    if is_small_json_among_documents(file, layout) and _is_object_without_text(file, options):
        return "JSON with no text field"
    return ""
