import json

import pytest
from helpers import make_topical_documents, run_covey

import covey

DOCUMENTS = [document | {"shard": index % 3} for index, document in enumerate(make_topical_documents(200))]


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return covey.ingest(DOCUMENTS, tmp_path_factory.mktemp("where") / "c")


@pytest.mark.parametrize("options", [{}, {"k1": 0}, {"model": "clusters"}])
@pytest.mark.parametrize("word_count", [1, 20])
def test_filtered_hits_are_the_best_of_the_matching_documents(collection, options, word_count):
    query = " ".join(DOCUMENTS[1]["text"].split()[:word_count])
    docnos = {document["id"] for document in DOCUMENTS if document["shard"] == 1}
    all_hits = covey.search(collection, query, top=200, **options).hits()
    expected = [(hit["docno"], hit["score"]) for hit in all_hits if hit["docno"] in docnos][:5]
    hits = covey.search(collection, query, top=5, where="shard=1", **options).hits()
    assert expected and [(hit["docno"], hit["score"]) for hit in hits] == expected


def test_command_combines_conditions_with_feedback(collection):
    arguments = "search", collection.path, DOCUMENTS[1]["text"], "--feedback", "--where", "shard>0", "--where"
    hits = json.loads(run_covey(*arguments, "Shard!=2", "--json").stdout)["hits"]
    assert {collection.position(hit["docno"]) % 3 for hit in hits} == {1}
    assert (
        "no document satisfies shard>0 and shard=0"
        in run_covey(*arguments, "shard=0", expect_success=False).stderr
    )
