"""JSON layouts, data frames, Parquet datasets, and the metadata of every record reader."""

import csv
import io
import json
import random
from collections import namedtuple

import numpy as np
import pandas as pd
import polars
import pyarrow
import pyarrow.parquet
import pytest
from samples import make_jsonl, make_table

import covey
from covey.formats.streams import ByteStream, DecompressionLimit, MalformedInputError
from covey.index.metadata_encoding import encode_column
from covey.ingest import batch
from covey.ingest.batch import Batch, ReaderOptions
from covey.ingest.metadata_types import infer_type
from covey.ingest.readers import json_scanner
from covey.ingest.readers.delimited import read_delimited
from covey.ingest.readers.fields import make_line_docno, make_member_name
from covey.ingest.readers.json import read_json
from covey.ingest.readers.parquet import read_parquet
from covey.ingest.readers.python_objects import read_documents

TEXTS = [f'red fox, "{index}" é owl' for index in range(300)]
RECORDS = [{"id": f"d{index}", "text": text} for index, text in enumerate(TEXTS)]
FRAME = pd.DataFrame(RECORDS)
INDEXED_FRAME = FRAME.set_index("id")


def make_stream(content, name="a"):
    data = content.encode() if isinstance(content, str) else content
    chunks = [data[start : start + 97] for start in range(0, len(data), 97)]
    return ByteStream(chunks, name, DecompressionLimit(name, len(data)))


def run_tasks(tasks):
    return Batch.concatenate([task.parse() for task in tasks])


def parse(reader, content, name="a", **options):
    return run_tasks(reader(make_stream(content, name), None, ReaderOptions(**options)))


def encode_metadata(columns):
    return {name: encode_column(values) for name, values in columns.items()}


def list_texts(result):
    stops = np.cumsum(result.sizes[0])
    starts = stops - result.sizes[0] + result.sizes[1]
    return [result.text[start : stop - 1].decode() for start, stop in zip(starts, stops, strict=True)]


def list_records(result):
    docnos = result.docnos.decode().splitlines()
    return [{"id": docno, "text": text} for docno, text in zip(docnos, list_texts(result), strict=True)]


STREAMABLE_JSON = {
    "wrapped": json.dumps({"count": 300, "errors": [], "data": RECORDS, "next": None}),
    "named like the text": json.dumps({"content": RECORDS, "totalPages": 1}, indent=1),
    "elasticsearch": json.dumps(
        {"hits": {"hits": [{"_id": r["id"], "_source": {"text": r["text"]}} for r in RECORDS]}}
    ),
    "reddit": json.dumps({"data": {"children": [{"kind": "t1", "data": r} for r in RECORDS]}}),
    "splits": json.dumps({"train": RECORDS[:200], "test": RECORDS[200:]}),
    "jq": "\n".join(json.dumps(record, indent=2, ensure_ascii=False) for record in RECORDS),
    "no separator": "".join(map(json.dumps, RECORDS)),
    "arrays": json.dumps(RECORDS[:100]) + "\n" + json.dumps(RECORDS[100:]),
    "slurped": json.dumps([RECORDS[:10], RECORDS[10:20], *RECORDS[20:]]),
    "pages": make_jsonl([{"data": RECORDS[:150]}, {"data": RECORDS[150:]}, {"data": []}]),
    "pairs per line": make_jsonl([list(record.values()) for record in RECORDS]),
    **{orient: FRAME.to_json(orient=orient) for orient in ("records", "split", "index", "table", "values")},
    **{f"indexed {orient}": INDEXED_FRAME.to_json(orient=orient) for orient in ("split", "index", "table")},
}
OTHER_JSON = {
    "columns": FRAME.to_json(),
    "indexed columns": INDEXED_FRAME.to_json(),
    "series": INDEXED_FRAME.text.to_json(),
    "series split": INDEXED_FRAME.text.to_json(orient="split"),
    "sheet": json.dumps({"range": "A1:B301", "values": [["id", "text"], *FRAME.to_numpy().tolist()]}),
}


@pytest.mark.parametrize("name", STREAMABLE_JSON | OTHER_JSON)
def test_json_layout_gives_one_document_per_record(small_batches, name):
    assert list_records(parse(read_json, (STREAMABLE_JSON | OTHER_JSON)[name])) == RECORDS


@pytest.mark.parametrize("name", STREAMABLE_JSON)
def test_json_over_the_record_limit_is_streamed(small_batches, monkeypatch, name):
    monkeypatch.setattr(json_scanner, "MAX_RECORD_BYTES", 3000)
    assert list_records(parse(read_json, STREAMABLE_JSON[name])) == RECORDS


def test_oversized_json_columns_are_refused(small_batches, monkeypatch):
    monkeypatch.setattr(json_scanner, "MAX_RECORD_BYTES", 3000)
    with pytest.raises(covey.InputError, match="a:1: .*over the limit"):
        parse(read_json, FRAME.to_json())


@pytest.mark.parametrize("content", [json.dumps(TEXTS), json.dumps({"data": TEXTS}), make_jsonl(TEXTS)])
def test_json_strings_are_documents(content):
    assert list_texts(parse(read_json, content)) == TEXTS


@pytest.mark.parametrize("seed", range(10))
def test_scanner_agrees_with_the_standard_parser_on_mutated_json(monkeypatch, seed):
    monkeypatch.setattr(batch, "BATCH_BYTES", 1)
    rng = random.Random(seed)
    items = [{"a b": [1.5e3, -20, None, True, 'x, "y" \\ 😀']}, "é, \n", 123456789, [], {}] * 5
    for _ in range(100):
        characters = list(json.dumps(items, indent=rng.choice([None, 1])))
        for _ in range(rng.randrange(3)):
            characters[rng.randrange(1, len(characters) - 1)] = rng.choice(["", *'{}[],:"\\ \n1e'])
        text = "".join(characters)
        scanner = json_scanner.JsonScanner(make_stream(text), None)
        try:
            expected, _ = json.JSONDecoder().raw_decode(text)
        except ValueError:
            with pytest.raises(MalformedInputError):
                list(scanner.iter_array_items())
        else:
            assert list(scanner.iter_array_items()) == expected


def test_records_before_a_json_syntax_error_are_retained(ingest_files):
    content = json.dumps(RECORDS[:3], indent=1).replace('"d2"', "d2")
    with pytest.raises(covey.InputError, match="a.json:11: this is not JSON"):
        ingest_files({"a.json": content})
    assert ingest_files({"a.json": content}, skip_bad=True).docnos == ["d0", "d1"]


def test_dotted_paths_select_nested_fields():
    records = [{"post": {"key": r["id"], "parts": [{"html": r["text"]}, {"html": "x"}]}} for r in RECORDS]
    for content, prefix in [(make_jsonl(records), ""), (json.dumps({"page": records}), "page.")]:
        with pytest.raises(covey.InputError, match="post.key, post.parts.html"):
            parse(read_json, content)
        id_field = f"{prefix}post.key"
        result = parse(read_json, content, id_field=id_field, text_field=f"{prefix}post.parts.0.html")
        assert list_records(result) == RECORDS
        result = parse(read_json, content, id_field=id_field, text_field=f"{prefix}post.parts.html")
        assert (list_texts(result), result.metadata) == ([f"{text}\nx" for text in TEXTS], {})


def test_record_with_comments_is_one_document():
    record = RECORDS[0] | {"comments": RECORDS[1:], "labels": [{"id": 1, "name": "bug"}, {"name": "ui"}]}
    result = parse(read_json, json.dumps(record, indent=1))
    assert (list_records(result), result.labels) == (RECORDS[:1], b"bug,ui\n")


def test_ambiguous_json_is_refused():
    content = json.dumps({"posts": RECORDS, "comments": [{"body": "x"}]})
    with pytest.raises(covey.InputError, match="which array .*posts, comments"):
        parse(read_json, content)
    assert list_records(parse(read_json, content, text_field="posts.text")) == RECORDS
    with pytest.raises(covey.InputError, match="which field holds the text"):
        parse(read_json, '{"theme": "dark", "font": "mono"}')


@pytest.mark.parametrize(("reader", "serialize"), [(read_json, make_jsonl), (read_delimited, make_table)])
def test_title_is_a_document_unless_another_field_may_be_the_text(reader, serialize):
    records = [{"id": "a", "title": "Red fox", "city": "New York"}]
    assert parse(reader, serialize(records)).titles == b"Red fox\n"
    with pytest.raises(covey.InputError, match="which field holds the text"):
        parse(reader, serialize([records[0] | {"habits": "it hunts at dusk in the woods"}]))


def test_text_may_be_absent_from_any_titled_record():
    records = [{"title": "owl"}] * 150 + [{"title": "fox", "body": "hunts"}]
    assert list_texts(parse(read_json, make_jsonl(records))) == [""] * 150 + ["hunts"]
    assert list_texts(parse(read_json, make_jsonl(records[::-1]))) == ["hunts"] + [""] * 150


def test_generated_id_starts_with_the_relative_path():
    assert make_line_docno(make_member_name("/data/2020/a b.csv", "2020/a b.csv"), 2) == "2020/a-b.csv:2"
    assert make_line_docno("/data/2020/a.csv", 2) == "a.csv:2"


@pytest.mark.parametrize(("reader", "serialize"), [(read_json, make_jsonl), (read_delimited, make_table)])
def test_strip_html(reader, serialize):
    content = serialize([{"title": "A &amp; <i>B</i>", "text": "<p class='x'>1 < 2</p><script>y</script>"}])
    result = parse(reader, content, strip_html=True)
    assert (result.titles, list_texts(result)[0].strip()) == (b"A & B\n", "1 < 2")
    assert "<script>" in list_texts(parse(reader, content))[0]


@pytest.mark.parametrize("labels", [["sea", "food", "sea"], ["0", "1", "0", "1"]])
def test_repeating_first_tsv_column_is_the_label(labels):
    result = parse(read_delimited, "".join(f"{label}\tfox {index}\n" for index, label in enumerate(labels)))
    assert result.labels.decode().split() == labels
    assert result.docnos.decode().split() == [f"a:{index + 1}" for index in range(len(labels))]


def test_one_column_tsv_keeps_stray_quotes_and_real_quoting(small_batches):
    lines = ['"As new', *["a plank"] * 400, 'width 9"', "owl"]
    for texts in (lines, lines[:2] + lines[-2:]):
        assert list_texts(parse(read_delimited, "\n".join(["text", *texts]), "a.tsv")) == texts
    for texts in (['a "b"', "c\nd"], ["a\nb"] * 3):
        content = make_table([{"text": text} for text in texts], delimiter="\t", lineterminator="\n")
        assert list_texts(parse(read_delimited, content, "a.tsv")) == texts


ARROW_TABLE = pyarrow.Table.from_pylist(RECORDS)


@pytest.mark.parametrize(
    "documents",
    [
        polars.DataFrame(RECORDS),
        polars.LazyFrame(RECORDS),
        ARROW_TABLE,
        ARROW_TABLE.to_batches()[0],
        ARROW_TABLE.to_reader(7),
        [FRAME[:100], FRAME[100:]],
        FRAME.set_index("id", drop=False),
        FRAME.to_numpy(),
    ],
    ids=range(8),
)
def test_tables_are_read(documents):
    assert list_records(run_tasks(read_documents(documents, ReaderOptions()))) == RECORDS


@pytest.mark.parametrize(
    "documents",
    [
        ["red fox", None, "a b c"],
        ["red fox", float("nan"), "a b c"],
        np.array(["red fox", pd.NA, "a b c"], object),
        polars.Series(["red fox", None, "a b c"]),
        pyarrow.chunked_array([["red fox"], [None, "a b c"]]),
        [["red", "fox"], [], ["a", "b", "c"]],
        polars.Series([["red", "fox"], None, ["a", "b", "c"]]),
    ],
    ids=range(7),
)
def test_columns_token_lists_and_missing_values(documents):
    assert list_texts(run_tasks(read_documents(documents, ReaderOptions()))) == ["red fox", "", "a b c"]


def test_rows_without_names_need_a_column_number():
    rows = [("d1", "Red fox", "it hunts")]
    with pytest.raises(covey.InputError, match="fields are: 1, 2, 3"):
        run_tasks(read_documents(rows, ReaderOptions()))
    assert list_texts(run_tasks(read_documents(rows, ReaderOptions(text_field="3")))) == ["it hunts"]


def test_ir_datasets_dataset_uses_its_default_text():
    class Article(namedtuple("Article", "doc_id journal title abstract body marked_up_doc")):
        def default_text(self):
            return f"{self.title} {self.abstract} {self.body}"

    class Dataset:
        def docs_iter(self):
            yield Article("a", "Nature", "Owls", "hunt", "mice", "<p>mice</p>")

    result = run_tasks(read_documents(Dataset(), ReaderOptions()))
    assert (list_records(result), result.titles) == ([{"id": "a", "text": "hunt mice"}], b"Owls\n")
    assert result.metadata == encode_metadata({"journal": ["Nature"]})


def test_every_reader_passes_the_other_fields_as_metadata():
    frame = FRAME[:2].assign(label=["x", "y"], city=["Oslo", "Rome"], year=["1987", "1988"])
    for options, names in [({}, ["city", "year"]), ({"metadata_fields": "YEAR"}, ["year"])]:
        results = [
            parse(read_delimited, frame.to_csv(), **options),
            parse(read_json, frame.to_json(orient="records", lines=True), **options),
            parse(read_json, frame.to_json(), **options),
            parse(read_parquet, frame.astype({"city": "category"}).to_parquet(index=True), **options),
            run_tasks(read_documents(frame, ReaderOptions(**options))),
            run_tasks(read_documents(polars.from_pandas(frame), ReaderOptions(**options))),
        ]
        assert [result.metadata for result in results] == [
            encode_metadata(frame[names].to_dict("list"))
        ] * len(results)


def test_nested_metadata_has_dotted_names_and_skips_invalid_records():
    records = [
        {"id": 1, "text": "a", "user": {"name": "Ann"}, "tags": [{"name": "x"}], "vector": [0.5] * 64},
        {"text": "no id", "user": {"name": "Bob"}},
        {"id": 2, "text": "b", "user": None, "tags": [], "places": ["usa", "uk"]},
    ]
    assert parse(read_json, make_jsonl(records), skip_bad=True).metadata == encode_metadata(
        {
            "user.name": ["Ann", None],
            "tags.name": [["x"], None],
            "places": [None, ["usa", "uk"]],
        }
    )


def test_large_categorical_parquet_column_is_not_a_bomb(monkeypatch):
    monkeypatch.setattr("covey.formats.streams.EXPANSION_ALLOWANCE_BYTES", 0)
    texts = [f"{index} {'owl ' * 50}" for index in range(20_000)]
    content = pd.DataFrame({"text": pd.Categorical(texts)}).to_parquet(compression="zstd")
    assert list_texts(parse(read_parquet, content)) == texts


def test_partitioned_parquet_dataset_with_summary_files(tmp_path):
    table = ARROW_TABLE.append_column("category", [["a b"] * 100 + ["c"] * 200])
    summaries = []
    directory = tmp_path / "dataset"
    pyarrow.parquet.write_to_dataset(table, directory, ["category"], metadata_collector=summaries)
    pyarrow.parquet.write_metadata(ARROW_TABLE.schema, directory / "_common_metadata")
    pyarrow.parquet.write_metadata(ARROW_TABLE.schema, directory / "_metadata", summaries)
    collection = covey.ingest(directory, tmp_path / "c")
    assert (collection.docnos, collection.labels) == (list(FRAME.id), table["category"].to_pylist())


def test_parquet_bomb_is_refused_before_any_row_is_decoded():
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": pyarrow.repeat("a", 4_000_000)}), buffer)
    with pytest.raises(covey.InputError, match="4,000,000 rows"):
        next(read_parquet(make_stream(buffer.getvalue()), None, ReaderOptions()))


def test_too_many_metadata_fields_are_refused_unless_deselected():
    content = make_jsonl([{"text": "fox", f"key{index}": 1} for index in range(2500)])
    with pytest.raises(covey.InputError, match="metadata_fields"):
        parse(read_json, content)
    assert list(parse(read_json, content, metadata_fields="key7").metadata) == ["key7"]


@pytest.mark.parametrize("seed", range(20))
def test_regular_and_irregular_chunks_match_the_csv_module(seed):
    rng = random.Random(seed)
    cells = ["fox", "a,b", 'c "d"', "e\nf\n", "é", ""]
    rows = [[f"d{index}", rng.choice(cells), rng.choice(cells)] for index in range(rng.randrange(1, 9))]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([["id", "text", "city"], *rows])
    docnos, texts, cities = map(list, zip(*rows, strict=True))
    expected_lines = [
        2 + index + "".join(texts[:index] + cities[:index]).count("\n") for index in range(len(rows))
    ]
    for suffix in ["", "\n", ",,\n", "id,text,city\n"]:
        result = parse(read_delimited, buffer.getvalue() + suffix)
        assert (result.docnos.decode().split(), list_texts(result)) == (docnos, texts)
        assert result.sizes[2].tolist() == expected_lines
        assert result.metadata == encode_metadata({"city": cities})


@pytest.mark.parametrize(
    ("value", "expected"),
    [("0", "number"), ("", "number"), ("9" * 15, "number"), ("9" * 16, "text"), ("07", "text")],
)
def test_integer_columns_are_numbers_unless_they_would_lose_digits(value, expected):
    assert infer_type("size", [f"1\n{value}\n20\n".encode()], False, [None]).entry["type"] == expected
