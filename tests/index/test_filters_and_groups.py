from collections import defaultdict
from datetime import date, datetime, timedelta

import numpy as np
import pytest

import covey
from covey.index.filters import select_documents
from covey.index.grouping import group_documents


@pytest.fixture(scope="module")
def records():
    rng = np.random.default_rng(0)
    records = []
    for index in range(300):
        values = {
            "places": rng.choice(["usa", "uk", "japan"], rng.integers(3), replace=False).tolist(),
            "team": ["Sales", "Paris, TX", "007"][rng.integers(3)],
            "size": int(rng.integers(-2, 12)),
            "opened": datetime(1986, 12, 20) + timedelta(hours=int(rng.integers(3000))),
            "label": ["a", "b", "a,b"][rng.integers(3)],
        }
        records.append(
            {"id": str(index), "text": "cat"}
            | {name: None if rng.random() < 0.1 else value for name, value in values.items()}
        )
    return records


@pytest.fixture(scope="module")
def collection(records, tmp_path_factory):
    path = tmp_path_factory.mktemp("filters") / "c"
    covey.ingest(records[:100], path)
    return covey.ingest(records[100:], path, append=True)


@pytest.mark.parametrize(
    ("where", "field", "predicate"),
    [
        ("places=usa", "places", lambda value: "usa" in value),
        ("PLACES = UK, japan", "places", lambda value: {"uk", "japan"} & set(value)),
        (["places=usa", "places=uk"], "places", lambda value: {"uk", "usa"} <= set(value)),
        ("places=mars", "places", lambda value: False),
        ("places!=", "places", bool),
        ("team=Paris, TX", "team", lambda value: value == "Paris, TX"),
        ("team='007'", "team", lambda value: value == "007"),
        ("team=7", "team", lambda value: False),
        ("label=a", "label", lambda value: "a" in value),
        ("size=3,10", "size", lambda value: value in (3, 10)),
        ("size>9", "size", lambda value: value > 9),
        ("size<=-1", "size", lambda value: value <= -1),
        ("size=-1..2.5", "size", lambda value: -1 <= value <= 2.5),
        ("size=10..", "size", lambda value: value >= 10),
        ("opened=1987-03", "opened", lambda value: (value.year, value.month) == (1987, 3)),
        ("date=1986", "opened", lambda value: value.year == 1986),
        ("date=March 1987", "opened", lambda value: value.month == 3),
        ("date>1987-03", "opened", lambda value: value >= datetime(1987, 4, 1)),
        ("date<1987-03", "opened", lambda value: value < datetime(1987, 3, 1)),
        ("date<=1987-01-15", "opened", lambda value: value.date() <= date(1987, 1, 15)),
        ("date>=1987-01-15 12:00", "opened", lambda value: value >= datetime(1987, 1, 15, 12)),
        ("date=1987-01..1987-02", "opened", lambda value: value.month in (1, 2)),
    ],
)
def test_conditions_match_python_predicates(collection, records, where, field, predicate):
    expected = [
        index
        for index, record in enumerate(records)
        if record[field] is not None and predicate(record[field])
    ]
    assert select_documents(collection, where).tolist() == expected


def test_negation_includes_missing_values(collection, records):
    assert select_documents(collection, "size!=3").tolist() == [
        index for index, record in enumerate(records) if record["size"] != 3
    ]
    assert select_documents(collection, "size=").tolist() == [
        index for index, record in enumerate(records) if record["size"] is None
    ]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("places", "not a condition"),
        ("city=x", "no field is named city. The fields are: places"),
        ("size>big", "contains numbers"),
        ("size=1,000", "thousands separator"),
        ("team>a", "a range needs numbers or dates"),
        ("date=1987-13", "not a date"),
        ("date=03/04/1987", "ambiguous day and month"),
    ],
)
def test_invalid_conditions_are_refused(collection, where, message):
    with pytest.raises(covey.InputError, match=message):
        select_documents(collection, where)


@pytest.mark.parametrize(
    ("group_by", "field", "get_groups"),
    [
        ("Places", "places", list),
        ("team", "team", lambda value: [value]),
        ("size", "size", lambda value: [str(value)]),
        ("label", "label", lambda value: value.split(",")),
        ("date:day", "opened", lambda value: [f"{value:%Y-%m-%d}"]),
        ("date:week", "opened", lambda value: [f"{value:%G-W%V}"]),
        ("opened:month", "opened", lambda value: [f"{value:%Y-%m}"]),
        ("date:quarter", "opened", lambda value: [f"{value.year}-Q{(value.month + 2) // 3}"]),
        ("date:year", "opened", lambda value: [f"{value:%Y}"]),
    ],
)
def test_groups_match_python_grouping(collection, records, group_by, field, get_groups):
    expected = defaultdict(list)
    for index, record in enumerate(records):
        for name in (record[field] is not None and get_groups(record[field])) or ["(none)"]:
            expected[name].append(index)
    grouping = group_documents(collection, group_by)
    assert {
        name: grouping.documents[grouping.groups == index].tolist()
        for index, name in enumerate(grouping.values)
    } == expected
    assert (grouping.is_temporal, grouping.has_missing_group) == (field == "opened", True)
    sort_key = {"opened": str, "size": int}.get(field, lambda name: (-len(expected[name]), name))
    assert grouping.values == [*sorted(set(expected) - {"(none)"}, key=sort_key), "(none)"]


def test_coarse_dates_are_in_no_finer_period(tmp_path):
    dates = ["1987", "1987-01", "1987-01-01", "1986"]
    collection = covey.ingest({"text": ["cat"] * 4, "date": dates}, tmp_path / "c")
    assert [collection.doc(docno)["metadata"]["date"] for docno in collection.docnos] == dates
    assert select_documents(collection, "date=1987-01").tolist() == [1, 2]
    assert select_documents(collection, "date<1987-02").tolist() == [1, 2, 3]
    grouping = group_documents(collection, "date:month")
    assert (grouping.values, grouping.groups.tolist()) == (["1987-01", "(none)"], [1, 0, 0, 1])
