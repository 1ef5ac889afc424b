"""Index a directory of TREC SGML with tantivy as covey does: SMART stop list, stemming, counts and stored text.

Usage: python tantivy_peer.py SOURCE INDEX
"""

import lzma
import re
import sys
from pathlib import Path

import RAKE
import tantivy

source, directory = map(Path, sys.argv[1:])
schema = tantivy.SchemaBuilder()
schema.add_text_field("docno", stored=True, tokenizer_name="raw", index_option="basic")
# Counts without positions, which covey does not keep.
schema.add_text_field("text", stored=True, tokenizer_name="smart", index_option="freq")
index = tantivy.Index(schema.build(), path=str(directory))
analyser = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple()).filter(tantivy.Filter.lowercase())
analyser = analyser.filter(tantivy.Filter.custom_stopword(RAKE.SmartStopList()))
index.register_tokenizer("smart", analyser.filter(tantivy.Filter.stemmer("english")).build())

writer = index.writer(heap_size=1_000_000_000, num_threads=2)
markup = re.compile(r"<[^>]*>")
for path in sorted(source.rglob("*")):
    if path.is_file() and not path.name.startswith("read"):
        # The Wikipedia set is UTF-8 in xz, and the synthetic corpus is plain Latin-1.
        stored = path.read_bytes()
        text = lzma.decompress(stored).decode() if path.suffix == ".xz" else stored.decode("latin-1")
        for document in text.split("</DOC>")[:-1]:
            head, _, body = document.partition("</DOCNO>")
            docno = head.rpartition(">")[2].strip()
            writer.add_document(tantivy.Document(docno=docno, text=markup.sub(" ", body)))
writer.commit()
writer.wait_merging_threads()
