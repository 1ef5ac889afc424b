"""An explicit option is obeyed or refused, and a guess never drops a document."""

import csv
import io
import json

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner
from samples import make_jsonl, make_sgml, make_table

import covey
from covey.cli import covey as cli
from covey.ingest import option_checks

TEXTS = ["red fox", "grey owl", "brown hare"]
RECORDS = [{"id": docno, "text": text} for docno, text in zip("abc", TEXTS, strict=True)]
FRAME = pd.DataFrame(RECORDS)
SGML_RECORD = "<DOC><DOCNO>a</DOCNO><HL>owl</HL><KIND>bird</KIND><TEXT>fox</TEXT></DOC>"


def read_records(collection):
    texts = collection.texts(range(len(collection)))
    return [{"id": docno, "text": text} for docno, text in zip(collection.docnos, texts, strict=True)]


def test_parquet_page_checksum_is_verified(ingest_files):
    buffer = io.BytesIO()
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), buffer, **options)
    with pytest.raises(covey.InputError, match="a.parquet.*damaged"):
        ingest_files({"a.parquet": buffer.getvalue().replace(b"grey", b"gray")})


@pytest.mark.parametrize("columns", [("id", "text"), ("text", "id"), ("id", "text", "label")])
@pytest.mark.parametrize("closing_index", [11, 250])
def test_unpaired_tsv_quotes_are_literal(ingest_files, small_batches, columns, closing_index):
    records = [{"id": f"d{index}", "text": "a plank"} for index in range(300)]
    records[10]["text"], records[closing_index]["text"] = '"As new', 'width 9"'
    rows = [columns, *([record.get(column, "x") for column in columns] for record in records)]
    assert read_records(ingest_files({"a.tsv": "".join("\t".join(row) + "\n" for row in rows)})) == records


@pytest.mark.parametrize(
    ("text", "format"),
    [("a\nb", None), ("a\n\tb\n\tc", None), ("stock\nnails\t4", None), ("a\n7\tb", "csv")],
)
def test_quoted_tsv_cell_spans_lines(ingest_files, text, format):
    records = [{"id": "1", "text": text}, {"id": "2", "text": "owl"}]
    assert (
        read_records(ingest_files({"a.tsv": make_table(records, delimiter="\t")}, format=format)) == records
    )


@pytest.mark.parametrize(("name", "format"), [("a.csv", "tsv"), ("a.tsv", None)])
def test_tsv_delimiter_is_tab(ingest_files, name, format):
    assert ingest_files({name: "text\nfox, owl\n"}, format=format).text(0) == "fox, owl"


@pytest.mark.parametrize(
    "documents",
    [
        dict(zip("abc", TEXTS, strict=True)),
        FRAME.set_index("id").to_dict("index"),
        FRAME.set_index("id").to_dict(),
        FRAME.to_dict("list"),
        FRAME.to_dict("series"),
        FRAME.set_index("id").text,
    ],
)
def test_mappings_and_series_keep_ids(tmp_path, documents):
    assert read_records(covey.ingest(documents, tmp_path / "c")) == RECORDS


def test_missing_series_value_is_an_empty_document(tmp_path):
    collection = covey.ingest(pd.Series(["fox", None, pd.NA], index=[7, 8, 9]), tmp_path / "c")
    assert (collection.docnos, list(collection.texts(range(3)))) == (["7", "8", "9"], ["fox", "", ""])


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("orient", ["list", "dict", "index"])
def test_json_object_of_columns_or_records(ingest_files, orient, indent):
    assert read_records(ingest_files({"a.json": json.dumps(FRAME.to_dict(orient), indent=indent)})) == RECORDS


def test_columns_of_unequal_length_are_refused(ingest_files):
    with pytest.raises(covey.InputError, match="id has 1, text has 3"):
        ingest_files({"a.json": json.dumps({"id": [1], "text": TEXTS})})


@pytest.mark.parametrize("serialize", [make_jsonl, json.dumps])
def test_large_integer_ids_are_exact(ingest_files, serialize):
    ids = [2**64, 2**64 + 1, -(2**63) - 1]
    content = serialize([{"id": docno, "text": "fox"} for docno in ids])
    assert ingest_files({"a.json": content}).docnos == list(map(str, ids))


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("name", ["a.txt", "a.md", "a"])
def test_field_options_override_the_suffix(ingest_files, name, alone):
    content = "".join(f"x\t{record['id']}\t{record['text']}\n" for record in RECORDS)
    assert (
        read_records(ingest_files({name: content}, first_file_only=alone, id_field="2", text_field="3"))
        == RECORDS
    )


@pytest.mark.parametrize("option", ["id_field", "title_field", "text_field", "label_field", "tags"])
@pytest.mark.parametrize(
    "files", [{"a.sgml": SGML_RECORD}, {"a.md": "fox"}, {"a.tsv": "1\tred fox\n"}, {"a.mat": "1 1 1\n1 1"}]
)
def test_option_that_matches_nothing_is_refused(ingest_files, files, option):
    with pytest.raises(covey.InputError, match="GENRE"):
        ingest_files(files, first_file_only=True, **{option: "GENRE"})


def test_sgml_text_field_and_id_attribute(ingest_files):
    files = {"a": '<REUTERS OLDID="9" NEWID="1"><TITLE>owl</TITLE><BODY>fox</BODY></REUTERS>'}
    assert read_records(ingest_files(files, id_field="oldid", text_field="body")) == [
        {"id": "9", "text": "fox"}
    ]


@pytest.mark.parametrize("serialize", [make_sgml, make_jsonl, make_table])
@pytest.mark.parametrize("name", ["license_terms", "readme_corpus", "aux/part", "newsdtd"])
def test_data_file_is_read_whatever_its_name(ingest_files, name, serialize):
    files = {
        "first": make_sgml(RECORDS[:1]),
        name: serialize(RECORDS[1:]),
        "README": "About.",
        "LICENSE": "MIT",
    }
    assert sorted(ingest_files(files).docnos) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "note", [f"Use:\n{SGML_RECORD}", f"{SGML_RECORD}\nis the layout.", f"See\n{SGML_RECORD}\nfor more."]
)
def test_text_that_quotes_sgml_is_one_document(ingest_files, note):
    assert ingest_files({"a.txt": note, "b.txt": "hare"}).docnos == ["a.txt", "b.txt"]


def test_text_files_beside_one_sgml_file_are_read(ingest_files):
    assert ingest_files({"1.sgml": SGML_RECORD, "2.txt": "owl", "3.txt": "hare"}).docnos == [
        "a",
        "2.txt",
        "3.txt",
    ]


@pytest.mark.parametrize("comment", ["<DOC>", "</DOC>", SGML_RECORD])
def test_record_tags_in_comments_are_ignored(ingest_files, small_batches, comment):
    content = "".join(f"<DOC><DOCNO>{index}</DOCNO>fox<!-- {comment} --></DOC>\n" for index in range(200))
    assert read_records(ingest_files({"a": content})) == [
        {"id": str(index), "text": "fox"} for index in range(200)
    ]


def test_unterminated_comment_hides_no_document(ingest_files):
    content = "<DOC><DOCNO>a</DOCNO><!-- fox</DOC><DOC><DOCNO>b</DOCNO><!-- owl --></DOC>"
    assert ingest_files({"a": content}).docnos == ["a", "b"]


def test_unmatched_exclude_pattern_is_reported(ingest_files, monkeypatch):
    messages = []
    monkeypatch.setattr(option_checks, "log_message", messages.append)
    ingest_files({"a.txt": "fox", "old/b.txt": "owl"}, exclude=["old", "drafts"])
    assert messages == ["exclude='drafts' matched no file or directory."]


def test_append_inherits_field_options_per_reader(ingest_files, tmp_path):
    path = ingest_files({"a.csv": "Key,Note\nk1,fox\n"}, id_field="Key", text_field="Note").path
    for name, content in {
        "b.sgml": SGML_RECORD,
        "c.csv": "id,text\nk2,owl\n",
        "d.csv": "Key,Note\nk3,hare\n",
    }.items():
        (tmp_path / name).write_text(content)
        collection = covey.ingest(tmp_path / name, path, append=True)
    assert collection.docnos == ["k1", "a", "k2", "k3"]


def test_append_inherits_sgml_options(ingest_files, tmp_path):
    path = ingest_files({"a.sgml": SGML_RECORD}, tags="text", label_field="kind").path
    (tmp_path / "b.sgml").write_text(SGML_RECORD.replace(">a<", ">b<"))
    collection = covey.ingest(tmp_path / "b.sgml", path, append=True)
    assert (collection.text(1), collection.labels) == ("fox", ["bird", "bird"])


def test_record_tag_is_refused_without_xml(ingest_files):
    with pytest.raises(covey.InputError, match="record.tag.*matches no XML element"):
        ingest_files({"a.jsonl": make_jsonl(RECORDS)}, record_tag="item")


def test_strip_html_is_refused_for_a_matrix(ingest_files):
    with pytest.raises(covey.InputError, match="no text for .*strip.html"):
        ingest_files({"a.mat": "1 2 1\n1 3\n"}, first_file_only=True, strip_html=True)


def test_strip_html_removes_markup_once_from_each_format(ingest_files):
    markup = "<b>fox</b> &lt;owl&gt;"
    files = {"a.txt": markup, "b.md": markup, "c.html": markup, "d.csv": f"id,text\nd,{markup}\ne,hare\n"}
    texts = [record["text"].strip() for record in read_records(ingest_files(files, strip_html=True))]
    assert texts == ["fox <owl>"] * 4 + ["hare"]


def test_append_inherits_record_tag_and_strip_html(ingest_files, tmp_path):
    xml = '<set><Item id="{}"><text>&lt;b&gt;fox&lt;/b&gt;</text></Item></set>'
    path = ingest_files({"a.xml": xml.format("x")}, record_tag="item", strip_html=True).path
    for name, content in [
        ("b.csv", "id,text\ny,<i>fox</i>\n"),
        ("c", SGML_RECORD),
        ("d.xml", xml.format("z")),
    ]:
        (tmp_path / name).write_text(content)
        collection = covey.ingest(tmp_path / name, path, append=True)
    assert collection.docnos == ["x", "y", "a", "z"]
    assert list(collection.texts([0, 1, 3])) == ["fox"] * 3


def test_append_turns_inherited_strip_html_off_and_on(ingest_files, tmp_path):
    path = ingest_files({"a.csv": "id,text\na,<i>fox</i>\n"}, strip_html=True).path
    for index, flags in enumerate([[], ["--no-strip-html"], [], ["--strip-html"]]):
        (source := tmp_path / f"{index}.csv").write_text(f"id,text\n{index},<i>fox</i>\n")
        result = CliRunner().invoke(cli, ["ingest", str(source), "-o", str(path), "--append", *flags])
        assert result.exit_code == 0, result.output
    assert list(covey.Collection(path).texts(range(5))) == ["fox", "fox", "<i>fox</i>", "<i>fox</i>", "fox"]


def test_leading_none_of_an_iterator_is_an_empty_document(tmp_path):
    collection = covey.ingest(iter([None, "red fox"]), tmp_path / "c")
    assert [record["text"] for record in read_records(collection)] == ["", "red fox"]


@pytest.mark.parametrize("title", ["Field notes\t\n", "Field notes 2020\t\n\t\n", "Export\t\n", "Export\n\n"])
@pytest.mark.parametrize("options", [{}, {"text_field": "2", "id_field": "1"}])
def test_title_above_headerless_tsv_is_no_document(ingest_files, title, options):
    records = [{"id": f"d{index}", "text": text} for index, text in enumerate(["", *TEXTS, *TEXTS])]
    rows = "".join("{id}\t{text}\n".format(**record) for record in records)
    collection = ingest_files({"a.tsv": title + rows}, **options)
    assert read_records(collection) == records
    assert len(collection.reports[-1]["skipped_records"]) == 1


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_web_of_science_table_saved_by_a_spreadsheet_program(ingest_files, delimiter, quoting):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows(
        [
            ["PT", "AU", "TI", "AB", "PY", "UT"],
            ["J", "Doe, J; Roe, R", 'The "red" fox', "It hunts, mostly; mice", "2020", "WOS:1"],
            ["J", "Poe, E", "Ravens", "", "1845", "WOS:2"],
        ]
    )
    collection = ingest_files({"savedrecs.txt": buffer.getvalue()})
    assert (collection.docnos, collection.titles) == (["WOS:1", "WOS:2"], ['The "red" fox', "Ravens"])
    assert list(collection.read_metadata()["authors"]) == [["Doe, J", "Roe, R"], ["Poe, E"]]
    table = ingest_files({"savedrecs.csv": buffer.getvalue()}, text_field="TI", id_field="PY")
    assert table.docnos == ["2020", "1845"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,50;1.200", "-1.234,5;950"], [[1.5, -1234.5], [1200, 950]]),
        (["1.50;1.200", "2;950"], [[1.5, 2], [1.2, 950]]),
        (["1,2;0.5", "3;2"], [["1,2", "3"], [0.5, 2]]),
        (["1,2;7", "3,4,5;8"], [["1,2", "3,4,5"], [7, 8]]),
        (["1,200;7", "950;8"], [["1,200", "950"], [7, 8]]),
    ],
)
def test_decimal_commas_are_converted_if_unambiguous(ingest_files, cells, expected):
    collection = ingest_files({"a.csv": "text;a;b\n" + "".join(f"fox;{row}\n" for row in cells)})
    assert list(map(list, collection.read_metadata().values())) == expected


def test_pubmed_book_chapters_are_read_with_the_articles(ingest_files):
    xml = (
        "<PubmedArticleSet><PubmedArticle><PMID>1</PMID><ArticleTitle/><VernacularTitle>Renard</VernacularTitle>"
        "</PubmedArticle><PubmedBookArticle><PMID>2</PMID><BookTitle>Owls</BookTitle></PubmedBookArticle>"
        "</PubmedArticleSet>"
    )
    collection = ingest_files({"a.xml": xml}, record_tag="PubmedArticle")
    assert (collection.docnos, collection.titles) == (["1", "2"], ["Renard", "Owls"])


@pytest.mark.parametrize("header", ["Article Title,Source Title,Abstract", "Title,Journal,Abstract Note"])
def test_columns_of_reference_managers_are_recognized(ingest_files, header):
    collection = ingest_files({"a.csv": f"{header}\nFoxes,Nature,They hunt\nOwls,Nature,\n"})
    assert (collection.titles, list(collection.texts([0, 1]))) == (["Foxes", "Owls"], ["They hunt", ""])
