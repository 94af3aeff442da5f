"""A val split, for data that have none. Neighbouring frames are alike, so it is never a random sample of frames."""

import os
import zlib
from collections import Counter
from collections.abc import Sequence

from depthjax.data.sequences import check_sequences, get_sequence, sort_naturally
from depthjax.errors import InputError, some_of

USUAL_FRACTION = 0.1


def _whole_sequences(lengths: Counter[str], wanted: float) -> list[str]:
    """In the order of their names' hashes, so that they are spread out, and seldom change as others are added."""
    held: list[str] = []
    frames = 0
    for name in sorted(lengths, key=lambda name: (zlib.crc32(os.fsencode(name)), name)):
        if frames + lengths[name] / 2 < wanted and len(held) < len(lengths) - 1:
            held.append(name)
            frames += lengths[name]
    return sorted(held) or [min(lengths, key=lambda name: (lengths[name], name))]


def held_out(
    names: Sequence[str], split: str, fraction: float | None, sequence_level: int | None = None
) -> tuple[list[int], list[str]]:
    """The indices of a split's frames, and a note on which were held out."""
    fraction = USUAL_FRACTION if fraction is None else fraction
    if fraction == 0:
        return list(range(len(names))) if split == "train" else [], []
    if fraction == 1 or len(names) < 2:
        if split == "train":
            raise InputError(
                f"Holding out data.val_fraction={fraction:g} of {len(names)} frames leaves none to train on."
            )
        return list(range(len(names))), []
    folders = [get_sequence(name, sequence_level) for name in names]
    lengths = Counter(folders)
    check_sequences(names, sequence_level)
    if len(lengths) > 1:
        sequences = _whole_sequences(lengths, fraction * len(names))
        chosen = set(sequences)
        val = {index for index, folder in enumerate(folders) if folder in chosen}
        note = f"val is {len(sequences):,} of the {len(lengths):,} sequences, held out whole: {some_of(sequences, 20)}."
    else:
        if 1 < len({name.rpartition("/")[0] for name in names}) <= len(names) / 2:
            raise InputError(
                f"With data.sequence_level={sequence_level}, all frames are one sequence in several directories, whose "
                "order in time is unknown. Give data.train_list and data.val_list, or narrow data.images to one camera."
            )
        order = sort_naturally(names)
        last = order[-min(max(round(fraction * len(names)), 1), len(names) - 1) :]
        val = set(last)
        note = (
            f"val is the last {len(val):,} of the {len(names):,} frames of one sequence, from {names[last[0]]} on. "
            "Its scores say little about other scenes."
        )
    return [index for index in range(len(names)) if (index in val) == (split == "val")], [note] * (split == "val")
