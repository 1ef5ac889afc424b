import csv
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

import covey
from covey.export.dendrogram import truncate_tree
from covey.export.trees import format_newick


def read_newick(text):
    """Return the leaves' names, and the length of the path between each pair."""
    names = []
    depths = []
    path_lengths = {}
    groups = [[]]
    for token in re.findall(r"'(?:[^']|'')*'|:[^(),;]+|[(),;]|[^(),:;\s]+", text):
        if token == "(":
            groups.append([])
        elif token == ")":
            first, second = groups.pop()
            path_lengths |= {(a, b): depths[a] + depths[b] for a in first for b in second}
            groups[-1].append(first + second)
        elif token.startswith(":"):
            for leaf in groups[-1][-1]:
                depths[leaf] += float(token[1:])
        elif token not in ",;":
            groups[-1].append([len(names)])
            names.append(token[1:-1].replace("''", "'") if token[0] == "'" else token.replace("_", " "))
            depths.append(0.0)
    paths = np.zeros((len(names), len(names)))
    for (a, b), length in path_lengths.items():
        paths[a, b] = paths[b, a] = length
    return names, paths


def build_chain_linkage(leaf_count):
    rows = np.arange(leaf_count - 1.0)
    return np.column_stack([rows + 1, np.where(rows, leaf_count + rows - 1, 0), rows / leaf_count, rows + 2])


@pytest.mark.parametrize("name", ["tree", "above"])
def test_linkage_and_newick_hold_the_same_tree(collection, tmp_path, name):
    run = covey.load_run(collection, name)
    covey.export(collection, name, tmp_path / "t.npy")
    linkage = np.load(tmp_path / "t.npy")
    assert hierarchy.is_valid_linkage(linkage)
    assert_array_equal(linkage, run.linkage)
    with open(tmp_path / "t.npy.leaves.csv", newline="") as file:
        leaves = {row["docno"].removeprefix("'"): int(row["leaf"]) for row in csv.DictReader(file)}
    assert list(leaves.values()) == run.leaves.tolist()
    covey.export(collection, name, tmp_path / "t.nwk")
    names, paths = read_newick((tmp_path / "t.nwk").read_text())
    order = [leaves[name] if run.method == "hac" else int(name.removeprefix("cluster-")) for name in names]
    assert sorted(order) == list(range(len(linkage) + 1))
    assert_allclose(paths / 2, squareform(hierarchy.cophenet(linkage))[np.ix_(order, order)], atol=1e-7)


def test_deep_tree_needs_no_recursion():
    leaf_count = 100_001
    text = format_newick(build_chain_linkage(leaf_count), [f"d{leaf}" for leaf in range(leaf_count)])
    assert text.count("(") == text.count(")") == leaf_count - 1 and text.endswith(");\n")
    truncated = truncate_tree(build_chain_linkage(leaf_count), np.ones(leaf_count, int), 30, None)
    assert sorted(np.bincount(truncated.branch_of_leaf)) == [1] * 29 + [leaf_count - 29]
    assert format_newick(build_chain_linkage(1), ["only"]) == "only;\n"


@pytest.mark.parametrize("seed", range(10))
def test_truncated_tree_matches_scipy_fcluster(seed):
    linkage = hierarchy.linkage(np.random.default_rng(seed).random((80, 3)), "average")
    sizes = np.ones(80, int)
    truncated = truncate_tree(linkage, sizes, 7, 1)
    assert adjusted_rand_score(truncated.branch_of_leaf, hierarchy.fcluster(linkage, 7, "maxclust")) == 1
    assert_array_equal([height for _, _, height in truncated.merges], linkage[-6:, 2])
    # With side branches left out, the drawn branches still meet at the heights of the whole tree.
    truncated = truncate_tree(linkage, sizes, 7, 5)
    cophenetic_distances = squareform(hierarchy.cophenet(linkage))
    members = [
        np.flatnonzero(truncated.branch_of_leaf == branch) for branch in range(len(truncated.merges) + 1)
    ]
    assert min(map(len, members)) >= 5
    for first, second, height in truncated.merges:
        assert (cophenetic_distances[np.ix_(members[first], members[second])] == height).all()
        members.append(np.concatenate([members[first], members[second]]))


@pytest.mark.parametrize("name", ["tree", "above"])
def test_dendrogram_labels_show_top_terms(collection, tmp_path, name):
    covey.export(collection, name, tmp_path / "t.svg", branches=4)
    texts = [item.text for item in ElementTree.parse(tmp_path / "t.svg").iterfind(".//{*}text")]
    labels = [text for text in texts if re.fullmatch(r"topic\dword.*\(\d+\)", text)]
    assert sorted(label[:6] for label in labels) == ["topic0", "topic1", "topic2", "topic3"]
    covey.export(collection, name, tmp_path / "t.png", min_size=1000)
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
