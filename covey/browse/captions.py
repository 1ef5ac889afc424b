"""The names and top terms that label clusters on a page."""

from threading import Lock
from typing import NamedTuple

from covey.describe.descriptions import ClusterDescriptions
from covey.describe.names import get_cluster_names
from covey.runtime.context import ExecutionContext

_PROVISIONAL_TERM_COUNT = 3
_MAX_INLINE_WORD_COUNT = 15_000  # Naming reads the text, and takes tens of milliseconds for this many words.


class Caption(NamedTuple):
    name: str
    words: list[str]


class ClusterCaptions:
    """The captions of one clustering.

    Naming a large clustering takes seconds, so a page does not wait for it. Before `load_names`,
    a cluster has its custom name or else three top terms, in the collection's commonest spelling.
    """

    def __init__(self, description: ClusterDescriptions, context: ExecutionContext) -> None:
        self._description = description
        self._context = context
        self._lock = Lock()
        self._names: list[str] = []
        run = description.run
        if description.collection.lengths[: len(run.labels)][run.labels >= 0].sum() <= _MAX_INLINE_WORD_COUNT:
            self.load_names()

    @property
    def is_loaded(self) -> bool:
        return bool(self._names)

    def load_names(self) -> None:
        """Derive the automatic names and each cluster's spellings, once."""
        description = self._description
        with self._lock:
            if not self._names:
                names = get_cluster_names(description.collection, description.run, self._context, description)
                description.get_top_words(0)  # Finds the spellings of all clusters.
                self._names = names

    def get_caption(self, cluster: int) -> Caption:
        """Return the final caption of `cluster` if `is_loaded`, and otherwise the provisional one."""
        description = self._description
        if self.is_loaded:
            return Caption(self._names[cluster], description.get_top_words(cluster))
        terms = description.terms[cluster].tolist()
        words = [description.collection.words[term] for term in terms if term >= 0]
        custom_name = description.run.custom_names.get(description.run.level, {}).get(cluster)
        return Caption(custom_name or ", ".join(words[:_PROVISIONAL_TERM_COUNT]), words)
