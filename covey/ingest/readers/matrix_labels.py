"""The files beside a matrix of counts that name its columns, its rows and their classes."""

import re
from pathlib import Path
from typing import NamedTuple

from covey.errors import InputError
from covey.formats.encodings import read_text

# File names in order of precedence. "{}" is the matrix's name with up to two suffixes removed.
TERM_FILE_PATTERNS = ("{}.clabel",)
DOCNO_FILE_PATTERNS = ("{}.rlabel",)
CLASS_FILE_PATTERNS = ("{}.rclass",)
# Matrix Market, svmlight and docword files have no standard names for these files.
TERM_FILE_ALIASES = (
    "{}.terms",
    "{}.vocab",
    "vocab.{}.txt",
    "{}.vocab.txt",
    "vocab.txt",
    "vocabulary.txt",
    "terms.txt",
)
DOCNO_FILE_ALIASES = ("{}.docs",)
CLASS_FILE_ALIASES = ("{}.classes", "{}.labels")
_INDEXED_CLASS = re.compile(r"(\d+) (\S+)")


class LabelFile(NamedTuple):
    """The lines of a file of names, with normalized whitespace."""

    path: Path
    lines: list[str]

    @property
    def name_count(self) -> int:
        return sum(map(bool, self.lines))

    def get_names(self, expected_count: int, matrix_path: Path, allow_empty: bool = False) -> list[str]:
        """Return `expected_count` names or raise `InputError`. With `allow_empty`, an empty line is a name."""
        if self.name_count == expected_count:
            return list(filter(None, self.lines))
        if len(self.lines) < expected_count or any(self.lines[expected_count:]) or not allow_empty:
            raise InputError(
                f"{self.path}: has {self.name_count} names, but {matrix_path.name} needs {expected_count}. "
                "Write one per line."
            )
        return self.lines[:expected_count]

    def remove_row_indices(self) -> LabelFile:
        """Return only the classes if the file has lines "index class" after comments that start with "%"."""
        matches = [_INDEXED_CLASS.fullmatch(line) for line in self.lines if line and line[0] != "%"]
        classes = [match[2] for index, match in enumerate(matches) if match and match[1] == str(index)]
        return self._replace(lines=classes) if len(classes) == len(matches) > 1 else self


def find_label_file(matrix_path: Path, patterns: tuple[str, ...]) -> LabelFile | None:
    """Return the sibling of `matrix_path` that matches the earliest of `patterns`, in any case."""
    if str(matrix_path) == "-":
        return None
    matrix_name = matrix_path.name.lower()
    stems = [
        name.rsplit(".", suffix_count)[0]
        for name in (matrix_name, matrix_name.removeprefix("docword."))
        for suffix_count in range(3)
    ]
    paths_by_name = {sibling.name.lower(): sibling for sibling in matrix_path.parent.iterdir()}
    for pattern in patterns:
        for name in (pattern.format(stem) + suffix for stem in stems for suffix in ("", ".gz")):
            if path := paths_by_name.get(name):
                return LabelFile(path, [" ".join(line.split()) for line in read_text(path).split("\n")])
    return None
