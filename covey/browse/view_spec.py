"""The specification of a view. A URL encodes all of it, so the server keeps no per-user state."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

lazy from werkzeug.datastructures import MultiDict

from covey.errors import InputError

DEFAULT_K = 12
MAX_K = 100
MAX_STEPS = 50
ROOT = -1  # Denotes the root node of any tree.
_MAX_LISTED_CLUSTERS = 5_000_000


def parse_integer(text: str, description: str) -> int:
    """Return `text` as an integer, or raise an `InputError` that begins with `description`."""
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise InputError(f"{description} cannot be {text[:40]!r}. Pass an integer.")
    return int(text)


def parse_clusters(text: str) -> tuple[int, ...]:
    """Return the ascending clusters in a list of numbers and inclusive ranges, such as "3,7-9"."""
    ranges = []
    for item in text.split(","):
        bounds = item.split("-") if re.fullmatch(r"\d+-\d+", item) else [item, item]
        first, last = sorted(parse_integer(bound, "A cluster") for bound in bounds)
        ranges.append(range(first, last + 1))
    if sum(map(len, ranges)) > _MAX_LISTED_CLUSTERS:
        raise InputError(f"A selection can list at most {_MAX_LISTED_CLUSTERS:,} clusters.")
    return tuple(sorted(set().union(*ranges)))


def format_clusters(clusters: Iterable[int]) -> str:
    """Return ascending `clusters` as `parse_clusters` reads them."""
    items = []
    for _, group in groupby(enumerate(clusters), key=lambda item: item[1] - item[0]):
        numbers = [cluster for _, cluster in group]
        items += [f"{numbers[0]}-{numbers[-1]}"] if len(numbers) > 2 else list(map(str, numbers))
    return ",".join(items)


class GatherStep(NamedTuple):
    """Gather the documents of `clusters` that satisfy `where`, and scatter them into `k` new clusters."""

    clusters: tuple[int, ...]
    k: int
    where: tuple[str, ...] = ()

    def to_text(self) -> str:
        """Return "CLUSTERS:K", then ":" and the conditions as a JSON array if there are any."""
        conditions = f":{json.dumps(self.where, ensure_ascii=False)}" if self.where else ""
        return f"{format_clusters(self.clusters)}:{self.k}{conditions}"

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse the output of `to_text`."""
        cluster_list, _, remainder = text.partition(":")
        k, _, condition_list = remainder.partition(":")
        conditions = None
        with suppress(ValueError, RecursionError):
            conditions = json.loads(condition_list or "[]")
        if not isinstance(conditions, list) or not all(isinstance(item, str) for item in conditions):
            raise InputError(f"A step's conditions cannot be {condition_list[:40]!r}. Pass a JSON array.")
        return cls(
            parse_clusters(cluster_list), parse_integer(k, "The number of clusters"), tuple(conditions)
        )


@dataclass(frozen=True)
class ViewSpec:
    """An initial view, the gather `steps` applied to it, and the conditions `where` on the result.

    The initial view is a stored `run` at `level`, up to `k` branches under a `node` of that run's tree,
    the results of `query` scattered into `k` clusters, or else the whole collection scattered into `k`.
    `parent` is a cluster of the previous level, and restricts a stored run to its children.
    """

    run: str | None = None
    node: int | None = None
    query: str | None = None
    k: int = DEFAULT_K
    steps: tuple[GatherStep, ...] = ()
    level: int | None = None
    parent: int | None = None
    where: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for k in (self.k, *(step.k for step in self.steps)):
            if not 2 <= k <= MAX_K:
                raise InputError(f"Cannot scatter into {k}. Pass 2 to {MAX_K} clusters.")
        if len(self.steps) > MAX_STEPS:
            raise InputError(
                f"A view can have at most {MAX_STEPS} steps. Save it as a run, and continue from that."
            )
        has_run = self.run is not None
        if (has_run and self.query is not None) or (not has_run and self.node is not None):
            raise InputError("A view starts from a run, a node of a run, or a query. Pass only one.")
        if (self.level, self.parent) != (None, None) and (not has_run or self.node is not None):
            raise InputError("Only the clusters of a stored run have a level or a parent. Pass its name.")

    @property
    def is_stored(self) -> bool:
        """Whether the clusters are those of a stored run, and so can be renamed and merged."""
        return self.run is not None and self.node is None and not self.steps

    @property
    def current_k(self) -> int:
        """The number of clusters that the last step requests, or else `k`."""
        return self.steps[-1].k if self.steps else self.k

    def replace_fields(self, **changes: Any) -> ViewSpec:
        """Return a copy with `changes`. Templates cannot call `dataclasses.replace`."""
        return replace(self, **changes)

    def replace_current_k(self, k: int) -> ViewSpec:
        """Return a copy whose `current_k` is `k`."""
        if not self.steps:
            return replace(self, k=k)
        return replace(self, steps=(*self.steps[:-1], self.steps[-1]._replace(k=k)))

    def append_step(self, clusters: Iterable[int], k: int) -> ViewSpec:
        """Return a copy with one more gather step, which takes over the conditions `where`."""
        step = GatherStep(tuple(sorted(set(map(int, clusters)))), k, self.where)
        return replace(self, steps=(*self.steps, step), where=())

    def truncate_steps(self, step_count: int) -> ViewSpec:
        """Return the view to which `steps[step_count]` was applied, or this one if there is no such step."""
        if step_count >= len(self.steps):
            return self
        return replace(self, steps=self.steps[:step_count], where=self.steps[step_count].where)

    @cached_property
    def url_parameters(self) -> dict[str, Any]:
        """The query parameters that encode this view. Do not modify the result."""
        parameters = {
            "run": self.run,
            "level": self.level,
            "parent": self.parent,
            "node": self.node,
            "q": self.query,
            "k": None if self.k == DEFAULT_K and (self.run or self.query) else self.k,
            "gather": [step.to_text() for step in self.steps] or None,
            "where": list(self.where) or None,
        }
        return {name: value for name, value in parameters.items() if value is not None}

    @classmethod
    def from_url_parameters(cls, parameters: MultiDict[str, str]) -> ViewSpec:
        """Parse `url_parameters`, ignoring any other parameter."""
        node, level, parent = (
            parse_integer(parameters[name], f"A {name}") if name in parameters else None
            for name in ("node", "level", "parent")
        )
        return cls(
            run=parameters.get("run"),
            node=node,
            query=parameters.get("q"),
            k=parse_integer(parameters.get("k", str(DEFAULT_K)), "The number of clusters"),
            steps=tuple(map(GatherStep.from_text, parameters.getlist("gather"))),
            level=level,
            parent=parent,
            where=tuple(dict.fromkeys(parameters.getlist("where"))),
        )
