"""Lists of frames: the published text files, and CSVs as spreadsheets save them."""

import csv
import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from etils import epath

from depthjax.data.frame_cameras import Calibrations
from depthjax.data.frames import Record, Records
from depthjax.errors import InputError, some_of
from depthjax.files.listing import absent
from depthjax.files.paths import size_in_bytes
from depthjax.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES

MAX_LIST_BYTES = 2**30  # About six million frames.
_SUFFIXES = PHOTO_SUFFIXES + DEPTH_SUFFIXES
_NO_LABEL = "none"
_HEADINGS = {"depth": r"depth|label|gt|truth|target", "image": r"image|rgb|colou?r|photo|img", "focal": r"focal|fx"}
_MASK = re.compile(r"mask|valid|confidence", re.IGNORECASE)
_OTHER_MASK = re.compile(r"invalid|hole|ignore|sky|seg|semantic|instance|object", re.IGNORECASE)
_TIMESTAMP = re.compile(r"\d+(\.\d*)?")
log = logging.getLogger(__name__)


class Row(NamedTuple):
    image: str
    depth: str | None
    focal: float | None = None
    mask: str | None = None

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.image, self.depth, self.mask)))


def _is_file(cell: str) -> bool:
    return cell.lower().endswith(_SUFFIXES)


def _split(lines: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    for line in lines:
        # One line at a time, so that a stray quote cannot swallow the rows after it.
        cells = (
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if '"' in line
            else line.split(delimiter)
        )
        yield [cell.strip() for cell in cells if cell or delimiter != " "]


def _first_frame(lines: Sequence[str]) -> tuple[int, str] | None:
    """The first line that names an image and its label, and the delimiter that it uses."""
    for number, line in enumerate(lines):
        for delimiter in "\t;, ":
            cells = next(_split([line], delimiter))
            files = sum(map(_is_file, cells))
            if files >= 2 or (files and _NO_LABEL in map(str.lower, cells)):
                return number, delimiter
    return None


def _with_other_columns(
    path: epath.Path, headings: list[str], first: list[str], read: dict[str, int]
) -> dict[str, int]:
    """Adds the column of masks, and names those that are not used."""
    unread = [index for index, heading in enumerate(headings[: len(first)]) if heading and index not in read.values()]
    could_be_files = [index for index in unread if _is_file(first[index]) or first[index].lower() in ("", _NO_LABEL)]
    names = {index: f"{headings[index]} {posixpath.basename(first[index])}" for index in could_be_files}
    masks = [index for index, name in names.items() if _MASK.search(name)]
    if len(masks) > 1 or any(_OTHER_MASK.search(names[index]) for index in masks):
        raise InputError(
            f"In {path}, it is not clear that {some_of([headings[index] for index in masks])} marks the valid labels. "
            "Keep one column of masks, called mask, that are 0 where there is no depth; or none."
        )
    if unused := [headings[index] for index in unread if index not in masks]:
        log.info(f"These columns of {path} are not used: {some_of(unused, 8)}.")
    return read | ({"mask": masks[0]} if masks else {})


def _is_an_association(cells: list[str]) -> bool:
    """TUM's form: each of two files follows its timestamp."""
    return len(cells) == 4 and all(map(_TIMESTAMP.fullmatch, cells[::2])) and all(map(_is_file, cells[1::2]))


def _columns(above: Sequence[list[str]], first: list[str], path: epath.Path) -> tuple[dict[str, int], int]:
    """Which column holds what, and how many there are: by a header, or else image, depth, focal length."""
    for cells in reversed(above):
        found: dict[str, list[int]] = {kind: [] for kind in _HEADINGS}
        for index, cell in enumerate(cells[: len(first)]):
            holds_file = _is_file(first[index]) or first[index].lower() == _NO_LABEL
            kinds = ("depth", "image") if holds_file else ("focal",)
            is_mask = holds_file and _MASK.search(cell) and sum(map(_is_file, first)) > 2
            if not is_mask and (matching := [kind for kind in kinds if re.search(_HEADINGS[kind], cell.lower())]):
                found[matching[0]].append(index)
        if found["image"] and found["depth"]:
            if any(len(indices) > 1 for indices in found.values()):
                raise InputError(f"{path} has several columns for one thing: {cells}. Keep image, depth, focal.")
            columns = {kind: indices[0] for kind, indices in found.items() if indices}
            return _with_other_columns(path, cells, first, columns), len(cells)
    if _is_an_association(first):
        depth_first = first[1].lower().count("depth") > first[3].lower().count("depth")
        return {"image": 3, "depth": 1} if depth_first else {"image": 1, "depth": 3}, len(first)
    image = next(index for index, cell in enumerate(first) if _is_file(cell))
    if any(map(str.isdigit, first[image + 3 :])):
        raise InputError(f"{path}, line {len(above) + 1}: the numbers in {first} need a header, and decimal points.")
    has_focal = len(first) > image + 2 and not _is_file(first[image + 2])
    columns = {"image": image, "depth": image + 1} | ({"focal": image + 2} if has_focal else {})
    return _with_other_columns(path, first, first, columns), len(first)


def _focal(text: str, where: str) -> float | None:
    if not text:
        return None
    # A decimal comma is read as one, but "1,234" could be either of two lenses.
    if re.fullmatch(r"\+?[\d.,]+(e[+-]?\d+)?", text.lower()) and not re.fullmatch(r"\d{1,3},\d{3}", text):
        try:
            if focal := float(text.replace(",", ".")):
                return focal
        except ValueError:
            pass
    raise InputError(f"{where}: {text!r} is not a focal length. Give pixels, such as 518.86.")


def read_list(path: epath.Path) -> list[Row]:
    """Reads rows of image, depth, and optionally focal length and mask. A depth of "None" gives None."""
    if not path.exists() or path.is_dir():
        raise InputError(f"The list {path} is not a file.")
    if size_in_bytes(path) > MAX_LIST_BYTES:
        raise InputError(f"The list {path} is over the limit of {MAX_LIST_BYTES >> 30} GiB.")
    try:
        lines = path.read_bytes().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"The list {path} is not UTF-8 text. Save it as UTF-8.") from error
    lines = ["" if line.lstrip().startswith("#") else line.strip(" ").replace("\\", "/") for line in lines]
    start = _first_frame(lines)
    if start is None:
        raise InputError(f"{path} has no line that names an image and its depth file, such as: a.jpg,a.png")
    first, delimiter = start
    *above, first_cells = _split(lines[: first + 1], delimiter)
    (columns, width), rows = _columns(above, first_cells, path), []
    for number, cells in enumerate(_split(lines, delimiter)):
        if not any(cells) or (number < first and not any(map(_is_file, cells))):
            continue  # An empty row, a title or the header.
        cells += [""] * (len(first_cells) - len(cells))
        image, depth = cells[columns["image"]], cells[columns["depth"]]
        labelled = depth.lower() != _NO_LABEL
        if not _is_file(image) or (labelled and not _is_file(depth)) or any(cells[width:]):
            raise InputError(f"{path}, line {number + 1}: expected an image and a depth file in {lines[number]!r}.")
        focal = _focal(cells[columns["focal"]], f"{path}, line {number + 1}") if "focal" in columns else None
        mask = cells[columns["mask"]] if "mask" in columns else ""
        rows.append(Row(image, depth if labelled else None, focal, None if mask.lower() in ("", _NO_LABEL) else mask))
    return rows


def stem(path: str) -> str:
    return posixpath.splitext(path)[0]


@dataclass(frozen=True)
class ListedRecords:
    """Makes each record when it is asked for, so that a long list costs little."""

    root: epath.Path
    rows: Sequence[Row]
    names: Sequence[str] | None
    calibrations: Calibrations | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Record:
        image, depth, focal, mask = self.rows[index]
        name = self.names[index] if self.names else stem(image)
        calibration = self.calibrations(image) if self.calibrations and not focal else None
        depth_path, mask_path = (self.root / path if path else None for path in (depth, mask))
        return Record(name, self.root / image, depth_path, focal, calibration, mask=mask_path)

    def photo_paths(self) -> list[str]:
        root = str(self.root)
        return [posixpath.normpath(posixpath.join(root, row.image)) for row in self.rows]


def list_image_paths(records: Records) -> list[str]:
    """Empty unless `records` are files."""
    return records.photo_paths() if isinstance(records, ListedRecords) else []


def check_present(root: epath.Path, rows: Sequence[Row]) -> None:
    if missing := absent(root, (path for row in rows for path in row.files)):
        raise InputError(
            f"{len(missing):,} of the files of {len(rows):,} listed frames are missing from {root}: {some_of(missing)}."
        )


def listed_records(root: epath.Path, rows: Sequence[Row], names: Sequence[str] | None = None) -> ListedRecords:
    """Records for rows whose paths are relative to `root`, once every file is known to exist."""
    check_present(root, rows)
    return ListedRecords(root, rows, names)
