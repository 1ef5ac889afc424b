"""Atomic publication of a file or directory: write it in a staging directory, then rename it to its target."""

import errno
import fcntl
import glob
import os
import re
import secrets
import shutil
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from covey.errors import InputError

_STAGING_SUFFIX = ".covey-partial"
_LOCK_NAME = ".covey-lock"
_OWNER_PATTERN = re.compile(
    rf".*\.(?P<host>[0-9a-f]{{8}})-(?P<pid>\d{{1,9}})-[0-9a-f]+\{_STAGING_SUFFIX}", re.DOTALL
)
_STALE_AFTER_SECONDS = 24 * 3600
_ACL_ATTRIBUTE = "system.posix_acl_access"


@contextmanager
def lock_directory(directory: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold the directory's writer lock. A killed holder releases it.

    The lock is on a regular file opened for writing, because NFS and Lustre keep a directory's
    lock local to one host. Without `blocking`, a held lock raises `BlockingIOError`.
    """
    lock_path = directory / _LOCK_NAME
    while True:
        descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            with suppress(OSError):  # Whoever may write to the directory must be able to open the file.
                os.fchmod(descriptor, directory.stat().st_mode & 0o666)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
            # The previous holder unlinked the file that it locked, so this one may be obsolete.
            if _is_linked(descriptor, lock_path):
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock_path.unlink()
                return
        finally:
            os.close(descriptor)


def _is_linked(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise


def _get_host_id() -> str:
    return f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"


def _is_abandoned(staging_directory: Path) -> bool:
    """Return whether the owner has exited. This uses no lock, since some mounts keep locks local to a host."""
    owner = _OWNER_PATTERN.fullmatch(staging_directory.name)
    if owner is None:
        return True
    if owner["host"] == _get_host_id():
        try:
            os.kill(int(owner["pid"]), 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    last_modified = max(path.lstat().st_mtime for path in [staging_directory, *staging_directory.rglob("*")])
    return time.time() - last_modified > _STALE_AFTER_SECONDS


def list_staging_directories(target: Path) -> list[Path]:
    """Return the staging directories of `target`, whether active or stale."""
    return list(target.parent.glob(f".{glob.escape(target.name[:50])}.*{_STAGING_SUFFIX}"))


def remove_stale_files(target: Path) -> None:
    """Remove the staging directories of `target` whose owner has exited and whose lock is free."""
    for staging_directory in list_staging_directories(target):
        with suppress(OSError):
            if not staging_directory.is_symlink() and _is_abandoned(staging_directory):
                with lock_directory(staging_directory, blocking=False):
                    shutil.rmtree(staging_directory, ignore_errors=True)
                staging_directory.rmdir()  # NFS keeps the directory until its lock file is closed.


def _create_locked_directory(target: Path, stack: ExitStack) -> Path:
    """Create a private staging directory beside `target`, locked until `stack` closes and removes it."""
    while True:
        owner = f"{_get_host_id()}-{os.getpid()}-{secrets.token_hex(4)}"
        staging_directory = target.parent / f".{target.name[:50]}.{owner}{_STAGING_SUFFIX}"
        staging_directory.mkdir(0o700)
        stack.callback(shutil.rmtree, staging_directory, ignore_errors=True)
        # Until it is locked, a writer in another PID namespace may consider it stale and remove it.
        with suppress(FileNotFoundError):
            stack.enter_context(lock_directory(staging_directory))
            return staging_directory


@contextmanager
def create_staging_directory(target: Path) -> Iterator[Path]:
    """Yield a uniquely named directory beside `target` that only this user can read, then remove it."""
    remove_stale_files(target)
    with ExitStack() as stack:
        yield _create_locked_directory(target, stack)


def copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode, ACL, group and, if permitted, owner of `source` to `destination`, if `source` exists."""
    try:
        status = source.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(status.st_mode)
    for owner in (status.st_uid, -1):
        with suppress(OSError):
            os.chown(destination, owner, status.st_gid)
            break
    if destination.stat().st_gid != status.st_gid:
        mode &= ~0o070 | (mode & 0o007) << 3  # A different group gets no more access than other users.
    if hasattr(os, "setxattr"):
        with suppress(OSError):
            os.removexattr(destination, _ACL_ATTRIBUTE)
        with suppress(OSError):
            os.setxattr(destination, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    if stat.S_IMODE(destination.stat().st_mode) != mode:
        destination.chmod(mode)


def flush_path(path: Path) -> None:
    """Flush a file or directory to disk with fsync."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _rename_exclusively(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        if target.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None
        os.replace(source, target)  # The file system has no hard links.


@contextmanager
def write_atomically(target: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield an unused path at which to make a file or directory, then rename that to `target`.

    Readers see all of it or none, and a failure leaves `target` as it was. A file replaces a
    file, or raises `FileExistsError` if `overwrite` is false. A directory replaces only an empty
    directory. A replacement keeps the permissions of `target`. A symbolic link is followed.
    """
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"{target}: this is a device or a pipe. Pass the path of a regular file.")
    if target.is_symlink():
        target = target.resolve()
    if not target.parent.is_dir():
        raise InputError(f"{target}: the directory {target.parent} does not exist. Create it first.")
    with create_staging_directory(target) as staging_directory:
        temp_path = staging_directory / target.name
        yield temp_path
        for path in [*temp_path.rglob("*"), temp_path]:
            flush_path(path)
        copy_permissions(target, temp_path)
        (os.replace if overwrite else _rename_exclusively)(temp_path, target)
        flush_path(target.parent)
