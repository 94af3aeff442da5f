"""The shards of a tensorflow-datasets data set, on disk or in a bucket, without TensorFlow."""

import bisect
import os
import resource
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from etils import epath
from google.protobuf.message import DecodeError
from tensorflow_datasets.core import visibility
from tensorflow_datasets.core.utils import gcs_utils

from depthjax.files.failures import patiently
from depthjax.files.paths import is_remote

SHARD_BYTES = 2**28
READ_ERRORS = (RuntimeError, ValueError, DecodeError)
# TFDS's usual names hold the number of shards, which is not known until the last is written.
_NAMES = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"
_FILES_PER_READER = 8  # A reader in a bucket holds three descriptors, and one for each connection.
FEATURES = tfds.features.FeaturesDict(
    {"name": tfds.features.Text(), "image": tfds.features.Text(), "depth": tfds.features.Text(), "focal": np.float64}
)

# Keeps TFDS from looking our data up in its cloud bucket and its community index.
gcs_utils._is_gcs_disabled = True
visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])


class Shard(NamedTuple):
    examples: int
    bytes: int


def _names(folder: epath.Path, split: str) -> tfds.core.ShardedFileTemplate:
    return tfds.core.ShardedFileTemplate(folder, _NAMES, "frames", split, "array_record")


def write_shard(folder: epath.Path, split: str, index: int, examples: Iterator[Mapping[str, Any]]) -> Shard:
    """Takes examples until the shard is full or they end."""
    count = size = 0
    # ArrayRecord cannot write to a bucket. A file without a name leaves nothing behind, even after SIGKILL.
    with tempfile.TemporaryFile() as draft:
        writer = ArrayRecordWriter(f"/dev/fd/{draft.fileno()}", "group_size:1")
        try:
            for example in examples:
                record = FEATURES.serialize_example(example)
                writer.write(record)
                count, size = count + 1, size + len(record)
                if size >= SHARD_BYTES:
                    break
            writer.close()
        except RuntimeError as error:
            raise OSError(f"Cannot write a shard in {tempfile.gettempdir()} (TMPDIR): {error}") from error
        folder.mkdir(parents=True, exist_ok=True)
        draft.seek(0)
        with _names(folder, split).sharded_filepath(shard_index=index, num_shards=None).open("wb") as file:
            shutil.copyfileobj(draft, file, 2**23)
    return Shard(count, size)


def describe(folder: epath.Path, splits: Mapping[str, Sequence[Shard]]) -> None:
    """Writes what `tfds.builder_from_directory` reads."""
    identity = tfds.core.DatasetIdentity("frames", tfds.core.Version(folder.name), os.fspath(folder), module_name="")
    info = tfds.core.DatasetInfo(builder=identity, features=FEATURES, disable_shuffling=True)
    info.set_file_format("array_record")
    described = [
        tfds.core.SplitInfo(name, [s.examples for s in shards], sum(s.bytes for s in shards), _names(folder, name))
        for name, shards in splits.items()
    ]
    info.set_splits(tfds.core.SplitDict(described))
    info.write_to_directory(folder)


class _TfRecords:
    """Each record is its length in 8 bytes, a checksum in 4, its contents, and another checksum."""

    def __init__(self, path: str):
        self._path = epath.Path(path)
        self._starts = [0]
        with self._path.open("rb") as file:
            while length := file.read(8):
                self._starts.append(self._starts[-1] + int.from_bytes(length, "little") + 16)
                file.seek(self._starts[-1])

    def read(self, indices: list[int]) -> list[bytes]:
        (index,) = indices
        if index + 1 >= len(self._starts):
            raise ValueError(f"{self._path} is cut short")
        with self._path.open("rb") as file:
            file.seek(self._starts[index] + 12)
            return [file.read(self._starts[index + 1] - self._starts[index] - 16)]


class Examples:
    """One split, in any order and from any thread. TFDS's own source would keep every shard open."""

    def __init__(self, folder: epath.Path, split: str, features: tfds.features.FeaturesDict = FEATURES):
        info = tfds.builder_from_directory(folder).info.splits[split]
        self._remote, self._paths = is_remote(folder), list(map(os.fspath, info.filepaths))
        self._starts, self._features = [0, *accumulate(info.shard_lengths)], features
        if info.filename_template.filetype_suffix == "tfrecord":
            self._reader: Any = cache(lambda shard: _TfRecords(self._paths[shard]))
        else:
            most_open = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _FILES_PER_READER
            self._reader = lru_cache(most_open)(self._open)

    def _open(self, shard: int) -> ArrayRecordReader:
        random_access = "readahead_buffer_size:0,max_parallelism:0,footer_prefetch_bytes:128K"
        reader = ArrayRecordReader(self._paths[shard], random_access, file_reader_buffer_size=2**15)
        if not reader.ok():
            reader.close()  # Closing a failed reader raises its error.
        return reader

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Raises one of READ_ERRORS if it cannot be read."""
        shard = bisect.bisect_right(self._starts, index) - 1

        def read() -> bytes:
            try:
                return self._reader(shard).read([index - self._starts[shard]])[0]
            except RuntimeError:
                self._reader.cache_clear()  # A reader that has failed may stay failed.
                raise

        return self._features.deserialize_example_np(patiently(read, lambda error: self._remote))
