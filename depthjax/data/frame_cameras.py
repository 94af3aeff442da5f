"""Which calibration file belongs to each of a folder's frames."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from etils import epath

from depthjax.data.calibration import Calibration
from depthjax.data.calibration_files import file_and_camera, read_calibration
from depthjax.data.patterns import has_wildcards, matching
from depthjax.errors import InputError, some_of
from depthjax.files.listing import names_in
from depthjax.files.paths import as_path

type Calibrations = Callable[[str], Calibration]  # From a photo's path under the root.
type _Finder = Callable[[str], epath.Path | None]
NONE = "none"
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_USUAL_NAME = re.compile(r"(?!.*depth).*(intrinsic|camera_info|camera_matrix).*\.(txt|csv|json|ya?ml|xml)", re.I)


def _in_a_folder_above(root: epath.Path, wanted: str) -> _Finder:
    """The nearest file with the wanted path or, if none is wanted, with one of the usual names."""

    @cache
    def at_or_above(folder: str) -> epath.Path | None:
        if wanted:
            found = [wanted] if (root / folder / wanted).exists() else []
        else:
            found = sorted(filter(_USUAL_NAME.fullmatch, names_in(root / folder)))
            found = [name for name in found if name.lower() == "intrinsics.txt"] or found
        if len(found) > 1:
            raise InputError(
                f"{root / folder} has several calibration files: {some_of(found)}. Name the photos' in "
                f"data.intrinsics, by a pattern if each frame has its own, or set it to {NONE}."
            )
        if found:
            return root / folder / found[0]
        return at_or_above("" if folder.startswith(("/", "..")) else posixpath.dirname(folder)) if folder else None

    return lambda photo: at_or_above(posixpath.dirname(photo))


def _by_pattern(root: epath.Path, pattern: str) -> _Finder:
    """Finds the file whose wildcards matched an image's directories, its name or its frame number."""
    files = {
        "/".join(filter(None, (part.strip("/") for part in key))): path for path, key in matching(root, pattern).items()
    }
    name_pattern = posixpath.splitext(posixpath.basename(pattern))[0]
    # A pattern such as cam*.txt says which part of cam1_10.jpg it refers to.
    prefix = re.fullmatch(r"([A-Za-z][^*?\[]*)\*", name_pattern)

    @cache
    def find_counter_indices(directory: str) -> dict[str, list[int]]:
        """For each form of name in `directory`, the indices of the numbers that no two of its files share."""
        numbers_by_form = defaultdict(list)
        for name in names_in(root / directory):
            numbers_by_form[_NUMBER.sub("0", name)].append(_NUMBER.findall(name))
        return {
            form: [index for index, values in enumerate(zip(*rows, strict=True)) if len(set(values)) == len(rows)]
            for form, rows in numbers_by_form.items()
        }

    def find(photo: str) -> epath.Path | None:
        *directories, name = photo.split("/")
        parents = [directories[:count] for count in range(len(directories), -1, -1)]

        def find_files(parts: list[str]) -> set[str]:
            keys = (["/".join([*parent, part]) for parent in parents] for part in parts)
            return {files[key] for options in keys if (key := next(filter(files.__contains__, options), None))}

        found: set[str] = set()
        if has_wildcards(name_pattern):
            found = find_files([posixpath.splitext(name)[0]]) or find_files([name.partition(".")[0]])
            if not found and prefix:
                found = find_files(re.findall(rf"(?i){re.escape(prefix[1])}([^\W_]+)", name))
            if not found and find_files(numbers := _NUMBER.findall(name)):
                counters = find_counter_indices("/".join(directories)).get(_NUMBER.sub("0", name), [])
                found = find_files([numbers[index] for index in counters])
        directory_keys = (*map("/".join, parents), *directories[::-1])
        found |= {files[key] for key in [key for key in directory_keys if key in files][:1]}
        if len(found) > 1:
            raise InputError(
                f"data.intrinsics={pattern} matches {some_of(sorted(found))} for {photo}. Give each calibration "
                "file the name of its image, or put it in its sequence's directory."
            )
        return root / found.pop() if found else None

    return find


def calibrations_for(root: epath.Path, photos: Sequence[str], setting: str) -> Calibrations | None:
    """`setting` is data.intrinsics. A file is read when its first frame is."""
    if setting.lower() == NONE:
        return None
    file, camera = file_and_camera(setting)
    find = _by_pattern(root, file) if has_wildcards(file) else _in_a_folder_above(root, file)
    examples = list({photo.rpartition("/")[0]: photo for photo in photos}.values())  # One from each folder.
    lacking = [photo for photo in examples if find(photo) is None]
    if len(lacking) == len(examples):
        if not setting:
            return None
        if as_path(file).exists():  # It is elsewhere, and serves every frame.
            whole_set = read_calibration(as_path(file), camera)
            return lambda photo: whole_set

    def refusal(photos: list[str]) -> InputError:
        return InputError(
            f"In {root}, no calibration file (data.intrinsics={setting}) is found for {some_of(photos)}. "
            f"Every frame needs one, unless data.intrinsics={NONE}."
        )

    if lacking:
        raise refusal(lacking)
    read = lru_cache(4096)(read_calibration)

    def calibration(photo: str) -> Calibration:
        if (path := find(photo)) is None:
            raise refusal([photo])
        return read(path, camera)

    return calibration
