"""The cores and memory that this process may use, under its CPU affinity and its cgroups."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

PROCESS_DIRECTORY = Path("/proc/self")


def get_cpu_affinity() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its visible ancestors, in v2 and in the v1 hierarchy of `controller`."""
    try:
        memberships, mounts = (
            os.fsdecode((PROCESS_DIRECTORY / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    cgroups: dict[str, str] = {}  # By controller. That of v2 is "".
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        cgroups |= dict.fromkeys(controllers.split(","), path)
    for line in mounts:
        mount_fields, _, filesystem_fields = line.partition(" - ")
        filesystem = filesystem_fields.partition(" ")[0]
        options = line.rpartition(" ")[2].split(",")
        if filesystem == "cgroup2" and "" in cgroups:
            cgroup = Path(cgroups[""])
        elif filesystem == "cgroup" and controller in options and controller in cgroups:
            cgroup = Path(cgroups[controller])
        else:
            continue
        # A container mounts only a subtree of the hierarchy, which starts at `root`.
        root, mount_point = mount_fields.split(" ")[3:5]
        relative_path = cgroup.relative_to(root) if cgroup.is_relative_to(root) else Path()
        for ancestor in (relative_path, *relative_path.parents):
            yield mount_point / ancestor


def _read_limit(directory: Path, *filenames: str) -> list[int]:
    """Return the integers in these files of a cgroup, or [] if they are missing or say "max" or -1."""
    with suppress(OSError, ValueError):
        values = [int(field) for name in filenames for field in (directory / name).read_text().split()]
        if min(values) > 0:
            return values
    return []


@cache
def get_memory_limit() -> int:
    """Return the machine's memory, or this container's or batch job's limit if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for directory in _find_cgroup_directories("memory"):
        limits += _read_limit(directory, "memory.max") or _read_limit(directory, "memory.limit_in_bytes")
    return min(limits)


@cache
def read_cpu_quotas() -> dict[str, float]:
    """Return the CPU quota, in cores, of each cgroup that limits this process, keyed by directory."""
    quotas = {}
    for directory in _find_cgroup_directories("cpu"):
        v2_limit = _read_limit(directory, "cpu.max")
        match v2_limit or _read_limit(directory, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                quotas[str(directory)] = quota / period
    return quotas


class CpuLimits(NamedTuple):
    """A process's CPU affinity, and the quotas of its cgroups."""

    affinity: set[int]
    quotas: dict[str, float]


def get_cpu_limits() -> CpuLimits:
    return CpuLimits(get_cpu_affinity(), read_cpu_quotas())


def count_exclusive_cores(host_ranks: Sequence[CpuLimits]) -> int:
    """Return this process's share of its cores, rounded down. `host_ranks` includes this process."""
    affinity = get_cpu_affinity()
    return len(affinity) // sum(bool(affinity & limits.affinity) for limits in host_ranks)


def count_usable_cores(host_ranks: Sequence[CpuLimits]) -> int:
    """Return the default thread count. Each CPU quota is divided among the `host_ranks` in its cgroup."""
    quota_shares = [
        math.ceil(quota / sum(cgroup in limits.quotas for limits in host_ranks))
        for cgroup, quota in read_cpu_quotas().items()
    ]
    return max(1, min([count_exclusive_cores(host_ranks), *quota_shares]))
