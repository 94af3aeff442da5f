"""The text files of camera vendors' tools: ZED and RealSense."""

import configparser
import csv
import re

from depthjax.data.calibration_formats.fields import read_fields
from depthjax.data.calibration_formats.values import Cameras

_ZED_SIZES = {"2K": (2208, 1242), "FHD": (1920, 1080), "HD": (1280, 720), "VGA": (672, 376), "FHD1200": (1920, 1200)}


def read_zed(text: str) -> Cameras:
    """Reads the factory calibration, which describes unrectified images. A section's name gives its resolution."""
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    sections = {}
    for name in parser.sections():
        if "_CAM_" in name:
            resolution = _ZED_SIZES.get(name.rpartition("_")[2])
            sections[name] = dict(parser[name]) | ({"resolution": resolution} if resolution else {})
        elif name.endswith("_DISTO"):  # Newer cameras' rational model, which no section above refers to.
            sections[name] = dict(parser[name])
    return {name: camera._replace(is_scalable=False) for name, camera in read_fields(sections).items()}


def read_realsense_snapshot(text: str) -> Cameras:
    """Reads the Viewer's NAME_metadata.csv, which names a distortion model but has no coefficients."""
    names = {"Resolution x": "width", "Resolution y": "height", "Distorsion": "model", "Distortion": "model"}
    rows = [row for row in csv.reader(text.splitlines()) if len(row) > 1]
    return read_fields({names.get(name, name): ",".join(values) for name, *values in rows})


def read_realsense_listing(text: str) -> Cameras:
    """Reads the output of `rs-enumerate-devices -c`. Cameras are named as in Color/640x480."""
    cameras = {}
    for stream, block in re.findall(r'Intrinsic of "([^"]+)".*\n((?:[ \t]+\w.*:.*\n?)+)', text):
        fields = dict(re.findall(r"(?m)^\s*(\w+):[ \t]*(.*)", block))
        fields["model"] = fields.pop("Distortion", "")
        cameras[f"{stream.replace(' ', '')}/{fields.get('Width')}x{fields.get('Height')}"] = fields
    return read_fields(cameras)
