from datetime import date, datetime

import numpy as np
import pytest
from samples import make_sgml, read_term_counts

import covey
from covey.formats.delimited import tokenize_rows
from covey.ingest.batch import ReaderOptions
from covey.ingest.readers.sgml import _parse_chunk, read_page, read_pages

VALID_RECORD = "<DOC><DOCNO>good</DOCNO>fine</DOC>\n"


@pytest.mark.parametrize(
    ("source", "docno", "title", "words"),
    [
        ("<doc><docno>a</docno><text>cat dog</text></doc>", "a", "", "cat dog"),
        ('<DOC id="x y">\ncat</DOC>', "x y", "", "cat"),
        ("<DOC>\n<DOCNO>\n  a \n</DOCNO>\n<TEXT>cat</TEXT><TEXT>dog</TEXT></DOC>", "a", "", "cat dog"),
        ("<DOC>\n<DOCNO> a\n<TEXT>cat</TEXT></DOC>", "a", "", "cat"),
        (f"<DOC><DOCNO>{'n' * 200}</DOCNO><STORY>cat</STORY></DOC>", "n" * 200, "", "cat"),
        (
            "<DOC><DOCNO>a</DOCNO><H3> <TI> Big\n cat </TI></H3><F P=100> dog </F></DOC>",
            "a",
            "Big cat",
            "Big cat dog",
        ),
        (
            "<DOC><DOCNO>a</DOCNO>1 < 2 & x<y and z>w AT&T; <me@x.org></DOC>",
            "a",
            "",
            "1 < 2 & x<y and z>w AT&T; <me@x.org>",
        ),
        (
            "<DOC><DOCNO>a</DOCNO><!-- PJG <b> -->Part&blank;7&hyph;1 caf&eacute; &#233;&#xE9;&#146;&#3;</DOC>",
            "a",
            "",
            "Part 7-1 café éé’",
        ),
        (
            "<DOC><DOCNO>a</DOCNO><DATE>1994</DATE><TEXT><DATE>Due soon</DATE></TEXT></DOC>",
            "a",
            "",
            "Due soon",
        ),
        ("<DOC><DOCNO>a</DOCNO><DATE>never closed</DOC>", "a", "", "never closed"),
        ("<DOC><DOCNO>a</DOCNO><TEXT><![CDATA[1 <b> 2]]></TEXT></DOC>", "a", "", "1 <b> 2"),
        (
            "<DOC><DOCNO>a</DOCNO><DOCHDR>http://x/ 200 OK</DOCHDR><!DOCTYPE html><html><head><title>Cats</title>"
            "<style>p {color: red}</style><script>if (a<b) go('</p>')</script></head>"
            '<body><section hidden><b>D</b>ogs <a title="1>2">bark</a></section></body></html></DOC>',
            *("a", "Cats", "Cats Dogs bark"),
        ),
    ],
)
def test_markup_is_removed(ingest_files, source, docno, title, words):
    collection = ingest_files({"file": source})
    assert (collection.docnos, collection.titles) == ([docno], [title])
    assert collection.text(0).split() == words.split()


def test_tags_option_selects_text(ingest_files):
    source = {
        "f": "<DOC><DOCNO>a</DOCNO><HL>head</HL><DATE>1994</DATE><NOTE>note</NOTE><TEXT><P>body</P></TEXT></DOC>"
    }
    assert ingest_files(source).text(0).split() == ["head", "note", "body"]
    assert ingest_files(source, tags="anserini").text(0).split() == ["head", "1994", "body"]
    collection = ingest_files(source, tags="note, text", label_field="date")
    assert (collection.text(0).split(), collection.titles, collection.labels) == (
        ["note", "body"],
        ["head"],
        ["1994"],
    )


def test_reuters_fields_are_extracted(ingest_files):
    collection = ingest_files(
        {
            "r.sgm": '<!DOCTYPE lewis SYSTEM "lewis.dtd">\n<REUTERS TOPICS="YES" OLDID="9" NEWID="1">\n'
            "<TOPICS><D>oil</D><D>gas</D></TOPICS><PLACES><D>usa</D></PLACES><UNKNOWN>&#5;junk</UNKNOWN>\n"
            "<TEXT>&#2;<TITLE>A &lt;B></TITLE><BODY>Prices rose.&#3;</BODY></TEXT></REUTERS>"
        }
    )
    assert (collection.docnos, collection.titles, collection.labels) == (["1"], ["A <B>"], ["oil,gas"])
    assert read_term_counts(collection) == [{"price": 1, "rose": 1}]
    assert collection.read_metadata() == {"topics": [["oil", "gas"]], "places": [["usa"]]}


def test_trec_date_tags_form_one_field(ingest_files):
    elements = [
        "<DATE>910514\n</DATE><PUB>A &amp; B\n</PUB>",
        "<HEADER><DATE1> 1 March 1994 </DATE1><TI>Kept</TI></HEADER>",
        "<DATE>\n<P>\nJanuary 1, 1989, Sunday, Home Edition\n</P>\n</DATE>",
        "<DD> = 870323 </DD>",
        "<TEXT><DATE>Due 2 May 1994</DATE><AUTHOR>Ann</AUTHOR></TEXT>",
    ]
    source = {"f": "".join(f"<DOC><DOCNO>{index}</DOCNO>{text}</DOC>" for index, text in enumerate(elements))}
    collection = ingest_files(source)
    dates = [date(1991, 5, 14), date(1994, 3, 1), date(1989, 1, 1), date(1987, 3, 23), None]
    assert collection.read_metadata() == {"date": dates, "pub": ["A & B", *[None] * 4]}
    assert collection.text(1) == "Kept"
    assert ingest_files(source, tags="text").read_metadata() == collection.read_metadata()
    assert ingest_files(source, metadata_fields="Author").read_metadata() == {"author": [*[None] * 4, "Ann"]}


def test_wikiextractor_attributes_give_titles(ingest_files):
    source = (
        '<doc id="1" url="https://x.org/?curid=1" title="Cats &amp; dogs">\nCats\n</doc>\n'
        '<doc id="2" title=""Weird Al" Yankovic" url="u">\nSongs\n</doc>\n'
    )
    collection = ingest_files({"wiki_00": source})
    assert (collection.docnos, collection.titles) == (["1", "2"], ["Cats & dogs", '"Weird Al" Yankovic'])
    assert collection.read_metadata() == {"url": ["https://x.org/?curid=1", "u"]}


def test_aquaint_headers_and_codes_leave_no_terms(ingest_files):
    source = (
        "<DOC><DOCNO> NYT1 </DOCNO><DOCTYPE> NEWS STORY </DOCTYPE><DATE_TIME> 1998-06-01 00:02 </DATE_TIME>"
        "<HEADER>A5544 &Cx1f; taf-z</HEADER><BODY><SLUG> BC-CATS-NYT </SLUG><HEADLINE>Cats</HEADLINE>"
        "<TEXT>&UR; dog&Cx1f;fox &QL;</TEXT></BODY><TRAILER>NYT-06-01-98 0002EDT</TRAILER></DOC>"
        "<DOC><DOCNO>other</DOCNO><HEADER>heading</HEADER></DOC>"
    )
    collection = ingest_files({"f": source})
    assert read_term_counts(collection) == [{"cat": 1, "dog": 1, "fox": 1}, {"head": 1}]
    assert collection.read_metadata() == {
        "date": [datetime(1998, 6, 1, 0, 2), None],
        "doctype": ["NEWS STORY", None],
    }


@pytest.mark.parametrize(
    ("malformed_record", "problem"),
    [
        ("<DOC><DOCNO>b</DOCNO>\ncut", "never closed"),
        ("<DOC><DOCNO>b</DOCNO>\n<DOC><DOCNO>good</DOCNO>fine</DOC>", "never closed"),
        ("<DOC><TEXT>x</TEXT></DOC>", "no <DOCNO>"),
        ("<DOC><DOCNO> </DOCNO></DOC>", "no <DOCNO>"),
        ("<DOC><DOCNO>b</DOCNO><DOCNO>c</DOCNO></DOC>", "more than one"),
        ("<DOCNO>b</DOCNO></DOC>", "never opened"),
        ("<DO", "cut short"),
        (f"<DOC><DOCNO>{'n' * 5000}</DOCNO></DOC>", "id is over the limit"),
        (f"<DOC><DOCNO>b</DOCNO>{'n' * 2**21}</DOC>", "word is over the limit"),
    ],
    ids=range(9),
)
def test_malformed_record_raises_or_is_skipped(ingest_files, tmp_path, malformed_record, problem):
    with pytest.raises(covey.InputError, match=f"file:3: .*{problem}.*skip.bad"):
        ingest_files({"file": VALID_RECORD + "\n" + malformed_record})
    assert [path.name for path in tmp_path.iterdir()] == ["source0"]
    collection = ingest_files({"file": VALID_RECORD + "\n" + malformed_record}, skip_bad=True)
    (skipped,) = collection.info()["skipped_records"]
    assert (collection.docnos, collection.terms) == (["good"], ["fine"])
    assert skipped["place"].endswith("file:3") and problem in skipped["problem"]


def test_line_numbers_continue_across_batches(ingest_files, small_batches):
    source = make_sgml({"id": number, "text": "cat"} for number in range(300))
    with pytest.raises(covey.InputError, match=f"file:{source.count(chr(10)) + 1}: "):
        ingest_files({"file": (source + "<DOC>").replace("\n", "\r\n")})


def test_many_unclosed_tags_are_not_searched_again():
    # A search for each would take hours.
    title, text = read_page(b"<script><title><!-- <![CDATA[ <a b='" * 200_000 + b"end")
    assert (title, text[-3:]) == ("", b"end")


def fuzz_parsers(iteration_count, seed=0):
    parts = (
        b"<DOC>|</DOC>|<DOCNO>|</DOCNO>|<DOC id=|<TEXT>|</TEXT>|<TITLE>|</TITLE>|<DOCHDR>|<script>|</script>|"
        b"<DATE>|</DATE>|<DATE_TIME>|<SLUG>|</SLUG>| title=|"
        b"<b>|<TOPICS>|</TOPICS>|<!--|-->|<![CDATA[|]]>|<?x|<!x|<|>|</|/>|&|&#|&#x|&amp;|&#0;|&#x1F600;|"
        b"&#99999999;|;|=|'|\"|\n| |\t|,|a|9|\xc3\xa9|" + b"x" * 40
    ).split(b"|")
    rng = np.random.default_rng(seed)
    for _ in range(iteration_count):
        body = b"".join(parts[index] for index in rng.integers(len(parts), size=rng.integers(30)))
        for data in (body, b"<DOC><DOCNO>a</DOCNO>" + body + b"</DOC>"):
            batch = _parse_chunk(
                data, 1, "f", None, ReaderOptions(skip_bad=True, tags=rng.choice(["", "TEXT"]))
            )
            assert batch.sizes[0].sum() == len(bytes(batch.text).decode().encode())
            assert {lines.decode().count("\n") for lines in batch[3:6]} == {batch.sizes.shape[1]}
            assert all(lines.count(b"\n") == batch.sizes.shape[1] for lines in batch.metadata.values())
        read_page(body)[1].decode()
        assert tokenize_rows(body, rng.choice([9, 44]))[1] >= len(body)


def test_random_markup_yields_consistent_batches():
    fuzz_parsers(2000)


def test_anserini_and_ir_datasets_samples_are_parsed(data, tmp_path):
    def read_texts(path, **options):
        collection = covey.ingest(data / "format-tests" / path, tmp_path / "c", force=True, **options)
        return {docno: " ".join(collection.doc(docno)["text"].split()) for docno in collection.docnos}

    expected = {
        "anserini/sample_docs/trec/collection1": {
            "AP-0001": "This is head and should be included This is headline and should be included "
            "Hopefully we get this right",
            "doc2": "here is some text.",
        },
        "anserini/sample_docs/trec/collection2": {
            "TREC_DOC_1": "This is head very simple text",
            "DOC222": "HEAD simple enough text text text",
            "WSJ_1": "head text 01/30/03 content",
        },
        "ir_datasets/docs.trec": {
            "D100A": "Header Text Daily Report Main body text on multiple lines with some markup here. "
            "Also, some invalid markup &.",
            "101": "More body text",
        },
    }
    for path, texts in expected.items():
        assert read_texts(path, tags="anserini") == texts
        assert list(read_texts(path)) == list(texts)
    assert list(read_texts("anserini/sample_docs/clean_trec")) == ["doc1", "doc2"]
    assert list(read_texts("anserini/sample_docs/trec/collection3")) == [
        "TREC_DOC_1.00001",
        "TREC_DOC_1.00002",
        "WSJ_1",
    ]
    page = "Wh at ever here will be parsed asdf"
    assert read_texts("anserini/sample_docs/trecweb", skip_bad=True) == {"WEB-0001": page, "WEB-0003": page}
    assert read_texts("ir_datasets/dummy/docs.tsv")["T1"] == "CUT, CAP AND BALANCE. TAXED ENOUGH ALREADY!"


def test_reuters_corpus_is_complete(data, tmp_path):
    collection = covey.ingest(data / "reuters21578", tmp_path / "c")
    assert collection.docnos == [str(number) for number in range(1, 21_579)]
    assert collection.info()["encodings"] == {"ascii": 21, "windows-1252": 1}
    metadata = collection.read_metadata(["date", "places"])
    assert {value.year for value in metadata["date"]} == {1987}
    assert metadata["places"][0] == ["el-salvador", "usa", "uruguay"]


def test_markup_of_one_page_does_not_affect_the_next():
    pages = [
        b"<title>a</title>b<script>c",
        b"",
        b"d</script><!-- e",
        b"f --><title>g</title><a",
        b"h>&am",
        b"p;",
    ]
    assert read_pages(pages) == [read_page(page) for page in pages]
    assert [title for title, _ in read_pages(pages)] == ["a", "", "", "g", "", ""]
