"""Run on each rank: cluster sums and cosines against dense arithmetic, by both ways of dividing them."""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI
from numpy.testing import assert_allclose
from scipy import sparse

from covey.cluster import member_exchange
from covey.cluster.centroids import compute_cluster_cosines
from covey.cluster.cluster_sums import ClusterSums
from covey.index.vectors import MatrixVectors
from covey.runtime.context import ExecutionContext

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import normalize_rows

context = ExecutionContext(2, MPI.COMM_WORLD)
member_exchange._ENTRIES_PER_BLOCK = 20
exchange_count = 0
for seed in range(24):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(1, 14))
    # Few terms and small counts give duplicates and empty rows. Some clusters, and some ranks, have no row.
    counts = rng.poisson(0.4, (int(rng.choice([2, 60])), 6)).astype(float)
    labels = rng.integers(-2, k, len(counts))
    labels[0] = k - 1
    unit_rows = normalize_rows(counts)
    expected_sums = np.array([unit_rows[labels == label].sum(axis=0) for label in range(k)])
    expected_cosines = (unit_rows * normalize_rows(expected_sums)[np.maximum(labels, 0)]).sum(axis=1) * (
        labels >= 0
    )
    vectors = MatrixVectors(sparse.csr_array(counts))
    entry_counts = member_exchange.count_cluster_entries(vectors, labels, k, context)
    assert entry_counts.tolist() == [np.count_nonzero(counts[labels == label]) for label in range(k)]
    for max_entry_count in (0, 1000):
        member_exchange._MAX_ENTRIES_PER_PARTIAL_SUM = max_entry_count
        exchange_count += member_exchange.should_exchange_members(vectors, entry_counts, context)
        sums = ClusterSums.from_vectors(vectors, labels, k, context)
        assert_allclose(sums.allgather().to_csr(6).toarray(), expected_sums, atol=1e-5)
        for known_sums in (None, sums):
            cosines = compute_cluster_cosines(vectors, labels, context, known_sums)
            assert_allclose(cosines, expected_cosines, atol=1e-5)
assert 8 <= exchange_count < 24
