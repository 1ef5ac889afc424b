"""Access to parts of a collection's per-document tables, without a Python object for every document."""

from collections.abc import Iterable

import numpy as np

from covey.index.collection import Collection


class LineTable:
    """The table `name` of `collection`, such as "titles", which has one line for each document."""

    def __init__(self, collection: Collection, name: str) -> None:
        self._content = collection.read_table(name)
        line_feeds = np.flatnonzero(np.frombuffer(self._content, np.uint8) == ord("\n"))
        self._offsets = np.append(0, line_feeds + 1)

    def get_bytes(self, start: int, stop: int) -> bytes:
        """Return the lines of a nonempty range of documents, without the last line feed."""
        return self._content[self._offsets[start] : self._offsets[stop] - 1]

    def get_range(self, start: int, stop: int) -> list[str]:
        """Return the lines of a nonempty range of documents."""
        return self.get_bytes(start, stop).decode().split("\n")

    def select_lines(self, positions: Iterable[int]) -> list[str]:
        return [self.get_bytes(position, position + 1).decode() for position in positions]
