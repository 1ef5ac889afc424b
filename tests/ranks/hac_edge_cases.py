"""Run on each rank: every linkage and engine on the edge cases, compared with this process alone."""

import sys
from pathlib import Path
from unittest.mock import patch

from mpi4py import MPI
from numpy.testing import assert_array_equal
from scipy import sparse

import covey
from covey.cluster.hac.matrix_free import average_linkage
from covey.options import LINKAGES

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import EDGE_CASE_KINDS, make_edge_case_rows

SETTINGS = [(linkage, "matrix") for linkage in LINKAGES] + [
    ("average", "matrix-free"),
    ("single", "matrix-free"),
]

comparison_count = 0
# Short lists force refills, and three rows leave some ranks without a column.
with patch.object(average_linkage, "get_list_length", lambda leaf_count: min(leaf_count - 1, 4)):
    for seed, kind in enumerate(EDGE_CASE_KINDS):
        for row_count in (3, 90):
            X = sparse.csr_array(make_edge_case_rows(kind, 90, seed)[:row_count])
            for linkage, engine in SETTINGS:
                expected, actual = (
                    covey.HAC(1, linkage=linkage, engine=engine, threads=1, comm=comm).fit(X)
                    for comm in (None, MPI.COMM_WORLD)
                )
                name = f"{kind} {row_count} {linkage} {engine}"
                assert_array_equal(actual.linkage_matrix_, expected.linkage_matrix_, name)
                assert_array_equal(actual.merge_values_, expected.merge_values_, name)
                comparison_count += 1
if MPI.COMM_WORLD.rank == 0:
    print(comparison_count)
