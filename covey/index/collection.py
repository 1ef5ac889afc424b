"""Read access to a collection on disk."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.sparse import csr_array

from covey.errors import DamagedError, InputError, format_option
from covey.index.blocks import TermCounts
from covey.index.embeddings import open_embeddings
from covey.index.manifest import get_runs_directory_name, read_manifest
from covey.index.metadata import SCHEMA_TABLE, Column, build_column, find_field, get_table_name
from covey.index.metadata_encoding import encode_column
from covey.index.segment import Segment
from covey.index.weighting import TermWeighting, build_csr
from covey.runtime.console import show_progress
from covey.runtime.partitioning import split_by_cost
from covey.runtime.thread_pool import ThreadPool

_MAX_OPEN_SEGMENTS = 32  # Later segments are opened for each read, to bound the open file descriptors.
_TERMS_PER_CHUNK = 1 << 21
_MAX_LISTED_FIELDS = 30


class Collection:
    """A snapshot of the collection at `path`, as it was when opened. Thread-safe.

    A document's position is its 0-based index in order of ingest. Each part of the collection is read
    on first use, and raises `DamagedError` if it fails its checksum.

    Parameters
    ----------
    path : path-like
        The directory of the collection.

    Attributes
    ----------
    term_count : int
        The size of the vocabulary.
    analysis : dict
        The settings with which the text was analysed.
    checksum : str
        The checksum of the manifest, which identifies the content.
    format : int
        The version of the storage format.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        manifest = read_manifest(self.path)
        while True:
            try:
                self.segments = [
                    Segment(self.path.absolute(), entry, keep_open=segment_index < _MAX_OPEN_SEGMENTS)
                    for segment_index, entry in enumerate(manifest["segments"])
                ]
                break
            except DamagedError:
                # A writer may have replaced the collection since its manifest was read.
                current_manifest = read_manifest(self.path)
                if current_manifest == manifest:
                    raise
                manifest = current_manifest
        self.format: int = manifest["format"]
        self.checksum: str = manifest["checksum"]
        self.analysis: dict[str, Any] = manifest["analysis"]
        self.term_count: int = manifest["segments"][-1]["terms"]
        self.runs_directory = self.path / get_runs_directory_name(manifest["segments"])
        self._segment_starts = np.cumsum([0] + [segment.document_count for segment in self.segments])

    @classmethod
    def open(cls, collection: Collection | str | PathLike[str]) -> Collection:
        """Return `collection` itself, or the one at that path."""
        return collection if isinstance(collection, Collection) else cls(collection)

    def __len__(self) -> int:
        return int(self._segment_starts[-1])

    def __repr__(self) -> str:
        return f"<Collection {self.path}: {len(self):,} documents, {self.term_count:,} terms>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Collection, (self.path.absolute(),)

    def get_segment_names(self, document_count: int) -> tuple[str, ...]:
        """Return the names of the segments that contain the first `document_count` documents.

        A name includes a checksum of the segment's content, and an append changes no earlier name.
        """
        segment_count = int(np.searchsorted(self._segment_starts, document_count))
        return tuple(segment.entry["name"] for segment in self.segments[:segment_count])

    def _read_lines(self, table: str) -> list[str]:
        return self.read_table(table).decode().split("\n")[:-1]

    def read_table(self, name: str) -> bytes:
        """Return the table `name`, concatenated over all segments."""
        return b"".join(segment.read_table(name) for segment in self.segments)

    @cached_property
    def docnos(self) -> list[str]:
        return self._read_lines("docnos")

    @cached_property
    def titles(self) -> list[str]:
        """Each document's title, or "" if it has none."""
        return self._read_lines("titles")

    @cached_property
    def labels(self) -> list[str] | None:
        """Each document's label or "", or None if no document has one."""
        labels = self._read_lines("labels")
        return labels if any(labels) else None

    @cached_property
    def metadata_schema(self) -> dict[str, Any]:
        """The stored description of the metadata. That of the last segment covers all segments."""
        segment = self.segments[-1]
        if SCHEMA_TABLE not in segment.entry["tables"]:
            return {"fields": {}}
        return json.loads(segment.read_table(SCHEMA_TABLE))

    @property
    def metadata_fields(self) -> dict[str, str]:
        """The type of each metadata field: "text", "number", "date" or "list"."""
        return {name: field["type"] for name, field in self.metadata_schema["fields"].items()}

    @property
    def date_field(self) -> str | None:
        """The metadata field that contains each document's date, or None."""
        return self.metadata_schema.get("date_field")

    def read_metadata_lines(self, field: str) -> list[bytes]:
        """Return each segment's stored column for the exact name `field`, with empty lines if it has none."""
        table = get_table_name(field)
        return [
            segment.read_table(table) if table in segment.entry["tables"] else b"\n" * segment.document_count
            for segment in self.segments
        ]

    def read_column(self, name: str) -> Column:
        """Return the metadata field that `name` matches in any case, or raise `InputError`.

        Unless a field has that name, "date" is `date_field`, and "label" is a list of each document's labels.
        """
        fields = self.metadata_schema["fields"]
        field = find_field(name, fields) or (self.date_field if find_field(name, ["date"]) else None)
        if field is not None:
            return build_column(field, fields[field], self.read_metadata_lines(field))
        if find_field(name, ["label"]) and self.labels:
            # Readers join several labels by a comma without a space.
            labels = {label: re.split(r",(?! )", label) for label in set(self.labels)}
            return build_column(
                "label", {"type": "list"}, [encode_column([labels[label] for label in self.labels])]
            )
        if names := [*fields, *(["label"] if self.labels else [])]:
            raise InputError(
                f"{self.path}: no field is named {name}. The fields are: {', '.join(names[:_MAX_LISTED_FIELDS])}."
            )
        raise InputError(
            f"{self.path}: no field is named {name}, because the collection has no metadata. "
            f"Ingest sources that have it, with {format_option('force', True)}."
        )

    def read_metadata(self, fields: str | Iterable[str] | None = None) -> dict[str, list[Any]]:
        """Return metadata columns. Only the requested ones are read from disk.

        Parameters
        ----------
        fields : str or iterable of str, default=None
            The names of the fields, in any case. By default, all of `metadata_fields`.

        Returns
        -------
        dict of str to list
            Each field's value for every document, or None where it is missing. A value is a `str`, a list
            of them, an `int` or `float`, or a `date`; or a `datetime`, if the field has times of day.
        """
        names = self.metadata_fields if fields is None else [fields] if isinstance(fields, str) else fields
        return {name: self.read_column(name).tolist(len(self)) for name in names}

    @cached_property
    def terms(self) -> list[str]:
        """The stem of each column."""
        return self._read_lines("terms")

    @cached_property
    def words(self) -> list[str]:
        """The most frequent surface form of each term."""
        return self._read_lines("words")

    @cached_property
    def distinct_term_counts(self) -> NDArray[np.int64]:
        """The number of distinct terms in each document."""
        arrays = [segment.distinct_term_counts for segment in self.segments]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """The number of indexed words in each document."""
        return np.concatenate([segment.read_array("lengths") for segment in self.segments])

    @property
    def runs(self) -> list[str]:
        """The names of the stored runs, sorted."""
        return sorted(path.stem for path in self.runs_directory.glob("*.npz"))

    @cached_property
    def _positions_by_docno(self) -> dict[str, int]:
        return dict(zip(self.docnos, range(len(self)), strict=True))

    def position(self, docno: str) -> int:
        """Return the position of the document whose id is `docno`, or raise `InputError`."""
        if docno not in self._positions_by_docno:
            raise InputError(f"{self.path}: no document has the id {docno}. Ids look like {self.docnos[0]}.")
        return self._positions_by_docno[docno]

    def _validate_positions(self, positions: ArrayLike) -> NDArray[np.int64]:
        positions = np.asarray(positions, np.int64)
        if positions.size and not 0 <= positions.min() <= positions.max() < len(self):
            raise IndexError(f"positions must be from 0 to {len(self) - 1}")
        return positions

    def text(self, position: int) -> str:
        """Return the text of the document at `position`."""
        return next(self.texts([position]))

    def texts(self, positions: Iterable[int]) -> Iterator[str]:
        """Yield the text of the document at each of `positions`. Ascending order is fastest."""
        requested = self._validate_positions(np.fromiter(positions, np.int64))
        segment_indices = np.searchsorted(self._segment_starts, requested, side="right") - 1
        local_indices = requested - self._segment_starts[segment_indices]
        cached_key = None
        frame_text = b""
        for segment_index, local_index in zip(segment_indices.tolist(), local_indices.tolist(), strict=True):
            segment = self.segments[segment_index]
            frame, start, stop = segment.text_spans[local_index].tolist()
            if cached_key != (segment_index, frame):
                cached_key = (segment_index, frame)
                frame_text = segment.read_frame(frame)
            yield frame_text[start:stop].decode()

    def _split_rows(self, indptr: NDArray[np.int64]) -> list[slice]:
        """Split the rows of `indptr` into chunks of about `_TERMS_PER_CHUNK` entries."""
        return split_by_cost(np.diff(indptr) + 1, int(indptr[-1]) // _TERMS_PER_CHUNK + 1)

    def _compute_indptr(self, positions: NDArray[np.int64] | slice) -> NDArray[np.int64]:
        return np.concatenate([[0], np.cumsum(self.distinct_term_counts[positions])])

    def _read_sorted_counts(self, positions: NDArray[np.int64], threads: int | None) -> csr_array:
        indptr = self._compute_indptr(positions)
        terms, counts = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.int32)

        def read_chunk(chunk: slice) -> None:
            boundaries = np.clip(np.searchsorted(positions, self._segment_starts), chunk.start, chunk.stop)
            for segment_index in np.flatnonzero(np.diff(boundaries)):
                start, stop = boundaries[segment_index : segment_index + 2]
                local_indices = positions[start:stop] - self._segment_starts[segment_index]
                self.segments[segment_index].read_counts(
                    local_indices, TermCounts(indptr[start : stop + 1], terms, counts)
                )

        if threads == 1:
            read_chunk(slice(0, len(positions)))
        else:
            ThreadPool(threads).map(read_chunk, self._split_rows(indptr))
        return build_csr(indptr, terms, counts, self.term_count)

    def counts(self, start: int = 0, stop: int | None = None, *, threads: int | None = None) -> csr_array:
        """Return the term counts of a range of documents.

        Parameters
        ----------
        start : int, default=0
            The position of the first document.
        stop : int, default=None
            The position after the last document. By default, the end of the collection.
        threads : int, default=None
            By default, the usable cores if `stop` is None, and otherwise only the calling thread.

        Returns
        -------
        csr_array of shape (stop - start, term_count), int32
        """
        if threads is None and stop is not None:
            threads = 1
        return self._read_sorted_counts(np.arange(*slice(start, stop).indices(len(self))), threads)

    def read_counts(self, positions: ArrayLike) -> csr_array:
        """Return the term counts of the documents at `positions`, in that order."""
        requested = self._validate_positions(positions)
        if (np.diff(requested) > 0).all():
            return self._read_sorted_counts(requested, 1)
        unique_positions, inverse = np.unique(requested, return_inverse=True)
        return self._read_sorted_counts(unique_positions, 1)[inverse]

    def validate_document_count(self, document_count: int | None) -> int:
        """Return `document_count` after a range check, or the size of the collection if it is None."""
        if document_count is not None and not 0 < document_count <= len(self):
            raise InputError(f"{self.path}: cannot use {document_count} documents. Pass 1 to {len(self)}.")
        return document_count or len(self)

    def compute_document_frequencies(self, document_count: int | None = None) -> NDArray[np.int64]:
        """Return each term's document frequency in the first `document_count` documents, by default all."""
        document_count = self.validate_document_count(document_count)
        frequencies = np.zeros(self.term_count, np.int64)
        full_segment_count = int(np.searchsorted(self._segment_starts, document_count, side="right")) - 1
        for segment in self.segments[:full_segment_count]:
            frequencies[: segment.entry["terms"]] += segment.read_array("df", np.int32)
        remainder_start = int(self._segment_starts[full_segment_count])
        for chunk in self._split_rows(self._compute_indptr(slice(remainder_start, document_count))):
            counts = self.counts(remainder_start + chunk.start, remainder_start + chunk.stop)
            frequencies += np.bincount(counts.indices, minlength=self.term_count)
        return frequencies

    def build_term_weighting(
        self, weighting: str = "tfidf", document_count: int | None = None
    ) -> TermWeighting:
        """Return the `weighting` scheme, with the statistics of the first `document_count` documents."""
        document_count = self.validate_document_count(document_count)
        return TermWeighting(
            weighting,
            self.compute_document_frequencies(document_count),
            document_count,
            int(self.lengths[:document_count].sum()) if weighting == "bm25" else 0,
        )

    def vectors(self, weighting: str = "tfidf", *, threads: int | None = None) -> csr_array:
        """Return the weighted vector of every document.

        Parameters
        ----------
        weighting : {"tfidf", "ltc", "bm25", "tf"}, default="tfidf"
            The term weighting. All except "tf" normalize each row to unit L2 norm.
        threads : int, default=None
            By default, the usable cores.

        Returns
        -------
        csr_array of shape (document_count, term_count), float32
        """
        apply_weighting = self.build_term_weighting(weighting)
        indptr = self._compute_indptr(slice(None))
        terms, weights = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)
        chunks = self._split_rows(indptr)
        weighted_chunks = ThreadPool(threads).map_lazily(
            lambda chunk: apply_weighting(self.counts(chunk.start, chunk.stop)), chunks
        )
        for chunk, rows in zip(chunks, weighted_chunks, strict=True):
            # Weighting drops rare terms, so the rows move toward the start of the arrays.
            start, stop = chunk.start, chunk.stop
            indptr[start : stop + 1] = indptr[start] + rows.indptr
            entries = slice(indptr[start], indptr[stop])
            terms[entries], weights[entries] = rows.indices, rows.data
        return build_csr(indptr, terms[: indptr[-1]], weights[: indptr[-1]], self.term_count)

    @property
    def reports(self) -> list[dict[str, Any]]:
        """The report of each ingest or append: its input statistics, and the files and records that it skipped."""
        return [json.loads(segment.read_table("report")) for segment in self.segments]

    def _count_bytes(self) -> int:
        return sum(sum(segment.entry["bytes"].values()) for segment in self.segments)

    def info(self) -> dict[str, Any]:
        """Return the collection's sizes, settings and runs, and the inputs that were skipped."""
        reports = self.reports
        embeddings = open_embeddings(self)
        return {
            "documents": len(self),
            "empty": int((self.distinct_term_counts == 0).sum()),
            "terms": self.term_count,
            "words": int(self.lengths.sum()),
            "postings": int(self.distinct_term_counts.sum()),
            "labels": len(set(self.labels or ()) - {""}),
            "metadata_fields": self.metadata_fields,
            "date_field": self.date_field,
            "embeddings": embeddings and embeddings.get_summary(),
            "runs": self.runs,
            "segments": len(self.segments),
            "bytes": self._count_bytes(),
            "format": self.format,
            "checksum": self.checksum,
            "analysis": self.analysis | {"stop_words": len(self.analysis["stop_words"])},
            "duplicates": sum(report["duplicates"] for report in reports),
            **{
                key: dict(sum((Counter(report[key]) for report in reports), Counter()))
                for key in ("subcollections", "encodings")
            },
            **{
                key: [item for report in reports for item in report.get(key, ())]
                for key in ("skipped_files", "skipped_records", "malformed_dates")
            },
        }

    def doc(self, docno: str) -> dict[str, Any]:
        """Return the id, title, label, metadata, text and term counts (descending) of the document `docno`."""
        position = self.position(docno)
        row = self.read_counts([position])
        order = np.argsort(-row.data, kind="stable")
        values = {name: self.read_column(name).get_json_value(position) for name in self.metadata_fields}
        return {
            "docno": docno,
            "title": self.titles[position],
            "label": (self.labels[position] or None) if self.labels else None,
            "metadata": {name: value for name, value in values.items() if value is not None},
            "text": self.text(position),
            "terms": {self.terms[row.indices[entry]]: int(row.data[entry]) for entry in order},
        }

    def verify_checksums(self) -> None:
        """Verify every byte of the segments, and raise `DamagedError` at the first mismatch."""
        total_bytes = self._count_bytes()
        with show_progress("Verifying", total_bytes) as advance:
            for segment in self.segments:
                for size in segment.verify_checksums():
                    advance(size)
            chunks = self._split_rows(self._compute_indptr(slice(None)))
            for entry_count in ThreadPool().map_lazily(
                lambda chunk: self.counts(chunk.start, chunk.stop).nnz, chunks
            ):
                advance(8 * entry_count)


def info(collection: Collection | str | PathLike[str]) -> dict[str, Any]:
    """Return the sizes, settings and runs of a collection, and the inputs that were skipped.

    Parameters
    ----------
    collection : Collection or path-like
        The collection to describe.
    """
    return Collection.open(collection).info()


def doc(collection: Collection | str | PathLike[str], docno: str) -> dict[str, Any]:
    """Return a document's id, title, label, metadata, text and term counts, most frequent term first.

    The metadata omits missing values, and has dates as ISO 8601 strings.

    Parameters
    ----------
    collection : Collection or path-like
        The collection that contains the document.
    docno : str
        The id of the document.
    """
    return Collection.open(collection).doc(docno)
