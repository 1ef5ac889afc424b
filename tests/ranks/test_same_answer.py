"""Real MPI jobs give the results of one process."""

import pickle
import sys
from pathlib import Path

import pytest
from helpers import run_mpi
from numpy.testing import assert_equal


def run_all_methods(ranks, output_directory):
    output_directory.mkdir()
    run_mpi(ranks, sys.executable, Path(__file__).with_name("every_method.py"), output_directory)
    return [pickle.loads((output_directory / f"{rank}.pickle").read_bytes()) for rank in range(ranks)]


@pytest.fixture(scope="module")
def single_rank_results(tmp_path_factory):
    return run_all_methods(1, tmp_path_factory.mktemp("ranks") / "single")[0]


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_every_rank_matches_single_process_results(ranks, single_rank_results, tmp_path):
    assert len(single_rank_results) > 50
    for rank_results in run_all_methods(ranks, tmp_path / "job"):
        assert rank_results.keys() == single_rank_results.keys()
        for name, expected in single_rank_results.items():
            assert_equal(rank_results[name], expected, err_msg=name)
