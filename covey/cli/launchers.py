"""Detecting from the environment whether a launcher started this process as a rank of an MPI job."""

import os
from contextlib import suppress
from typing import NamedTuple


class Launch(NamedTuple):
    """This process's `rank` in a job of `size` ranks. Unless `is_size_exact`, `size` is a lower bound."""

    size: int
    rank: int
    is_size_exact: bool = True


def detect_launch(requested_ranks: int | None) -> Launch | None:
    """Return the job that this process must join, or None. `requested_ranks` is the value of --ranks."""
    environment = os.environ
    is_interactive = _is_in_interactive_slurm_step()
    # Under `srun --mpi=pmi2 --pty` the shell has Slurm's PMI variables. Hydra also sets MPI_LOCALNRANKS.
    is_pmi_inherited = is_interactive and "MPI_LOCALNRANKS" not in environment
    if "OMPI_COMM_WORLD_SIZE" in environment:
        return _read_launch("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")
    if "PMI_PORT" in environment and "PMI_ID" in environment and not is_pmi_inherited:
        # `mpiexec -pmi-port` exports only the number of ranks on this host.
        return Launch(
            int(environment.get("MPI_LOCALNRANKS", 1)), int(environment["PMI_ID"]), is_size_exact=False
        )
    if "PMI_SIZE" in environment and not is_pmi_inherited:
        return _read_launch("PMI_SIZE", "PMI_RANK")
    # Every descendant of a Slurm task inherits its variables, so an explicit --ranks overrides them alone.
    is_overridden = requested_ranks is not None and "PMIX_RANK" not in environment and not _is_slurm_task()
    return None if is_interactive or is_overridden else _read_launch("SLURM_STEP_NUM_TASKS", "SLURM_PROCID")


def _read_launch(size_variable: str, rank_variable: str) -> Launch | None:
    size, rank = (int(os.environ.get(name, 0)) for name in (size_variable, rank_variable))
    return Launch(size, rank) if size > 1 else None


def _is_slurm_task() -> bool:
    return os.environ.get("SLURM_TASK_PID") == str(os.getpid())


def _is_in_interactive_slurm_step() -> bool:
    """Return whether this process descends from the shell of `srun --pty`, with no srun in between."""
    if "SLURM_PTY_PORT" not in os.environ or _is_slurm_task():
        return False
    # The tasks of an srun started from that shell inherit SLURM_PTY_PORT, but have no terminal.
    with suppress(KeyError, OSError):
        return os.readlink(f"/proc/{os.environ['SLURM_TASK_PID']}/fd/0").startswith("/dev/pts/")
    return True
