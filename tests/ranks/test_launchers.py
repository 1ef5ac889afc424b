"""Which environments make a process a rank of an MPI job."""

import os
import subprocess
import sys

import pytest

from covey.cli.launchers import Launch, detect_launch

SLURM_STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
PTY_STEP = SLURM_STEP | {"SLURM_PTY_PORT": "1"}
PMI = {"PMI_SIZE": "4", "PMI_RANK": "0"}


@pytest.mark.parametrize(
    ("environment", "requested_ranks", "expected"),
    [
        ({}, 2, None),
        (SLURM_STEP, None, Launch(4, 0)),
        (SLURM_STEP, 1, None),
        (SLURM_STEP | {"PMIX_RANK": "0"}, 4, Launch(4, 0)),
        (SLURM_STEP | PMI, 4, Launch(4, 0)),
        (SLURM_STEP | {"PMI_SIZE": "1", "PMI_RANK": "0"}, None, None),
        (PTY_STEP, None, None),
        (PTY_STEP | PMI, None, None),
        (PTY_STEP | {"PMIX_RANK": "0"}, 2, None),
        (PTY_STEP | {"PMI_SIZE": "2", "PMI_RANK": "1", "MPI_LOCALNRANKS": "2"}, 2, Launch(2, 1)),
        (PTY_STEP | {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"}, None, Launch(2, 1)),
        ({"PMI_PORT": "unused", "PMI_ID": "5", "MPI_LOCALNRANKS": "2"}, None, Launch(2, 5, False)),
    ],
)
def test_launch_is_detected_from_environment(monkeypatch, environment, requested_ranks, expected):
    monkeypatch.setattr(os, "environ", environment)
    assert detect_launch(requested_ranks) == expected


def test_process_started_directly_by_srun_is_a_rank(monkeypatch):
    monkeypatch.setattr(os, "environ", PTY_STEP | {"SLURM_TASK_PID": str(os.getpid())})
    assert detect_launch(2) == Launch(4, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("has_terminal", "expected"), [(True, None), (False, Launch(4, 0))])
def test_srun_nested_in_pty_shell_is_a_job(monkeypatch, has_terminal, expected):
    descriptors = os.openpty()
    with subprocess.Popen(["sleep", "60"], stdin=descriptors[1] if has_terminal else subprocess.PIPE) as task:
        monkeypatch.setattr(os, "environ", PTY_STEP | {"SLURM_TASK_PID": str(task.pid)})
        launch = detect_launch(None)
        task.kill()
    for descriptor in descriptors:
        os.close(descriptor)
    assert launch == expected
