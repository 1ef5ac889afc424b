"""The arguments of one export, as every format's writer receives them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.context import ExecutionContext


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    """The parameters of `covey.export`, with the collection opened and the runs loaded."""

    collection: Collection
    runs: Sequence[Run]
    output: Path
    text: bool
    metadata: bool
    level: int | None  # Already applied to `runs`.
    weighting: str | None
    branches: int | None
    min_size: int | None
    force: bool
    context: ExecutionContext

    @property
    def suffix(self) -> str:
        return self.output.suffix.lower()
