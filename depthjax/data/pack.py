"""Any data set as a tensorflow-datasets one, written a shard at a time.

Files are stored byte for byte, so training sees the same samples from a pack as from the files. Labels that
need a mask or a conversion are stored as the metres that they give.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from etils import epath
from tqdm import tqdm

from depthjax.data import shards
from depthjax.data.fingerprints import fingerprint_split
from depthjax.data.frames import (
    EARLY_PACK_SCALE,
    PACK_MANIFEST,
    PACK_PROGRESS,
    UNDISTORTED_PACK_NOTE,
    LazyRecords,
    Listing,
    Record,
    Records,
    Split,
)
from depthjax.data.lists import ListedRecords
from depthjax.errors import InputError, some_of
from depthjax.files.failures import cause_of
from depthjax.files.listing import names_in
from depthjax.files.outputs import check_output_directory
from depthjax.files.paths import write_json, write_whole
from depthjax.files.streams import map_in_threads
from depthjax.images import Stored, encode_npy, encode_npz, encode_png

FORMAT_VERSION = 1
SHARDS = "frames/1.0.0"


def _get_fingerprints_filename(split: str) -> str:
    return f"{split}.fingerprints"


def _as_bytes(stored: Stored | None) -> bytes:
    if isinstance(stored, np.ndarray):
        return encode_png(stored) if stored.dtype in (np.uint8, np.uint16) else encode_npy(stored)
    return stored.read_bytes() if isinstance(stored, epath.Path) else stored or b""


def _example(split: Split, index: int) -> dict[str, Any]:
    name, image, depth, own_focal, calibration, _, mask = split.listing.records[index]
    frame = split[index]  # A bad file should stop the packing, not the training days later.
    focal = frame.focal if own_focal or calibration else 0.0
    # A pack holds no calibration, so its unit and its distortion are applied here.
    is_calibrated = calibration and not own_focal and (calibration.depth_scale or calibration.distortion)
    is_unchanged = split.labels.is_plain_depth and mask is None and not is_calibrated
    labels = _as_bytes(depth) if is_unchanged else encode_npz(frame.depth)
    image = frame.image if frame.stored_view else image
    return {"name": os.fsencode(name), "image": _as_bytes(image), "depth": labels, "focal": focal}


def _list_notes(split: Split) -> list[str]:
    records = map(split.listing.records.__getitem__, range(len(split)))
    is_distorted = isinstance(split.listing.records, ListedRecords) and any(
        record.calibration and record.calibration.distortion for record in records
    )
    return [*split.listing.notes, *([UNDISTORTED_PACK_NOTE] if is_distorted else [])]


def _digest(records: Records, threads: int) -> str:
    """Changes with any byte of any frame."""

    def digest_of(index: int) -> bytes:
        name, image, depth, focal, calibration, _, mask = records[index]
        if calibration and not focal:
            focal = calibration.intrinsics.focal / (calibration.size[1] if calibration.size else 1)
        applied = calibration and (calibration.depth_scale, calibration.distortion)
        fields = (name, focal, applied) if applied and any(applied) else (name, focal)
        return hashlib.sha256(ascii(fields).encode() + b"".join(map(_as_bytes, (image, depth, mask)))).digest()

    digests = map_in_threads(digest_of, range(len(records)), threads)
    progress = tqdm(digests, "Checking", len(records), unit="frame", leave=False, disable=None)
    return hashlib.sha256(b"".join(progress)).hexdigest()[:16]


def _holds(folder: epath.Path, manifest: dict[str, Any], threads: int) -> bool:
    """Whether a finished pack is the one that `manifest` describes. The first packs recorded no digests."""
    stored = read_manifest(folder)
    is_early = not any((folder / _get_fingerprints_filename(split)).exists() for split in stored["splits"])
    same_scale = manifest["depth_scale"] in (
        stored["depth_scale"],
        stored["depth_scale"] or is_early * EARLY_PACK_SCALE,
    )
    if not same_scale or any(stored.get(key) != manifest.get(key) for key in ("dataset", "focal", "converted")):
        return False
    digests = {
        name: split.get("digest") or _digest(read_pack(folder, name).records, threads)
        for name, split in stored["splits"].items()
    }
    return digests == {name: split["digest"] for name, split in manifest["splits"].items()}


def check_free_for_a_pack(folder: epath.Path) -> None:
    check_output_directory(folder)
    names = sorted(names_in(folder))
    if names and PACK_MANIFEST not in names and PACK_PROGRESS not in names:
        raise InputError(
            f"{folder} holds other files ({some_of(names)}), which a pack would hide. Choose another --out."
        )


def _finished_shards(folder: epath.Path, manifest: dict[str, Any]) -> dict[str, list[shards.Shard]]:
    """What an interrupted `prepare` of these frames has written."""
    if not (folder / PACK_PROGRESS).exists():
        return {name: [] for name in manifest["splits"]}
    progress = json.loads((folder / PACK_PROGRESS).read_bytes())
    if progress["manifest"] == manifest:
        return {name: list(map(shards.Shard._make, done)) for name, done in progress["shards"].items()}
    raise InputError(f"{folder} holds an unfinished pack of other frames. Delete it, or choose another --out.")


def write_pack(name: str, splits: Mapping[str, Split], folder: epath.Path) -> bool:
    """Returns False if the folder already holds this very pack."""
    check_free_for_a_pack(folder)
    some_split = next(iter(splits.values()))
    manifest = {
        "format_version": FORMAT_VERSION,
        "dataset": name,
        "depth_scale": some_split.depth_scale,
        "focal": some_split.focal,
        "splits": {
            key: {"digest": _digest(split.listing.records, split.threads), "notes": _list_notes(split)}
            for key, split in splits.items()
        },
    }
    if not some_split.labels.is_plain_depth:
        manifest["converted"] = some_split.labels._asdict()
    if (folder / PACK_MANIFEST).exists():
        if not _holds(folder, manifest, some_split.threads):
            raise InputError(f"{folder} already holds a pack of other frames. Delete it, or choose another --out.")
        return False

    finished = _finished_shards(folder, manifest)
    record_progress = partial(write_json, folder / PACK_PROGRESS, {"manifest": manifest, "shards": finished})
    record_progress()
    for key, split in splits.items():
        packed = sum(shard.examples for shard in finished[key])
        examples = map_in_threads(partial(_example, split), range(packed, len(split)), split.threads)
        with tqdm(desc=f"Packing {key}", total=len(split), initial=packed, unit="frame", disable=None) as bar:
            while packed < len(split):
                shard = shards.write_shard(folder / SHARDS, key, len(finished[key]), examples)
                finished[key].append(shard)
                record_progress()
                packed += shard.examples
                bar.update(shard.examples)
        write_whole(folder / _get_fingerprints_filename(key), fingerprint_split(split).astype("<u8").tobytes())
    shards.describe(folder / SHARDS, finished)
    write_json(folder / PACK_MANIFEST, manifest)  # Last, so that only a finished pack is taken for one.
    (folder / PACK_PROGRESS).unlink()
    return True


def read_manifest(folder: epath.Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / PACK_MANIFEST).read_bytes())
        if manifest["format_version"] <= FORMAT_VERSION:
            return manifest
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / PACK_MANIFEST} is damaged or not one of ours.") from error
    raise InputError(f"{folder} was packed by a newer depthjax. Upgrade to read it.")


def read_pack(folder: epath.Path, split: str) -> Listing:
    splits = read_manifest(folder)["splits"]
    if split not in splits:
        raise InputError(f"The pack in {folder} has no {split} split, only {', '.join(splits)}.")
    source = shards.Examples(folder / SHARDS, split)

    def record(index: int) -> Record:
        try:
            example = source[index]
        except shards.READ_ERRORS as error:
            raise InputError(
                f"Cannot read frame {index:,} of {split} in {folder}: {cause_of(error)}. "
                "Check that it can be reached or, if it is damaged, delete it and pack it again."
            ) from error
        return Record(
            os.fsdecode(example["name"]), example["image"], example["depth"] or None, float(example["focal"]) or None
        )

    listing, path = (
        Listing(LazyRecords(len(source), record), splits[split]["notes"]),
        folder / _get_fingerprints_filename(split),
    )
    # Without that file, which earlier packs lack, fingerprinting reads every frame.
    return (
        replace(listing, read_fingerprints=lambda: np.frombuffer(path.read_bytes(), "<u8"))
        if path.exists()
        else listing
    )
