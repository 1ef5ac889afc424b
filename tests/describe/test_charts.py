from collections import Counter
from datetime import date, timedelta

import pytest
from helpers import make_topical_documents

import covey
from covey.describe.charts import build_chart_data


def cluster_documents(tmp_path, get_fields, **options):
    documents = [document | get_fields(index) for index, document in enumerate(make_topical_documents(120))]
    collection = covey.ingest(documents, tmp_path / "collection")
    return documents, collection, covey.cluster(collection, k=4, save=False, **options)


def test_counts_match_a_direct_count_over_a_subset(tmp_path):
    def get_fields(index):
        return {
            "date": f"20{20 + index % 3}-{1 + index % 7:02}-15",
            "team": "abc"[index % 3] if index % 10 else "",
            "email": f"user{index}@example.org",
            "constant": "x",
            "topic": f"topic{index % 4}",
        }

    documents, collection, run = cluster_documents(tmp_path, get_fields, within=range(100))
    data = build_chart_data(collection, run, [3, 1])
    assert data["fields"] == ["team", "topic"] and list(data["clusters"]) == ["3", "1"]
    assert data["overall"]["size"] == 100 and data["trend"]["period"] == "month"
    for cluster, entry in data["clusters"].items():
        members = [
            document for document, label in zip(documents, run.labels, strict=True) if label == int(cluster)
        ]
        months = Counter(document["date"][:7] for document in members)
        assert entry["periods"] == [months[month] for month in data["trend"]["periods"]]
        group_bars, topic_bars = (field["bars"] for field in entry["fields"])
        assert {bar[0]: bar[1] for bar in group_bars} == Counter(
            member["team"] or "(none)" for member in members
        )
        assert topic_bars == [[members[0]["topic"], 25, 25, 1]]


@pytest.mark.parametrize(
    ("step_days", "period", "last_slot"),
    [(2, "day", 18), (14, "week", 18), (61, "month", 18), (366, "quarter", 36), (731, "year", 18)],
)
def test_period_suits_the_span_and_empty_periods_keep_their_slots(tmp_path, step_days, period, last_slot):
    _, collection, run = cluster_documents(
        tmp_path, lambda index: {"date": str(date(2000, 1, 10) + timedelta(index % 10 * step_days))}
    )
    trend = build_chart_data(collection, run)["trend"]
    assert (trend["period"], trend["totals"], trend["slots"][-1]) == (period, [12] * 10, last_slot)


def test_dates_with_only_a_year_are_grouped_by_year(tmp_path):
    documents = [
        document | {"year": str(2020 + index % 2)}
        for index, document in enumerate(make_topical_documents(20))
    ]
    collection = covey.ingest(documents, tmp_path / "collection", date_field="year")
    run = covey.cluster(collection, k=2, save=False)
    assert build_chart_data(collection, run)["trend"]["periods"] == ["2020", "2021"]


def test_one_period_has_no_trend(tmp_path):
    _, collection, run = cluster_documents(tmp_path, lambda index: {"date": "2020-01-01"})
    assert build_chart_data(collection, run)["trend"] is None
