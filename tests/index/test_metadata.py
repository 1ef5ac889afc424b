import json
import shutil
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_covey
from samples import make_jsonl, make_table, read_contents

import covey
from covey.index.metadata_encoding import decode_text, encode_column


def make_records(start=0, **columns):
    rows = zip(*columns.values(), strict=True)
    return [
        {"id": f"d{index}", "text": "cat dog", **dict(zip(columns, row, strict=True))}
        for index, row in enumerate(rows, start)
    ]


@pytest.mark.parametrize(
    ("name", "values", "expected_type", "expected"),
    [
        ("code", ["007", "12", None], "text", None),
        ("code", [12345678901234567890, 1], "text", ["12345678901234567890", "1"]),
        ("code", [10**30, 2**53 + 1], "text", [str(10**30), str(2**53 + 1)]),
        ("code", ["+4420", "1"], "text", None),
        ("code", ["12E3", "1"], "text", None),
        ("code", ["19870226", "19870227"], "number", [19870226, 19870227]),
        ("size", ["1", " -2 ", "n/a", ""], "number", [1, -2, None, None]),
        ("size", [1, 2.5, float("nan"), 1e-7], "number", [1.0, 2.5, None, 1e-7]),
        ("country", ["NA", "DE", " a\nb\0\1 é"], "text", ["NA", "DE", "a\nb\0\1 é"]),
        ("done", [True, False, None], "text", ["true", "false", None]),
        ("tags", [["a", "b,c"], [], None, ["a\nb"]], "list", [["a", "b,c"], None, None, ["a\nb"]]),
        ("tags", [["a", 1, None], "b", ("c",)], "list", [["a", "1"], ["b"], ["c"]]),
        ("due", ["2020-03-04", "5 March 2020", "N/A"], "date", [date(2020, 3, 4), date(2020, 3, 5), None]),
        ("due", [datetime(2020, 3, 4, 5, 6), pd.NaT], "date", [datetime(2020, 3, 4, 5, 6), None]),
        ("createdAt", [1600000000], "date", [datetime(2020, 9, 13, 12, 26, 40)]),
        ("created_by", [1600000000], "number", None),
        ("time", [1500, 2300], "number", None),
        ("note", ["2020-01-01 12:00 disk failed", "2020-01-02 12:00 disk replaced"], "text", None),
        ("version", ["1.2.10", "1.13.10"], "text", None),
    ],
)
def test_values_are_typed_without_corruption(tmp_path, name, values, expected_type, expected):
    collection = covey.ingest(make_records(**{name: values}), tmp_path / "c")
    assert collection.metadata_fields == {name: expected_type}
    assert repr(collection.read_metadata()[name]) == repr(expected or values)


@pytest.mark.parametrize("seed", range(10))
def test_random_strings_round_trip(seed):
    rng = np.random.default_rng(seed)
    alphabet = ["a", "\n", "\r", "é", "þ", "ÿ", ",", "\0", "\1"][: 7 + seed % 3]
    strings = [
        "".join(alphabet[index] for index in rng.integers(len(alphabet), size=size)) for size in range(8)
    ]
    lines = encode_column(strings).split(b"\n")[:-1]
    assert list(map(decode_text, lines)) == [string.strip() for string in strings]


def test_append_retypes_fields_without_loss(tmp_path, capsys):
    covey.ingest(make_records(Code=["1.50", "2"], due=["13/04/2020", None]), tmp_path / "c")
    collection = covey.ingest(
        make_records(2, code=["007"], DUE=["03/04/2020"], size=[4]), tmp_path / "c", append=True
    )
    assert collection.read_metadata() == {
        "Code": ["1.50", "2", "007"],
        "due": [date(2020, 4, 13), None, date(2020, 4, 3)],
        "size": [None, None, 4],
    }
    assert "Code changes from number to text" in capsys.readouterr().err
    collection = covey.ingest(make_records(3, due=["04/13/2021", "04/03/2021"]), tmp_path / "c", append=True)
    assert collection.read_metadata("Due")["Due"][2:] == [
        date(2020, 4, 3),
        date(2021, 4, 13),
        date(2021, 4, 3),
    ]


def test_fields_are_merged_across_files_and_follow_retained_documents(tmp_path):
    (tmp_path / "a.csv").write_text(make_table(make_records(Team=["x", "y"], size=[1, 2])))
    (tmp_path / "b.jsonl").write_text(make_jsonl(make_records(1, team=["repeat", "z"], size=[0, 2.5])))
    collection = covey.ingest([tmp_path / "a.csv", tmp_path / "b.jsonl"], tmp_path / "c")
    assert collection.read_metadata() == {"Team": ["x", "y", "z"], "size": [1, 2, 2.5]}


def test_ambiguous_dates_are_reported(tmp_path, capsys):
    records = make_records(due=["03/04/2020", "05/06/2020"])
    collection = covey.ingest(records, tmp_path / "c")
    assert (collection.metadata_fields, collection.date_field) == ({"due": "text"}, None)
    assert "'03/04/2020' has an ambiguous day and month" in capsys.readouterr().err
    with pytest.raises(covey.InputError, match="ambiguous.*date_order"):
        covey.search(collection, "cat", where="due>=2020-04")
    with pytest.raises(covey.InputError, match="ambiguous.*date_order"):
        covey.ingest(records, tmp_path / "d", date_field="due")
    collection = covey.ingest(records, tmp_path / "d", date_order="dmy")
    assert collection.read_metadata() == {"due": [date(2020, 4, 3), date(2020, 6, 5)]}


def test_commands_show_metadata_and_malformed_dates(tmp_path):
    records = make_records(Date=["2020-03-04", "2020-02-30", "2020-03-06", ""], team=["x", "y", "", ""])
    (tmp_path / "a.csv").write_text(make_table(records))
    message = "a.csv:3: Date '2020-02-30' is not a valid date"
    assert message in run_covey("ingest", tmp_path / "a.csv", "-o", tmp_path / "c").stderr
    output = run_covey("info", tmp_path / "c").stdout
    assert message in output and "Date (date), team (text)" in output
    document = json.loads(run_covey("doc", tmp_path / "c", "d0", "--json").stdout)
    assert document["metadata"] == {"Date": "2020-03-04", "team": "x"}
    assert covey.doc(tmp_path / "c", "d1")["metadata"] == {"team": "y"}


def test_field_selection_is_checked_and_inherited(tmp_path):
    columns = {"Team": ["x"], "secret": ["y"], "opened": ["2020-01-01"], "fiscal": ["20200102"]}
    covey.ingest(make_records(**columns), tmp_path / "c", metadata_fields="TEAM,opened", date_field="Fiscal")
    collection = covey.ingest(make_records(1, **columns), tmp_path / "c", append=True)
    assert collection.metadata_fields == {"Team": "text", "opened": "date", "fiscal": "date"}
    assert (collection.date_field, collection.read_metadata("date")) == (
        "fiscal",
        {"date": [date(2020, 1, 2)] * 2},
    )
    assert covey.ingest(make_records(**columns), tmp_path / "d", metadata_fields="none").read_metadata() == {}
    for options, message in [
        ({"metadata_fields": "team,absent"}, "matches no metadata field"),
        ({"date_field": "absent"}, "matches no metadata field"),
        ({"date_field": "team"}, "contains no dates"),
    ]:
        with pytest.raises(covey.InputError, match=message):
            covey.ingest(make_records(**columns), tmp_path / "e", **options)


def test_too_many_fields_are_refused(tmp_path):
    records = make_records(**{f"field{index}": [1] for index in range(2001)})
    (tmp_path / "wide.csv").write_text(make_table(records))
    with pytest.raises(covey.InputError, match="over the limit of 2,000"):
        covey.ingest(tmp_path / "wide.csv", tmp_path / "c")
    assert covey.ingest(records, tmp_path / "c", metadata_fields="field7").read_metadata() == {"field7": [1]}


def test_format_1_collection_appends_and_exports(tmp_path):
    path = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "c")
    original = covey.Collection(path)
    assert (original.format, original.read_metadata(), original.date_field) == (1, {}, None)
    covey.export(path, "one", tmp_path / "before.csv")
    collection = covey.ingest(make_records(team=["x"]), path, append=True)
    assert (collection.format, collection.analysis) == (2, original.analysis)
    assert read_contents(collection)[:3] == read_contents(original)
    assert collection.read_metadata() == {"team": [None, None, None, "x"]}
    assert covey.verify(collection) == {"documents": 4, "runs": 1}
    covey.export(path, "one", tmp_path / "after.csv")
    for name in ("before.csv", "after.csv"):
        assert pd.read_csv(tmp_path / name).dropna(subset="cluster")["docno"].tolist()[:2] == ["a", "b"]
