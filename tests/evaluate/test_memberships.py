import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey.formats.encodings import read_text

FILE_FORMATTERS = {
    "plain": lambda rows: "docno,cluster\n" + "".join(f"{docno},{label}\n" for docno, label in rows),
    "no header": lambda rows: "".join(f"{docno},{label}\n" for docno, label in reversed(rows)),
    "other header": lambda rows: "file,group\n" + "".join(f"{docno},{label}\n" for docno, label in rows),
    "whitespace separated": lambda rows: "".join(f"{docno} {label}\n" for docno, label in rows),
    "data frame": lambda rows: (
        ",cluster,id\n" + "".join(f"{index},{label}.0,{docno}\n" for index, (docno, label) in enumerate(rows))
    ),
    "spreadsheet": lambda rows: (
        "My clusters;\r\n;\r\nDoc No;CLUSTER\r\n"
        + "".join(f"{docno} ; {label}\r\n;\r\n" for docno, label in rows)
    ),
    "cluto": lambda rows: "".join(f"{label}\n" for _, label in rows),
    "z-scores": lambda rows: "".join(f"{label} +0.{index}1  -1.2\n" for index, (_, label) in enumerate(rows)),
    "one column": lambda rows: "cluster\n" + "".join(f"{label}\n" for _, label in rows) + "\n",
}


@pytest.mark.parametrize("layout", FILE_FORMATTERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_import_round_trips_labels_and_cosines(collection, tmp_path, layout, encoding):
    run = covey.load_run(collection, "a")
    labels = np.where(run.labels < 0, -1, 5 - run.labels)
    (tmp_path / "file").write_bytes(
        FILE_FORMATTERS[layout](list(zip(collection.docnos, labels, strict=True))).encode(encoding)
    )
    covey.import_run(collection, tmp_path / "file", name="imported")
    imported = covey.load_run(collection, "imported")
    assert_array_equal(imported.labels, labels)
    assert_allclose(imported.cosines, run.cosines, atol=1e-6)


def test_import_maps_named_clusters_and_skips_unassigned_documents(collection, tmp_path):
    (tmp_path / "f.csv").write_text("docno,cluster\nD0,oil\nD1,10\nD2,-1\nD3,9\nD4,\nD5,oil\nblank,void\n")
    run = covey.import_run(collection, tmp_path / "f.csv")
    assert run.statistics["source_clusters"] == ["9", "10", "oil"]
    assert run.labels[:7].tolist() == [2, 1, -2, 0, -2, 2, -2]
    assert run.summary(collection)["not_covered"] == 157


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("docno,cluster\nD0,1\nD999,2\n", "f.csv:3: no document is named 'D999'"),
        ("docno,cluster\nD0,1\nD1,1\nD0,2\n", "f.csv:4: D0 has another cluster on line 2"),
        ("D0,1,0.5\nD1,2,0.5\n", "f.csv:1: found 3 columns"),
        (",0\nD999,3\nD1,2\n", "f.csv:2: no document is named 'D999'"),
        ("0\n1\n", "2 lines for 162 documents"),
        ("docno,cluster\nD0,-1\n", "no document has a cluster"),
        ("", "f.csv"),
    ],
)
def test_invalid_file_is_refused_with_its_location(collection, tmp_path, text, message):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(covey.InputError, match=message):
        covey.import_run(collection, tmp_path / "f.csv")
    assert collection.runs == ["a", "b"]


def test_labels_file_overrides_stored_labels(collection, tmp_path):
    labels = covey.load_run(collection, "a").labels
    (tmp_path / "c.rclass").write_text(
        "".join(f"class {label}\n" if index % 9 else "\n" for index, label in enumerate(labels))
    )
    metrics = covey.evaluate(collection, "a", baseline="none", labels=tmp_path / "c.rclass")["runs"]["a"]
    assert (metrics["nmi"], metrics["purity"], metrics["labelled"]) == (pytest.approx(1), 1, 143)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_import_reads_binary_exports(collection, tmp_path, suffix):
    run = covey.load_run(collection, "a")
    covey.export(collection, "a", output=tmp_path / f"out.{suffix}")
    imported = covey.import_run(collection, tmp_path / f"out.{suffix}")
    assert_array_equal(imported.labels, run.labels)
    assert imported.custom_names[0] == dict(enumerate(run.cluster_names))


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        (b"PK\x03\x04\x14\0\n", "a workbook"),
        (b"PAR1\x15\x04\n", "a Parquet file"),
        (b"%PDF-1.7\n", "a PDF file"),
        (b"SQLite format 3\0", "an SQLite database"),
        (bytes(range(256)), "a binary file"),
    ],
)
def test_text_file_readers_refuse_binary_files(tmp_path, content, format_name):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(covey.InputError, match=f"this is {format_name}.*a text file is expected"):
        read_text(tmp_path / "file")
