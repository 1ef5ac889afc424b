"""The manifest, which lists the segments of a collection. Replacing it commits an ingest or an append."""

import json
from pathlib import Path
from typing import Any

from covey.errors import DamagedError, InputError, format_option
from covey.formats.checksums import compute_checksum
from covey.index.commit import compare_and_swap

FORMAT_VERSION = 2  # Version 1 differs in that its segments have no metadata tables.
MANIFEST_NAME = "covey-manifest.json"


def make_damaged_error(path: Path, reason: str) -> DamagedError:
    hint = f"Restore it from a copy, or ingest again with {format_option('force', True)}"
    return DamagedError(f"{path}: damaged ({reason}). {hint}.")


def is_collection(directory: Path) -> bool:
    return (directory / MANIFEST_NAME).is_file()


def _serialize_manifest(manifest: dict[str, Any]) -> bytes:
    """Return `manifest` as JSON, with a "checksum" key that covers all other keys."""
    body = {key: value for key, value in manifest.items() if key != "checksum"}
    checksum = compute_checksum(json.dumps(body).encode())
    return json.dumps(body | {"checksum": checksum}, indent=1).encode()


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the verified manifest of the collection in `directory`."""
    if not is_collection(directory):
        problem = "not a covey collection" if directory.exists() else "no such collection"
        raise InputError(f"{directory}: {problem}. Create one with 'covey ingest SOURCE -o COLL'.")
    path = directory / MANIFEST_NAME
    content = path.read_bytes()
    try:
        manifest = json.loads(content)
        is_newer = manifest["format"] > FORMAT_VERSION
    except ValueError, KeyError, TypeError:
        raise make_damaged_error(path, "it is not a manifest") from None
    if is_newer:
        raise InputError(
            f"{path}: format version {manifest['format']} is newer than version {FORMAT_VERSION}, "
            "which this covey reads. Upgrade covey."
        )
    if _serialize_manifest(manifest) != content:
        raise make_damaged_error(path, "its checksum differs")
    return manifest


def write_manifest(
    directory: Path,
    analysis: dict[str, Any],
    segments: list[dict[str, Any]],
    expected: bytes | None,
    staging_directory: Path,
) -> None:
    """Replace the manifest, or raise `InputError` if its bytes are no longer `expected`."""
    content = _serialize_manifest({"format": FORMAT_VERSION, "segments": segments, "analysis": analysis})
    compare_and_swap(directory / MANIFEST_NAME, expected, content, staging_directory)


def get_runs_directory_name(segments: list[dict[str, Any]]) -> str:
    """Derive the name from the first segment, so that one commit replaces both documents and runs."""
    return f"runs-{segments[0]['name'].partition('-')[2]}"
