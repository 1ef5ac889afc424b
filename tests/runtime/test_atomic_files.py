import fcntl
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from covey import InputError
from covey.runtime import atomic_files
from covey.runtime.atomic_files import lock_directory, remove_stale_files, write_atomically


def test_failed_write_leaves_only_original_file(tmp_path):
    (target := tmp_path / "out").write_text("old")
    with pytest.raises(RuntimeError), write_atomically(target) as temp_path:
        temp_path.write_text("new")
        raise RuntimeError
    assert target.read_text() == "old" and os.listdir(tmp_path) == ["out"]


def test_only_stale_staging_directories_are_removed(tmp_path):
    (tmp_path / ".out.0000.covey-partial").mkdir()
    with write_atomically(tmp_path / "out") as outer_path:
        outer_path.write_text("slow")
        with write_atomically(tmp_path / "out") as inner_path:
            inner_path.write_text("quick")
    assert (tmp_path / "out").read_text() == "slow" and os.listdir(tmp_path) == ["out"]


def test_symlink_is_followed_and_pipe_is_refused(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "real")
    with write_atomically(link) as temp_path:
        temp_path.write_text("new")
    assert link.is_symlink() and (tmp_path / "real").read_text() == "new"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="device or a pipe"), write_atomically(tmp_path / "pipe"):
        pass


@pytest.mark.parametrize(("module", "step"), [(os, "open"), (fcntl, "flock")])
def test_writer_retries_after_cleanup_before_lock(tmp_path, monkeypatch, module, step):
    def clean_up_then_call(*arguments):
        monkeypatch.undo()
        monkeypatch.setattr(
            atomic_files, "_is_abandoned", lambda directory: True
        )  # As in another PID namespace.
        remove_stale_files(tmp_path / "out")
        assert not list(tmp_path.iterdir())
        return getattr(module, step)(*arguments)

    monkeypatch.setattr(module, step, clean_up_then_call)
    with write_atomically(tmp_path / "out") as temp_path:
        temp_path.write_text("whole")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "whole")]


def test_lock_excludes_through_a_writable_regular_file(tmp_path, monkeypatch):
    flock, counter = fcntl.flock, [0]

    def flock_like_nfs(descriptor, operation):
        assert stat.S_ISREG(os.fstat(descriptor).st_mode)
        assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR
        flock(descriptor, operation)

    def increment_counter(_):
        with lock_directory(tmp_path):
            value = counter[0]
            time.sleep(0.001)
            counter[0] = value + 1

    monkeypatch.setattr(fcntl, "flock", flock_like_nfs)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(60)))
    assert counter == [60] and not os.listdir(tmp_path)


@pytest.mark.parametrize("other_host", [False, True])
def test_live_staging_directory_survives_without_locks(tmp_path, monkeypatch, other_host):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    with write_atomically(tmp_path / "out") as temp_path:
        temp_path.write_text("whole")
        if other_host:
            monkeypatch.setattr(atomic_files, "_get_host_id", lambda: "00000000")
        remove_stale_files(tmp_path / "out")
    assert (tmp_path / "out").read_text() == "whole"


def test_staging_directory_of_another_host_expires(tmp_path):
    (staging_directory := tmp_path / ".out.00000000-1-00.covey-partial").mkdir()
    os.utime(staging_directory, (0, 0))
    remove_stale_files(tmp_path / "out")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
def test_replacement_keeps_mode_and_is_private_meanwhile(tmp_path, mode):
    (target := tmp_path / "out").touch()
    target.chmod(mode)
    with write_atomically(target) as temp_path:
        temp_path.write_text("new")
        assert not temp_path.parent.stat().st_mode & 0o077
    assert stat.S_IMODE(target.stat().st_mode) == mode


def test_new_file_follows_umask(tmp_path):
    (tmp_path / "reference").touch()
    with write_atomically(tmp_path / "out") as temp_path:
        temp_path.touch()
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "reference").stat().st_mode
