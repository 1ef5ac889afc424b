import numpy as np
from xxhash import xxh3_64_hexdigest

from covey.formats.checksums import extract_payload, write_checksummed


def test_only_intact_content_with_same_salt_is_accepted(tmp_path):
    array = np.arange(5)
    write_checksummed(tmp_path / "file", [b"header", b"", array], salt=b"salt")
    content, payload = (tmp_path / "file").read_bytes(), b"header" + array.tobytes()
    assert content == payload + xxh3_64_hexdigest(b"salt" + payload).encode()
    assert extract_payload(content, b"salt") == payload
    assert extract_payload(content) is None
    for offset, byte in enumerate(content):
        assert extract_payload(content[:offset], b"salt") is None
        assert extract_payload(content[:offset] + bytes([byte ^ 1]) + content[offset + 1 :], b"salt") is None
