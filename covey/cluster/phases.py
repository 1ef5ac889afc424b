"""Wall-clock time per phase of a run, with read time reported separately."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from covey.index.vectors import Vectors


class PhaseTimer:
    """`with timer(name):` adds to that phase the elapsed time, less the read time of `sources`."""

    def __init__(self, *sources: Vectors) -> None:
        self.sources = set(sources)
        self._phase_seconds: dict[str, float] = {}

    def _get_compute_time(self) -> float:
        return time.perf_counter() - sum(source.read_seconds for source in self.sources)

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start_time = self._get_compute_time()
        yield
        self._phase_seconds[name] = self._phase_seconds.get(name, 0.0) + self._get_compute_time() - start_time

    @property
    def seconds(self) -> dict[str, float]:
        return {"read": sum(source.read_seconds for source in self.sources)} | self._phase_seconds
