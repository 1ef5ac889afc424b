"""Detection of encodings that no byte order mark or option declares."""

import pytest
from samples import make_jsonl

from covey.formats.encodings import convert_to_utf8, read_text

RUSSIAN = "Вечером над рекой поднялся туман, и паром остался у берега"
CHINESE = "傍晚河面上起了大雾，渡船只好停在岸边"
SAMPLES = [
    ("cp1251", RUSSIAN),
    ("koi8-r", RUSSIAN),
    ("cp1250", "Večer se nad řekou zvedla mlha a přívoz zůstal u břehu"),
    ("cp1250", "Wieczorem nad rzeką podniosła się mgła, więc prom został przy brzegu"),
    ("cp1253", "Το βράδυ σηκώθηκε ομίχλη πάνω από το ποτάμι"),
    ("cp1252", "Am Fuß der Brücke blieb die Fähre, und alle riefen „Gruß“"),
    ("cp1252", "Sándor met Günes in Michoacán, and paid £5"),
    ("gbk", CHINESE),
    ("shift_jis", "夕方になると川に霧が出て、渡し船は岸に止まった"),
    ("euc-kr", "저녁이 되자 강에 안개가 끼어서 배가 떠나지 못했다"),
    *(
        (encoding, text)
        for encoding in ("utf-16-le", "utf-16-be")
        for text in ("Fog on the river", RUSSIAN, CHINESE)
    ),
    ("utf-32-le", RUSSIAN),
]


@pytest.mark.parametrize(("encoding", "text"), SAMPLES)
@pytest.mark.parametrize("row_count", [1, 300])
def test_unmarked_encoding_round_trips(tmp_path, encoding, text, row_count):
    content = "id,text\n" + "".join(f"d{index},{text}\n" for index in range(row_count))
    (tmp_path / "file").write_bytes(content.encode(encoding))
    assert read_text(tmp_path / "file") == content


@pytest.mark.parametrize("text", ["café", "Łódź", RUSSIAN, CHINESE])
def test_stray_byte_leaves_the_rest_of_its_line(text):
    assert convert_to_utf8(text.encode() + b" cr\xe8me", None)[0].decode() == f"{text} crème"


def test_damaged_character_does_not_change_the_detected_encoding():
    lines = f"{CHINESE}\n".encode("gbk") * 500
    text = convert_to_utf8(b"\xb0\n" + lines, None)[0].decode()
    assert text.count(CHINESE) == 500


def test_rare_words_in_another_script_are_detected():
    text = "plain text\n" * 5000 + RUSSIAN
    assert convert_to_utf8(text.encode("cp1251"), None) == (text.encode(), "windows-1251")


def test_bytes_that_windows_1252_lacks_are_latin_1():
    assert convert_to_utf8(b"\x93a\x81", None) == ("“a\x81".encode(), "windows-1252")


def test_declared_html_charset_is_used():
    page = '<html><meta charset="iso-8859-15"><p>5 € œuf</p></html>'
    assert convert_to_utf8(page.encode("iso-8859-15"), None, html=True)[0].decode() == page


def test_detection_is_independent_of_threads(ingest_files, small_batches):
    texts = [f"{RUSSIAN} {index}" for index in range(200)]
    content = make_jsonl([{"id": index, "text": "@"} for index in range(200)]).replace("@", "%s") % tuple(
        texts
    )
    for threads in (1, 3):
        collection = ingest_files({"a.jsonl": content.encode("cp1251")}, threads=threads)
        assert list(collection.texts(range(200))) == texts
