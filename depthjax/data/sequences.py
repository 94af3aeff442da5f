"""Sequences: groups of frames that show one scene, and so are not independent samples."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from depthjax.errors import InputError

BLOCK_COUNT = 10
_CAMERA_WORD = re.compile(
    r"(?<![a-z])(left|right|[lr](?![_-]?\d)|front|rear|back|(cam|camera|image|view)[_-]?\d{1,2}(?!\d))(?![a-z])"
)


def get_sequence(path: str, level: int | None) -> str:
    """The directory `level` steps above the frame at `path`; by default its own."""
    return "/".join(path.split("/")[: -(level or 1)])


def sort_naturally(names: Sequence[str]) -> list[int]:
    """Returns the indices of `names` in an order in which 9.png precedes 10.png."""

    def get_key(index: int) -> list[str]:
        return [part.zfill(24) if part.isdigit() else part for part in re.split(r"((?<!\d\.)(?<!\d)\d+)", names[index])]

    return sorted(range(len(names)), key=get_key)


def _explain_shared_scenes(paths: Sequence[str], level: int | None) -> str | None:
    """Why the directories at `level` appear to share their scenes with one another, if they do."""
    frame_counts, by_scene = Counter(get_sequence(path, level) for path in paths), defaultdict(list)
    for directory in frame_counts:
        by_scene[_CAMERA_WORD.sub("*", directory.lower())].append(directory)
    if cameras := next((directories for directories in by_scene.values() if len(directories) > 1), None):
        return f"{cameras[0]} and {cameras[1]} appear to be two cameras of one scene"
    if len(frame_counts) > 1 and median(frame_counts.values()) == 1:
        return "Most frames have a directory of their own"
    return None


def check_sequences(paths: Sequence[str], level: int | None) -> None:
    """Rejects a `level` whose directories do not look like separate scenes. A stated 1 is always accepted."""
    if level == 1 or not (cause := _explain_shared_scenes(paths, level)):
        return
    remedy = "Give data.train_list and data.val_list, or narrow data.images to one camera."
    for higher in range((level or 1) + 1, paths[0].count("/") + 2):
        if not _explain_shared_scenes(paths, higher):
            if cause.startswith("Most") or len({get_sequence(path, higher) for path in paths}) > 1:
                remedy = f"Set data.sequence_level={higher}, or give data.train_list and data.val_list."
            break
    raise InputError(
        f"{cause}, so holding out directories could put a training scene in val. {remedy} If each directory of images "
        "is a separate scene, set data.sequence_level=1."
    )


def assign_clusters(names: Sequence[str], level: int | None) -> list[str]:
    """Labels each frame with the group that an interval resamples: its sequence.

    The frames of a single sequence get `BLOCK_COUNT` blocks of consecutive frames, since neighbors may be correlated.
    """
    clusters = [get_sequence(name, level) for name in names]
    if len(set(clusters)) == 1:
        for rank, index in enumerate(sort_naturally(names)):
            clusters[index] = f"block {rank * BLOCK_COUNT // len(names)}"
    return clusters
