"""The user's own train, val and test directories, at any depth of the frames' paths."""

import re
from collections.abc import Sequence

from depthjax.errors import InputError, some_of

SPLIT_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_RESEMBLES_HELD_OUT = re.compile(
    r"(?<![a-z])(val|valid|validation|test|testing|eval|evaluation|dev|hold_?out)(set)?(?![a-z])"
)


def _find_split(directory: str) -> str | None:
    """A val or test directory counts even inside a train directory."""
    splits = [SPLIT_BY_NAME[name] for name in directory.lower().split("/") if name in SPLIT_BY_NAME]
    return next((split for split in splits if split != "train"), "train" if splits else None)


def assign_splits(image_paths: Sequence[str], may_reject: bool) -> dict[str | None, list[int]]:
    """Returns the indices of `image_paths` by the split that their directories name, with None for no split.

    With `may_reject`, directories such as val2017, which may or may not be a split, raise `InputError`.
    """
    directories = [path.rpartition("/")[0] for path in image_paths]
    split_by_directory = {directory: _find_split(directory) for directory in dict.fromkeys(directories)}
    unnamed = [directory for directory, split in split_by_directory.items() if split is None]
    suspect = [directory for directory in unnamed if _RESEMBLES_HELD_OUT.search(directory.lower())]
    if may_reject and "train" not in split_by_directory.values() and 0 < len(suspect) < len(unnamed):
        raise InputError(
            f"These directories may be meant for validation or testing: {some_of(suspect)}. If so, name them val or "
            "test, or give data.train_list and data.val_list. To treat them like the others, set data.val_fraction=0.1."
        )
    indices: dict[str | None, list[int]] = {}
    for index, directory in enumerate(directories):
        indices.setdefault(split_by_directory[directory], []).append(index)
    return indices
