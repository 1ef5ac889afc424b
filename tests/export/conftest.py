import shutil

import pytest
from helpers import make_topical_documents

import covey


@pytest.fixture(scope="session")
def template_collection_path(tmp_path_factory):
    """Four topics, two documents with special characters and an empty one; flat runs a and b, and two with trees."""
    documents = make_topical_documents(120)
    documents += [
        documents[0] | {"id": "=cmd|x", "title": '@SUM(1,"2")', "label": "two words"},
        documents[1]
        | {"id": "it's(a_b):c", "title": "\x1b[2J $x^$ <b>", "text": "+zebras running\ncommon1", "label": ""},
        {"id": "blank", "text": "the"},
    ]
    collection = covey.ingest(documents, tmp_path_factory.mktemp("export") / "collection")
    covey.cluster(collection, "buckshot", k=4, preset="fast", name="a")
    covey.cluster(collection, "buckshot", k=12, preset="fast", weighting="bm25", name="b")
    covey.cluster(collection, "hac", k=4, name="tree")
    covey.hierarchy(collection, "b", name="above")
    return collection.path


@pytest.fixture
def collection(template_collection_path, tmp_path):
    return covey.Collection(shutil.copytree(template_collection_path, tmp_path / "collection"))
