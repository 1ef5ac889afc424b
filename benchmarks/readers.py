"""Each reader beside its library's bare parse followed by covey's ingest of the same documents as JSON Lines.

Usage: readers.py [--megabytes 100] [FORMAT ...]. Both sides run in this process with one thread, and are
timed in CPU seconds. The size is that of the text. Each input is written once, to COVEY_WORK/readers.
"""

import argparse
import csv
import email
import json
import lzma
import mailbox
import re
import sys
import textwrap
import time
import zipfile
from functools import cache, partial
from html import escape
from io import BytesIO
from itertools import batched, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import pandas as pd
import pypdfium2
import rispy
import xlwt
from harness import CHECKOUT_DIRECTORY, WORK_DIRECTORY, get_data_path, report_result
from pyarrow import parquet
from python_calamine import CalamineWorkbook
from warcio import ArchiveIterator, StatusAndHeaders, WARCWriter

import covey

sys.path.append(str(CHECKOUT_DIRECTORY / "tests"))
from office_samples import make_docx, make_ods, make_pdf, make_workbook

TEXT_LENGTH = 1500  # About that of an abstract.
PAGES_PER_FILE = 8
MAX_XLS_ROW_COUNT = 2**16  # Per sheet.


@cache
def load_documents(megabytes):
    """Return documents with `megabytes` of ASCII words from 20 Newsgroups, repeated as needed."""
    with lzma.open(get_data_path("labelled/20newsgroups.jsonl.xz"), "rt") as file:
        lines = file.readlines(int(2e6 * megabytes))
    text = " ".join(word for line in lines for word in re.findall("[a-z]+", json.loads(line)["text"].lower()))
    starts = cycle(range(0, len(text) - TEXT_LENGTH, TEXT_LENGTH))
    return [
        {"id": str(index), "title": text[start : start + 60], "text": text[start + 60 : start + TEXT_LENGTH]}
        for index, start in zip(range(int(1e6 * megabytes / TEXT_LENGTH)), starts, strict=False)
    ]


def ensure_input(name, write):
    """Return the path of the cached input `name`, calling `write` with a temporary path on first use."""
    path = WORK_DIRECTORY / "readers" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as directory:
            write(Path(directory, name))
            Path(directory, name).rename(path)
    return path


def write_text(template, path, documents, indent=None, header="", footer=""):
    """Write `template` for each document. With `indent`, texts are wrapped as the format's exporters do."""
    with path.open("w") as file:
        file.write(header)
        for document in documents:
            text = document["text"]
            if indent is not None:
                text = f"\n{indent}".join(re.findall(r"\S.{0,75}(?=\s|$)", text))
            file.write(template.format(**document | {"text": text}))
        file.write(footer)


def write_warc(record_type, path, documents):
    with path.open("wb") as file:
        writer = WARCWriter(file, gzip=False)
        for document in documents:
            content, headers = document["text"], None
            if record_type == "response":
                content = f"<html><title>{document['title']}</title><p>{escape(content)}</p></html>"
                headers = StatusAndHeaders("200 OK", [("Content-Type", "text/html")], "HTTP/1.1")
            url = f"http://example.org/{document['id']}"
            payload = BytesIO(content.encode())
            writer.write_record(
                writer.create_warc_record(
                    url, record_type, payload, len(content), "text/plain", http_headers=headers
                )
            )


def make_rows(documents):
    return [list(documents[0]), *(list(document.values()) for document in documents)]


def write_xlsx(path, documents):
    path.write_bytes(make_workbook({"Sheet": make_rows(documents)}))


def write_ods(path, documents):
    path.write_bytes(make_ods(make_rows(documents)))


def write_xls(path, documents):
    workbook = xlwt.Workbook()
    for sheet_index, chunk in enumerate(batched(documents, MAX_XLS_ROW_COUNT - 1, strict=False)):
        sheet = workbook.add_sheet(f"Sheet{sheet_index}")
        for row_index, row in enumerate(make_rows(chunk)):
            for column_index, value in enumerate(row):
                sheet.write(row_index, column_index, value)
    workbook.save(str(path))


def write_frame(method, path, documents, **options):
    method(pd.DataFrame(documents), path, index=False, **options)


def write_directory(make_file, suffix, path, documents):
    path.mkdir()
    for start in range(0, len(documents), PAGES_PER_FILE):
        texts = [document["text"] for document in documents[start : start + PAGES_PER_FILE]]
        (path / f"{start}{suffix}").write_bytes(make_file(texts))


def make_wrapped_pdf(texts):
    return make_pdf([textwrap.fill(text) for text in texts])


def make_paragraphs_docx(texts):
    return make_docx("".join(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" for text in texts))


def parse_lines(path):
    """The bare parse of formats that have no library: iterate over the lines."""
    with path.open() as file:
        for _ in file:
            pass


def parse_ris(implementation, path):
    rispy.load(path, implementation=implementation)


class MedlineParser(rispy.RisParser):
    START_TAG = "PMID"

    def parse_line(self, line):
        return (line[:4].strip() or None, line[6:].strip()) if line.strip() else (self.END_TAG, "")


def parse_medline(path):
    tags = ["PMID", "DP", "TI", "AB", "FAU", "JT"]
    rispy.load(path, implementation=MedlineParser, mapping={tag: tag for tag in tags})


def parse_xml(path):
    for _, element in ElementTree.iterparse(path):
        if element.tag in ("PubmedArticle", "item"):
            "".join(element.itertext())
            element.clear()


def parse_mbox(path):
    for message in mailbox.mbox(path):
        message.get_payload(decode=True)


def parse_messages(path):
    for file_path in path.iterdir():
        email.message_from_bytes(file_path.read_bytes()).get_payload(decode=True)


def parse_warc(path):
    with path.open("rb") as file:
        for record in ArchiveIterator(file):
            record.content_stream().read()


def parse_workbook(path):
    workbook = CalamineWorkbook.from_path(path)
    for name in workbook.sheet_names:
        workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()


def parse_csv(path):
    with path.open(newline="") as file:
        for _ in csv.reader(file):
            pass


def parse_json(path):
    json.loads(path.read_bytes())


def parse_pdf(path):
    for file_path in path.iterdir():
        for page in pypdfium2.PdfDocument(file_path):
            page.get_textpage().get_text_bounded()


def parse_docx(path):
    for file_path in path.iterdir():
        with zipfile.ZipFile(file_path) as archive:
            "".join(ElementTree.fromstring(archive.read("word/document.xml")).itertext())


def make_message(texts):
    return ("Subject: Note\nFrom: a@example.org\n\n" + textwrap.fill("\n".join(texts))).encode()


SMART = ".I {id}\n.T\n{title}\n.A\nDoe, J.\n.B\nJournal, 1958\n.W\n{text}\n"
RIS = "TY  - JOUR\nID  - {id}\nTI  - {title}\nAU  - Doe, J.\nPY  - 2020\nJO  - Journal\nAB  - {text}\nER  - \n\n"
MEDLINE = "PMID- {id}\nDP  - 2020 Jan\nTI  - {title}\nAB  - {text}\nFAU - Doe, J\nJT  - Journal\n\n"
WOS = "PT J\nAU Doe, J\nTI {title}\nSO JOURNAL\nAB {text}\nPY 2020\nUT {id}\nER\n\n"
WOS_TABBED = "J\tDoe, J\t{title}\tJOURNAL\t{text}\t2020\t{id}\n"
MBOX = (
    "From a@example.org Mon Jan  6 10:00:00 2020\nMessage-ID: <{id}>\nFrom: a@example.org\n"
    "Date: Mon, 6 Jan 2020 10:00:00 +0000\nSubject: {title}\n\n{text}\n\n"
)
XML = '<item id="{id}"><title>{title}</title><year>2020</year><body>{text}</body></item>\n'
PUBMED = (
    "<PubmedArticle><MedlineCitation><PMID>{id}</PMID><Article><Journal><PubDate><Year>2020</Year></PubDate>"
    "<Title>Journal</Title></Journal><ArticleTitle>{title}</ArticleTitle><Abstract><AbstractText>{text}"
    "</AbstractText></Abstract><AuthorList><Author><LastName>Doe</LastName></Author></AuthorList></Article>"
    "</MedlineCitation></PubmedArticle>\n"
)
write_xml = partial(write_text, header="<set>", footer="</set>")

# For each format: its writer, its bare parse, and the options of `covey.ingest`.
CASES = {
    "lines": (partial(write_text, "{title} {text}\n"), parse_lines, {"format": "lines"}),
    "smart": (partial(write_text, SMART, indent=""), parse_lines, {}),
    "ris": (partial(write_text, RIS), partial(parse_ris, rispy.RisParser), {}),
    "medline": (partial(write_text, MEDLINE, indent=6 * " "), parse_medline, {}),
    "wos": (partial(write_text, WOS, indent=3 * " "), partial(parse_ris, rispy.WokParser), {}),
    "wos-tabbed": (partial(write_text, WOS_TABBED, header="PT\tAU\tTI\tSO\tAB\tPY\tUT\n"), parse_lines, {}),
    "xml": (partial(write_xml, XML), parse_xml, {"record_tag": "item"}),
    "pubmed": (partial(write_xml, PUBMED), parse_xml, {"record_tag": "PubmedArticle"}),
    "mbox": (partial(write_text, MBOX, indent=""), parse_mbox, {}),
    "eml": (partial(write_directory, make_message, ".eml"), parse_messages, {}),
    "warc": (partial(write_warc, "response"), parse_warc, {}),
    "wet": (partial(write_warc, "conversion"), parse_warc, {}),
    "xlsx": (write_xlsx, parse_workbook, {}),
    "xls": (write_xls, parse_workbook, {}),
    "ods": (write_ods, parse_workbook, {}),
    "csv": (partial(write_frame, pd.DataFrame.to_csv), parse_csv, {}),
    "parquet": (partial(write_frame, pd.DataFrame.to_parquet), parquet.read_table, {}),
    **{
        f"{orient}.json": (partial(write_frame, pd.DataFrame.to_json, orient=orient), parse_json, {})
        for orient in ("records", "table", "split")
    },
    "pdf": (partial(write_directory, make_wrapped_pdf, ".pdf"), parse_pdf, {}),
    "docx": (partial(write_directory, make_paragraphs_docx, ".docx"), parse_docx, {}),
}


def measure_cpu_seconds(function, *arguments, **options):
    start_time = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start_time


def measure_ingest(source, output, **options):
    return measure_cpu_seconds(covey.ingest, source, output, threads=1, **options)


def write_json_lines(collection, path):
    columns = {
        "id": collection.docnos,
        "title": collection.titles,
        "text": collection.texts(range(len(collection))),
        **{name: list(values) for name, values in collection.read_metadata().items()},
    }
    with path.open("w") as file:
        for values in zip(*columns.values(), strict=True):
            print(json.dumps(dict(zip(columns, values, strict=True)), default=str), file=file)


def measure_reader(name, megabytes):
    """Return the seconds of the reader, of the bare parse, and of the ingest of the reader's output."""
    write, parse, options = CASES[name]
    source = ensure_input(f"{megabytes:g}MB.{name}", lambda path: write(path, load_documents(megabytes)))
    with TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        output, jsonl_path = Path(directory, "collection"), Path(directory, "same.jsonl")
        reader_seconds = measure_ingest(source, output, **options)
        write_json_lines(covey.Collection(output), jsonl_path)
        jsonl_seconds = measure_ingest(jsonl_path, Path(directory, "same"))
    return reader_seconds, measure_cpu_seconds(parse, source), jsonl_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", choices=list(CASES))
    parser.add_argument("--megabytes", type=float, default=100)
    arguments = parser.parse_args()
    for name in arguments.formats or CASES:
        measure_reader(name, 0.1)  # Loads the modules and kernels.
        reader_seconds, parse_seconds, jsonl_seconds = measure_reader(name, arguments.megabytes)
        report_result(
            f"{name}: speed over bare parse and JSON Lines ingest",
            (parse_seconds + jsonl_seconds) / reader_seconds,
            minimum=0.667,
            note=f"{reader_seconds:.2f} s against {parse_seconds:.2f} + {jsonl_seconds:.2f} s",
        )


if __name__ == "__main__":
    main()
