"""Work that the ranks divide, and the record of each rank's share."""

import sys
from pathlib import Path

from helpers import run_mpi

COMPUTE_SCRIPT = """
import pathlib, sys, threading, time
from mpi4py import MPI
from covey.runtime.communicator import Communicator

def compute_then_notify():
    while time.thread_time() < 0.2:
        pass
    marker_path.touch()

marker_path = pathlib.Path(sys.argv[1])
comm = Communicator(MPI.COMM_WORLD)
comm.allgather(None)
if comm.rank == 0:
    threading.Thread(target=compute_then_notify).start()
while comm.rank and not marker_path.exists():
    time.sleep(0.01)
comm.allgather(None)  # Rank 0 waits here until its other thread has finished.
assert comm.gather_statistics()[0]["compute"] >= 0.2
"""


def test_sums_and_cosines_match_dense_arithmetic():
    run_mpi(3, sys.executable, "-m", "mpi4py", Path(__file__).with_name("distributed_sums.py"))


def test_compute_includes_threads_that_work_during_a_message(tmp_path):
    run_mpi(2, sys.executable, "-m", "mpi4py", "-c", COMPUTE_SCRIPT, tmp_path / "marker")
