"""The readers of bibliographic, mail, web-archive, XML and office formats."""

import base64
import gzip
import io
import sys
from email import message_from_bytes
from email.message import EmailMessage
from importlib import import_module

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from office_samples import make_docx, make_ods, make_pdf, make_workbook
from samples import make_jsonl, make_tar, make_zip, read_contents

import covey
from covey.formats.streams import ByteStream, DecompressionLimit
from covey.ingest import dispatch
from covey.ingest.batch import ReaderOptions
from covey.ingest.classification import SourceLayout
from covey.ingest.readers.mail import _load_message
from covey.ingest.sources import Member

DOCUMENTS = [
    {"id": str(index), "title": f"Note {name}", "text": f"The café {name} sells bread"}
    for index, name in enumerate(["alpha", "beta", "gamma"] * 20, 1)
]


def join_records(template):
    return "".join(template.format(**document) for document in DOCUMENTS)


def make_warc_record(record_type, docno, content, content_type="text/plain"):
    header = (
        f"WARC/1.0\r\nWARC-Type: {record_type}\r\nWARC-Record-ID: <{docno}>\r\n"
        f"WARC-Target-URI: http://example.org/{docno}\r\nWARC-Date: 2020-01-01T00:00:00Z\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    return header.encode() + content + b"\r\n\r\n"


def make_response(docno, body, headers="Content-Type: text/html", status="200 OK"):
    content = f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body
    return make_warc_record("response", docno, content, "application/http")


TEXT_FILES = {
    "smart": join_records(".I {id}\n.T\n{title}\n.A\nAnon\n.B\nCACM, 1958\n.W\n{text}\n.X\n1\t5\t1\n"),
    "ohsumed": join_records(".I 9{id}\n.U\n{id}\n.S\nJ 8703; 4\n.M\nHuman/*.\n.T\n{title}\n.W\n{text}\n"),
    "ris": "Provider: A library\n\n"
    + join_records("TY  - JOUR\nID  - {id}\nT1  - {title}\nAU  - Doe, J.\nN2  - \n{text}\nER  -\n\n"),
    "medline": join_records(
        "\nPMID- {id}\nTI  - {title}\nAB  - The\n      {text}\nAD  - Oslo\n      Norway\n"
    ),
    "wos": "FN Export\nVR 1.0\n"
    + join_records("PT J\nAU Doe, J\n   Roe, K\nTI {title}\nAB The\n   {text}\nUT {id}\nER\n\n")
    + "EF",
    "wos_tabbed": "PT\tAU\tTI\tAB\tUT\tPM\n" + join_records('J\t"Doe, J\t{title}\t{text}\t{id}\t\n'),
    "wos_reordered": "Export\n\nut \tab \tti \tRemarks\n" + join_records("{id}\t{text}\t{title}\tseen\n"),
    "mbox": join_records(
        "From a@example.org Mon Jan  6 10:00:00 2020\nMessage-ID: <{id}>\nSubject: {title}\n\n{text}\n"
        "From here on\n\n"
    ),
    "xml": '<?xml version="1.0"?>\n<set>'
    + join_records(
        '<x:item id="{id}"><title>{title}</title><by>Doe</by><body><p>{text}</p></body></x:item>\n'
    )
    + "</set>",
    "xml_fragments": join_records(
        "<Item><ID>{id}</ID><Title>{title}</Title><note>{text}&nbsp;</note></Item>\n"
    ),
    "xml_pubmed": '<!DOCTYPE PubmedArticleSet PUBLIC "-//NLM//DTD" "pubmed.dtd"><PubmedArticleSet>'
    + join_records(
        "<PubmedArticle><MedlineCitation><PMID>{id}</PMID><Article><Journal><Title>Nature</Title></Journal>"
        "<ArticleTitle>{title}</ArticleTitle><Abstract><AbstractText>{text}</AbstractText></Abstract></Article>"
        "<CommentsCorrections><PMID>7</PMID></CommentsCorrections></MedlineCitation></PubmedArticle>\n"
    )
    + "</PubmedArticleSet>",
    "xml_mediawiki": '<mediawiki xmlns="urn:x">'
    + join_records(
        "<page><title>{title}</title><id>{id}</id><revision><id>7</id><text>old</text></revision>"
        "<revision><id>8</id><text>&lt;ref&gt;{text}&lt;/ref&gt;</text></revision></page>\n"
    )
    + "</mediawiki>",
}
RECORD_TAGS = {"xml": "item", "xml_fragments": "item", "xml_pubmed": "PubmedArticle", "xml_mediawiki": "page"}
ROWS = [["Survey"], [], ["ID", "Title", "Text"], *([int(d["id"]), d["title"], d["text"]] for d in DOCUMENTS)]
BINARY_FILES = {
    "a.xlsx": make_workbook({"Cover": [["About"], ["Nothing"]], "Data": ROWS}),
    "b.xlsx": make_workbook({"First": ROWS[:30], "Second": [ROWS[2], *ROWS[30:]]}),
    "a.ods": make_ods(ROWS),
    "a.warc": make_warc_record("warcinfo", "info", b"software: crawler")
    + b"".join(
        make_response(d["id"], f"<title>{d['title']}</title><p>{d['text']}".encode()) for d in DOCUMENTS
    ),
}


@pytest.fixture(scope="module")
def expected_contents(tmp_path_factory):
    return read_contents(covey.ingest(DOCUMENTS, tmp_path_factory.mktemp("expected") / "c"))


def get_skip_reasons(collection):
    return {item["file"].rpartition("/")[2]: item["reason"] for item in collection.info()["skipped_files"]}


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("cp1252", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("name", TEXT_FILES)
def test_text_format_gives_the_same_documents(
    ingest_files, expected_contents, small_batches, name, encoding, line_end
):
    content = TEXT_FILES[name].replace("\n", line_end).encode(encoding)
    collection = ingest_files({"export.txt": content}, first_file_only=True, record_tag=RECORD_TAGS.get(name))
    assert read_contents(collection) == expected_contents


@pytest.mark.parametrize("name", BINARY_FILES)
def test_binary_format_gives_the_same_documents(ingest_files, expected_contents, small_batches, name):
    assert read_contents(ingest_files({name: BINARY_FILES[name]})) == expected_contents
    assert read_contents(ingest_files({"a.tar": make_tar({name: BINARY_FILES[name]})})) == expected_contents


@pytest.mark.parametrize("name", ["ris", "wos", "xml", "xml_pubmed", "a.warc"])
def test_truncated_file_is_refused_and_skip_bad_keeps_whole_records(ingest_files, name):
    content = BINARY_FILES.get(name) or TEXT_FILES[name].encode()
    files = {"export": content[: content.rindex(b"sells")]}
    with pytest.raises(covey.InputError, match=r"export(:|, record )\d+: .*(truncated|well-formed)"):
        ingest_files(files, record_tag=RECORD_TAGS.get(name))
    assert len(ingest_files(files, record_tag=RECORD_TAGS.get(name), skip_bad=True)) == len(DOCUMENTS) - 1


def test_smart_text_may_start_with_a_marker(ingest_files):
    collection = ingest_files(
        {"cran": ".I 1\n.T\nwing\n.W\nlift\n.A application of flow\n.W\ndrag\n.I 2\n.T\n.W\n"}
    )
    assert (collection.docnos, collection.text(0).split()) == (
        ["1", "2"],
        ["lift", ".A", "application", "of", "flow", "drag"],
    )


def test_smart_distribution_is_read_without_queries_or_judgments(ingest_files):
    files = {
        "cran.all.1400": TEXT_FILES["smart"],
        "cran.qry": ".I 1\n.W\nbread\n",
        "query.text": ".I 1\n.W\nbread\n",
        "cranqrel": "1 184 2\n1 29 2\n1 31 2\n",
        "cranqrel.readme": "About.",
    }
    collection = ingest_files(files)
    assert (len(collection), set(get_skip_reasons(collection))) == (60, set(files) - {"cran.all.1400"})


def test_beir_archive_is_read_without_queries_or_judgments(ingest_files):
    files = {
        "x/corpus.jsonl": make_jsonl(DOCUMENTS),
        "x/queries.jsonl": make_jsonl([{"_id": "q", "text": "bread"}]),
        "x/qrels/test.tsv": "query-id\tcorpus-id\tscore\nq\t1\t1\n",
    }
    assert len(ingest_files(files)) == len(ingest_files({"x.zip": make_zip(files)})) == 60
    assert ingest_files({"queries.jsonl": files["x/queries.jsonl"]}).docnos == ["q"]


def test_records_without_ids_are_identified_by_line(ingest_files):
    collection = ingest_files(
        {"a.ris": "TY  - JOUR\nTI  - owl\nER  - \n\nTY  - JOUR\nAB  - fox\nAB  - hen\nER  - "}
    )
    assert [docno.rpartition("/")[2] for docno in collection.docnos] == ["a.ris:1", "a.ris:5"]
    assert collection.text(1) == "fox hen"


def test_lines_are_documents_only_on_request(ingest_files, capsys):
    files = {"a.txt": "red fox\ngrey\u2028owl\nbrown hare\n"}
    assert len(ingest_files(files, first_file_only=True)) == 1
    assert "format='lines'" in capsys.readouterr().err
    collection = ingest_files({"a.txt": "\n" + files["a.txt"]}, first_file_only=True, format="lines")
    assert (collection.docnos, collection.text(1)) == (["a.txt:2", "a.txt:3", "a.txt:4"], "grey\u2028owl")
    ingest_files({f"{index}.txt": files["a.txt"] for index in range(9)})
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", RECORD_TAGS)
def test_xml_of_records_names_its_tag(ingest_files, capsys, name):
    files = {"a.xml": TEXT_FILES[name]}
    hint = f"(?i)record_tag='(x:)?{RECORD_TAGS[name]}'"
    with pytest.raises(covey.InputError, match=hint):
        ingest_files(files, first_file_only=True)
    with pytest.raises(covey.InputError, match=hint):
        ingest_files(files, record_tag="absent")
    assert len(ingest_files(files)) == 1
    assert "record_tag=" in capsys.readouterr().err


def test_xml_document_has_no_tag_terms(ingest_files):
    files = {"a.xml": "<poem><stanza>red</stanza><footer><![CDATA[fox]]></footer></poem>"}
    assert sorted(ingest_files(files, first_file_only=True).terms) == ["fox", "red"]


def test_xml_fields_are_selected_by_name(ingest_files):
    content = (
        '<?xml version="1.0" encoding="gbk"?><a><r n="7"><u><v>酒店</v></u><text>x</text><k>owl</k></r></a>'
    )
    options = {"record_tag": "r", "id_field": "n", "text_field": "u.v", "label_field": "k"}
    collection = ingest_files({"a.xml": content.encode("gbk")}, **options)
    assert (collection.docnos, collection.text(0), collection.labels) == (["7"], "酒店", ["owl"])
    with pytest.raises(covey.InputError, match="no field is named absent"):
        ingest_files({"a.xml": content.encode("gbk")}, record_tag="r", text_field="absent")


def test_xml_limits_are_enforced(ingest_files):
    with pytest.raises(covey.InputError, match="nested over"):
        ingest_files({"a.xml": "<r>" * 2000 + "</r>" * 2000}, record_tag="r")
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
    with pytest.raises(covey.InputError, match="amplification"):
        ingest_files(
            {"a.xml": f'<!DOCTYPE r [<!ENTITY e0 "many words">{entities}]><r>&e9;</r>'}, record_tag="r"
        )


@pytest.mark.parametrize("transfer_encoding", ["8bit", "base64", "quoted-printable"])
@pytest.mark.parametrize("charset", ["utf-8", "koi8-r"])
def test_mail_is_decoded_without_attachments(ingest_files, transfer_encoding, charset):
    message = EmailMessage()
    message["Subject"] = "Re: Москва " * 9 + "end"
    message.set_content("Снег идёт", charset=charset, cte=transfer_encoding)
    message.add_alternative("<p>Снег идёт</p>", subtype="html")
    message.add_attachment("attached words", filename="a.txt")
    files = {"inbox/1.eml": bytes(message), "sent/cur/2": bytes(message)}
    collection = ingest_files(files, label_field="folder")
    assert (collection.docnos, collection.labels) == (list(files), ["inbox", "cur"])
    assert (collection.titles[0], collection.text(1)) == (message["Subject"], "Снег идёт")


@pytest.mark.parametrize(
    "header", [b"", b"\n", b"A: b\n", b"A: b\n\n", b"A: b\nno header\n\n", b"From x\nA: b\n\n"]
)
@pytest.mark.parametrize("body", [b"", b"caf\xe9\n\nFrom fox", b"\n\nowl\n"])
def test_mail_fast_path_matches_the_standard_parser(header, body):
    message, expected = _load_message(header + body), message_from_bytes(header + body)
    assert (message.keys(), message.get_payload(decode=True)) == (
        expected.keys(),
        expected.get_payload(decode=True),
    )


def test_html_mail_with_an_unknown_charset(ingest_files):
    body = base64.b64encode("<style>x</style><p>café".encode()).decode()
    content = f"From -\nContent-Type: text/html; charset=none\nContent-Transfer-Encoding: base64\n\n{body}\n"
    collection = ingest_files({"Inbox": content + "\nFrom -\nSubject: b\n\nfox\n>From owl\n"})
    assert list(collection.texts(range(2))) == ["café", "fox\nFrom owl"]


def test_warc_payloads_are_decoded(ingest_files):
    page = gzip.compress("<p>Снег".encode("koi8-r"))
    headers = (
        "Content-Type: text/html; charset=KOI8-R\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked"
    )
    records = [
        make_response("a", b"%x\r\n%b\r\n0\r\n\r\n" % (len(page), page), headers),
        make_response("b", b"\x89PNG", "Content-Type: image/png"),
        make_response("c", b"missing", status="404 Not Found"),
        make_warc_record("conversion", "d", b"x <y> z"),
    ]
    collection = ingest_files({"a.warc.gz": b"".join(map(gzip.compress, records))})
    assert (collection.docnos, list(collection.texts(range(2)))) == (["a", "d"], ["Снег", "x <y> z"])
    assert collection.info()["skipped_records"][0]["problem"].endswith(": 2")


def test_sheet_without_a_text_column_lists_its_columns(ingest_files):
    files = {"a.xlsx": make_workbook({"S": [["Survey"], [], ["", "Who", "Remark"], ["", 7, "red fox"]]})}
    with pytest.raises(covey.InputError, match="Who, Remark"):
        ingest_files(files, text_field="absent")
    collection = ingest_files(files, first_file_only=True, text_field="remark")
    assert (collection.docnos, collection.text(0)) == (["a.xlsx:4"], "red fox")
    files = {"a": make_workbook({"S": [[], ["", 7, "red fox"]]})}
    assert ingest_files(files, first_file_only=True, format="xlsx", id_field="2", text_field="3").docnos == [
        "7"
    ]


def test_only_a_workbook_without_documents_is_reported_as_skipped(ingest_files):
    rows = [["text"], ["red fox"]]
    workbooks = {"two.xlsx": {"A": rows, "B": rows}, "blank.xlsx": {"A": []}, "header.xlsx": {"A": rows[:1]}}
    collection = ingest_files({name: make_workbook(sheets) for name, sheets in workbooks.items()})
    assert collection.docnos == ["two.xlsx[A]:2", "two.xlsx[B]:2"]
    skipped_names = [entry["file"].rpartition("/")[2] for entry in collection.info()["skipped_files"]]
    assert skipped_names == ["blank.xlsx", "header.xlsx"]


def test_text_with_a_workbook_suffix_is_read_as_text(ingest_files):
    assert ingest_files({"a.xls": "id\ttext\n7\tred fox\n"}, first_file_only=True).docnos == ["7"]


def test_directory_of_office_documents(ingest_files):
    body = (
        "<w:p><w:r><w:t>gr</w:t></w:r><w:r><w:t>ey</w:t><w:tab/><w:t>owl</w:t></w:r></w:p>"
        "<w:p><w:del><w:r><w:delText>old</w:delText></w:r></w:del><w:r><w:t>hare</w:t></w:r></w:p>"
    )
    files = {
        "a.pdf": make_pdf(["red fox", "page two"]),
        "b.docx": make_docx(body, "Birds"),
        "~$b.docx": "lock",
    }
    collection = ingest_files(files | {"scan.pdf": make_pdf([""])})
    assert (collection.docnos, collection.titles) == (["a.pdf", "b.docx"], ["a", "Birds"])
    assert list(collection.texts(range(2))) == ["red fox\n\npage two", "grey\towl\nhare"]
    assert "OCR" in get_skip_reasons(collection)["scan.pdf"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.pdf", make_pdf(["fox"])), ("a.docx", make_docx("")), ("a.xlsx", BINARY_FILES["a.xlsx"])],
)
def test_truncated_office_file_is_refused(ingest_files, name, content):
    files = {name: content[:100], "b.txt": "owl"}
    with pytest.raises(covey.InputError, match=f"{name}: this is not a valid"):
        ingest_files(files)
    assert ingest_files(files, skip_bad=True).docnos == ["b.txt"]


def test_pdf_without_pypdfium2_names_the_extra(ingest_files, monkeypatch):
    module_name = "covey.ingest.readers.pdf"
    monkeypatch.delitem(sys.modules, module_name, raising=False)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    monkeypatch.setattr(dispatch, "load_function", lambda _: import_module(module_name).extract_pdf)
    with pytest.raises(covey.InputError, match=r"covey\[pdf\]"):
        ingest_files({"a.pdf": make_pdf(["fox"])})


@pytest.mark.parametrize(
    ("front_matter", "title"),
    [
        ("---\nlayout: post\ntitle: Red fox # draft\n---", "Red fox"),
        ('---\ntitle: "A \\"B\\": #1"\n---', 'A "B": #1'),
        ("---\ntitle: 'It''s'\n...", "It's"),
        ("---\ntitle: >-\n  Red\n  fox\ntags: [a]\n---", "Red fox"),
        ('+++\ntitle = "Red fox"\n+++', "Red fox"),
        ("---\nseo:\n  title: Other\n---", "Heading"),
    ],
)
def test_markdown_front_matter_gives_the_title(ingest_files, front_matter, title):
    assert ingest_files({"a.md": f"{front_matter}\n\n# Heading\nText"}).titles == [title]


@pytest.mark.parametrize(
    "content", ['{"theme": "dark"}', '// Editor\n{"size": 12,}', "[1, 2]", '[{"key": "f1"}]']
)
def test_stray_json_does_not_stop_a_directory_of_notes(ingest_files, content):
    collection = ingest_files({"a.md": "fox", "b.txt": "owl", "settings.json": content})
    assert (collection.docnos, list(get_skip_reasons(collection))) == (["a.md", "b.txt"], ["settings.json"])


def test_json_documents_among_notes_are_read(ingest_files):
    assert len(ingest_files({"a.md": "fox", "b.txt": "owl", "c.json": '{"text": "hare"}'})) == 3


def make_npy():
    buffer = io.BytesIO()
    np.save(buffer, np.ones((2, 2)))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "description"),
    [
        ("refs.txt", b"% Export\n@Article{key,\n title = {Fox}}", "BibTeX"),
        ("a.doc", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), r"\.doc file"),
        ("a.pptx", make_zip({"[Content_Types].xml": "", "ppt/presentation.xml": ""}), "PowerPoint"),
        ("a.odt", make_zip({"mimetype": "", "content.xml": ""}), "OpenDocument"),
        ("a.doc", rb"{\rtf1\ansi fox}", "RTF"),
        ("a.7z", b"7z\xbc\xaf\x27\x1c\0\4", "7z archive"),
        ("a.db", b"SQLite format 3\0", "SQLite"),
        ("a.npy", make_npy(), "covey embed COLL --from FILE"),
        ("a.csv", b"\xff\xd8\xff\xe0\0\x10JFIF", "JPEG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_refused_by_name(ingest_files, name, content, description):
    with pytest.raises(covey.InputError, match=description) as error:
        ingest_files({name: content}, first_file_only=True)
    assert "UTF-16" not in str(error.value) and "Repair" not in str(error.value)
    assert ingest_files({name: content, "b.txt": "owl"}).docnos == ["b.txt"]


FUZZ_SEEDS = {name: content.encode()[:900] for name, content in TEXT_FILES.items()} | {
    "a.warc": BINARY_FILES["a.warc"][:1200],
    "a.xlsx": make_workbook({"S": ROWS[:5]}),
    "a.docx": make_docx("<w:p><w:t>fox</w:t></w:p>", "Title"),
    "a.pdf": make_pdf(["fox"]),
    "a.md": b"---\ntitle: 'a'\n---\n# b",
    "a.eml": b"Subject: =?utf-8?b?Zm94?=\nDate: 6 Jan 2020 10:00 +0100\nContent-Type: multipart/mixed; boundary=b\n\n"
    b"--b\nContent-Type: text/html; charset=utf-8\nContent-Transfer-Encoding: base64\n\nZm94\n--b--\n",
}
FUZZ_TOKENS = [
    b"\n",
    b"\t",
    b"<",
    b">",
    b"&",
    b"-",
    b":",
    b"\xff",
    b"\0",
    b"\nER  - \n",
    b"\n.I 1\n",
    b"\nFrom -\n",
]
FUZZ_EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 20), st.sampled_from(FUZZ_TOKENS) | st.binary(max_size=4)
)


@pytest.mark.parametrize("name", FUZZ_SEEDS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(edits=st.lists(FUZZ_EDITS, max_size=4), skip_bad=st.booleans())
def test_mutated_file_gives_valid_batches_or_an_input_error(name, edits, skip_bad):
    data = FUZZ_SEEDS[name]
    for fraction, deleted_size, inserted in edits:
        offset = int(fraction * len(data))
        data = data[:offset] + inserted + data[offset + deleted_size :]
    member = Member(name, "", ByteStream([data], name, DecompressionLimit(name, len(data))))
    options = ReaderOptions(skip_bad=skip_bad, record_tag=RECORD_TAGS.get(name))
    try:
        for task in dispatch._read_member(member, SourceLayout("mixed"), "", options):
            batch = task.parse()
            assert batch.docnos.count(b"\n") == batch.titles.count(b"\n") == batch.sizes.shape[1]
            assert len(bytes(batch.text).decode().encode()) == batch.sizes[0].sum()
    except covey.InputError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (
            "TY  - JOUR\nTI  - Fox\nAU  - Doe, J\nAU  - Roe, K\n"
            "PY  - 2020/01//\nJO  - Nature\nKW  - a b\nKW  - c\nER  - ",
            {},
        ),
        (
            "PMID- 1\nTI  - Fox\nAU  - Doe, J\nAU  - Roe, K\nDP  - 2020 Jan\nJT  - Nature\nMH  - a\n      b\nOT  - c",
            {},
        ),
        ("PT J\nAU Doe, J\n   Roe, K\nTI Fox\nSO Nature\nDE a\n   b\nID c\nPY 2020\nER", {}),
        ("PT\tAU\tTI\tSO\tDE\tPY\tUT\nJ\tDoe, J; Roe, K\tFox\tNature\ta b; c\t2020\t1", {}),
        (
            "<PubmedArticle><PMID>1</PMID><Title>Nature</Title><PubDate><Year>2020</Year></PubDate>"
            "<Author><LastName>Doe</LastName><ForeName>J</ForeName></Author>"
            "<Author><LastName>Roe</LastName><ForeName>K</ForeName></Author>"
            "<DescriptorName>a b</DescriptorName><Keyword>c</Keyword></PubmedArticle>",
            {"record_tag": "PubmedArticle"},
        ),
    ],
    ids=["ris", "medline", "wos", "wos_tabbed", "pubmed"],
)
def test_citation_fields(ingest_files, content, options):
    metadata = ingest_files({"export": content}, **options).read_metadata()
    assert (list(metadata["year"]), list(metadata["journal"])) == ([2020], ["Nature"])
    labels = [
        ingest_files({"export": content}, label_field=name, **options).labels
        for name in ("authors", "keywords")
    ]
    assert labels == [["Doe, J,Roe, K"], ["a b,c"]]


def test_generated_ids_include_the_directory(ingest_files):
    workbook = make_workbook({"A": [["text"], ["fox"]], "B": [["text"], ["owl"]]})
    files = {"x/a.json": '{"text": "hen"}', "x/a.xlsx": workbook, "y/a.json": '{"text": "hare"}'}
    assert ingest_files(files).docnos == ["x/a.json:1", "x/a.xlsx[A]:2", "x/a.xlsx[B]:2", "y/a.json:1"]
