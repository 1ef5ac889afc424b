"""Array and integer helpers that most kernels use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.runtime.jit import inline_no_alloc

Array = NDArray[Any]
# Integer casts for kernels, typed as Any so that mypy treats all integer types alike.
signed: Any = np.int64
unsigned: Any = np.uint64


@inline_no_alloc
def iter_offsets(start: Any, stop: Any) -> Any:
    """Return a range of unsigned offsets, so that numba omits the negative-index check from each access."""
    return range(unsigned(start), unsigned(stop))
