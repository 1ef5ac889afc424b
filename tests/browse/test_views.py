import csv
import io
from itertools import combinations
from urllib.parse import parse_qsl, urlencode

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import to_tree
from werkzeug.datastructures import MultiDict

import covey
from covey.browse import views
from covey.browse.treemap import compute_treemap
from covey.browse.view_spec import ViewSpec


def test_gather_matches_clustering_with_within(collection):
    view = covey.ScatterGather(collection).run("flat")
    gathered = view.gather([3, 1], k=5)
    assert_array_equal(gathered.run.labels >= 0, np.isin(view.run.labels, [1, 3]))
    within = covey.cluster(collection, "buckshot", k=5, within="flat:1,3", save=False)
    assert_array_equal(gathered.run.labels, within.labels)
    assert [card["size"] for card in gathered.clusters()] == within.sizes.tolist()


def test_view_is_reproducible_after_append(collection):
    view = covey.ScatterGather(collection).run("flat").gather([0, 1]).gather([2, 3, 4], k=3)
    covey.ingest(
        [{"id": f"new{position}", "text": "topic0word1 topic1word2"} for position in range(99)],
        collection.path,
        append=True,
    )
    assert covey.ScatterGather(collection.path, threads=1).get_view(view.spec).csv() == view.csv()


def test_replaced_run_invalidates_cache(collection):
    session = covey.ScatterGather(collection)
    assert session.run("flat").run.k == 4
    covey.cluster(collection, "buckshot", k=3, preset="fast", name="flat", force=True)
    assert session.run("flat").run.k == 3


def test_search_clusters_all_hits_and_limits_k(collection):
    view = covey.ScatterGather(collection).search("topic2word3", k=100)
    hits = covey.search(collection, "topic2word3", top=500).hits()
    assert {collection.docnos[position] for position in view.positions()} == {hit["docno"] for hit in hits}
    assert view.run.k <= len(hits) < 100


def test_a_selection_is_saved_and_written_as_csv(collection):
    view = covey.ScatterGather(collection).scatter(k=6)
    view.save("saved", clusters=[4, 1])
    saved = covey.load_run(collection, "saved")
    assert_array_equal(saved.labels, np.select([view.run.labels == 1, view.run.labels == 4], [0, 1], -2))
    rows = list(csv.DictReader(io.StringIO(view.csv([1, 4]))))
    assert len(rows) == saved.sizes.sum()
    assert np.mean([float(row["cosine"]) for row in rows]) == pytest.approx(saved.tightness, abs=1e-5)
    assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(view.csv())) for cell in row)


@pytest.mark.parametrize("linkage", ["average", "single", "cohesion"])
def test_branches_match_scipy_subtrees(collection, linkage):
    run = covey.cluster(collection, "hac", k=2, linkage=linkage)
    session = covey.ScatterGather(collection)
    vectors = collection.vectors().toarray()
    nodes = to_tree(run.linkage, rd=True)[1]
    node = len(nodes) - 1
    ancestors = []
    while not nodes[node].is_leaf():
        view = session.branches(run.name, node, k=3)
        branches = view.subtree.list_leaves()
        assert 2 <= len(branches) <= 3
        assert_array_equal(view.run.labels >= 0, np.isin(run.leaves, nodes[node].pre_order()))
        for label, branch in enumerate(branches):
            members = np.isin(run.leaves, nodes[branch.node].pre_order())
            assert_array_equal(view.run.labels == label, members)
            total = vectors[members].sum(axis=0)
            assert_allclose(
                view.run.cosines[members], vectors[members] @ total / np.linalg.norm(total), atol=1e-5
            )
        assert session.get_tree(run.name).find_ancestors(node, 3) == ancestors
        ancestors.append(node)
        node = branches[0].node


def test_hierarchy_leaves_are_clusters(collection):
    covey.hierarchy(collection, "flat", name="above")
    session = covey.ScatterGather(collection)
    assert sorted(session.branches("above").run.sizes) == sorted(session.run("flat").run.sizes)


def test_neighbours_are_the_nearest_by_cosine(collection):
    session = covey.ScatterGather(collection)
    vectors = collection.vectors().toarray()
    cosines = vectors @ vectors[7]
    assert [position for position, _ in session.neighbours(7)] == np.argsort(-cosines)[1:11].tolist()
    assert session.neighbours(collection.position("empty")) == []


@pytest.mark.parametrize("seed", range(10))
def test_treemap_areas_are_proportional_and_disjoint(seed):
    rng = np.random.default_rng(seed)
    sizes = np.sort(np.minimum(rng.zipf(1.3, 1 + 8 * seed), 10**6))[::-1]
    rectangles = np.array(compute_treemap(sizes.tolist(), rng.uniform(0.5, 4)))
    assert_allclose(rectangles[:, 2] * rectangles[:, 3] / 100**2, sizes / sizes.sum())
    assert rectangles.min() >= 0 and (rectangles[:, :2] + rectangles[:, 2:]).max() < 100 + 1e-4
    for first, second in combinations(rectangles, 2):
        overlap = np.minimum(first[:2] + first[2:], second[:2] + second[2:]) - np.maximum(
            first[:2], second[:2]
        )
        assert overlap.min() < 1e-6


@pytest.mark.parametrize("seed", range(10))
def test_spec_survives_its_url(seed):
    rng = np.random.default_rng(seed)
    clusters = np.flatnonzero(rng.random(40) < 0.7)
    spec = ViewSpec(run="a", level=1, parent=0, where=('place=a:b,"油"', "date>1987")).append_step(
        clusters, 5
    )
    spec = spec.replace_fields(where=("size=3",)).append_step([1], 2)
    query = urlencode(spec.url_parameters, doseq=True)
    assert ViewSpec.from_url_parameters(MultiDict(parse_qsl(query))) == spec


def test_gather_keeps_the_filter_and_the_ignored_terms(collection):
    covey.cluster(collection, "buckshot", k=4, ignore_terms="topic0word1,topic1word1", name="cleaned")
    view = covey.ScatterGather(collection).run("cleaned").filter("place=usa").gather(range(3), k=5)
    expected = covey.cluster(
        collection, "buckshot", k=5, within="cleaned:0,1,2", where="place=usa", save=False
    )
    assert_array_equal(view.run.labels, expected.labels)
    assert not {"topic0word1", "topic1word1"} & {word for card in view.clusters() for word in card["words"]}
    assert view.save().ignored_terms == expected.ignored_terms != ()


def test_filtered_query_ranks_only_matching_documents(collection, monkeypatch):
    monkeypatch.setattr(views, "MAX_QUERY_RESULTS", 10)
    view = covey.ScatterGather(collection).search("topic2word1", k=2).filter("place=japan")
    hits = covey.search(collection, "topic2word1", top=10, where="place=japan").hits()
    assert {collection.docnos[position] for position in view.positions()} == {hit["docno"] for hit in hits}


def test_saved_filtered_view_has_its_names_and_new_cosines(collection):
    covey.rename_cluster(collection, "flat", 3, "Oil")
    run = covey.ScatterGather(collection).run("flat").filter("place=usa").save("usa", [1, 3])
    assert covey.load_run(collection, "usa").custom_names == {0: {1: "Oil"}}
    assert not (np.flatnonzero(run.labels >= 0) % 3).any() and not run.cosines[run.labels < 0].any()
    vectors = collection.vectors().toarray()[run.labels == 1]
    total = vectors.sum(axis=0)
    assert_allclose(run.cosines[run.labels == 1], vectors @ total / np.linalg.norm(total), atol=1e-5)


def test_branches_keep_custom_names(collection):
    run = covey.rename_cluster(collection, "flat", 3, "Oil")
    covey.hierarchy(collection, "flat", name="above")
    view = covey.ScatterGather(collection).branches("above")
    (cluster,) = [card["cluster"] for card in view.clusters() if card["name"] == "Oil"]
    assert_array_equal(view.labels == cluster, run.labels == 3)
