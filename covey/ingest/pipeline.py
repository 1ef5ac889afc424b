"""The ingest pipeline: scan the sources, resolve duplicate ids, then count terms and write a segment."""

import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.index.collection import Collection
from covey.index.writer import SegmentWriter, open_segment_writer
from covey.ingest.analysis.settings import describe_language_mismatch, resolve_analysis_settings
from covey.ingest.analysis.stop_lists import Stoplist
from covey.ingest.batch import ReaderOptions
from covey.ingest.option_checks import load_field_options, merge_field_options
from covey.ingest.scanning import build_checked_catalogue, log_skipped_input, materialize_paths, scan_sources
from covey.ingest.scheduling import BatchKey
from covey.ingest.shared_files import SharedFiles
from covey.ingest.spools import OrderedSpool, Spool, Spools
from covey.ingest.writing import compress_tables, write_batches
from covey.options import DUPLICATE_POLICIES, validate_choice
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext


def _load_selected_fields(collection: Collection | None) -> list[str] | None:
    """Return the metadata fields that the last ingest selected, or None for all."""
    return collection.metadata_schema.get("selected_fields") if collection is not None else None


def _open_spool(writer: SegmentWriter | None, output: Path, stack: ExitStack) -> Spool:
    """Return a spool of this rank. It can be as large as the collection, so it uses the same file system."""
    directory = writer.directory if writer else output.parent if os.access(output.parent, os.W_OK) else None
    return Spool(stack.enter_context(tempfile.TemporaryFile(dir=directory)))


def ingest(
    sources: Any,
    output: str | PathLike[str],
    *,
    append: bool = False,
    force: bool = False,
    stoplist: Stoplist | None = None,
    stemmer: str | None = None,
    language: str | None = None,
    extra_stop_words: Stoplist | None = None,
    duplicates: str = DUPLICATE_POLICIES[0],
    format: str | None = None,
    encoding: str | None = None,
    exclude: str | Sequence[str] = (),
    tags: str | Sequence[str] | None = None,
    id_field: str | None = None,
    title_field: str | None = None,
    text_field: str | Sequence[str] | None = None,
    label_field: str | None = None,
    metadata_fields: str | Sequence[str] | None = None,
    date_field: str | None = None,
    date_order: str | None = None,
    record_tag: str | None = None,
    strip_html: bool | None = None,
    skip_bad: bool = False,
    threads: int | None = None,
    comm: Any = None,
) -> Collection:
    """Index `sources` into a collection.

    Parameters
    ----------
    sources : path, list of paths, data frame, Series, mapping or iterable
        Paths name files, directories, archives, or "-" for standard input. A pandas Series has texts
        indexed by id. A mapping is from id to text, id to record, or column name to values. An iterable
        yields mappings, named tuples, (id, text) pairs or strings. Objects are read on rank 0.
    output : path
        The directory of the collection.
    append : bool, default=False
        Add to the collection at `output`. The analysis settings, the field options, `tags`, `record_tag`
        and `strip_html` then default to those of the earlier ingests.
    force : bool, default=False
        Replace the collection at `output` and its runs.
    stoplist : str, path or iterable of str, default=None
        "smart", "fox", "nltk", "mysql", "none", a language, a file, or the stop words. By default, that
        of `language`, which for English is "smart".
    stemmer : str, default=None
        "porter", "porter-nltk", "lancaster", "snowball", "none", or a language. By default, that of
        `language`, which for English is "porter".
    language : str, default=None
        The English name or ISO 639-1 code of the text's language. By default, English.
    extra_stop_words : str, path or iterable of str, default=None
        Words to add to the stop list: a file, or the words, which commas separate in a string.
    duplicates : {"stop", "first", "rename"}, default="stop"
        For an id that repeats with different text: raise, keep the first, or keep both.
    format, encoding : str, default=None
        The format and encoding of every file. By default, detected per file.
    exclude : str or sequence of str, default=()
        Glob patterns of files and directories to skip.
    tags : str or sequence of str, default=None
        The SGML tags to index, or "anserini". By default, all except known metadata tags.
    id_field, title_field, label_field : str, default=None
        The field, column or tag that contains each value. By default, detected.
    text_field : str or sequence of str, default=None
        The fields, columns or tags that contain the text. By default, detected.
    metadata_fields : str or sequence of str, default=None
        The other fields, columns or tags to store as metadata: "all" (if None), "none", or their names.
    date_field : str, default=None
        The metadata field that contains each document's date. By default, detected.
    date_order : {"dmy", "mdy"}, default=None
        The order of day and month in dates such as 03/04/2020. By default, inferred from the field's
        other dates. If those are ambiguous too, that is reported and the field is stored as text.
    record_tag : str, default=None
        The XML element that contains one document.
    strip_html : bool, default=None
        Remove HTML markup from the text and title of each document. By default, only if `append` inherits it.
    skip_bad : bool, default=False
        List malformed records in the collection's report, instead of raising `InputError`.
    threads : int, default=None
        Threads per rank. By default, its share of the usable cores. The result is independent of it.
    comm : mpi4py.MPI.Intracomm, default=None
        A communicator whose ranks all make this call. The result is independent of it.

    Returns
    -------
    collection : Collection
    """
    options = ReaderOptions(
        format,
        encoding,
        exclude,
        tags,
        id_field,
        title_field,
        text_field,
        label_field,
        skip_bad,
        record_tag=record_tag,
        strip_html=strip_html,
        metadata_fields=metadata_fields,
        date_field=date_field,
        date_order=date_order,
    )
    validate_choice("duplicates", duplicates, DUPLICATE_POLICIES)
    context = ExecutionContext(threads, comm)
    output = Path(output)
    sources = materialize_paths(sources)
    with ExitStack() as stack:
        # These are set on rank 0 only.
        writer: Any = None
        catalogue: Any = None
        tables: dict[str, Any] = {}

        def open_writer() -> tuple[dict[str, Any], bytes]:
            nonlocal writer
            writer = stack.enter_context(open_segment_writer(output, append, force))
            base = writer.base_collection
            settings = resolve_analysis_settings(
                base.analysis if base else None,
                stoplist=stoplist,
                stemmer=stemmer,
                language=language,
                extra_stop_words=extra_stop_words,
            )
            return settings, base.read_table("terms") if base else b""

        def select_documents() -> dict[BatchKey, NDArray[np.int64]]:
            nonlocal catalogue
            catalogue = build_checked_catalogue(
                summaries, writer.base_collection, duplicates, sources, options
            )
            if field_options := merge_field_options(catalogue.read_report, options):
                catalogue.report["field_options"] = field_options
            return catalogue.retained_documents

        def collect_tables() -> None:
            report = json.dumps(catalogue.report, ensure_ascii=False).encode(errors="replace")
            tables.update(catalogue.tables, terms=lexicon.terms, words=lexicon.words, report=report)
            tables.update(writer.build_tables(document_frequencies))

        def publish_segment() -> None:
            if retained_documents:
                writer.publish_segment(compressed_tables, lexicon.term_count, analysis)
            stack.close()
            log_skipped_input(catalogue.report, f" 'covey info {output} --json' lists them.")

        analysis, terms = context.comm.run_on_root(open_writer)
        options.stored_fields = context.comm.run_on_root(lambda: load_field_options(writer.base_collection))
        if metadata_fields is None:
            options.metadata_fields = context.comm.run_on_root(
                lambda: _load_selected_fields(writer.base_collection)
            )
        text_path = context.comm.run_on_root(lambda: writer.create_text_spool())
        text_spool = OrderedSpool(text_path, output, _open_spool(writer, output, stack), context.comm, stack)
        spools = Spools(_open_spool(writer, output, stack), text_spool)
        scanned_input = scan_sources(
            sources, options, analysis, terms, add_new_terms=True, spools=spools, context=context
        )
        summaries = context.comm.gather_on_root(scanned_input.summaries)
        retained_documents = context.comm.run_on_root(select_documents)
        if text_spool.detach_if_equal(retained_documents) and writer:
            writer.adopt_text_spool()
        files = SharedFiles(context.comm.run_on_root(lambda: writer.data_paths), output, context.comm, stack)
        document_frequencies = write_batches(scanned_input, retained_documents, files, writer, context)
        lexicon = scanned_input.lexicon
        context.comm.run_on_root(collect_tables)
        compressed_tables = compress_tables(tables, context)
        context.comm.run_on_root(publish_segment)
    collection = Collection(output)
    if not append and not context.comm.rank and (message := describe_language_mismatch(collection)):
        log_message(message)
    return collection
