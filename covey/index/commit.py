"""Fencing, which keeps a collection consistent on mounts where the writer lock does not exclude other hosts.

A writer replaces the manifest only by a rename out of its own fence directory, and cleanup
removes a file only by a rename into its own. Removing a fence therefore makes its owner's next
change fail. A writer creates its fence, revokes all others, and only then compares the manifest.
Of two concurrent writers, the later one either revokes the earlier or sees its manifest.
"""

import errno
import os
import random
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from covey.errors import InputError
from covey.runtime.atomic_files import copy_permissions, flush_path

FENCE_PREFIX = ".covey-fence-"
_MAX_ATTEMPTS = 10
_MAX_BACKOFF_SECONDS = 0.05


@contextmanager
def create_fence(directory: Path) -> Iterator[Path]:
    """Yield a new fence directory, which any writer of `directory` may remove."""
    fence = directory / f"{FENCE_PREFIX}{secrets.token_hex(8)}"
    fence.mkdir()
    try:
        with suppress(FileNotFoundError):
            copy_permissions(directory, fence)
        yield fence
    finally:
        shutil.rmtree(fence, ignore_errors=True)


def revoke_fences(directory: Path, own_fence: Path | None = None) -> None:
    """Remove every fence in `directory` except `own_fence`."""
    for fence in set(directory.glob(f"{FENCE_PREFIX}*")) - {own_fence}:
        while fence.exists():
            try:
                shutil.rmtree(fence)
            except OSError as error:  # Its owner may be renaming a file into it, or removing it.
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.ESTALE):
                    raise


def read_if_present(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def compare_and_swap(target: Path, expected: bytes | None, content: bytes, staging_directory: Path) -> None:
    """Replace `target` with `content`, or raise `InputError` if its content is no longer `expected`."""
    temp_path = staging_directory / target.name
    for _ in range(_MAX_ATTEMPTS):
        temp_path.unlink(missing_ok=True)
        temp_path.write_bytes(content)
        flush_path(temp_path)
        copy_permissions(target, temp_path)
        with create_fence(target.parent) as fence:
            revoke_fences(target.parent, fence)
            if read_if_present(target) != expected:
                break
            with suppress(FileNotFoundError):  # The fence was revoked.
                os.replace(temp_path, fence / target.name)
                os.replace(fence / target.name, target)
                flush_path(target.parent)
                return
        time.sleep(random.uniform(0, _MAX_BACKOFF_SECONDS))
    raise InputError(
        f"{target.parent}: another writer changed the collection during this ingest, "
        "so nothing was stored. Run the command again."
    )
