"""HAC builds the same tree on any number of ranks, with ties, duplicates and empty documents."""

import sys
from pathlib import Path

import pytest
from helpers import EDGE_CASE_KINDS, run_mpi


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_trees_of_edge_cases_match_one_process(ranks):
    process = run_mpi(ranks, sys.executable, "-m", "mpi4py", Path(__file__).with_name("hac_edge_cases.py"))
    assert int(process.stdout) == 14 * len(EDGE_CASE_KINDS)
