"""Memory limits and CPU quotas of cgroups, and the `threads` argument."""

import subprocess
import sys

import pytest

from covey.runtime import resource_limits
from covey.runtime.context import ExecutionContext


@pytest.fixture
def mount_cgroups(tmp_path, monkeypatch):
    """Return a function that simulates /proc/self and one mounted cgroup hierarchy."""

    def clear_caches():
        resource_limits.get_memory_limit.cache_clear()
        resource_limits.read_cpu_quotas.cache_clear()

    def mount(version, root, files):
        filesystem = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpu,cpuacct,memory"
        memberships = "0::/job/step\n" if version == 2 else "4:cpu,cpuacct,memory:/job/step\n0::/\n"
        (tmp_path / "cgroup").write_text(memberships)
        (tmp_path / "mountinfo").write_text(f"1 2 0:3 {root} {tmp_path}/mount rw shared:4 - {filesystem}\n")
        for name, content in files.items():
            (tmp_path / "mount" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "mount" / name).write_text(f"{content}\n")
        clear_caches()

    monkeypatch.setattr(resource_limits, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(resource_limits, "get_cpu_affinity", lambda: set(range(64)))
    yield mount
    clear_caches()


@pytest.mark.parametrize(
    ("version", "root", "files"),
    [
        (2, "/", {"job/memory.max": 2**20, "job/step/memory.max": "max"}),
        (1, "/", {"job/memory.limit_in_bytes": 2**20, "job/step/memory.limit_in_bytes": 2**63 - 4096}),
        (1, "/job/step", {"memory.limit_in_bytes": 2**20}),
        (1, "/job", {"memory.limit_in_bytes": 2**21, "step/memory.limit_in_bytes": 2**20}),
    ],
)
def test_smallest_memory_limit_applies(mount_cgroups, version, root, files):
    mount_cgroups(version, root, files)
    assert ExecutionContext().memory_limit == 2**19


@pytest.mark.parametrize(
    ("version", "files", "expected_threads"),
    [
        (2, {"job/cpu.max": "250000 100000", "job/step/cpu.max": "800000 100000"}, 3),
        (2, {"job/step/cpu.max": "max 100000"}, 64),
        (2, {"job/step/cpu.max": "10000 100000"}, 1),
        (1, {"job/cpu.cfs_quota_us": 200000, "job/cpu.cfs_period_us": 50000}, 4),
        (1, {"job/cpu.cfs_quota_us": -1, "job/cpu.cfs_period_us": 50000}, 64),
    ],
)
def test_cpu_quota_limits_default_threads(mount_cgroups, version, files, expected_threads):
    mount_cgroups(version, "/", files)
    assert (ExecutionContext().pool.thread_count, ExecutionContext(7).pool.thread_count) == (
        expected_threads,
        7,
    )


THREAD_COUNT_SCRIPT = """
import sys, threading, covey, covey.runtime.resource_limits, covey.index.collection
covey.runtime.resource_limits.get_cpu_affinity = lambda: set(range(8))
covey.index.collection._TERMS_PER_CHUNK = 16
started, start = [], threading.Thread.start
threading.Thread.start = lambda thread: (started.append(thread), start(thread))[1]
texts, threads = [f"word{index % 7} term{index % 11}" for index in range(500)], int(sys.argv[2])
collection = covey.ingest(texts, sys.argv[1], threads=threads)
collection.counts(threads=threads), collection.vectors(threads=threads)
run = covey.cluster(collection, "single-pass", threshold=0.5, threads=threads, memory=2000)
covey.assign(collection, run, texts, threads=threads)
print(len(started))
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_no_more_threads_start_than_requested(tmp_path, threads):
    command = [sys.executable, "-c", THREAD_COUNT_SCRIPT, tmp_path / "c", str(threads)]
    assert int(subprocess.check_output(command, timeout=300)) <= threads
