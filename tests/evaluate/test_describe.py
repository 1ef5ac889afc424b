import json

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import make_topical_documents
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey.cli import covey as command
from covey.describe.descriptions import describe_clusters


def test_descriptions_match_dense_computation(collection):
    run = covey.load_run(collection, "b")
    X = collection.vectors().toarray().astype(float)
    descriptions = describe_clusters(collection, run)
    for cluster in range(run.k):
        inside = X[run.labels == cluster]
        outside = X[(run.labels != cluster) & (run.labels >= 0)]
        cosines = inside @ inside.mean(axis=0) / np.linalg.norm(inside.mean(axis=0))
        actual = [descriptions.tightness[cluster], descriptions.isim[cluster], descriptions.esim[cluster]]
        assert_allclose(
            actual, [cosines.mean(), (inside @ inside.T).mean(), (inside @ outside.T).mean()], atol=1e-6
        )
        expected_scores = inside.mean(axis=0) - outside.mean(axis=0)
        assert_allclose(
            expected_scores[descriptions.terms[cluster]], np.sort(expected_scores)[::-1][:8], atol=1e-6
        )
        central = descriptions.central_positions[cluster][: len(inside)]
        assert (run.labels[central] == cluster).all()
        assert_allclose(run.cosines[central], np.sort(cosines)[::-1][:3], atol=1e-6)


def test_in_memory_vectors_give_the_same_top_terms(collection):
    positions = np.arange(1, len(collection), 2)
    run = covey.cluster(collection, "buckshot", k=3, preset="fast", within=positions, save=False)
    in_memory_descriptions = describe_clusters(collection, run, vectors=collection.vectors()[positions])
    assert_array_equal(in_memory_descriptions.terms, describe_clusters(collection, run).terms)
    with pytest.raises(ValueError, match="vectors has 162 rows, but run covers 81"):
        describe_clusters(collection, run, vectors=collection.vectors())


def test_show_prints_unstemmed_words_without_escape_codes(tmp_path):
    documents = [
        {"id": str(index), "title": "\x1b[2Jwipe\x07 \x9b31m", "text": "studies studies economies"}
        for index in range(3)
    ]
    collection = covey.ingest(documents, tmp_path / "c")
    covey.cluster(collection, "buckshot", k=1, preset="fast", name="r")
    for cluster in ([], ["0"]):
        text = CliRunner().invoke(command, ["show", str(collection.path), "r", *cluster], color=True).stdout
        assert "studies, " in text and "wipe" in text
        assert not set(text) & set("\x1b\x07\x9b")


def test_show_sorts_by_size_and_counts_appended_documents(collection):
    new_documents = [
        document | {"id": f"new{index}"} for index, document in enumerate(make_topical_documents(7, seed=5))
    ]
    before = covey.show(collection, "a")
    covey.ingest(new_documents, collection.path, append=True)
    after = json.loads(CliRunner().invoke(command, ["show", str(collection.path), "a", "--json"]).stdout)
    assert after["clusters"] == before["clusters"]
    sizes = [cluster["size"] for cluster in after["clusters"]]
    assert sizes == sorted(sizes, reverse=True) and sum(sizes) == 161
    assert (
        "161 clustered, 1 empty, 7 not covered"
        in CliRunner().invoke(command, ["show", str(collection.path), "a"]).stdout
    )


def test_show_sorts_cluster_documents_by_cosine(collection):
    run = covey.load_run(collection, "a")
    result = covey.show(collection, "a", 2)
    cosines = [document["cosine"] for document in result["documents"]]
    assert cosines == sorted(run.cosines[run.labels == 2].tolist(), reverse=True)
    assert covey.show(collection, "a", 2, limit=3)["documents"] == result["documents"][:3]
    with pytest.raises(covey.InputError, match="no cluster 6. Pass 0 to 5"):
        covey.show(collection, "a", 6)
