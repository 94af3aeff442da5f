"""Which labels count. The loss, the scores and the checks before training all ask here."""

from typing import Any

MIN_DEPTH = 1e-3


def counted(depth: Any, max_depth: float) -> Any:
    """A mask of the metres, in a NumPy or JAX array, that lie strictly inside the range. Holes and NaN do not."""
    return (depth > MIN_DEPTH) & (depth < max_depth)
