"""Starting or joining an MPI job, and ending all of it with one message when any rank fails."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import click
lazy import mpi4py

from covey.cli.allocator import configure_allocator
from covey.cli.launchers import Launch, detect_launch
from covey.errors import CoveyError, describe_error
from covey.runtime import console
from covey.runtime.idle_ranks import sleep_until_barrier
lazy from covey.runtime.atomic_files import list_staging_directories, remove_stale_files

# The directory in which --ranks spools standard input, and a rank records that it has printed an error.
_JOB_DIRECTORY_VARIABLE = "COVEY_JOB"
ERROR_WAIT_SECONDS = 0.5  # How long a failed rank waits to learn that a lower rank also failed.
STARTUP_ERROR_WAIT_SECONDS = 2
ABORT_TIMEOUT_SECONDS = 5  # How long it then waits for the lower rank to abort the job.
CLEANUP_TIMEOUT_SECONDS = 3
_HOST_PARAMETERS = {"collection", "threads", "memory"}  # These may differ between the ranks of a job.

# By default, an interrupted Open MPI launcher lets the ranks run for a second, in which they could publish.
_OPEN_MPI_VARIABLES = {f"{prefix}_MCA_odls_base_sigkill_timeout": "0" for prefix in ("OMPI", "PRTE")}

_PR_SET_PDEATHSIG = 1  # From linux/prctl.h.


def run_on_ranks(rank_count: int | None, function: Callable[[Any], None]) -> None:
    """Call `function` with the job's communicator on every rank, or with None outside an MPI job."""
    configure_allocator()
    if launch := detect_launch(rank_count):
        _join_job(rank_count, launch, function)
    elif rank_count and rank_count > 1:
        _start_job(rank_count)
    else:
        function(None)


def run_once_per_job(arguments: object, function: Callable[[], None]) -> None:
    """Call `function`, which uses one process, on only the lowest of the ranks with equal `arguments`."""

    def run_if_lowest(comm: Any) -> None:
        if comm is None or comm.allgather(arguments).index(arguments) == comm.rank:
            function()

    run_on_ranks(None, run_if_lowest)


def check_arguments_match(comm: Any, arguments: dict[str, Any]) -> None:
    """Raise `CoveyError` on every rank unless all have the same `arguments`, apart from per-host ones."""
    if comm is None:
        return
    rank_arguments = comm.allgather({name: arguments[name] for name in arguments.keys() - _HOST_PARAMETERS})
    for rank, other_arguments in enumerate(rank_arguments):
        if other_arguments != rank_arguments[0]:
            raise CoveyError(
                f"Ranks 0 and {rank} have different arguments, but the tasks of a launcher run one command "
                "together. Pass the same arguments to all, or start each command as a job of one task."
            )


def _load_mpi() -> Any:
    mpi4py.rc(initialize=False, finalize=True)
    try:
        from mpi4py import MPI
    except ImportError, RuntimeError:
        raise CoveyError(
            "Found no MPI library. Load your site's MPI module, or install one with 'pip install mpich'."
        ) from None
    return MPI


def _join_job(rank_count: int | None, launch: Launch, function: Callable[[Any], None]) -> None:
    size, rank, is_size_exact = launch
    # No rank multiplies dense matrices, and BLAS's idle threads would spin on the other ranks' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if rank:
        console.is_silent = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    elif _JOB_DIRECTORY_VARIABLE in os.environ and "-" in sys.argv:
        os.dup2(os.open(Path(os.environ[_JOB_DIRECTORY_VARIABLE], "stdin"), os.O_RDONLY), sys.stdin.fileno())
    try:
        MPI = _load_mpi()
        # Under Open MPI's launcher, MPICH aborts as it starts. Other mismatches start single-rank jobs.
        if "OMPI_COMM_WORLD_SIZE" not in os.environ or MPI.get_vendor()[0] == "Open MPI":
            MPI.Init_thread()
        if MPI.Is_initialized() and not is_size_exact:
            size = max(size, MPI.COMM_WORLD.size)
        if not MPI.Is_initialized() or MPI.COMM_WORLD.size != size:
            hint = (
                "Pass --mpi=pmi2 or --mpi=pmix to srun"
                if "SLURM_STEP_NUM_TASKS" in os.environ
                else "Use that MPI's mpiexec"
            )
            raise CoveyError(
                f"The launcher started {size} separate jobs, as it does not belong to {MPI.get_vendor()[0]}, "
                f"which covey loaded. {hint}, or set MPI4PY_LIBMPI to the launcher's library."
            )
    except CoveyError:
        if rank:
            # Let rank 0 print the error: a launcher may kill it as soon as another rank exits.
            time.sleep(STARTUP_ERROR_WAIT_SECONDS)
            sys.exit(1)
        _mark_reported()
        raise
    error_comm = MPI.COMM_WORLD.Dup()
    try:
        if rank_count not in (None, size):
            raise CoveyError(f"--ranks is {rank_count}, but the launcher started {size}. Omit --ranks.")
        function(MPI.COMM_WORLD)
        sys.stdout.flush()
        sleep_until_barrier(MPI.COMM_WORLD)
    except BaseException as error:
        _abort_job(error_comm, error)


def _abort_job(error_comm: Any, error: BaseException) -> NoReturn:
    """Abort the job. If several ranks fail together, only the lowest prints its error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pending_sends = [
        error_comm.Isend(b"", higher_rank) for higher_rank in range(error_comm.rank + 1, error_comm.size)
    ]
    deadline = time.monotonic() + ERROR_WAIT_SECONDS
    lower_rank_failed = False
    while time.monotonic() < deadline:
        lower_rank_failed |= error_comm.Iprobe()
        pending_sends = [request for request in pending_sends if not request.Test()]
        time.sleep(0.01)
    if lower_rank_failed:
        time.sleep(ABORT_TIMEOUT_SECONDS)
    location = f"rank {error_comm.rank} on {os.uname().nodename}: " if error_comm.rank else ""
    message = describe_error(error) or "".join(traceback.format_exception(error))
    print(console.sanitize_text(f"covey: {location}{message}"), file=sys.stderr, flush=True)
    _mark_reported()
    time.sleep(0.1)  # The launcher discards output that it has not yet forwarded.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    # Under srun, MPICH ends the other ranks only if the whole world aborts.
    _load_mpi().COMM_WORLD.Abort(1)
    os._exit(1)


def _mark_reported() -> None:
    with suppress(KeyError, OSError):
        Path(os.environ[_JOB_DIRECTORY_VARIABLE], "reported").touch()


def _start_job(rank_count: int) -> NoReturn:
    """Run this same command under the mpiexec of the MPI library that mpi4py loads."""
    search_directories = [] if "MPI4PY_LIBMPI" in os.environ else [str(Path(sys.executable).parent)]
    launcher = shutil.which("mpiexec", path=os.pathsep.join([*search_directories, *os.get_exec_path()]))
    if launcher is None:
        raise CoveyError(
            f"Found {_load_mpi().get_vendor()[0]} but no mpiexec. Add its bin directory to PATH."
        )
    is_open_mpi = b"open-mpi" in subprocess.run([launcher, "--version"], capture_output=True).stdout
    flags = ["--quiet", "--oversubscribe", "--bind-to", "none"] if is_open_mpi else []
    with tempfile.TemporaryDirectory(prefix="covey-job-") as job_directory:
        if "-" in sys.argv:
            # MPICH's launcher fails if a pipe fills faster than rank 0 reads it.
            with Path(job_directory, "stdin").open("wb") as spool:
                shutil.copyfileobj(sys.stdin.buffer, spool)
        job = subprocess.Popen(
            [launcher, *flags, "-n", str(rank_count), sys.executable, "-P", "-m", "covey", *sys.argv[1:]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # Launchers write a long report there when a rank dies.
            env=_OPEN_MPI_VARIABLES
            | os.environ
            | {_JOB_DIRECTORY_VARIABLE: job_directory}
            | ({"TTY_COMPATIBLE": "1"} if sys.stderr.isatty() else {}),
            start_new_session=True,
            preexec_fn=_set_parent_death_signal,
        )
        try:
            output, _ = job.communicate()
        except BaseException:
            job.terminate()
            job.communicate()
            _remove_partial_output()
            raise
        if job.returncode == 0:
            sys.stdout.buffer.write(output)
            sys.exit(0)
        _remove_partial_output()
        if not Path(job_directory, "reported").exists():
            raise CoveyError(
                f"A rank was killed or could not start (mpiexec returned {job.returncode}). "
                "If memory ran out, try again with fewer ranks or a lower --memory."
            )
    sys.exit(1)


def _remove_partial_output() -> None:
    """Remove the temporary files of the current command's ranks, which were killed before cleanup."""
    parameters = click.get_current_context().params
    collection_path = Path(parameters.get("output") or parameters["collection"]).resolve()
    # A staging directory is named .TARGET.OWNER.covey-partial.
    targets = [collection_path] + [
        path.with_name(path.name[1:].rsplit(".", 2)[0])
        for pattern in (".*.covey-partial", "*/.*.covey-partial")
        for path in collection_path.glob(pattern)
    ]
    # A directory is removed only after its owner has exited, and mpiexec can return before its ranks do.
    deadline = time.monotonic() + CLEANUP_TIMEOUT_SECONDS
    while any(map(list_staging_directories, targets)) and time.monotonic() < deadline:
        time.sleep(0.05)
        for target in targets:
            remove_stale_files(target)


def _set_parent_death_signal() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
