"""Directories, compression, encodings, duplicate ids and input limits."""

import bz2
import gzip
import json
import lzma
from compression import zstd

import ncompress
import pytest
from click.testing import CliRunner
from helpers import make_topical_documents, run_covey
from samples import make_jsonl, make_sgml, make_table, make_tar, make_zip, read_contents, read_stored_bytes

import covey
from covey.cli import covey as command
from covey.formats.encodings import read_text

DOCUMENTS = make_topical_documents(60)
SGML = make_sgml(DOCUMENTS).encode()
HALVES = make_sgml(DOCUMENTS[:30]).encode(), make_sgml(DOCUMENTS[30:]).encode()
README = b"<DOC><DOCNO>D1</DOCNO>sample</DOC>"
COMPRESSED_FILES = {
    "a.z": gzip.compress(SGML),
    "A.Z": ncompress.compress(SGML),
    "fr940104.0z": ncompress.compress(SGML),
    "members.gz": gzip.compress(SGML[:5000]) + gzip.compress(SGML[5000:]) + bytes(8),
    "a.bz2": bz2.compress(SGML[:99]) + bz2.compress(SGML[99:]),
    "a.txt": lzma.compress(SGML),
    "a.zst": zstd.compress(SGML[:99]) + zstd.compress(SGML[99:]),
    "a.tar": make_tar({"./x/1": HALVES[0], "./x/2.gz": gzip.compress(HALVES[1]), "./x/README": README}),
    "a.tgz": make_tar({"inner.zip": make_zip({"2": HALVES[1], "1": HALVES[0]})}, "w:gz"),
    "a.zip": make_zip({"a.z": ncompress.compress(SGML), "__MACOSX/._a.z": b"junk"}),
}


@pytest.fixture(scope="module")
def expected_contents(tmp_path_factory):
    return read_contents(covey.ingest(DOCUMENTS, tmp_path_factory.mktemp("expected") / "c"))


@pytest.mark.parametrize("name", COMPRESSED_FILES)
def test_compression_and_archives_are_detected_by_content(
    ingest_files, expected_contents, small_batches, name
):
    assert read_contents(ingest_files({name: COMPRESSED_FILES[name]})) == expected_contents


@pytest.mark.parametrize("name", COMPRESSED_FILES)
def test_truncated_file_is_refused(ingest_files, name):
    with pytest.raises(covey.InputError, match=f"{name}.*cut short"):
        ingest_files({name: COMPRESSED_FILES[name][: len(COMPRESSED_FILES[name]) * 2 // 5]})


def test_tar_truncated_between_members_is_refused(ingest_files):
    with pytest.raises(covey.InputError, match="cut short"):
        ingest_files({"a.tar": make_tar({"1.txt": b"cat", "2.txt": b"dog"})[:1024]})


def test_skip_bad_continues_after_corrupt_file(ingest_files):
    files = {
        "a.zip": make_zip({"1.gz": gzip.compress(HALVES[0])[:50], "2": HALVES[1]}),
        "b.xz": COMPRESSED_FILES["a.txt"][:99],
    }
    collection = ingest_files(files, skip_bad=True)
    assert len(collection) == 30
    assert [record["place"][-4:] for record in collection.info()["skipped_records"]] == ["1.gz", "b.xz"]


def test_trec_disks_are_read_without_documentation(ingest_files):
    def make_trec_record(docno):
        return make_sgml([{"id": docno, "text": "news"}])

    files = {
        "DISK4/FT/FT911/FT911_1": make_trec_record("FT911-1") + make_trec_record("FT911-2"),
        "DISK4/CR/HFILES/CR93E1": make_trec_record("CR93E-1"),
        "DISK4/DTDS/FTDTD": "<!ELEMENT DOC - - (DOCNO)>",
        "DISK4/FR94/AUX/CHECK.C": "int main;",
        "DISK5/FBIS/FB396001": make_trec_record("FBIS3-1"),
        "DISK5/FBIS/READMEFB.TXT": "Like this:\n<DOC>\n<DOCNO> FBIS3-1 </DOCNO>sample</DOC>",
        "DISK5/notes.txt": "No stories here.",
    }
    assert ingest_files(files).info()["subcollections"] == {"CR": 1, "FT": 2, "FBIS": 1}
    for pattern in ("cr", "cr/", "*/cr/*", "**/CR/**", "disk4/cr", "cr93*"):
        info = ingest_files(files, exclude=pattern).info()
        assert info["subcollections"] == {"FT": 2, "FBIS": 1}
    skipped = {item["file"].rpartition("/")[2] for item in info["skipped_files"]}
    assert skipped == {"CR93E1", "FTDTD", "CHECK.C", "READMEFB.TXT", "notes.txt"}


def test_directory_of_documents_is_read(ingest_files):
    files = {
        "README.md": "# About *cats*\n\n<DOC>\n<DOCNO>1</DOCNO>",
        "pets/dog.txt.gz": gzip.compress(b"Dogs bark."),
        "pets/fish.HTML": '<meta charset="koi8-r"><title>Рыба</title><script>x</script><p>swims'.encode(
            "koi8-r"
        ),
        "pets/photo.png": b"\x89PNG\0\0",
        "pets/empty.txt": "",
        ".git/config": "hidden",
    }
    collection = ingest_files(files, label_field="folder")
    assert collection.docnos == ["pets/dog.txt", "pets/fish.HTML", "README.md"]
    assert collection.titles == ["dog", "Рыба", "About *cats*"]
    assert collection.labels == ["pets", "pets", ""]
    assert collection.text(1).split() == ["Рыба", "swims"]
    assert len(collection.info()["skipped_files"]) == 3


def test_links_are_followed_once(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "elsewhere").write_bytes(SGML)
    for name, target in {"a": "../elsewhere", "b": "a", "loop": ".", "self": "self"}.items():
        (tmp_path / "source" / name).symlink_to(target)
    collection = covey.ingest(tmp_path / "source", tmp_path / "source/c")
    assert (len(collection), collection.info()["duplicates"]) == (60, 0)
    reingested = covey.ingest(
        tmp_path / "source", collection.path, force=True, exclude=f"{tmp_path}/source/a"
    )
    assert (len(reingested), reingested.info()["skipped_files"][0]["reason"]) == (60, "excluded")


def make_unescaped_jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.mark.parametrize("serialize", [make_sgml, make_table, make_unescaped_jsonl])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "latin-1"])
def test_encoding_is_detected(ingest_files, serialize, encoding):
    text = serialize([{"id": "é", "title": "Ça", "text": "naïve café\u00a0crème"}])
    collection = ingest_files({"file": text.encode(encoding)})
    assert read_contents(collection) == [("é", "Ça", {"ça": 1, "naïv": 1, "café": 1, "crème": 1})]
    (detected_encoding,) = collection.info()["encodings"]
    assert detected_encoding.startswith(encoding[:5] if "utf" in encoding else "windows-1252")


@pytest.mark.parametrize("serialize", [make_sgml, make_table, make_unescaped_jsonl])
def test_invalid_utf8_byte_does_not_affect_other_records(ingest_files, serialize):
    text = serialize(
        [{"id": "a", "title": "Ça", "text": "Москва café"}, {"id": "b", "title": "", "text": "crXme"}]
    )
    collection = ingest_files({"file": text.encode().replace(b"crX", "crè".encode("cp1252"))})
    assert read_contents(collection) == [
        ("a", "Ça", {"ça": 1, "москва": 1, "café": 1}),
        ("b", "", {"crème": 1}),
    ]


def test_explicit_encoding_is_applied_and_validated(ingest_files):
    files = {"file": make_sgml([{"id": "a", "text": "Москва"}]).encode("cp1251")}
    assert ingest_files(files, encoding="cp1251").terms == ["москва"]
    with pytest.raises(covey.InputError, match="file:5: this is not utf-8"):
        ingest_files(files, encoding="utf-8")
    with pytest.raises(covey.InputError, match="encoding cannot be 'hex'"):
        ingest_files(files, encoding="hex")


def test_read_text_decompresses_and_decodes(tmp_path):
    (tmp_path / "f").write_bytes(gzip.compress("é\r\nb\rc".encode("utf-16")))
    assert read_text(tmp_path / "f") == "é\nb\nc"


def test_duplicate_ids_follow_the_policy(ingest_files):
    files = {
        "a.jsonl": make_jsonl([{"id": 1, "text": "cat"}, {"id": 2, "text": "dog"}, {"id": 1, "text": "cat"}])
    }
    collection = ingest_files(files)
    assert (
        collection.docnos,
        collection.info()["duplicates"],
        collection.compute_document_frequencies().tolist(),
    ) == (
        ["1", "2"],
        1,
        [1, 1],
    )
    files["b.jsonl"] = make_jsonl(
        [{"id": 2, "text": "fox"}, {"id": "2~2", "text": "hen"}, {"id": 2, "text": "fox"}]
    )
    with pytest.raises(covey.InputError, match=r"b.jsonl:1: the id 2 is also at .*a.jsonl:2.*duplicates"):
        ingest_files(files, skip_bad=True)
    first = ingest_files(files, duplicates="first")
    renamed = ingest_files(files, duplicates="rename")
    assert list(first.texts(range(len(first)))) == ["cat", "dog", "hen"]
    assert len(first.info()["skipped_records"]) == 2
    assert (renamed.docnos, renamed.text(2)) == (["1", "2", "2~3", "2~2"], "fox")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (lambda: gzip.compress(b"<DOC>" + b"a " * 2**19, 1) + gzip.compress(b"a " * 2**19) * 99, "64 MiB"),
        (lambda: gzip.compress(b'{"text": "') + gzip.compress(b"a " * 2**19) * 99, "64 MiB"),
        (lambda: gzip.compress(b'id,text\n1,"') + gzip.compress(b"a\n" * 2**19) * 99, "64 MiB"),
        (lambda: gzip.compress(b"a " * 2**19) * 99, "64 MiB"),
        (lambda: gzip.compress(make_tar({"a": b"cat"})) + gzip.compress(bytes(2**20)) * 999, "250 times"),
        (
            lambda: make_zip(
                {"a": make_zip({"b": make_zip({"c": make_tar({"d": make_tar({"e": b"cat"}, "w:gz")})})})}
            ),
            "layers",
        ),
    ],
)
def test_input_over_a_limit_is_refused(ingest_files, content, problem):
    with pytest.raises(covey.InputError, match=problem):
        ingest_files({"file": content()}, first_file_only=True)


def test_corrupt_or_oversized_lzw_data_is_refused(ingest_files, monkeypatch):
    with pytest.raises(covey.InputError, match="a.z: .*damaged"):
        ingest_files({"a.z": COMPRESSED_FILES["A.Z"][:99] + b"\xff" * 99})
    monkeypatch.setattr("covey.formats.streams.EXPANSION_ALLOWANCE_BYTES", 0)
    with pytest.raises(covey.InputError, match="250 times"):
        ingest_files({"a.z": ncompress.compress(b" " * 10**7)})


def test_empty_or_missing_source_is_refused(ingest_files, tmp_path):
    with pytest.raises(covey.InputError, match="no documents found .*empty.sgml: it holds no document"):
        ingest_files({"empty.sgml": ""})
    with pytest.raises(covey.InputError, match="no documents"):
        covey.ingest([], tmp_path / "c")
    with pytest.raises(covey.InputError, match="absent: no such file"):
        covey.ingest(tmp_path / "absent", tmp_path / "c")
    with pytest.raises(covey.InputError, match="my notes.txt: no such file"):
        covey.ingest(["my notes.txt"], tmp_path / "c")
    assert [path.name for path in tmp_path.iterdir()] == ["source0"]


def test_stored_bytes_are_independent_of_thread_count(tmp_path, small_batches):
    (tmp_path / "source").mkdir()
    documents = make_topical_documents(400, topics=40)
    for part in range(7):
        (tmp_path / f"source/{part}").write_text(make_sgml(documents[part::7]))
    stored_files = [
        read_stored_bytes(
            covey.ingest(tmp_path / "source", tmp_path / str(thread_count), threads=thread_count).path
        )
        for thread_count in (1, 2, 5)
    ]
    assert stored_files[0] == stored_files[1] == stored_files[2]


def test_standard_input_is_read(tmp_path):
    result = run_covey("ingest", "-", "-o", tmp_path / "c", "--json", input=make_table(DOCUMENTS))
    assert json.loads(result.stdout)["documents"] == 60


def test_collection_commands_match_python_calls(tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, color=True)
        return result.stdout

    (tmp_path / "a.jsonl").write_text(
        make_jsonl([{"id": "a", "title": "\x1b[31mRed", "text": "\x9bcats cat"}, {"id": "b", "text": "the"}])
    )
    assert "Documents         2" in run_command("ingest", tmp_path / "a.jsonl", "-o", tmp_path / "c")
    info = json.loads(run_command("info", tmp_path / "c", "--json"))
    assert info == covey.info(tmp_path / "c")
    assert (info["documents"], info["empty"], info["terms"], info["runs"]) == (2, 1, 2, [])
    assert json.loads(run_command("doc", tmp_path / "c", "a", "--json"))["terms"] == {"cat": 2, "31mred": 1}
    assert covey.doc(tmp_path / "c", "a")["terms"]["cat"] == 2
    output = run_command("doc", tmp_path / "c", "a")
    assert "Red" in output and not {"\x1b", "\x9b"} & set(output)
    assert "intact" in run_command("verify", tmp_path / "c")
    with pytest.raises(covey.InputError, match="no document has the id z"):
        covey.doc(tmp_path / "c", "z")
