from datetime import datetime, timedelta

import numpy as np
import pytest

from covey.index.dates import parse_dates
from covey.index.metadata_encoding import encode_column


def parse_strings(strings, **options):
    return parse_dates(encode_column(strings), **options).timestamps.tolist()


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d",
        "%Y/%-m/%-d",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S+02:00",
        "%d/%m/%Y",
        "%-m/%-d/%y %-I:%M %p",
        "%d.%m.%Y %H:%M",
        "%m-%d-%Y",
        "%d-%b-%Y %H:%M:%S.%f",
        "%d-%b-%y",
        "%-d %B %Y",
        "%B %-d, %Y",
        "%A, %B %-d, %Y at %-I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S -0800 (PST)",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%a %b %d %H:%M:%S %Y",
        "%Y %b %-d",
        "%b %Y",
        "%Y年%-m月%-d日",
    ],
)
@pytest.mark.parametrize("is_lenient", [False, True])
def test_dates_match_strptime(pattern, is_lenient):
    seconds = np.random.default_rng(0).uniform(0, 3e9, 200).tolist()
    strings = [(datetime(1970, 1, 1) + timedelta(seconds=offset)).strftime(pattern) for offset in seconds]
    expected = [datetime.strptime(string, pattern.replace("%-", "%")) for string in strings]
    assert parse_strings(strings, is_lenient=is_lenient) == expected


@pytest.mark.parametrize(
    ("string", "expected"),
    [
        ("910514", "1991-05-14"),
        ("= 870323", "1987-03-23"),
        ("19870226", "1987-02-26"),
        ("1987-03", "1987-03-01"),
        ("1600000000", "2020-09-13T12:26:40"),
        ("1600000000500", "2020-09-13T12:26:40.5"),
        ("January 1, 1989, Sunday, Home Edition", "1989-01-01"),
        ("26-FEB-1987 15:01:01.79 RM", "1987-02-26T15:01:01.79"),
    ],
)
def test_lenient_spellings_need_a_date_field(string, expected):
    assert parse_strings([string], is_lenient=True) == [datetime.fromisoformat(expected)]
    assert parse_strings([string]) == [None]


def test_invalid_dates_are_missing():
    strings = [
        "",
        "2021-02-29",
        "2020-13-01",
        "2020-00-10",
        "31/31/2020",
        "2020-01-01 25:00",
        "0000-00-00",
        "010203",
        "soon",
    ]
    assert parse_strings(strings, is_lenient=True) == [None] * len(strings)


def test_day_and_month_order_is_never_guessed():
    assert parse_strings(["03/04/2020", "05/05/2020"]) == [None, datetime(2020, 5, 5)]
    assert parse_strings(["03/04/2020", "13/04/2020"])[0] == datetime(2020, 4, 3)
    assert parse_strings(["03/04/2020", "04/13/2020"])[0] == datetime(2020, 3, 4)
    assert parse_strings(["03/04/2020", "13/04/2020", "04/13/2020"]) == [None, *[datetime(2020, 4, 13)] * 2]
    assert parse_strings(["03/04/2020", "04/13/2020"], order="dmy") == [datetime(2020, 4, 3), None]
