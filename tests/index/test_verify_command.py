import json

from helpers import make_topical_documents, run_covey

import covey


def test_verify_prints_json(tmp_path):
    covey.ingest(make_topical_documents(7), tmp_path / "c")
    assert json.loads(run_covey("verify", tmp_path / "c", "--json").stdout) == {"documents": 7, "runs": 0}
