"""The config keys that affect scores."""

from collections.abc import Iterable
from fnmatch import fnmatch

from depthjax.config.sources import READING_KEYS
from depthjax.errors import InputError

USED_KEYS = (
    *(f"data.{key}" for key in ("name", "root", "threads", *READING_KEYS)),
    *("sources.*", "eval.protocol", "eval.max_depth", "eval.align", "eval.metrics", "model.max_depth"),
)
USED_WITH_A_MODEL = ("data.size", "data.longest_side", "eval.flip", "dtype", "batch_size", "model.*")


def check_overrides(keys: Iterable[str], has_model: bool) -> None:
    """Raises `InputError` for `keys` that scoring ignores. `has_model` is false for saved predictions."""
    used = USED_KEYS + USED_WITH_A_MODEL if has_model else USED_KEYS
    if unused := [key for key in keys if not any(fnmatch(key, pattern) for pattern in used)]:
        raise InputError(
            f"These have no effect on the scores: {', '.join(unused)}. Remove them, or check their spelling with "
            "`depthjax config`."
        )
