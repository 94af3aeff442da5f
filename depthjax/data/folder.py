"""The user's own data: paired folders, a list, or files that patterns match."""

from typing import NamedTuple

from etils import epath
from ml_collections import ConfigDict

from depthjax.data.frame_cameras import calibrations_for
from depthjax.data.frames import Dataset, Listing
from depthjax.data.holdout import held_out
from depthjax.data.layouts import describe_layout
from depthjax.data.lists import ListedRecords, Row, check_present, read_list, stem
from depthjax.data.patterns import matching, pair, wildcard_count
from depthjax.data.split_directories import SPLIT_BY_NAME, assign_splits
from depthjax.errors import InputError, some_of
from depthjax.files.listing import files_under, names_in
from depthjax.files.paths import as_path
from depthjax.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES

HOW_TO_GET = "Set data.root to the folder of your photos and depth maps."


class _Frames(NamedTuple):
    rows: list[Row]
    notes: list[str]
    names: list[str] | None = None  # If not the photos' paths.

    def only(self, indices: list[int]) -> "_Frames":
        return _Frames([self.rows[i] for i in indices], self.notes, self.names and [self.names[i] for i in indices])


def _not_understood(cause: str, root: epath.Path, data: ConfigDict) -> InputError:
    return InputError(f"{cause}\n{describe_layout(root, data.time_tolerance)}")


def _child(folder: epath.Path, *wanted: str) -> str | None:
    """The entry that has one of these names, in any letter case."""
    return next((name for name in sorted(names_in(folder)) if name.lower() in wanted), None)


def _files_by_name(
    root: epath.Path, top: str, kind: str, suffixes: tuple[str, ...], others: list[epath.Path]
) -> dict[str, str]:
    folder = top + (_child(root / top, kind) or kind)
    found: dict[str, str] = {}
    for path in files_under(root / folder, suffixes, others=others):
        if found.setdefault(stem(path), f"{folder}/{path}") != f"{folder}/{path}":
            raise InputError(f"{root / found[stem(path)]} and {path} have one name. Keep one of them.")
    return found


def _paired(root: epath.Path, top: str, data: ConfigDict) -> _Frames:
    """`top` is the folder that holds rgb and depth, with its slash."""
    unread: list[epath.Path] = []
    images = _files_by_name(root, top, "rgb", PHOTO_SUFFIXES, unread)
    depths = _files_by_name(root, top, "depth", DEPTH_SUFFIXES, unread)
    if images.keys().isdisjoint(depths):
        raise _not_understood(f"There is no pair of {top}rgb/NAME.* and {top}depth/NAME.* in {root}.", root, data)
    for these, others, lack in ((images, depths, "depth file"), (depths, images, "image")):
        if lone := [path for name, path in these.items() if name not in others]:
            raise InputError(
                f"In {root}, these have no {lack} of the same name: {some_of(lone)}. To leave them out, name the "
                "files with data.images and data.depths."
            )
    names = some_of([path.relative_to(root) for path in unread])
    notes = [f"{len(unread):,} files are of no kind that is read, and are left out: {names}."] if unread else []
    if masks := _child(root / top, "mask", "masks"):
        notes.append(f"{top}{masks} is not used. If it marks the valid labels, set data.images, depths and masks.")
    return _Frames([Row(images[name], depths[name]) for name in images], notes, list(images))


def _listed(path: epath.Path) -> _Frames:
    everything = read_list(path)
    rows = [row for row in everything if row.depth]
    if rows and not (rows[0].image.startswith("/") and epath.Path(rows[0].image).exists()):
        # The published lists put a slash before relative paths.
        rows = [
            Row(image.lstrip("/"), depth and depth.lstrip("/"), focal, mask and mask.lstrip("/"))
            for image, depth, focal, mask in rows
        ]
    left_out = len(everything) - len(rows)
    return _Frames(rows, [f"{left_out:,} listed frames have no label and are left out."] if left_out else [])


def _matched(root: epath.Path, data: ConfigDict) -> _Frames:
    """The patterns are for the root or, if nothing there matches, for its train, val and test directories."""
    patterns = {key: data[key] for key in ("images", "depths", "masks") if data[key]}
    if not (data.images and data.depths) or len(set(map(wildcard_count, patterns.values()))) > 1:
        cause = "Give both data.images and data.depths, with as many wildcards in each, and in any data.masks."
        raise _not_understood(cause, root, data)
    tops = [name for name in names_in(root) if name.lower() in SPLIT_BY_NAME]

    def files(key: str, suffixes: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        found = matching(root, data[key], suffixes) or {
            f"{top}/{path}": (top, *matched)
            for top in sorted(tops)
            for path, matched in matching(root / top, data[key], suffixes).items()
        }
        if not found:
            raise _not_understood(f"No file of a kind that is read matches data.{key}={data[key]}.", root, data)
        return found

    # A loose pattern, such as *.png beside *_depth.png, does not take the files of a later one.
    masks = files("masks", DEPTH_SUFFIXES + PHOTO_SUFFIXES) if data.masks else {}
    depths = {path: key for path, key in files("depths", DEPTH_SUFFIXES).items() if path not in masks}
    photos = {
        path: key for path, key in files("images", PHOTO_SUFFIXES).items() if path not in depths and path not in masks
    }
    depth_of, mask_of = (pair(photos, others, data.time_tolerance) for others in (depths, masks))
    if not depth_of:
        cause = f"No photo has a depth file of the same name, or within data.time_tolerance={data.time_tolerance:g} s."
        raise _not_understood(cause, root, data)
    if masks and (lacking := [photo for photo in depth_of if photo not in mask_of]):
        raise InputError(f"In {root}, these have no mask (data.masks={data.masks}): {some_of(lacking)}.")
    lone = {"photos": photos.keys() - depth_of, "depth files": depths.keys() - set(depth_of.values())}
    notes = [
        f"{len(paths):,} {kind} have no partner, and are left out: {some_of(sorted(paths))}."
        for kind, paths in lone.items()
        if paths
    ]
    return _Frames([Row(photo, depth, None, mask_of.get(photo)) for photo, depth in depth_of.items()], notes)


def _list_of(root: epath.Path, split: str, data: ConfigDict) -> epath.Path | None:
    if listed := data[f"{split}_list"]:
        return as_path(listed)
    name = None if data.images else _child(root, f"{split}.csv", f"{split}.tsv", f"{split}.txt")
    return root / name if name else None


def _find_split_directory(root: epath.Path, split: str) -> str | None:
    names = [name for name in sorted(names_in(root)) if SPLIT_BY_NAME.get(name.lower()) == split]
    if len(names) > 1:
        raise InputError(
            f"{root} has several {split} directories: {some_of(names)}. Keep one, or give data.{split}_list."
        )
    return names[0] if names else None


def _select_split(frames: _Frames, split: str, data: ConfigDict, has_val: bool) -> tuple[_Frames, bool]:
    """Of `frames`, those in the directories of `split`. `has_val` says whether val frames exist elsewhere."""
    may_reject = data.val_fraction is None and not has_val
    indices = assign_splits([row.image for row in frames.rows], may_reject)
    has_val = has_val or "val" in indices
    selected = "val" if split == "val" and has_val else "train" if "train" in indices else None
    if indices.keys() == {"test"} and data.val_fraction == 1:  # Data that are only scored.
        selected = "test"
    for name in [name for name in ("test", None) if name in indices and selected != name and split == "train"]:
        examples = some_of([frames.rows[index].image for index in indices[name]])
        frames.notes.append(
            f"Frames {'in test' if name else 'outside train and val'} directories are left out: {examples}."
        )
    return frames.only(indices.get(selected, [])), has_val


def _frames(root: epath.Path, split: str, data: ConfigDict) -> tuple[_Frames, bool]:
    """The split's frames and True or, if the data have no val split, all their frames and False."""
    if (data.images or data.depths or data.masks) and not data[f"{split}_list"]:
        return _select_split(_matched(root, data), split, data, has_val=bool(data.val_list))
    has_val = bool(_list_of(root, "val", data) or _find_split_directory(root, "val"))
    if listed := _list_of(root, split if has_val else "train", data):
        frames = _listed(listed)
        check_present(root, frames.rows)
        return frames, has_val
    top = _find_split_directory(root, split if has_val else "train")
    if top is None and not _child(root, "rgb"):
        top = split if has_val else _find_split_directory(root, "test")
    frames = _paired(root, f"{top}/" if top else "", data)
    return (frames, True) if has_val and split == "val" else _select_split(frames, split, data, has_val)


def _find(root: epath.Path, split: str, data: ConfigDict) -> Listing:
    frames, has_val = _frames(root, split, data)
    if not has_val:
        indices, notes = held_out([row.image for row in frames.rows], split, data.val_fraction, data.sequence_level)
        frames = frames.only(indices)._replace(notes=frames.notes + notes)
    lacking = [row.image for row in frames.rows if row.focal is None]
    calibrations = calibrations_for(root, lacking, data.intrinsics) if lacking else None
    if calibrations is None and 0 < len(lacking) < len(frames.rows):
        raise InputError(
            f"The {split} list gives some focal lengths but none for {some_of(lacking)}. Give all or none."
        )
    return Listing(ListedRecords(root, frames.rows, frames.names, calibrations), frames.notes, held_out=not has_val)


FOLDER = Dataset(_find, how_to_get=HOW_TO_GET, reads_config=True)
