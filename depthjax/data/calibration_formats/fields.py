"""Formats of named fields: OpenCV, ROS, Kalibr, ORB-SLAM, RealSense, Open3D, nerfstudio and BOP.

They differ only in their syntax and their fields' names, so each is parsed to a mapping for `read_fields`.
"""

import csv
import json
import re
from collections.abc import Iterator
from typing import Any

import cv2
import yaml

from depthjax.data.calibration import Calibration
from depthjax.data.calibration_formats.values import (
    Cameras,
    is_fisheye,
    normalize_name,
    parse_distortion,
    parse_intrinsics,
    parse_numbers,
    parse_size,
    split_words,
)
from depthjax.data.distortion import Distortion
from depthjax.shapes import Size

type _Fields = dict[str, Any]  # By normalized name.
_INTRINSICS_KEYS = (("fx", "fy", "cx", "cy"), ("fx", "fy", "ppx", "ppy"), ("flx", "fly", "cx", "cy"))
_SIZE_KEYS = (("width", "height"), ("imagewidth", "imageheight"), ("w", "h"), ("resolution",), ("imagesize",))
_MODEL_KEYS = ("cameramodel", "distortionmodel", "distortiontype", "cameratype", "modeltype", "model")
_FISHEYE_FLAGS = ("fisheyemodel", "isfisheye", "fisheye")
_COEFFICIENT_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_CAMERA = r"(\d*|l|r|left|right|rgb|color|depth|ir)"  # As in M1 and D1, or cameraMatrixL and distCoeffsL.
_MATRIX = re.compile(rf"{_CAMERA}(?:(?:camera|intrinsics?)mat(?:rix)?|(?:camera)?intrinsics?|camk|mtx|k|m){_CAMERA}")
_RECTIFIED_MATRIX = re.compile(r"projectionmatrix|p\d?")
_COEFFICIENTS = re.compile(rf"{_CAMERA}(?:dist(?:ortion)?(?:coeff(?:icient)?s?|params)?|coeffs|d){_CAMERA}")
_ANY_DISTORTION = re.compile(r".*(dist(?!ance)|coef|radial|tangential).*|[kdp]\d?|kc|xi|skew")
# The field that identifies a format, its unit's field, and the conversion to units per metre. Elsewhere a field
# called depth_scale may be either of these, so it states no unit.
_UNITS = (
    ("ppx", "depthscale", lambda value: 1 / value if value < 1 else None),  # RealSense
    ("intrinsicmatrix", "depthscale", lambda value: value if value > 1 else None),  # Open3D
    ("camk", "depthscale", lambda value: 1000 / value),  # BOP
    ("flx", "depthunitscalefactor", lambda value: 1 / value),  # nerfstudio
    ("fx", "depthmapfactor", lambda value: value),  # ORB-SLAM
)
_INHERITED_KEYS = {*(key for keys in _SIZE_KEYS for key in keys), *_MODEL_KEYS, *(unit[1] for unit in _UNITS)}


def _get_numbers(fields: _Fields, alternatives: tuple[tuple[str, ...], ...]) -> list[float]:
    keys = next((keys for keys in alternatives if all(key in fields for key in keys)), ())
    if invalid := [key for key in keys if not parse_numbers(fields[key])]:
        raise ValueError(f"{invalid[0]} is not a number")
    return [number for key in keys for number in parse_numbers(fields[key])]


def _get_depth_scale(fields: _Fields) -> float | None:
    for format_key, unit_key, convert in _UNITS:
        match parse_numbers(fields.get(unit_key)):
            case [value] if format_key in fields and value > 0 and (scale := convert(value)):
                return float(f"{scale:.6g}")  # The SDKs hold it in float32.
    return None


def _get_size(fields: _Fields) -> Size | None:
    """Raises if ROS's region of interest or binning makes the images differ from the calibrated ones."""
    size = parse_size(_get_numbers(fields, _SIZE_KEYS))
    if isinstance(region := fields.get("roi"), dict):
        extent = tuple(_get_numbers(region, (("height", "width"),)))
        if any(extent) and extent != size:
            raise ValueError("a region of interest (roi) is not supported; give the intrinsics of the cropped images")
    return size


def _pop_distortion(fields: _Fields, camera: str) -> Distortion | None:
    """Removes the coefficients of `camera` from `fields`."""
    models = [str(fields[key]) for key in _MODEL_KEYS if fields.get(key)]
    models += ["fisheye" for key in _FISHEYE_FLAGS if str(fields.get(key)).lower() in ("1", "1.0", "true")]
    for key in list(fields):
        if (found := _COEFFICIENTS.fullmatch(key)) and "".join(found.groups()) == camera and parse_numbers(fields[key]):
            return parse_distortion(models, parse_numbers(fields.pop(key)))
    named = {
        key: parse_numbers(fields.pop(key))[0] for key in _COEFFICIENT_KEYS if len(parse_numbers(fields.get(key))) == 1
    }
    if is_fisheye(models):
        keys: tuple[str, ...] = ("k1", "k2", "k3", "k4", "p1", "p2")
    elif named.get("k4") and "k6" not in named:
        return Distortion("a coefficient k4 but no camera_model that defines it (OPENCV_FISHEYE)")
    else:
        keys = _COEFFICIENT_KEYS
    return parse_distortion(models, [named.get(key, 0.0) for key in keys] if named else [])


def _find_cameras(node: Any, path: str, inherited: _Fields, unread: list[str]) -> Iterator[tuple[str, Calibration]]:
    """Yields the cameras in `node` and below it. Appends the distortion fields that belong to none to `unread`."""
    if isinstance(node, list):
        node = {str(index): item for index, item in enumerate(node) if isinstance(item, dict)}
    if not isinstance(node, dict):
        return
    names = {normalize_name(name): name for name in node}
    fields = inherited | {key: node[name] for key, name in names.items()}
    depth_scale = _get_depth_scale(fields)
    if numbers := _get_numbers(fields, _INTRINSICS_KEYS):
        if "flx" in fields:  # nerfstudio's origin is the corner of the first pixel.
            numbers[2:] = (number - 0.5 for number in numbers[2:])
        distortion = _pop_distortion(fields, "")
        yield path.rstrip("/"), Calibration(parse_intrinsics(numbers), _get_size(fields), "", distortion, depth_scale)
    for key, name in names.items():
        numbers, found = parse_numbers(fields.get(key)), _MATRIX.fullmatch(key)
        is_rectified = _RECTIFIED_MATRIX.fullmatch(key) and len(numbers) == 12
        if is_rectified or (found and len(numbers) >= 4):
            del fields[key]
            if any(numbers):  # ROS fills an uncalibrated matrix with zeros.
                distortion = _pop_distortion(fields, "".join(found.groups())) if found else None
                yield (
                    path + name,
                    Calibration(parse_intrinsics(numbers), _get_size(fields), "", distortion, depth_scale),
                )
    shared = {key: value for key, value in fields.items() if key in _INHERITED_KEYS}
    for key, name in names.items():
        if key in fields and key not in _MODEL_KEYS:
            if _ANY_DISTORTION.fullmatch(key) and any(parse_numbers(fields[key])):
                unread.append(path + name)
            yield from _find_cameras(fields[key], f"{path}{name}/", shared, unread)


def _group_orb_slam_fields(node: dict[str, Any]) -> dict[str, Any]:
    """Nests Camera1.fx under Camera1. Camera.type, Camera.width and the unit apply to every camera."""
    grouped: dict[str, Any] = {}
    for name, value in node.items():
        group, _, field = name.rpartition(".")
        if name == "Camera.type":
            grouped["camera_model"] = value
        elif not group or name in ("Camera.width", "Camera.height", "RGBD.DepthMapFactor"):
            grouped[field] = value
        else:
            grouped.setdefault(group, {})[field] = value
    return grouped


def read_fields(node: Any) -> Cameras:
    """`node` is a parsed document: one camera's fields, or mappings and lists of such."""
    if isinstance(node, dict) and not node.keys().isdisjoint(("Camera.fx", "Camera1.fx")):
        node = _group_orb_slam_fields(node)
    unread: list[str] = []
    cameras = dict(_find_cameras(node, "", {}, unread))
    if unread:
        distortion = Distortion(f"the distortion field {unread[0]}, in a layout that is not read")
        return {name: camera._replace(distortion=distortion) for name, camera in cameras.items()}
    return cameras


def read_json(text: str) -> Cameras:
    return read_fields(json.loads(text))


def read_yaml(text: str) -> Cameras:
    """Reads the first document, since `rostopic echo` repeats the message."""
    text = text.expandtabs()
    if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):  # They can expand exponentially.
        raise ValueError("YAML aliases are not supported")
    return read_fields(next(yaml.load_all(text, yaml.BaseLoader)))


def _convert_file_node(node: cv2.FileNode) -> Any:
    if node.isMap():
        return {key: _convert_file_node(node.getNode(key)) for key in node.keys()}  # noqa: SIM118 (not a dict)
    if node.isSeq():
        return [_convert_file_node(node.at(index)) for index in range(node.size())]
    return node.string() if node.isString() else None if node.isNone() else node.real()


def read_file_storage(text: str) -> Cameras:
    """Reads OpenCV's XML or YAML."""
    storage = cv2.FileStorage()
    storage.open(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    return read_fields(_convert_file_node(storage.root()))


def read_assignments(text: str) -> Cameras:
    """Reads lines of a name and its value, with an equals sign, a comma or spaces between them."""
    rows = [words for line in text.replace("=", " ").splitlines() if (words := split_words(line))]
    fields = {name: " ".join(values) for name, *values in rows}
    if len(fields) < len(rows):
        raise ValueError("a name is assigned twice")
    return read_fields(fields)


def read_table(text: str) -> Cameras:
    """Reads a header that names fx and fy, and a row for each camera."""
    lines = [line.strip() for line in text.splitlines() if split_words(line)]
    start = next(
        index for index, line in enumerate(lines) if {"fx", "fy"} <= set(map(normalize_name, split_words(line)))
    )
    delimiter = next((sign for sign in ";,\t" if sign in lines[start]), " ")
    rows = list(csv.DictReader(lines[start:], delimiter=delimiter, skipinitialspace=True))
    if any(None in row for row in rows):
        raise ValueError("a row has more cells than the header")
    return read_fields(rows)
