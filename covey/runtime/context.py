"""The resources of one job: its ranks, each rank's threads, and each rank's memory limit."""

import os
from typing import Any

from covey.options import parse_size
from covey.runtime.communicator import Communicator
from covey.runtime.resource_limits import (
    count_exclusive_cores,
    count_usable_cores,
    get_cpu_limits,
    get_memory_limit,
)
from covey.runtime.thread_pool import ThreadPool

_MIN_MEMORY_BUDGET = 64 << 20


class ExecutionContext:
    """A thread pool, a communicator and a memory limit. With several ranks, construction is collective.

    Parameters
    ----------
    threads : int, default=None
        Threads of this rank. By default, its share of the host's usable cores.
    comm : mpi4py.MPI.Intracomm, default=None
        The ranks of the job. By default, this process alone.
    memory : int or str, default=None
        Bytes that each rank may allocate, or a size such as "4G". By default, half of the host's memory,
        divided among the ranks on that host.
    """

    def __init__(self, threads: int | None = None, comm: Any = None, memory: int | str | None = None) -> None:
        self.comm = Communicator(comm)
        host = os.uname().nodename
        host_ranks = [
            limits for name, limits in self.comm.allgather((host, get_cpu_limits())) if name == host
        ]
        self.pool = ThreadPool(count_usable_cores(host_ranks) if threads is None else threads)
        self.comm.is_oversubscribed = any(self.comm.allgather(count_exclusive_cores(host_ranks) == 0))
        limit = get_memory_limit() // 2 // len(host_ranks) if memory is None else parse_size(memory)
        self.memory_limit: int = min(self.comm.allgather(limit))
        # The limit on which results may depend, such as a sample's size. It does not vary with the ranks.
        budget = get_memory_limit() // 2 if memory is None else limit
        self.memory_budget: int = max(_MIN_MEMORY_BUDGET, min(self.comm.allgather(budget)))
