"""Tables whose text column has a name such as "Description"."""

import pandas as pd
import pytest
from xlsxwriter import Workbook

import covey

PROSE = ["the printer jams every morning", "my card was charged twice", "the tunnel drops every hour"]
SUBJECTS = ["Paper jam on floor two", "Refund for a duplicate payment", "Slow network from my home"]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False, sep=";"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, engine="xlsxwriter"),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture(params=WRITERS)
def ingest_table(request, tmp_path):
    def ingest_table(columns):
        path = tmp_path / f"table.{request.param}"
        WRITERS[request.param](pd.DataFrame(columns), path)
        return covey.ingest(path, tmp_path / "collection")

    return ingest_table


@pytest.mark.parametrize(("name", "titles"), [("Description", {"Subject": SUBJECTS}), ("reviewText", {})])
def test_only_prose_column_is_the_text(ingest_table, name, titles):
    collection = ingest_table({"Team": list("xyz"), **titles, name: PROSE, "Note": ["ok"] * 3})
    assert [text.strip().split("\n")[-1] for text in collection.texts([0, 1, 2])] == PROSE
    assert list(collection.titles) == titles.get("Subject", [""] * 3)
    assert set(collection.metadata_fields) == {"Team", "Note"}


@pytest.mark.parametrize("other_name", ["Comment", "Resolution"])
def test_several_prose_columns_are_ambiguous(ingest_table, other_name):
    with pytest.raises(covey.InputError, match=f"The fields are: Subject, Description, {other_name}\\."):
        ingest_table({"Subject": SUBJECTS, "Description": PROSE, other_name: PROSE})


@pytest.mark.parametrize(
    "columns", [{"text": SUBJECTS, "Description": PROSE}, {"title": SUBJECTS, "Description": list("xyz")}]
)
def test_conventional_fields_take_precedence(ingest_table, columns):
    collection = ingest_table(columns)
    texts = zip(collection.titles, collection.texts([0, 1, 2]), strict=True)
    assert [text.strip() or title for title, text in texts] == SUBJECTS
    assert list(collection.metadata_fields) == ["Description"]


@pytest.mark.parametrize(("first_header", "document_count"), [("Comment", 6), ("text", 3)])
def test_prose_sheets_are_read_unless_one_has_a_text_column(tmp_path, first_header, document_count):
    with Workbook(tmp_path / "a.xlsx") as workbook:
        for header in (first_header, "Comment"):
            workbook.add_worksheet().write_column(0, 0, [header, *PROSE])
    assert len(covey.ingest(tmp_path / "a.xlsx", tmp_path / "collection")) == document_count


def test_manifest_among_documents_is_skipped(tmp_path):
    (tmp_path / "source").mkdir()
    for index, text in enumerate(PROSE):
        (tmp_path / "source" / f"{index}.txt").write_text(text)
    WRITERS["json"](pd.DataFrame({"description": PROSE}), tmp_path / "source" / "manifest.json")
    assert len(covey.ingest(tmp_path / "source", tmp_path / "collection")) == 3
