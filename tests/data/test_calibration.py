"""Calibration as tools write it. Every file here describes the same camera."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from etils import epath

from depthjax.data.calibration_files import read_calibration
from depthjax.errors import InputError

CAMERA, SIZE = (525.5, 526.0, 319.5, 241.0), (480, 640)
ROWS = "525.5 0 319.5 0 526 241 0 0 1"
LIST = list(map(float, ROWS.split()))
SIZED = {
    "open3d.json": json.dumps(
        {"width": 640, "height": 480, "intrinsic_matrix": [525.5, 0, 0, 0, 526, 0, 319.5, 241, 1]}
    ),
    "realsense.json": json.dumps(
        {
            "depth": {"width": 848, "height": 480, "fx": 421, "fy": 421, "ppx": 424, "ppy": 240},
            "color": {"width": 640, "height": 480, "fx": 525.5, "fy": 526, "ppx": 319.5, "ppy": 241, "coeffs": [0] * 5},
        }
    ),
    "ros_file.yaml": f"image_width: 640\nimage_height: 480\ncamera_matrix:\n  rows: 3\n  cols: 3\n  data: {LIST}\n"
    "rectification_matrix:\n  data: [1, 0, 0, 0, 1, 0, 0, 0, 1]\n"
    "projection_matrix:\n  data: [525.5, 0, 319.5, 0, 0, 526, 241, 0, 0, 0, 1, 0]\n",
    "ros_topic.txt": f"header:\n  seq: 7\nheight: 480\nwidth: 640\nD: [0.0, 0.0, 0.0, 0.0, 0.0]\nK: {LIST}\n"
    "P: [525.5, 0, 319.5, 0, 0, 526, 241, 0, 0, 0, 1, 0]\nroi:\n  height: 0\n  width: 0\n---\n",
    "calib_cam_to_cam.txt": "calib_time: 09-Jan-2012 13:57:47\nK_02: 959 0 696 0 956 224 0 0 1\n"
    "S_rect_02: 6.4e+02 4.8e+02\n"
    "P_rect_02: 5.255e+02 0 319.5 44.8 0 526 241 0.2 0 0 1 0.002\n",
    "cameras.txt": "# Camera list with one line of data per camera:\n1 PINHOLE 640 480 525.5 526 320 241.5\n",
    "zed.conf": "[LEFT_CAM_X]\nfx=525.5\nfy=526\ncx=319.5\ncy=241\nwidth=640\nheight=480\n[STEREO]\nTY=1\n",
    "snapshot.csv": "Frame Info: \nType,Color\nResolution x,640\nResolution y,480\n\nIntrinsic:,\nFx,525.5\nFy,526\n"
    "PPx,319.5\nPPy,241\nDistorsion,Brown Conrady\n",
    "listing.txt": ' Intrinsic of "Color" / 640x480 / {RGB8}\n  Width: \t640\n  Height: \t480\n'
    "  PPX: \t319.5\n  PPY: \t241\n  Fx: \t525.5\n  Fy: \t526\n  Distortion: \tInverse Brown Conrady\n"
    "  Coeffs: \t0 \t0 \t0 \t0 \t0\n",
    "header.csv": "\ufeffWidth;Height;fx;fy;cx;cy;Note\r\n640;480;525.5;526;319.5;241;by hand, twice\r\n",
}
UNSIZED = {
    "padded.txt": "525.5 0 319.5 0\n0 526 241 0\n0 0 1 0\n0 0 0 1\n",
    "title.txt": "Colour camera\n525.5, 0, 319.5\n0, 526, 241\n0, 0, 1\n",
    "odometry.txt": "P0: 525.5 0 319.5 0 0 526 241 0 0 0 1 0\nP2: 525.5 0 319.5 45 0 526 241 0 0 0 1 0\n",
}


def read(name, text, chosen=""):
    Path(name).write_bytes(text.encode())
    return read_calibration(epath.Path(name), chosen)[:2]


@pytest.mark.parametrize("name", SIZED | UNSIZED)
def test_each_tools_file(name):
    assert read(name, (SIZED | UNSIZED)[name]) == (CAMERA, SIZE if name in SIZED else None)


@pytest.mark.parametrize("name", ["a.yml", "a.xml", "a.json"])
def test_what_opencv_writes(name):
    file = cv2.FileStorage(name, cv2.FILE_STORAGE_WRITE)
    values = {
        "image_width": 640,
        "image_height": 480,
        "camera_matrix": np.reshape(LIST, (3, 3)),
        "dist": np.ones((1, 5)),
    }
    for key, value in values.items():
        file.write(key, value)
    file.release()
    assert read_calibration(epath.Path(name))[:2] == (CAMERA, SIZE)


def test_one_of_several_cameras_must_be_named():
    text = SIZED["cameras.txt"] + "2 SIMPLE_RADIAL 640 480 400 320 240 0.01\n"
    with pytest.raises(InputError, match=r"cameras\.txt:1"):
        read("cameras.txt", text)
    assert read("cameras.txt", text, "2") == ((400, 400, 319.5, 239.5), SIZE)


@pytest.mark.parametrize(
    "text", ["", "hello", "1 2 3", "{", "1 PINHOLE 0 0 1 1 1 1", "640 480 525 525 320 240", "525,5 526 319,5 241"]
)
def test_what_is_no_camera_is_refused(text):
    with pytest.raises(InputError, match=r"Cannot read a\.txt"):
        read("a.txt", text)
