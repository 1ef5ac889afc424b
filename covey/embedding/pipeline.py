"""`add_embeddings`, which stores a dense vector for each document."""

import time
from collections import deque
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np

from covey.embedding.models import (
    EmbeddingModel,
    load_model,
    load_recorded_model,
    read_texts,
    resolve_model_name,
)
from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.embeddings import (
    Embeddings,
    EmbeddingWriter,
    create_manifest,
    lock_embeddings,
    open_checkpoint,
    open_embeddings,
)
from covey.options import DEFAULT_EMBEDDING_MODEL
from covey.runtime.console import log_message, show_progress
lazy from covey.embedding.imported import ImportedEmbeddings, read_embeddings

_DOCUMENTS_PER_BATCH = 512
_CHECKPOINT_INTERVAL_SECONDS = 5.0


def _format_replacement_hint() -> str:
    return f"Pass {format_option('force', True)} to replace the stored embeddings; runs that use them will stop working"


def _store_imported(collection: Collection, imported: ImportedEmbeddings, stored: Embeddings | None) -> int:
    """Store the rows of the documents that `stored` does not cover, and return their number."""
    stored_count = stored.row_count if stored else 0
    row_indices = imported.match_rows(collection.docnos, stored_count)
    if stored:
        imported.check_dimensions(stored.dimensions, _format_replacement_hint())
        positions = np.flatnonzero(row_indices[:stored_count] >= 0)
        for batch in imported.iter_batches(row_indices[positions]):
            batch_positions, positions = np.split(positions, [len(batch)])
            for position in batch_positions[(batch != stored.vectors[batch_positions]).any(axis=1)]:
                raise InputError(
                    f"{imported.location}: the row of {collection.docnos[position]} differs from the stored one. "
                    f"{_format_replacement_hint()}."
                )
    if stored_count < len(collection):
        # Validate every row before the first write.
        deque(imported.iter_batches(row_indices[stored_count:]), maxlen=0)
        writer = EmbeddingWriter(
            collection, stored.manifest if stored else create_manifest(imported.rows.shape[1])
        )
        with show_progress("Storing embeddings", len(collection) - stored_count) as advance:
            for batch in imported.iter_batches(row_indices[stored_count:]):
                writer.append_rows(batch)
                advance(len(batch))
        writer.publish_rows()
    return len(collection) - stored_count


def _open_writer(collection: Collection, model: EmbeddingModel, stored: Embeddings | None) -> EmbeddingWriter:
    """Return a writer that continues an unfinished job of `model`, or else `stored`, or else starts a file."""
    checkpoint = open_checkpoint(collection)
    if (
        checkpoint is not None
        and checkpoint.model == model.name
        and checkpoint.manifest.row_count <= len(collection)
        and (stored is None or checkpoint.manifest.file_name == stored.manifest.file_name)
        and model.reproduces_rows(collection, checkpoint)
    ):
        log_message(f"Resuming after {checkpoint.row_count:,} of {len(collection):,} documents.")
        return EmbeddingWriter(collection, checkpoint.manifest)
    if stored is not None:
        return EmbeddingWriter(collection, stored.manifest)
    dimensions = model.embed_texts(["dimensions"]).shape[1]
    return EmbeddingWriter(collection, create_manifest(dimensions, model.name, model.revision))


def _store_computed(collection: Collection, name: str, stored: Embeddings | None) -> int:
    """Embed the documents that `stored` does not cover with the model `name`, and return their number."""
    if stored and stored.model != name:
        raise InputError(
            f"{collection.path}: its embeddings are from {stored.model or 'a file'}, not {name}. "
            f"{_format_replacement_hint()}."
        )
    if stored and stored.row_count == len(collection):
        return 0
    if not any(map(str.strip, chain(collection.titles, collection.texts(range(len(collection)))))):
        raise InputError(
            f"{collection.path}: has no text to embed. Pass vectors with 'covey embed --from FILE'."
        )
    model = load_recorded_model(collection, stored) if stored else load_model(name)
    writer = _open_writer(collection, model, stored)
    first_position = writer.row_count
    checkpoint_time = time.monotonic()
    with show_progress("Embedding", len(collection)) as advance:
        advance(first_position)
        for start in range(first_position, len(collection), _DOCUMENTS_PER_BATCH):
            positions = range(start, min(start + _DOCUMENTS_PER_BATCH, len(collection)))
            writer.append_rows(model.embed_texts(read_texts(collection, positions)))
            advance(len(positions))
            if time.monotonic() - checkpoint_time >= _CHECKPOINT_INTERVAL_SECONDS:
                writer.save_checkpoint()
                checkpoint_time = time.monotonic()
    writer.publish_rows()
    return len(collection) - first_position


def add_embeddings(
    collection: Collection | str | PathLike[str],
    embeddings: Any = None,
    *,
    model: str | PathLike[str] | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Store an embedding for each document that has none. New runs then use hybrid vectors by default.

    An interrupted model job resumes when the call is repeated. An error leaves the stored embeddings unchanged.

    Parameters
    ----------
    collection : Collection or path-like
        The collection, or its directory.
    embeddings : array-like of shape (document_count, dimensions), mapping or path-like, default=None
        Vectors in document order, a mapping from id to vector, or a .npy, .npz or Parquet file. Rows are
        matched by id if the file has an array or column of ids. After an append, the rows of the new
        documents suffice.
    model : str or path-like, default=None
        A Hugging Face name or a local directory, instead of `embeddings`. By default, the model of the
        stored embeddings, or else "minishlab/potion-base-8M".
    force : bool, default=False
        Whether to replace the stored embeddings. A run that used different ones can no longer be used.

    Returns
    -------
    dict
        The "model" (None for imported vectors), "dimensions", the number of "documents" that have
        embeddings, and how many of them this call "added".
    """
    if embeddings is not None and model is not None:
        raise InputError(f"Pass either embeddings or {format_option('model')}, not both.")
    collection = Collection.open(collection)
    with lock_embeddings(collection):
        stored = open_embeddings(collection, ignore_damage=force)
        retained = None if force else stored
        if retained:
            retained.verify_checksums()
        if embeddings is not None:
            added_count = _store_imported(
                collection, read_embeddings(embeddings, collection.docnos), retained
            )
        elif model is None and retained and retained.model is None:
            if missing_count := len(collection) - retained.row_count:
                raise InputError(
                    f"{collection.path}: its embeddings were imported, so no model is recorded. Pass the vectors "
                    f"of the {missing_count:,} new documents with 'covey embed --from FILE'."
                )
            added_count = 0
        else:
            default_name = (stored and stored.model) or DEFAULT_EMBEDDING_MODEL
            added_count = _store_computed(
                collection, resolve_model_name(model) if model else default_name, retained
            )
        current = open_embeddings(collection)
    assert current is not None
    return current.get_summary() | {"added": added_count}
