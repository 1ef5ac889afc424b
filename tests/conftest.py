import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """Return the directory of public collections, or skip the test."""
    directory = os.environ.get("COVEY_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set COVEY_DATA to the directory of public collections")
    return Path(directory).resolve()
