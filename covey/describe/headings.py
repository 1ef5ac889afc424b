"""One-line headings and excerpts that identify a document in a list."""

from collections.abc import Iterable

from covey.index.collection import Collection

_HEADING_WIDTH = 100


def get_excerpt(text: str, width: int) -> str:
    """Return the first words of `text` as one line, truncated at a word boundary near `width` characters."""
    # Slicing first keeps the cost independent of the document length.
    line = " ".join(text.lstrip()[: 10 * width].split())
    return line if len(line) <= width else line[:width].rsplit(" ", 1)[0] + " …"


def get_headings(collection: Collection, positions: Iterable[int]) -> dict[int, str]:
    """Return the title of each document by position, falling back to an excerpt and then to its docno."""
    headings = {position: collection.titles[position] for position in positions}
    untitled_positions = sorted(position for position, title in headings.items() if not title)
    for position, text in zip(untitled_positions, collection.texts(untitled_positions), strict=True):
        headings[position] = get_excerpt(text, _HEADING_WIDTH) or collection.docnos[position]
    return headings


def get_heading(collection: Collection, position: int) -> str:
    """Return the value of `get_headings` for one document."""
    return collection.titles[position] or get_headings(collection, [position])[position]
