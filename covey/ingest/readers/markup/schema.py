"""The tables that the markup kernels read, and the layout of the rows that they write."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The roles of a tag, as bit flags. ID, TITLE and LABEL are consecutive, in the order of the field spans.
RECORD = 1 << 0  # Delimits a document.
ID = 1 << 1
TITLE = 1 << 2
LABEL = 1 << 3
METADATA = 1 << 4  # Not indexed.
SELECTED = 1 << 5  # Listed in the `tags` option.
BODY = 1 << 6  # Metadata tags inside it are indexed.
CODE = 1 << 7  # Never indexed.
WEB = 1 << 8  # Switches to HTML rules.
INLINE = 1 << 9  # Does not separate words in HTML.
NOT_ON_WEB = 1 << 10  # Is not a title in HTML.
NEWSWIRE_MARKER = 1 << 11  # Identifies a record of the AQUAINT corpus.
NEWSWIRE_HEADER = 1 << 12  # Is METADATA after a NEWSWIRE_MARKER, even inside a BODY.
STORED_ANYWHERE = 1 << 13  # Is stored even inside a BODY or in HTML.
STORED_FIELD_SHIFT = 16  # The higher bits have the index of the field that stores the element, or 0.
# The states of a record.
COMPLETE, UNCLOSED, UNOPENED, TRUNCATED = range(4)
# The columns of a record's row. START, CONTENT_START and END are source offsets; SIZE is output bytes.
START, CONTENT_START, END, STATE, LINE, SIZE, ID_COUNT = range(7)
FIELD_SPANS = 7  # The first (start, stop) pair of source offsets: id, title, label, then the stored fields.
COLUMN_COUNT = 13  # Without stored fields.

HASH_MASK = (1 << 55) - 1


class Syntax(NamedTuple):
    """Lookup tables from the `hash_name` keys of tags and entities, each sorted by key.

    `roles` is parallel to `tags`, and `code_points` to `entities`. `cp1252_code_points` decodes the
    numeric references 128 to 159, as HTML does. If `selected_only`, only SELECTED elements yield text.
    """

    tags: NDArray[np.int64]
    roles: NDArray[np.int64]
    entities: NDArray[np.int64]
    code_points: NDArray[np.int64]
    cp1252_code_points: NDArray[np.int64]
    selected_only: bool


def hash_name(name: str) -> int:
    """Return the key of a tag or entity name: the polynomial hash that the kernels also compute."""
    key = 0
    for byte in name.encode():
        key = (key * 131 + byte) & HASH_MASK
    return key
