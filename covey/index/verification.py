"""Checksums of run files, and verification of a whole collection."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path

from covey.errors import DamagedError, format_option
from covey.formats.checksums import CHECKSUM_SIZE, compute_checksum, extract_payload
from covey.index.collection import Collection
from covey.index.embeddings import open_embeddings


def append_checksum(path: Path) -> None:
    """Append a checksum to a zip file as its archive comment, because zip's CRCs do not cover the headers."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = bytes(CHECKSUM_SIZE)
    with path.open("r+b") as file:
        checksum = compute_checksum(memoryview(file.read())[:-CHECKSUM_SIZE])
        file.seek(-CHECKSUM_SIZE, os.SEEK_END)
        file.write(checksum.encode())


def read_verified(path: Path) -> bytes:
    """Return the content of a run file, or raise `DamagedError` if it fails its checksum."""
    content = path.read_bytes()
    if extract_payload(content) is None:
        hint = f"Create the run again with {format_option('force', True)}"
        raise DamagedError(f"{path}: damaged (its one block fails its checksum). {hint}.")
    return content


def verify(collection: Collection | str | os.PathLike[str]) -> dict[str, int]:
    """Verify every stored byte of a collection, its embeddings and its runs, or raise `DamagedError`.

    Parameters
    ----------
    collection : Collection or path-like
        The collection to verify.

    Returns
    -------
    dict
        The numbers of "documents" and "runs".
    """
    collection = Collection.open(collection)
    collection.verify_checksums()
    if embeddings := open_embeddings(collection):
        embeddings.verify_checksums()
    run_names = collection.runs
    for name in run_names:
        with suppress(FileNotFoundError):  # The run was deleted after it was listed.
            read_verified(collection.runs_directory / f"{name}.npz")
    return {"documents": len(collection), "runs": len(run_names)}
