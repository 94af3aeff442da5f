"""The frames that a model was trained on, so that scoring can exclude them."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from etils import epath

from depthjax.data.fingerprints import Fingerprints, fingerprint_split
from depthjax.data.frames import LazyRecords, Split
from depthjax.data.lists import ListedRecords
from depthjax.errors import InputError
from depthjax.files.paths import write_whole

FILENAME = "training_frames.npz"
INCOMPLETE_WARNING = (
    "These frames could not be checked against all that the model was trained on, since it, or a model that it "
    "started from, has no record of those."
)
_INHERITED, _SOURCE_PREFIX = "inherited", "source_"
_EMPTY: Fingerprints = np.zeros(0, np.uint64)


def _join(arrays: Iterable[Fingerprints]) -> Fingerprints:
    return np.unique(np.concatenate([_EMPTY, *arrays]))


@dataclass(frozen=True)
class TrainingRecord:
    by_source: Mapping[str, Fingerprints]
    inherited: Fingerprints  # From the models that it started from.
    is_complete: bool = True

    @classmethod
    def create_empty(cls, is_complete: bool) -> "TrainingRecord":
        return cls({}, _EMPTY, is_complete)

    @classmethod
    def inherit(cls, records: Iterable["TrainingRecord"]) -> "TrainingRecord":
        """Every frame of `records`, as the record of a model that has no source of its own yet."""
        records = list(records)
        fingerprints = _join(record.fingerprints for record in records)
        return cls({}, fingerprints, all(record.is_complete for record in records))

    @property
    def fingerprints(self) -> Fingerprints:
        return _join([self.inherited, *self.by_source.values()])

    def add(self, by_source: Mapping[str, Fingerprints]) -> "TrainingRecord":
        added = {name: _join([self.by_source.get(name, _EMPTY), values]) for name, values in by_source.items()}
        return replace(self, by_source={**self.by_source, **added})

    def exclude_from(self, split: Split) -> Split:
        """`split` without the frames of this record."""
        if not len(fingerprints := self.fingerprints):
            return split
        indices = np.flatnonzero(~np.isin(fingerprint_split(split), fingerprints)).tolist()
        return split if len(indices) == len(split) else _select_frames(split, indices)

    def to_bytes(self) -> bytes:
        arrays = {_SOURCE_PREFIX + name: values for name, values in self.by_source.items()}
        np.savez(
            buffer := io.BytesIO(), is_complete=self.is_complete, allow_pickle=False, **arrays, inherited=self.inherited
        )
        return buffer.getvalue()

    def write(self, directory: epath.Path) -> None:
        write_whole(directory / FILENAME, self.to_bytes())

    @classmethod
    def read(cls, directory: epath.Path) -> "TrainingRecord":
        """A model of format 3 or earlier has no file, and so gets an empty, incomplete record."""
        if not (directory / FILENAME).exists():
            return cls.create_empty(is_complete=False)
        try:
            arrays = dict(np.load(io.BytesIO((directory / FILENAME).read_bytes())))
            inherited, is_complete = arrays.pop(_INHERITED), bool(arrays.pop("is_complete"))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{directory / FILENAME} is corrupt. Restore it, or delete it to score unchecked."
            ) from error
        return cls({name.removeprefix(_SOURCE_PREFIX): x for name, x in arrays.items()}, inherited, is_complete)


def _select_frames(split: Split, indices: list[int]) -> Split:
    listing, records = split.listing, split.listing.records
    selected: ListedRecords | LazyRecords = LazyRecords(len(indices), lambda index: records[indices[index]])
    if isinstance(records, ListedRecords):
        names = records.names and [records.names[index] for index in indices]
        selected = replace(records, rows=[records.rows[index] for index in indices], names=names)
    notes = [note for note in listing.notes if not (listing.held_out and note.startswith("val is "))]
    return replace(split, listing=replace(listing, records=selected, notes=notes, read_fingerprints=None))
