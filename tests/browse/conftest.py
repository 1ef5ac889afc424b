import pytest
from bs4 import BeautifulSoup
from helpers import make_topical_documents

import covey
from covey.browse.server import create_app

MARKUP = '<script>document.title = "run"</script><b id="bold">bold</b>'


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def collection(tmp_path):
    """Four topics and a few edge-case documents, with metadata, a flat run and a tree."""
    documents = make_topical_documents(240)
    for index, document in enumerate(documents):
        document["date"] = f"1987-{index // 40 + 1:02}-{index % 28 + 1:02}"
        document["place"] = ["usa", "japan", MARKUP][index % 3]
    documents += [
        {"id": '=a/../b?&"<i>', "title": f"=1+1 {MARKUP}", "text": f"{MARKUP} topic0word1 topic0word2"},
        {"id": "empty", "text": ""},
        {"id": "alone", "text": "zebra"},
    ]
    collection = covey.ingest(documents, tmp_path / "stories")
    covey.cluster(collection, "buckshot", k=4, preset="fast", name="flat")
    covey.cluster(collection, "hac", k=4, name="tree")
    return collection


@pytest.fixture
def nested_run(collection):
    return covey.cluster(collection, "buckshot", k=[2, 4, 12], name="nested")


@pytest.fixture
def client(collection):
    app = create_app(covey.ScatterGather(collection))
    client = app.test_client()
    client.get("/", query_string={"token": app.config["TOKEN"]})
    return client


@pytest.fixture
def fetch_page(client):
    """A function that asserts the status of a URL, after any redirect, and returns the parsed page."""

    def fetch_with_status(address, status=200):
        response = client.get(address, follow_redirects=True)
        assert response.status_code == status, (address, response.text)
        return BeautifulSoup(response.text, "html.parser")

    return fetch_with_status
