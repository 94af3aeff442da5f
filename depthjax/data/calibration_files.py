"""Identifies a calibration file's format, and selects one of its cameras."""

import configparser
import csv
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

import cv2
import yaml
from etils import epath

from depthjax.data.calibration import Calibration
from depthjax.data.calibration_formats import benchmarks, colmap, devices, fields, numbers
from depthjax.data.calibration_formats.values import Cameras
from depthjax.data.distortion import BROWN_CONRADY, FISHEYE
from depthjax.errors import InputError, some_of
from depthjax.files.paths import size_in_bytes

MAX_BYTES = 2**24
UNDISTORTED = "undistorted"  # After a file or camera name: the images are already undistorted, to the same matrix.
SUPPORTED_FORMATS = """These formats are read:
  numbers (text or NPY): fx fy cx cy, or a 3x3, 3x4 or 4x4 matrix, then optionally width and height
  named values (JSON, YAML, CSV or NAME=VALUE lines): fx, fy, cx, cy, and optionally width and height
  OpenCV FileStorage (XML, YAML, JSON), ROS camera_info (YAML), Kalibr camchain.yaml, ORB-SLAM settings
  RealSense: intrinsics as JSON, the Viewer's metadata CSV, the output of rs-enumerate-devices -c
  Open3D JSON, nerfstudio transforms.json, BOP scene_camera.json, ZED SN*.conf
  COLMAP cameras.txt and cameras.bin, KITTI calib*.txt, Middlebury calib.txt, ScanNet _info.txt"""
_PARSER_ERRORS = (
    *(csv.Error, yaml.YAMLError, configparser.Error, cv2.error, struct.error),
    *(UnicodeDecodeError, RecursionError, EOFError, StopIteration),
)
_COLOR_STREAM = r"(?i).*(colou?r|rgb).*"


class _Format(NamedTuple):
    name: str
    signature: str  # A regular expression that is searched for in the text.
    read: Callable[[str], Cameras]
    image_cameras: str = _COLOR_STREAM  # Matches the cameras that the format itself assigns to the RGB images.


_TEXT_FORMATS = (
    _Format("OpenCV FileStorage", r"\A(%YAML|<)", fields.read_file_storage),
    _Format("JSON", r"\A(\[\s*)?\{", fields.read_json),
    _Format("a ZED calibration", r"^\[(LEFT|RIGHT)_CAM_", devices.read_zed),
    _Format("a RealSense snapshot", r"^\"?Resolution x\"?,", devices.read_realsense_snapshot),
    _Format("rs-enumerate-devices output", r"Intrinsic of \"", devices.read_realsense_listing),
    _Format("a COLMAP camera list", r"\A\d+ +[A-Z_]+ +\d", colmap.read_text),
    _Format("a KITTI calibration", r"^(P_rect_\d\d|P[0-3]): *[-\d]", benchmarks.read_kitti, r"P.*"),
    _Format("a Middlebury calibration", r"^cam0 *= *\[", benchmarks.read_middlebury, "cam0"),
    _Format("a ScanNet calibration", r"^(fx_color|m_calibrationColorIntrinsic) *=", benchmarks.read_scannet),
    _Format("a table", r"(?i)^[^:=\n]*(\bf_?x\b[^:=\n]*\bf_?y|\bf_?y\b[^:=\n]*\bf_?x)\b[^:=\n]*$", fields.read_table),
    _Format("YAML", r"^[ \t]*[\w.]+ *:[ \t]+\S", fields.read_yaml),
    _Format("named values", r"(?i)^\W*(camera\.)?f_?x\b|^[ \t]*\w+ *=", fields.read_assignments),
    _Format("numbers", r"^[^a-zA-Z\n]*\d", numbers.read_text),
)
_BINARY_READERS = {".npy": numbers.read_npy, ".bin": colmap.read_binary}


def file_and_camera(text: str) -> tuple[str, str]:
    """Splits FILE:NAME, which chooses one of a file's cameras."""
    found = re.fullmatch(r"(.*?\.\w+):([\w/.:-]+)", text)
    return (found[1], found[2]) if found else (text, "")


def _read_cameras(path: epath.Path) -> tuple[Cameras, str]:
    """Returns the cameras of `path`, and its format's `image_cameras`."""
    format_name = "UTF-8 text"
    try:
        if size_in_bytes(path) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
        if read_binary := _BINARY_READERS.get(path.suffix.lower()):
            format_name = f"a {path.suffix} calibration"
            return read_binary(path.read_bytes()), _COLOR_STREAM
        text = "\n".join(path.read_bytes().decode("utf-8-sig").splitlines())
        text = re.sub(r"(?m)^[ \t]*#.*|[ \t]#.*|^sep=.$", "", text).strip()
        for format_name, signature, read, image_cameras in _TEXT_FORMATS:  # noqa: B007 (the handler names it)
            if re.search(signature, text, re.MULTILINE):
                if cameras := read(text):
                    return cameras, image_cameras
                break
        raise ValueError("it has no camera in a supported format")
    except _PARSER_ERRORS as error:
        raise InputError(f"Cannot read {path}: it does not parse as {format_name}. {SUPPORTED_FORMATS}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. {SUPPORTED_FORMATS}") from error


def _select_camera(path: epath.Path, name: str) -> Calibration:
    cameras, image_cameras = _read_cameras(path)
    candidates = [key for key in cameras if (key == name if name else re.fullmatch(image_cameras, key))]
    if len({cameras[key] for key in candidates or (() if name else cameras)}) == 1:
        return cameras[(candidates or list(cameras))[0]]
    if not any(cameras):
        raise InputError(f"{path} has one unnamed camera. Remove :{name}.")
    names = [key for key in candidates or cameras if key]
    rectified = [key for key in names if re.fullmatch(r"(.*/)?(projection_matrix|[Pp]\d?)", key)]
    hint = f" For rectified images choose {' or '.join(rectified)}." if 0 < len(rectified) < len(names) else ""
    raise InputError(
        f"{path} has the cameras {some_of(names, 24)}. Name the one that took the images, as in "
        f"{path.name}:{names[0]}.{hint}"
    )


def read_calibration(path: epath.Path, chosen: str = "") -> Calibration:
    """`chosen` is what follows FILE: in FILE:NAME, FILE:undistorted or FILE:NAME:undistorted."""
    name = chosen.removesuffix(UNDISTORTED).removesuffix(":")
    camera = _select_camera(path, name)._replace(source=str(path))
    _, _, cx, cy = camera.intrinsics
    if camera.size and not (0 <= cx <= camera.size[1] and 0 <= cy <= camera.size[0]):
        raise InputError(
            f"Cannot read {path}: the principal point ({cx:g}, {cy:g}) is outside its image, of width {camera.size[1]} "
            f"and height {camera.size[0]}. {SUPPORTED_FORMATS}"
        )
    if chosen.endswith(UNDISTORTED):
        return camera._replace(distortion=None)
    if camera.distortion and camera.distortion.model not in (BROWN_CONRADY, FISHEYE):
        setting = ":".join(filter(None, (path.name, name, UNDISTORTED)))
        raise InputError(
            f"{path} has {camera.distortion.model}. Only OpenCV's standard and fisheye distortion are supported. "
            f"Undistort the images to the same camera matrix, and give {setting}."
        )
    return camera
