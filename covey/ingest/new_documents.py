"""Documents that are read as an ingest would read them, but are not stored."""

import tempfile
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import zstandard
lazy from scipy.sparse import csr_array, vstack

from covey.index.collection import Collection
from covey.index.weighting import build_csr
from covey.index.writer import TextFrames
from covey.ingest.batch import ReaderOptions
from covey.ingest.option_checks import load_field_options
from covey.ingest.scanning import build_checked_catalogue, log_skipped_input, materialize_paths, scan_sources
from covey.ingest.spools import Spool, Spools
from covey.options import DUPLICATE_POLICIES, validate_choice
from covey.runtime.context import ExecutionContext


class NewDocuments(NamedTuple):
    """The ids, term counts and titles of documents, and their texts if those were requested."""

    docnos: list[str]
    counts: csr_array
    titles: list[str]
    texts: list[str]


def _decompress_texts(frames: TextFrames) -> list[str]:
    compressed_frames = np.split(np.frombuffer(frames.data, np.uint8), np.cumsum(frames.sizes))[:-1]
    contents = [zstandard.decompress(frame.data) for frame in compressed_frames]
    return [contents[frame][start:stop].decode() for frame, start, stop in frames.spans.T.tolist()]


def read_new_documents(
    collection: Collection,
    sources: Any,
    context: ExecutionContext,
    include_texts: bool = False,
    duplicates: str = DUPLICATE_POLICIES[0],
    **reader_options: Any,
) -> NewDocuments:
    """Read `sources` once, with the vocabulary, analysis and field options of `collection`."""
    validate_choice("duplicates", duplicates, DUPLICATE_POLICIES)
    sources = materialize_paths(sources)
    reader_options |= {"metadata_fields": "none", "date_field": None}
    options = ReaderOptions(**reader_options)
    options.stored_fields = load_field_options(collection)
    terms = collection.read_table("terms")
    with tempfile.TemporaryFile() as token_file, tempfile.TemporaryFile() as text_file:
        # The scan stores text only if it may add terms. Their columns are dropped below.
        scanned_input = scan_sources(
            sources,
            options,
            collection.analysis,
            terms,
            add_new_terms=include_texts,
            spools=Spools(Spool(token_file), Spool(text_file)),
            context=context,
        )
        catalogue = build_checked_catalogue(scanned_input.summaries, None, duplicates, sources, options)
        batches = catalogue.retained_documents.items()
        rows = context.pool.map(
            lambda batch: build_csr(*scanned_input.read_counts(*batch), scanned_input.lexicon.term_count),
            batches,
        )
        texts = [
            text
            for batch in batches
            if include_texts
            for text in _decompress_texts(scanned_input.read_text(*batch))
        ]
    log_skipped_input(catalogue.report, "")
    docnos, titles = (catalogue.tables[name].decode().split("\n")[:-1] for name in ("docnos", "titles"))
    counts = vstack(rows, format="csr")
    counts.resize((len(docnos), collection.term_count))
    return NewDocuments(docnos, counts, titles, texts)


def count_sources(
    collection: Collection | str | PathLike[str],
    sources: Any,
    *,
    duplicates: str = DUPLICATE_POLICIES[0],
    threads: int | None = None,
    **reader_options: Any,
) -> tuple[list[str], csr_array]:
    """Read `sources` as `ingest` does and return their term counts, without storing anything.

    Parameters
    ----------
    collection : Collection or path
        Supplies the vocabulary and the analysis settings. Other terms are dropped.
    sources, duplicates, threads, **reader_options
        As in `ingest`. The reader options are its parameters from `format` to `skip_bad`.

    Returns
    -------
    docnos : list of str
    counts : csr_array of shape (document_count, term_count)
    """
    documents = read_new_documents(
        Collection.open(collection),
        sources,
        ExecutionContext(threads),
        duplicates=duplicates,
        **reader_options,
    )
    return documents.docnos, documents.counts
