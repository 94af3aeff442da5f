"""64-bit hashes that identify a frame by the content of its image, wherever it is and whatever it is called."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from itertools import batched, chain
from typing import IO, Annotated

import numpy as np

from depthjax.data.frames import Split
from depthjax.data.lists import ListedRecords
from depthjax.files.paths import as_path, is_remote
from depthjax.files.streams import map_in_threads
from depthjax.images import Stored

type Fingerprints = Annotated[np.ndarray, "uint64 [frame]"]
SAMPLE_BYTES = 1024
_COMPRESSED_SIGNATURES = (b"\xff\xd8\xff", b"\x89PN")
_CHUNK_SIZE = 64  # Frames for each task of a thread.


def _read_sample(file: IO[bytes]) -> bytes:
    """A JPEG or PNG is identified by its length and two samples, since a change shifts all later compressed bytes."""
    is_compressed, length = file.read(3) in _COMPRESSED_SIGNATURES, file.seek(0, os.SEEK_END)
    if not is_compressed or length <= 4 * SAMPLE_BYTES:
        file.seek(0)
        return file.read()
    file.seek(length // 2)
    middle = file.read(SAMPLE_BYTES)
    file.seek(length - SAMPLE_BYTES)
    return b"%d" % length + middle + file.read(SAMPLE_BYTES)


def fingerprint_image(image: Stored | str) -> int:
    """`image` is pixels, the bytes of a file, or its path."""
    if isinstance(image, np.ndarray):
        content = repr(image.shape).encode() + image.tobytes()
    elif isinstance(image, bytes):
        content = _read_sample(io.BytesIO(image))
    else:
        with as_path(image).open("rb") if is_remote(image) else open(image, "rb", buffering=0) as file:
            content = _read_sample(file)
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def stream_fingerprints(split: Split, indices: Sequence[int]) -> Iterator[int]:
    records = split.listing.records
    if split.listing.read_fingerprints:
        return iter(split.listing.read_fingerprints()[np.asarray(indices, int)].tolist())

    def fingerprint_chunk(chunk: Sequence[int]) -> list[int]:
        if isinstance(records, ListedRecords):  # Making a whole record would take longer than the hash.
            return [fingerprint_image(os.path.join(records.root, records.rows[index].image)) for index in chunk]
        return [fingerprint_image(records[index].image) for index in chunk]

    return chain.from_iterable(map_in_threads(fingerprint_chunk, batched(indices, _CHUNK_SIZE), split.threads))


def fingerprint_split(split: Split) -> Fingerprints:
    return np.fromiter(stream_fingerprints(split, range(len(split))), np.uint64)
