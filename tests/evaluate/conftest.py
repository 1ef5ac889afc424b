import shutil

import pytest
from helpers import make_topical_documents

import covey


@pytest.fixture(scope="session")
def template_collection_path(tmp_path_factory):
    """Four topics, two copies of one text, an empty document (the last), and runs a and b at k=6."""
    documents = make_topical_documents(160)
    documents += [
        documents[0] | {"id": "copy", "label": ""},
        {"id": "blank", "text": "the", "label": "topic0"},
    ]
    collection = covey.ingest(documents, tmp_path_factory.mktemp("evaluate") / "collection")
    covey.cluster(collection, "buckshot", k=6, preset="fast", name="a")
    covey.cluster(collection, "buckshot", k=6, preset="paper", seed=1, name="b")
    return collection.path


@pytest.fixture
def collection(template_collection_path, tmp_path):
    return covey.Collection(shutil.copytree(template_collection_path, tmp_path / "collection"))
