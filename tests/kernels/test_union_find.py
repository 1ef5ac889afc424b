import numba
import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from covey.kernels.union_find import find_root


@numba.njit
def compute_roots(node_count, edges):
    parents = np.arange(node_count)
    for source, target in edges:
        source_root = find_root(parents, source)
        parents[source_root] = find_root(parents, target)
    return np.array([find_root(parents, node) for node in range(node_count)])


@pytest.mark.parametrize("edge_count", [0, 10, 40, 200])
def test_roots_match_connected_components(edge_count):
    edges = np.random.default_rng(edge_count).integers(50, size=(edge_count, 2))
    _, labels = connected_components(coo_array((np.ones(edge_count), edges.T), (50, 50)), directed=False)
    roots = compute_roots(50, edges)
    np.testing.assert_array_equal(roots[:, None] == roots, labels[:, None] == labels)
