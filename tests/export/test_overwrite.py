import io
import stat

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import linkage

import covey


def capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


USER_FILES = [
    ("t.npy", "", capture_bytes(lambda file: np.save(file, np.eye(5)))),
    ("t.npy", "", capture_bytes(lambda file: np.save(file, linkage(np.eye(5))))),
    ("t.npy", "", b"not an array"),
    ("t.npy", ".leaves.csv", b"docno,leaf,my notes\r\n"),
    ("t.svg", "", capture_bytes(lambda file: Figure().savefig(file, format="svg"))),
    ("t.PNG", "", capture_bytes(lambda file: Figure().savefig(file, format="png"))),
    ("t.nwk", "", b"((human:0.1,chimp:0.1):0.2,gorilla:0.3);\n"),
    ("t.newick", "", b"(D0,D1,D2);\n"),
    ("t.nwk", "", b"\xff\xfe"),
    ("t.jsonl", "", b'{"docno":"D0","cluster":0,"cosine":1.0,"run":"a","title":"","note":"mine"}\n'),
]


@pytest.mark.parametrize("over_export", [False, True])
@pytest.mark.parametrize(("name", "sidecar", "content"), USER_FILES, ids=range(len(USER_FILES)))
def test_user_file_is_replaced_only_with_force(collection, tmp_path, name, sidecar, content, over_export):
    if over_export:
        covey.export(collection, "tree", tmp_path / name)
    (user_file := tmp_path / f"{name}{sidecar}").write_bytes(content)
    with pytest.raises(covey.InputError, match="force=True"):
        covey.export(collection, "tree", tmp_path / name)
    assert user_file.read_bytes() == content
    covey.export(collection, "tree", tmp_path / name, force=True)
    assert user_file.read_bytes() != content


@pytest.mark.parametrize(
    "suffix", [".csv", ".jsonl", ".xlsx", ".parquet", ".npy", ".nwk", ".svg", ".png", ".db"]
)
def test_earlier_export_is_replaced_and_keeps_its_mode(collection, tmp_path, suffix):
    paths = covey.export(collection, "tree", output := tmp_path / f"t{suffix}")
    for path in paths:
        path.chmod(0o600)
    for run_name in ("above", "tree"):
        previous_content = output.read_bytes()
        covey.export(collection, run_name, output)
        assert output.read_bytes() != previous_content
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
