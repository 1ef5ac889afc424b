"""Write a synthetic corpus with the size, layout and markup of TREC disks 4 and 5.

The real disks are licensed. Each synthetic document joins two or three random Wikipedia articles, which
gives about the bytes and distinct terms of a real one. Use it to measure time and memory, not topics.

    COVEY_DATA=... python benchmarks/synthetic_disks.py OUTPUT_DIRECTORY [DOCUMENT_COUNT]
"""

import lzma
import os
import random
import re
import sys
from itertools import batched
from pathlib import Path
from typing import NamedTuple

DISK_DOCUMENT_COUNT = 528_155
DOCUMENTS_PER_FILE = 230


class Subcollection(NamedTuple):
    """The size of a real sub-collection, and format strings for its file names, ids and records."""

    document_count: int
    path: str
    docno: str
    elements: tuple[str, ...]


SUBCOLLECTIONS = (
    Subcollection(
        210_158,
        "disk4/ft/ft921/ft921_{}",
        "FT921-{}",
        (
            "<PROFILE>_AN-CAABTAAAFT</PROFILE>",
            "<DATE>920102\n</DATE>",
            "<HEADLINE>\n{title}\n</HEADLINE>",
            "<TEXT>\n{text}\n</TEXT>",
            "<PUB>A newspaper\n</PUB>",
            "<PAGE>\nPage 1\n</PAGE>",
        ),
    ),
    Subcollection(
        55_630,
        "disk4/fr94/02/fr94{:04}.0",
        "FR940201-0-{:05}",
        (
            "<PARENT> FR940201-0-00001 </PARENT>",
            "<TEXT>\n<!-- PJG STAG 4700 -->\n<DOCTITLE>{title}</DOCTITLE>",
            "<!-- PJG 0012 frnewline -->\nSection&blank;2&hyph;4\n{text}\n<!-- PJG /STAG -->\n</TEXT>",
        ),
    ),
    Subcollection(
        130_471,
        "disk5/fbis/fb496{:03}",
        "FBIS4-{}",
        (
            '<HT> "dr00000012094001" </HT>',
            "<HEADER>\n<DATE1> 2 May 1994 </DATE1>\n<H3> <TI> {title} </TI></H3>\n</HEADER>",
            "<TEXT>\n<F P=105> English </F>\n{text}\n</TEXT>",
        ),
    ),
    Subcollection(
        131_896,
        "disk5/latimes/la{:04}90",
        "LA010190-{:04}",
        (
            "<SECTION>\n<P>\nBusiness\n</P>\n</SECTION>",
            "<HEADLINE>\n<P>\n{title}\n</P>\n</HEADLINE>",
            "<TEXT>\n<P>\n{text}\n</P>\n</TEXT>",
        ),
    ),
)


def read_articles(wikipedia_directory):
    """Return the (title, text) of each article in the xz files of `wikipedia_directory`."""
    pattern = re.compile(r"<HEADLINE>\s*(.*?)\s*</HEADLINE>\s*<TEXT>\s*(.*?)\s*</TEXT>", re.DOTALL)
    paths = sorted(wikipedia_directory.glob("*.xz"))
    return [
        article for path in paths for article in pattern.findall(lzma.decompress(path.read_bytes()).decode())
    ]


def iter_files(articles, document_count=DISK_DOCUMENT_COUNT):
    """Yield the relative path and Latin-1 bytes of each file. The sub-collections keep their proportions."""
    rng, cumulative_count, written_count = random.Random(0), 0, 0
    for subcollection in SUBCOLLECTIONS:
        cumulative_count += subcollection.document_count
        count = cumulative_count * document_count // DISK_DOCUMENT_COUNT - written_count
        written_count += count
        template = "\n".join(["<DOC>", "<DOCNO> {docno} </DOCNO>", *subcollection.elements, "</DOC>\n"])
        for file_number, numbers in enumerate(batched(range(count), DOCUMENTS_PER_FILE, strict=False), 1):
            records = []
            for number in numbers:
                titles, texts = zip(*rng.sample(articles, rng.randint(2, 3)), strict=True)
                docno = subcollection.docno.format(number + 1)
                records.append(template.format(docno=docno, title=titles[0], text="\n".join(texts)))
            yield subcollection.path.format(file_number), "".join(records).encode("latin-1", "replace")


def write_disks(wikipedia_directory, output_directory, document_count=DISK_DOCUMENT_COUNT):
    for relative_path, content in iter_files(read_articles(wikipedia_directory), document_count):
        path = output_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or "COVEY_DATA" not in os.environ:
        sys.exit(__doc__)
    write_disks(Path(os.environ["COVEY_DATA"], "wikipedia"), Path(sys.argv[1]), *map(int, sys.argv[2:]))
