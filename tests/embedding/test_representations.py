import numpy as np
import pytest
from helpers import normalize_rows, run_covey
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import load_npz

import covey
from covey.describe.descriptions import describe_clusters

DENSE_REPRESENTATIONS = ["embeddings", "hybrid"]


@pytest.fixture
def embedded(path, model):
    covey.add_embeddings(path, model=model)
    return path


def compute_cosines(rows, labels, queries):
    """Return the cosine of each of `queries` with each centroid of the unit `rows`."""
    sums = np.array([rows[labels == label].sum(axis=0) for label in range(labels.max() + 1)])
    return normalize_rows(queries) @ normalize_rows(sums).T


def test_default_is_hybrid_only_with_embeddings(path, model):
    assert covey.cluster(path, k=4).representation == "terms"
    with pytest.raises(covey.InputError, match="has no embeddings.*covey embed"):
        covey.cluster(path, k=4, representation="hybrid")
    covey.add_embeddings(path, model=model)
    assert covey.load_run(path, covey.cluster(path, k=4).name).representation == "hybrid"
    assert covey.find_duplicates(path).representation == "hybrid"
    with pytest.raises(covey.InputError, match="cannot use 121 documents"):
        covey.cluster(path, k=4, weighted_over=121)
    covey.cluster(path, k=2, representation="embeddings", name="parent")
    assert covey.cluster(path, k=2, within="parent:0").representation == "embeddings"


@pytest.mark.parametrize("representation", DENSE_REPRESENTATIONS)
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("buckshot", {"k": 4}),
        ("buckshot", {"k": [2, 4], "deduplicate": True}),
        ("bisecting", {"k": 4}),
        ("hac", {"k": 4}),
        ("single-pass", {"threshold": 0.4}),
    ],
)
def test_methods_use_the_exported_vectors(embedded, tmp_path, representation, method, options):
    run = covey.cluster(embedded, method, representation=representation, threads=1, **options)
    other_run = covey.cluster(embedded, method, representation=representation, threads=3, **options)
    assert_array_equal(run.level_labels, other_run.level_labels)
    assert run.labels[-1] == -1
    covey.export(embedded, run.name, output=tmp_path / "vectors.npz")
    rows, labels = load_npz(tmp_path / "vectors.npz").toarray()[:-1], run.labels[:-1]
    assert_allclose(run.cosines[:-1], compute_cosines(rows, labels, rows)[np.arange(119), labels], atol=1e-5)
    result = covey.evaluate(embedded, run)
    assert result["space"]["representation"] == representation
    assert not any(metrics["rescored"] for metrics in result["runs"].values())
    assert result["runs"][run.name]["internal_cosine"] == pytest.approx(run.tightness, abs=1e-5)


@pytest.mark.parametrize("representation", DENSE_REPRESENTATIONS)
def test_descriptions_have_the_runs_tightness_and_the_words_of_a_term_run(embedded, representation):
    collection = covey.Collection(embedded)
    run = covey.cluster(collection, k=4, representation=representation)
    descriptions = describe_clusters(collection, run)
    assert_allclose(
        descriptions.tightness, np.bincount(run.labels[:-1], run.cosines[:-1]) / run.sizes, atol=1e-5
    )
    rows = collection.vectors().toarray()[:-1]
    for cluster in range(4):
        is_member = run.labels[:-1] == cluster
        assert descriptions.terms[cluster, 0] == (rows[is_member].mean(0) - rows[~is_member].mean(0)).argmax()


def test_assign_and_update_match_nearest_embedding_centroid(
    embedded, documents, new_documents, compute_embeddings
):
    run = covey.cluster(embedded, k=7, representation="embeddings")
    rows = normalize_rows(compute_embeddings(documents[:-1]))
    expected = compute_cosines(rows, run.labels[:-1], compute_embeddings(new_documents))
    _, labels, cosines = zip(*covey.assign(embedded, run, iter(new_documents)), strict=True)
    assert_array_equal(labels, expected.argmax(axis=1))
    assert_allclose(cosines, expected.max(axis=1), atol=1e-5)
    covey.ingest(new_documents, embedded, append=True)
    covey.add_embeddings(embedded)
    assert_array_equal(covey.update(embedded, run).labels[120:], labels)


def test_hybrid_assign_asks_for_imported_vectors_and_agrees_with_update(
    path, documents, new_documents, compute_embeddings
):
    covey.add_embeddings(path, compute_embeddings(documents))
    run = covey.cluster(path, k=4)
    with pytest.raises(covey.InputError, match="Pass their vectors with embeddings"):
        covey.assign(path, run, new_documents)
    new_rows = compute_embeddings(new_documents)
    with pytest.raises(covey.InputError, match="has 3 dimensions"):
        covey.assign(path, run, new_documents, embeddings=new_rows[:, :3])
    labels = [item.cluster for item in covey.assign(path, run, new_documents, embeddings=new_rows)]
    assert labels == run.labels[:20].tolist()  # Both lists cycle through the same four topics.
    covey.ingest(new_documents, path, append=True)
    for call in (lambda: covey.update(path, run), lambda: covey.cluster(path, k=4)):
        with pytest.raises(covey.InputError, match="20 appended documents have no embeddings"):
            call()
    assert covey.evaluate(path, run)["runs"][run.name]["internal_cosine"] == pytest.approx(
        run.tightness, abs=1e-5
    )
    covey.add_embeddings(path, new_rows)
    assert covey.update(path, run).labels[120:].tolist() == labels


@pytest.mark.parametrize("representation", DENSE_REPRESENTATIONS)
def test_run_is_refused_while_its_embeddings_are_replaced(embedded, model, representation):
    run = covey.cluster(embedded, "hac", k=4, representation=representation)
    covey.add_embeddings(embedded, np.ones((120, 12)), force=True)
    for command in (covey.show, covey.evaluate, covey.hierarchy):
        with pytest.raises(covey.InputError, match="embeddings were replaced"):
            command(embedded, run.name)
    covey.add_embeddings(embedded, model=model, force=True)
    for derived_run in (
        covey.cut(embedded, run, 3),
        covey.hierarchy(embedded, run),
        covey.merge_clusters(embedded, run, [0, 1]),
    ):
        assert derived_run.vector_spec == run.vector_spec


def test_runs_of_different_representations_are_scored_on_terms(embedded):
    runs = [covey.cluster(embedded, k=4, representation=name) for name in ("terms", "hybrid")]
    result = covey.evaluate(embedded, runs, baseline="none")
    assert result["space"]["representation"] == "terms"
    assert [metrics["rescored"] for metrics in result["runs"].values()] == [False, True]


def test_cluto_export_keeps_signs(embedded, documents, compute_embeddings, tmp_path):
    run = covey.cluster(embedded, k=4, representation="embeddings")
    covey.export(embedded, run.name, output=tmp_path / "vectors.mat")
    header, *lines = (tmp_path / "vectors.mat").read_text().splitlines()
    assert header == f"120 12 {119 * 12}"
    rows = [list(map(float, line.split()[1::2])) for line in lines[:119]]
    assert_allclose(rows, normalize_rows(compute_embeddings(documents[:-1])), atol=1e-5)


@pytest.mark.parametrize("representation", DENSE_REPRESENTATIONS)
def test_ranks_give_the_same_labels(embedded, representation):
    expected = covey.cluster(embedded, k=6, representation=representation)
    run_covey(
        "cluster",
        "buckshot",
        embedded,
        "-k",
        6,
        "--representation",
        representation,
        "--ranks",
        2,
        "--name",
        "ranks",
    )
    assert_array_equal(covey.load_run(embedded, "ranks").labels, expected.labels)


def test_imported_run_records_its_representation(embedded):
    run = covey.import_run(embedded, [*np.arange(119) % 4, 4], representation="embeddings")
    assert (run.representation, run.k, run.labels[-1]) == ("embeddings", 4, -1)


def test_report_embeds_with_its_model(documents, model, tmp_path):
    covey.write_report(documents, tmp_path / "report.html", model=model, k=4, keep=tmp_path / "kept")
    assert covey.load_run(tmp_path / "kept", "report").representation == "hybrid"
