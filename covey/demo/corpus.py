"""The demo corpus: SciPy's and scikit-learn's docstrings as TREC SGML, labelled by subpackage."""

import re
from collections.abc import Iterator
from html import escape
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

from covey.export.tables import write_rows
from covey.runtime.atomic_files import write_atomically

_MIN_DOCSTRING_LENGTH = 300  # Characters. Shorter docstrings mostly belong to helper functions.
_RECORD_TEMPLATE = "<DOC>\n<DOCNO> {} </DOCNO>\n<HEADLINE>{}</HEADLINE>\n<TEXT>{}\n</TEXT>\n</DOC>\n"
_EXCLUDED_PATH_PARTS = {"tests", "externals", "conftest.py"}
# Parsing the sources would take ten times as long as this regex, and importing them longer still.
_DEFINITION = re.compile(
    r'^(?:def|class) ([A-Za-z]\w*).*(?:\n[ )].*)*?(?<=:)\n    r?"""((?s:.*?))"""', re.MULTILINE
)


def _extract_docstrings() -> Iterator[tuple[str, str, str]]:
    """Yield the subpackage, name and docstring of each function and class with a public name."""
    for library in ("scipy", "sklearn"):
        spec = find_spec(library)
        assert spec and spec.origin, "both are dependencies"
        root = Path(spec.origin).parent
        for path in sorted(root.glob("[a-z]*/**/*.py")):
            parts = path.relative_to(root).parts
            if _EXCLUDED_PATH_PARTS.isdisjoint(parts):
                for name, text in _DEFINITION.findall(path.read_text(encoding="utf-8")):
                    if len(text) >= _MIN_DOCSTRING_LENGTH:
                        yield f"{library}.{parts[0]}", name, dedent(f"    {text}").strip()


def write_corpus(sgml_path: Path, labels_path: Path) -> None:
    """Write the documents to `sgml_path`, and a CSV of each one's subpackage to `labels_path`."""
    documents = {f"{package}.{name}": (package, text) for package, name, text in _extract_docstrings()}
    with write_atomically(labels_path) as temp_path:
        write_rows(
            temp_path, ["docno", "label"], ((docno, package) for docno, (package, _) in documents.items())
        )
    with write_atomically(sgml_path) as temp_path, open(temp_path, "w", encoding="utf-8") as file:
        for docno, (_, text) in documents.items():
            title, _, body = escape(text, quote=False).partition("\n")
            file.write(_RECORD_TEMPLATE.format(docno, title, body))
