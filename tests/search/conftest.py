import pytest
from helpers import make_topical_documents

import covey


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    """Topical documents, with duplicates, an empty one, and one that shares no term."""
    documents = make_topical_documents(300)
    documents += [documents[index] | {"id": f"copy{index}"} for index in (0, 1, 2)]
    documents += [{"id": "empty", "text": "the of"}, {"id": "alone", "text": "zebra"}]
    return covey.ingest(documents, tmp_path_factory.mktemp("search") / "collection")
