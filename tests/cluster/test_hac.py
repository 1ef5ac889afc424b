import numpy as np
import pytest
from helpers import EDGE_CASE_KINDS, is_same_partition, make_edge_case_rows, normalize_rows, sum_by_label
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy

import covey
from covey.cluster import merging
from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.hac.matrix import engine as matrix_engine
from covey.cluster.hac.matrix.tournament_tree import allocate_tournament_tree, set_tournament_key
from covey.cluster.hac.matrix_free import average_linkage, merge_rounds, single_linkage
from covey.index.vectors import MatrixVectors
from covey.kernels import knn
from covey.options import LINKAGES
from covey.runtime.context import ExecutionContext

SCIPY_LINKAGE_ENGINES = [
    ("average", "matrix"),
    ("average", "matrix-free"),
    ("single", "matrix"),
    ("single", "matrix-free"),
    ("complete", "matrix"),
]


def assert_merges_are_greedy(X, linkage, tree, tolerance):
    """Replay `tree` on the full matrix, and assert that each merge is within `tolerance` of the best pair."""
    X = normalize_rows(X)
    similarities = X @ X.T
    sizes = np.ones(len(X))
    node_rows = list(range(len(X)))
    sums = X.copy()
    live = X.any(axis=1)
    for (first, second, _, size), value in zip(tree.linkage_matrix_, tree.merge_values_, strict=True):
        i, j = node_rows[int(first)], node_rows[int(second)]
        node_rows.append(i if live[i] else j)
        if not (live[i] and live[j]):
            assert live.sum() == 1
            continue
        if linkage == "cohesion":
            squared_norms = (sums**2).sum(axis=1)
            merged_norms = np.sqrt(np.maximum(squared_norms[:, None] + squared_norms + 2 * sums @ sums.T, 0))
            similarities = merged_norms - np.sqrt(squared_norms)[:, None] - np.sqrt(squared_norms)
        np.fill_diagonal(similarities, -np.inf)
        best = similarities[np.ix_(live, live)].max()
        margin = tolerance * (abs(best) if linkage == "cathey" else 1)
        assert similarities[i, j] >= best - margin
        assert abs(value - similarities[i, j]) <= margin
        total = sizes[i] * similarities[i] + sizes[j] * similarities[j]
        similarities[i] = similarities[:, i] = {
            "single": np.maximum(similarities[i], similarities[j]),
            "complete": np.minimum(similarities[i], similarities[j]),
            "cathey": total / (sizes[i] * sizes[j]),
        }.get(linkage, total / (sizes[i] + sizes[j]))
        sizes[i] += sizes[j]
        sums[i] += sums[j]
        live[j] = False
        assert size == sizes[i]


@pytest.fixture(params=[2, 24], ids=["short lists", "long lists"])
def list_length(request, monkeypatch):
    """Short lists force the refills and epochs that large inputs need."""
    for engine in (average_linkage, single_linkage):
        monkeypatch.setattr(engine, "get_list_length", lambda leaf_count: min(leaf_count - 1, request.param))


@pytest.mark.parametrize(("linkage", "engine"), SCIPY_LINKAGE_ENGINES)
@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_every_merge_has_maximum_similarity(kind, linkage, engine, list_length):
    X = make_edge_case_rows(kind, 220, 3)
    tree = covey.HAC(linkage=linkage, engine=engine).fit(sparse.csr_array(X))
    assert hierarchy.is_valid_linkage(tree.linkage_matrix_) and hierarchy.is_monotonic(tree.linkage_matrix_)
    assert_merges_are_greedy(X, linkage, tree, 1e-6 if engine == "matrix" and linkage != "average" else 1e-11)


@pytest.mark.parametrize("linkage", ["cathey", "cohesion"])
@pytest.mark.parametrize("kind", [kind for kind in EDGE_CASE_KINDS if kind != "signed"])
def test_cathey_and_cohesion_match_naive_versions(kind, linkage):
    X = make_edge_case_rows(kind, 130, 4)
    tree = covey.HAC(linkage=linkage).fit(X)
    assert_array_equal(tree.linkage_matrix_[:, 2], np.arange(1, 130))
    assert_merges_are_greedy(X, linkage, tree, 2e-5)


@pytest.mark.parametrize("seed", range(40))
def test_merges_of_small_random_inputs_are_greedy(seed, list_length):
    rng = np.random.default_rng(seed)
    X = rng.integers(-(seed % 2), 3, size=(rng.integers(2, 25), 4)) * (rng.random(4) < 0.9)
    X[0, 0] = 1
    for linkage, engine in SCIPY_LINKAGE_ENGINES:
        assert_merges_are_greedy(
            X.astype(float), linkage, covey.HAC(1, linkage=linkage, engine=engine).fit(X), 1e-6
        )


@pytest.mark.parametrize(("linkage", "engine"), SCIPY_LINKAGE_ENGINES[:2] + SCIPY_LINKAGE_ENGINES[3:4])
@pytest.mark.parametrize("kind", ["sparse", "signed"])
def test_tree_matches_scipy(kind, linkage, engine):
    X = make_edge_case_rows(kind, 1500, 5)
    expected = hierarchy.linkage(X, linkage, "cosine")
    tree = covey.HAC(17, linkage=linkage, engine=engine).fit(X)
    assert_allclose(tree.linkage_matrix_, expected, atol=1e-12)
    assert is_same_partition(tree.labels_, hierarchy.fcluster(expected, 17, "maxclust"))


@pytest.mark.parametrize("engine", ["matrix", "matrix-free"])
def test_tree_of_real_text_matches_scipy(data, engine):
    counts = sparse.csr_array(sparse.load_npz(data / "wikipedia-100k-counts.npz"))[:1500].astype(float)
    counts = counts[counts.sum(axis=1) > 0][:, np.unique(counts.indices)]
    # A random weight for each term leaves no ties.
    X = normalize_rows(counts.toarray() * (0.5 + np.random.default_rng(0).random(counts.shape[1])))
    expected = hierarchy.linkage(np.maximum(1 - X @ X.T, 0)[np.triu_indices(len(X), 1)], "average")
    tree = covey.HAC(engine=engine).fit(sparse.csr_array(X)).linkage_matrix_
    assert_allclose(tree[:, 2], expected[:, 2], atol=1e-12)
    assert_allclose(hierarchy.cophenet(tree), hierarchy.cophenet(expected), atol=1e-12)


def test_cathey_linkage_reproduces_figures_2_and_6():
    figure_2 = [
        [0, 9, 8, 7, 8, 10],
        [9, 0, 12, 9, 2, 7],
        [8, 12, 0, 6, 4, 11],
        [7, 9, 6, 0, 10, 2],
        [8, 2, 4, 10, 0, 9],
        [10, 7, 11, 2, 9, 0],
    ]

    def merge_to_k(k):
        matrix = np.zeros((6, 64), np.float32)
        matrix[:, :6] = figure_2
        return matrix_engine.merge_matrix(matrix, np.ones(6), "cathey", k, ExecutionContext(1)), matrix

    merges, matrix = merge_to_k(5)
    assert sorted(merges.pairs[0]) == [1, 2] and merges.values[0] == 12
    # The merged row is stored divided by its scale, 1/1 + 1/1.
    assert_array_equal(2 * matrix[merges.pairs[0, 0], [0, 3, 4, 5]], [17, 15, 6, 18])
    merges, _ = merge_to_k(4)
    assert 5 in merges.pairs[1] and merges.values[1] == 18


@pytest.mark.parametrize("row_count", [1, 2, 5, 16])
def test_tournament_tree_has_largest_key_and_oldest_node_at_root(row_count):
    rng = np.random.default_rng(row_count)
    tree, entries = allocate_tournament_tree(row_count), {}
    for node in rng.permutation(200).tolist():
        row, key = int(rng.integers(row_count)), rng.choice([-np.inf, 0.0, 1.0, np.inf])
        set_tournament_key.py_func(tree.view(np.recarray), row, key, node)
        entries[row] = key, -node, row
        best_key, negated_node, best_row = max(entries.values())
        assert tree[1]["key"] == best_key
        assert best_key == -np.inf or tree[1].tolist() == (best_key, -negated_node, best_row)


def test_matrix_engine_records_neighbour_updates():
    updates = covey.HAC(engine="matrix").fit(make_edge_case_rows("sparse", 200, 0)).neighbour_updates_
    assert len(updates) == 199 and updates.min() == 1 and 1 < updates.mean() < 10


@pytest.mark.parametrize("engine", ["matrix", "matrix-free"])
def test_threads_do_not_change_the_tree(engine):
    X = sparse.csr_array(make_edge_case_rows("near copies", 1500, 0))
    assert_array_equal(
        *(covey.HAC(engine=engine, threads=threads).fit(X).linkage_matrix_ for threads in (1, 3))
    )


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_batched_merges_match_sequential_merges(kind, linkage, monkeypatch):
    for seed, (row_count, max_batch_size) in enumerate([(5, 32), (40, 3), (150, 32), (400, 32)]):
        X = sparse.csr_array(make_edge_case_rows(kind, row_count, seed))
        trees = []
        for batch_size in (1, max_batch_size):
            monkeypatch.setattr(matrix_engine, "get_max_batch_size", lambda rank_count, size=batch_size: size)
            trees.append(covey.HAC(linkage=linkage, engine="matrix").fit(X))
        assert_array_equal(*(tree.linkage_matrix_ for tree in trees))
        assert_array_equal(*(tree.merge_values_ for tree in trees))


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_tree_is_exact_with_small_query_rounds(kind, size, list_length, monkeypatch):
    monkeypatch.setattr(merge_rounds, "_MAX_ROUND_SIZE", size)
    X = make_edge_case_rows(kind, 150, 6)
    assert_merges_are_greedy(X, "average", covey.HAC(engine="matrix-free").fit(X), 1e-11)


def test_matrix_over_memory_limit_is_refused():
    X = make_edge_case_rows("sparse", 1000, 0)
    with pytest.raises(
        covey.InputError, match=r"needs a matrix of 0.00387 GiB.*Raise memory.*average or single"
    ):
        covey.HAC(linkage="complete", memory="1M").fit(X)
    assert covey.HAC(memory="1M").fit(X).engine_ == "matrix-free"
    with pytest.raises(covey.InputError, match="does not support cathey"):
        covey.HAC(linkage="cathey", engine="matrix-free").fit(X)


def test_min_size_gives_k_large_clusters_and_assigns_other_documents():
    X = make_edge_case_rows("sparse", 600, 2)
    tree = covey.HAC(6, min_size=20).fit(X)
    for cut in hierarchy.cut_tree(tree.linkage_matrix_).T[::-1]:
        if len(large := np.flatnonzero(np.bincount(cut) >= 20)) == 6:
            break
    core_labels = np.where(np.isin(cut, large), np.searchsorted(large, cut), -1)
    nearest = (X @ normalize_rows(sum_by_label(normalize_rows(X), core_labels)).T).argmax(axis=1)
    assert (core_labels < 0).any()
    assert is_same_partition(tree.labels_, np.where(core_labels < 0, nearest, core_labels))
    with pytest.raises(covey.InputError, match="Try min_size="):
        covey.HAC(6, min_size=101).fit(X)


def test_greedy_matching_retains_99_percent_of_cohesion(monkeypatch):
    X = normalize_rows(make_edge_case_rows("signed", 600, 1))
    rows = MatrixVectors(X).load_rows(ExecutionContext())
    total_norms = []
    for limit in (600, 10):
        monkeypatch.setattr(merging, "MAX_MATRIX_CLUSTERS", limit)
        labels = merging.merge_by_cohesion(ClusterSums.from_rows(rows, 12, ExecutionContext()), 40)
        assert len(set(labels)) == 40
        total_norms.append(np.linalg.norm(sum_by_label(X, labels), axis=1).sum())
    assert total_norms[1] > 0.99 * total_norms[0]


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_tree_is_exact_with_sampled_thresholds(kind, list_length, monkeypatch):
    monkeypatch.setattr(knn, "TILE_SIZE", 8)  # Thresholds are sampled only for inputs of many tiles.
    X = make_edge_case_rows(kind, 220, 5)
    assert_merges_are_greedy(X, "average", covey.HAC(engine="matrix-free").fit(sparse.csr_array(X)), 1e-11)


def test_single_link_does_not_search_again_for_an_isolated_document(monkeypatch):
    X = np.zeros((101, 13))
    X[:100, :12] = np.random.default_rng(0).random((100, 12))
    X[100, 12] = 1
    searches = []

    def record_search(*arguments, **keywords):
        searches.append(arguments)
        return knn.find_neighbours(*arguments, **keywords)

    monkeypatch.setattr(single_linkage, "find_neighbours", record_search)
    assert_merges_are_greedy(X, "single", covey.HAC(linkage="single", engine="matrix-free").fit(X), 1e-11)
    assert len(searches) == 1
