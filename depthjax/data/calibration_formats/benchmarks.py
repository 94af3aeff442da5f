"""The calibration files of published data sets: KITTI, Middlebury and ScanNet."""

import configparser
import re

from depthjax.data.calibration import Calibration
from depthjax.data.calibration_formats.values import (
    Cameras,
    parse_distortion,
    parse_intrinsics,
    parse_numbers,
    parse_size,
)


def _parse_assignments(text: str) -> dict[str, list[float]]:
    """Returns the numbers of each `name: value` or `name=value` line, by lowercase name."""
    parser = configparser.ConfigParser(interpolation=None, allow_no_value=True)
    parser.read_string("[file]\n" + re.sub(r"(?m)^[ \t]+", "", text))
    return {name: parse_numbers(value) for name, value in parser["file"].items()}


def read_kitti(text: str) -> Cameras:
    """Reads calib_cam_to_cam.txt, or the calib.txt of the odometry and object benchmarks."""
    values, cameras = _parse_assignments(text), {}
    for name, numbers in values.items():
        if re.fullmatch(r"p\d|p_rect_\d\d|k_\d\d", name):
            size = parse_size(values.get(f"s{name[1:]}", []))
            distortion = parse_distortion([], values.get(f"d{name[1:]}", []))
            cameras[name.capitalize()] = Calibration(parse_intrinsics(numbers), size, "", distortion)
    return cameras


def read_middlebury(text: str) -> Cameras:
    """Reads calib.txt, whose baseline is in millimetres and whose doffs is in pixels."""
    values = _parse_assignments(text)
    size = parse_size(values.get("width", []) + values.get("height", []))
    if size is None:
        raise ValueError("width and height are missing")
    (offset,), (baseline,) = values.get("doffs", [0.0]), values.get("baseline", [0.0])
    return {
        name: Calibration(
            parse_intrinsics(numbers), size, baseline=baseline / 1000 or None, disparity_offset=offset / size[1]
        )
        for name, numbers in values.items()
        if name in ("cam0", "cam1")
    }


def read_scannet(text: str) -> Cameras:
    """Reads the color camera of SCENE.txt or _info.txt."""
    values = {name.removeprefix("m_"): numbers for name, numbers in _parse_assignments(text).items()}
    named = [number for name in ("fx", "fy", "mx", "my") for number in values.get(f"{name}_color", [])]
    size = parse_size(values.get("colorwidth", []) + values.get("colorheight", []))
    intrinsics = parse_intrinsics(named or values.get("calibrationcolorintrinsic", []))
    return {"color": Calibration(intrinsics, size, depth_scale=next(iter(values.get("depthshift", [])), None))}
