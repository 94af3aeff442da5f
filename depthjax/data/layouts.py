"""What lies in a folder whose layout was not understood, and the flags that would read it."""

import posixpath
import re
import shlex
from collections import defaultdict
from contextlib import suppress
from itertools import islice, product

from etils import epath

from depthjax.data.patterns import matching, pair
from depthjax.errors import InputError, some_of
from depthjax.files.listing import files_under
from depthjax.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES, VIDEO_SUFFIXES, read_header, read_stored_depth

MOST_FILES = 20_000
MOST_KINDS = 8
_DEPTH = re.compile(r"depth|disp|dist|groundtruth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_MASK = re.compile(r"mask|valid(?!ation)|conf", re.IGNORECASE)
# A mask of anything else, such as the sky or an object, would keep the wrong pixels.
_VALIDITY_MASK = re.compile(r"(?<!in)valid(?!ation)|conf|depth[\W_]*mask|mask[\W_]*depth", re.IGNORECASE)
_RAW_DEPTH_ADVICE = (
    f"Depth is read from {', '.join(DEPTH_SUFFIXES)}. Convert headerless files to NPY, with their own type and size: "
    "numpy.save('NAME.npy', numpy.fromfile(FILE, 'uint16' or 'float32').reshape(HEIGHT, WIDTH))"
)
_ROLE = re.compile(rf"rgb|colou?r|image|img|photo|left|right|normal|seg|{_DEPTH.pattern}|{_MASK.pattern}", re.I)


def _template(path: str) -> str:
    """Keeps the words that say what a file is, and has a wildcard for each run of the others."""
    stem, suffix = posixpath.splitext(path)
    *folders, name = stem.split("/")
    words = re.sub(r"[^\W_]+", lambda word: re.sub(r"\d+$", "*", word[0]) if _ROLE.match(word[0]) else "*", name)
    folders = [folder if _ROLE.search(folder) else "*" for folder in folders]
    return "/".join([*folders, re.sub(r"\*(?:[._ -]*\*)+", "*", words) + suffix])


def _narrowed(template: str, paths: list[str]) -> str:
    """A wildcard in the name that always matches the same word, as in sync_depth_1.png, becomes that word."""
    folder, name = posixpath.split(template)
    parts = name.split("*")
    expression = re.compile("(.*)".join(map(re.escape, parts)))
    keys = [found.groups() for path in paths if (found := expression.fullmatch(posixpath.basename(path)))]
    fills = [
        texts[0] if len(parts) > 2 and len(set(texts)) == 1 and texts[0].isalpha() else "*"
        for texts in zip(*keys, strict=True)
    ]
    return posixpath.join(folder, "".join(part + fill for part, fill in zip(parts, [*fills, ""], strict=False)))


def _is_depth_candidate(root: epath.Path, pattern: str, example: str) -> bool:
    is_named = _DEPTH.search(pattern) or not pattern.lower().endswith(PHOTO_SUFFIXES)
    return bool(is_named or read_header(root / example).could_be_depth)


def _diagnose_depth_file(path: epath.Path) -> str | None:
    """Returns why `path` cannot be a depth map. An array file may only need data.depth_channel, so it passes."""
    if not path.name.lower().endswith(DEPTH_SUFFIXES):
        return f"{path} is not in a depth format."
    try:
        if path.suffix.lower() == ".png":
            read_stored_depth(path)
    except InputError as error:
        return str(error)
    return None


def _describe_frame_extraction(video: epath.Path) -> str:
    directory = shlex.quote(str(video.with_suffix("")))
    return (
        "Videos are not read for training or scoring. Extract the frames, numbered like the depth maps, and rerun:\n"
        f"  mkdir -p {directory} && ffmpeg -i {shlex.quote(str(video))} -fps_mode passthrough -start_number 0 "
        f"{directory}/%06d.png"
    )


def _best_pairing(root: epath.Path, firsts: list[str], seconds: list[str], tolerance: float) -> tuple[str, str] | None:
    found = {pattern: matching(root, pattern) for pattern in (*firsts, *seconds)}
    counts = {}
    for first, second in product(firsts, seconds):
        with suppress(InputError):
            counts[first, second] = len(pair(found[first], found[second], tolerance))
    best = max(counts, key=counts.__getitem__, default=None)
    return best if best and counts[best] else None


def describe_layout(root: epath.Path, tolerance: float) -> str:
    by_template, others = defaultdict(list), list[epath.Path]()
    for path in islice(files_under(root, PHOTO_SUFFIXES + DEPTH_SUFFIXES, others=others), MOST_FILES):
        by_template[_template(path)].append(path)
    commonest = sorted(by_template.items(), key=lambda item: -len(item[1]))[:MOST_KINDS]
    kinds = {_narrowed(template, paths): paths for template, paths in commonest}
    lines = [f"{root} holds{':' if kinds or others else ' no files.'}"]
    lines += [f"  {len(paths):,} files like {paths[0]}" for paths in kinds.values()]
    if others:
        lines.append(
            f"  {len(others):,} files that are neither images nor depth maps: {some_of([path.name for path in others])}"
        )

    masks = [pattern for pattern in kinds if _MASK.search(pattern)]
    candidates = [
        pattern for pattern in kinds if pattern not in masks and _is_depth_candidate(root, pattern, kinds[pattern][0])
    ]
    problems = {pattern: _diagnose_depth_file(root / kinds[pattern][0]) for pattern in candidates}
    depths = [pattern for pattern in candidates if not problems[pattern]]
    photos = [
        pattern for pattern in kinds if pattern not in masks + candidates and pattern.lower().endswith(PHOTO_SUFFIXES)
    ]
    if not photos and (videos := [path for path in others if path.suffix.lower() in VIDEO_SUFFIXES]):
        return "\n".join([*lines, _describe_frame_extraction(videos[0])])
    if photos and not depths and (candidates or others):
        return "\n".join([*lines, *filter(None, problems.values()), _RAW_DEPTH_ADVICE])
    # A directory whose name has "depth" or "gt" in it may hold the images.
    photos = photos or [pattern for pattern in candidates if problems[pattern]]
    best = _best_pairing(root, photos, depths, tolerance)
    flags = dict(zip(("images", "depths"), best or ("*/color/*.jpg", "*/depth/*.png"), strict=True))
    if best and (masked := _best_pairing(root, [best[0]], list(filter(_VALIDITY_MASK.search, masks)), tolerance)):
        flags["masks"] = masked[1]
    lines.append("These flags would read it:" if best else "Name the photos and their depth with patterns, as in:")
    lines.append("  " + " ".join(f"--config.data.{key}={shlex.quote(pattern)}" for key, pattern in flags.items()))
    return "\n".join(lines)
