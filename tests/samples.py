"""Documents written in each format, and a collection's contents in a comparable form."""

import csv
import io
import json
import tarfile
import zipfile
from html import escape


def make_sgml(documents):
    return "".join(
        f"<DOC>\n<DOCNO> {document['id']} </DOCNO>\n<HEADLINE>{escape(document.get('title', ''))}</HEADLINE>\n"
        f"<TEXT>\n{escape(document['text'])}\n</TEXT>\n</DOC>\n"
        for document in documents
    )


def make_jsonl(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def make_table(documents, **dialect):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(documents[0]), **dialect)
    writer.writeheader()
    writer.writerows(documents)
    return file.getvalue()


def make_tar(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read_term_counts(collection, counts=None):
    """Return a dictionary from term to count for each row."""
    counts = collection.counts() if counts is None else counts
    terms = [collection.terms[term] for term in counts.indices]
    rows = map(slice, counts.indptr[:-1], counts.indptr[1:], strict=False)
    return [dict(zip(terms[row], counts.data[row].tolist(), strict=True)) for row in rows]


def read_contents(collection):
    return list(zip(collection.docnos, collection.titles, read_term_counts(collection), strict=True))


def read_stored_bytes(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }
