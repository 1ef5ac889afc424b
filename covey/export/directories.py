"""Exports that consist of several files in one directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from covey.errors import InputError
from covey.export.request import ExportRequest
from covey.runtime.atomic_files import (
    copy_permissions,
    create_staging_directory,
    flush_path,
    write_atomically,
)
from covey.runtime.output_paths import format_overwrite_hint

_LISTING_NAME = ".covey-export"  # The name, size and modification time of each exported file, one per line.


def _describe_file(path: Path) -> str:
    status = path.lstat()
    return f"{path.name} {status.st_size} {status.st_mtime_ns}"


@contextmanager
def write_export_directory(request: ExportRequest) -> Iterator[Path]:
    """Yield an empty directory, and then publish its files in `request.output`.

    They replace the files of an earlier export. Any other file, or one that was modified since, requires
    `request.force`. A file that no export wrote is then kept, unless a new file has its name.
    """
    output = request.output
    if output.exists() and not output.is_dir():
        raise InputError(f"{output}: is a file, but this format is a directory. Pass another path.")
    listing_path = output / _LISTING_NAME
    listing = set(listing_path.read_text("utf-8", "replace").splitlines() if listing_path.is_file() else ())
    existing_paths = sorted(set(output.iterdir()) - {listing_path}) if output.exists() else []
    exported_paths = {path for path in existing_paths if _describe_file(path) in listing}
    for path in existing_paths:
        if path not in exported_paths and not request.force:
            raise InputError(f"{path}: exists, and may hold your own data. {format_overwrite_hint()}")

    def write_listing(directory: Path) -> None:
        lines = [f"{_describe_file(path)}\n" for path in sorted(directory.iterdir())]
        (directory / _LISTING_NAME).write_text("".join(lines), "utf-8")

    if not output.exists():
        with write_atomically(output) as directory:
            directory.mkdir()
            yield directory
            write_listing(directory)
        return
    with create_staging_directory(listing_path) as staging_directory:
        (directory := staging_directory / "files").mkdir()
        yield directory
        write_listing(directory)
        new_paths = sorted(directory.iterdir())
        for path in new_paths:
            flush_path(path)
            copy_permissions(output / path.name, path)
        for path in new_paths:
            os.replace(path, output / path.name)
        listed_names = {line.rsplit(" ", 2)[0] for line in listing} - {path.name for path in new_paths}
        for path in existing_paths:
            # An engine would index a leftover shard, so `force` also removes one that was modified.
            if path.name in listed_names:
                path.unlink()
