"""Matrix Market, svmlight and UCI docword files, with their label files."""

import gzip

import numpy as np
import pytest

import covey

COUNTS = np.random.default_rng(0).poisson(0.8, (6, 5)) * [[1], [0], [1], [1], [1], [1]]
COUNTS[0] = [1, 2, 3, 4, 5]
TERMS = ["cat", "dog", "fox", "hen", "owl"]
VOCABULARY = "\r\n".join(TERMS)
BANNER = "%%MatrixMarket matrix coordinate integer general\n"


def format_entries(counts):
    return "".join(f"{row + 1} {column + 1} {counts[row, column]}\n" for row, column in np.argwhere(counts))


def format_matrix_market(counts):
    sizes = f"{counts.shape[0]} {counts.shape[1]} {np.count_nonzero(counts)}"
    return f"{BANNER}% comment\n{sizes}\n{format_entries(counts)}"


def format_svmlight(first_feature):
    return "".join(
        f"{index % 2} "
        + " ".join(f"{column + first_feature}:{row[column]}" for column in np.flatnonzero(row))
        + "\n"
        for index, row in enumerate(COUNTS)
    )


DOCWORD = f"6\n5\n{np.count_nonzero(COUNTS)}\n{format_entries(COUNTS)}"


@pytest.mark.parametrize(
    "files",
    [
        {"m.mtx": format_matrix_market(COUNTS).replace("\n", "\r\n"), "vocab.txt": VOCABULARY},
        {"corpus.mm": format_matrix_market(COUNTS).replace("integer", "real"), "corpus.vocab": VOCABULARY},
        {"m.mtx": format_matrix_market(COUNTS.T), "m.terms": VOCABULARY},
        {"docword.kos.txt.gz": gzip.compress(DOCWORD.encode()), "vocab.kos.txt": VOCABULARY},
        {"counts": DOCWORD, "counts.clabel": VOCABULARY},
        {"m.svm": format_svmlight(1), "m.vocab": VOCABULARY},
        {"train.feat": format_svmlight(0), "vocab.txt": VOCABULARY},
    ],
    ids=range(7),
)
def test_matrix_is_read_with_its_vocabulary(ingest_files, files):
    collection = ingest_files(files, first_file_only=True)
    assert (collection.counts().toarray().tolist(), collection.terms) == (COUNTS.tolist(), TERMS)


def test_svmlight_labels_and_feature_numbers(ingest_files):
    collection = ingest_files({"m.svm": "+1 qid:3 1:2 # a\n-1 3:1\n2,5 2:1\n"}, first_file_only=True)
    assert (collection.labels, collection.terms) == (["1", "-1", "2,5"], ["1", "2", "3"])


def test_indexed_class_file(ingest_files):
    files = {"m.mtx": f"{BANNER}2 3 1\n1 1 1", "m.classes": "% Classes\n0 4\n1 2\n", "m.docs": "a\nb\n"}
    collection = ingest_files(files, first_file_only=True)
    assert (collection.docnos, collection.labels) == (["a", "b"], ["4", "2"])


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("m.mtx", "hello", "m.mtx:1: invalid Matrix Market"),
        ("m.mtx", f"{BANNER}2 2 1\n3 1 1\n", "m.mtx:3: invalid"),
        ("m.mtx", f"{BANNER}2 2 1\n2 1 1.5\n", "document 2: 1.5 is not a count"),
        ("m.mtx", f"{BANNER}2 2 1\n2 1 1\0", "m.mtx:3: .*NUL"),
        ("m.mtx", f"{BANNER}2 2 99999999999\n1 1 1\n", "fewer follow"),
        ("m.mtx", f"{BANNER}40000000 2 1\n1 1 1\n", "but only"),
        ("docword.a.txt", "2\n2\n", "not a docword header"),
        ("docword.a.txt", "2\n2\n2\n1 1 1\n1 3 1\n", "a.txt:5: invalid docword"),
        ("m.svm", "1 1:1\n\n1 2:1 x\n1 1:1\n", "m.svm:3: invalid svmlight"),
        ("m.svm", "1 1:-1\n", "-1 is not a count"),
    ],
    ids=range(10),
)
def test_malformed_matrix_is_refused(ingest_files, name, content, problem):
    with pytest.raises(covey.InputError, match=problem):
        ingest_files({name: content}, first_file_only=True)


def test_integer_entry_may_have_an_exponent(ingest_files):
    assert ingest_files({"m.mtx": f"{BANNER}1 1 1\n1 1 1e+03\n"}, first_file_only=True).counts()[0, 0] == 1000
