"""A barrier for ranks that have no work while others do."""

import time
from typing import Any

_POLL_INTERVAL_SECONDS = 0.02


def sleep_until_barrier(mpi_comm: Any) -> None:
    """Return when every rank of `mpi_comm` has called this.

    MPI's blocking barrier busy-waits, which would take cores from the ranks that still work.
    """
    request = mpi_comm.Ibarrier()
    while not request.Test():
        time.sleep(_POLL_INTERVAL_SECONDS)
