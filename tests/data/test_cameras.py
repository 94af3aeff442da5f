"""Calibration fields that change the depth, and the pairing of files."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from depthjax.camera import Intrinsics
from depthjax.data.calibration_files import read_calibration
from depthjax.data.distortion import BROWN_CONRADY, FISHEYE, DistortedView, Distortion, compute_covering_view
from depthjax.data.frame_cameras import calibrations_for
from depthjax.data.layouts import describe_layout
from depthjax.data.patterns import pair
from depthjax.data.survey import survey
from depthjax.errors import InputError
from depthjax.evaluation.alignment import ALIGNMENTS
from depthjax.evaluation.protocols import PROTOCOLS
from depthjax.evaluation.saved import SavedPredictions
from depthjax.evaluation.scorer import Scorer
from tests import toy
from tests.helpers.own_data import opened

IMAGE = np.zeros((64, 96, 3), np.uint8)
LABELS = np.full((64, 96), 2000, np.uint16)
CAMERA = {"fx": 80, "fy": 80, "ppx": 47.5, "ppy": 31.5, "width": 96, "height": 64}


def write_frame(labels=LABELS, suffix=".png", **calibration):
    toy.save(Path("val/rgb/0.png"), np.zeros((*labels.shape, 3), np.uint8))
    toy.save(Path(f"val/depth/0{suffix}"), labels)
    if calibration:
        Path("intrinsics.json").write_text(json.dumps(CAMERA | calibration))


def read_text(text, name=""):
    Path("camera.txt").write_text(text)
    return read_calibration(epath.Path("camera.txt"), name)


@pytest.mark.parametrize(("labels", "suffix"), [(LABELS, ".png"), (LABELS.astype(np.float32), ".npy")])
def test_unstated_unit_error_lists_the_median_under_each_unit(labels, suffix):
    write_frame(labels, suffix)
    split = opened(".", "val", depth_scale=None)
    with pytest.raises(InputError, match=r"(?s)=1 .* 2,000 m.*=100 .* 20 m.*=1000 .* 2 m.*=5000 .* 0\.4 m"):
        survey(split)
    with pytest.raises(InputError, match=r"data\.depth_scale"):
        split[0]


def test_realsense_unit_is_used():
    write_frame(depth_scale=0.0002500000118743628)
    assert survey(opened(".", "val", depth_scale=None)).split[0].depth[0, 0] == 0.5


def test_conflicting_focal_is_rejected():
    write_frame(model="none")
    with pytest.raises(InputError, match=r"data\.focal is 70"):
        opened(".", "val", focal=70.0)[0]


def test_middlebury_offset_and_baseline_are_used():
    write_frame(np.full((64, 96), 6, np.float32), ".npy")
    Path("calib.txt").write_text("cam0=[160 0 95.5; 0 160 63.5; 0 0 1]\ndoffs=4\nbaseline=200\nwidth=192\nheight=128")
    frame = opened(".", "val", depth_scale=None, depth_kind="disparity", intrinsics="calib.txt")[0]
    assert frame.depth[0, 0] == pytest.approx(0.2 * 80 / (6 + 2))


def test_ros_raw_or_rectified_camera_must_be_named():
    text = (
        "D: [-0.3, 0, 0, 0, 0]\nK: [960, 0, 696, 0, 960, 224, 0, 0, 1]\nP: [720, 0, 610, 0, 0, 720, 173, 0, 0, 0, 1, 0]"
    )
    with pytest.raises(InputError, match="rectified images choose P"):
        read_text(text)
    raw, rectified = (read_text(text, name) for name in "KP")
    assert (raw.intrinsics.fx, raw.distortion) == (960, (BROWN_CONRADY, (-0.3, 0, 0, 0, 0)))
    assert (rectified.intrinsics.fx, rectified.distortion) == (720, None)
    assert read_text(text, "K:undistorted").distortion is None


@pytest.mark.parametrize(
    "text",
    [
        "cam0:\n  distortion_model: equidistant\n  distortion_coeffs: [0.1, 0, 0, 0]\n  intrinsics: [80, 80, 48, 32]",
        '{"camera_model": "OPENCV_FISHEYE", "fl_x": 80, "fl_y": 80, "cx": 48, "cy": 32, "k1": 0.1}',
        '%YAML:1.0\nCamera.type: "KannalaBrandt8"\nCamera1.fx: 80\nCamera1.fy: 80\nCamera1.cx: 48\nCamera1.cy: 32\n'
        "Camera1.k1: 0.1",
        "1 OPENCV_FISHEYE 96 64 80 80 48 32 0.1 0 0 0",
    ],
)
def test_fisheye_gives_the_true_ray(text):
    radius = 1.2 * (1 + 0.1 * 1.2**2)  # Of a ray 1.2 radians off the axis.
    ray = read_text(text).distortion.undistort_points(np.array([[radius, 0]]))
    np.testing.assert_allclose(ray, [[np.tan(1.2), 0]], atol=1e-6)


@pytest.mark.parametrize("extra", [{"model": "omni"}, {"distortion": {"k1": 0.1}}, {"D": [0.1, 0, 0, 0]}])
def test_unsupported_distortion_is_rejected(extra):
    with pytest.raises(InputError, match="Undistort the images"):
        read_text(json.dumps(CAMERA | extra))


def test_colmap_binary():
    Path("cameras.bin").write_bytes(struct.pack("<QIIQQ4d", 1, 7, 2, 96, 64, 80, 48, 32, 0.1))
    camera = read_calibration(epath.Path("cameras.bin"))
    assert (*camera[:2], camera.distortion) == ((80, 80, 47.5, 31.5), (64, 96), (BROWN_CONRADY, (0.1, 0, 0, 0)))


@given(st.sampled_from([BROWN_CONRADY, FISHEYE]), st.floats(-0.15, 0.2))
def test_distortion_inverts_undistortion(model, k1):
    view = DistortedView(Intrinsics(80, 80, 47.5, 31.5), (64, 96), Distortion(model, (k1, 0, 0, 0)))
    ramp, pinhole = np.indices((64, 96)).sum(0).astype(np.float32), compute_covering_view(view)
    np.testing.assert_allclose(view.distort_map(view.undistort_image(ramp, pinhole), pinhole), ramp, atol=0.6)


def test_labels_and_saved_predictions_are_undistorted_alike():
    labels = np.tile(1000 + np.arange(96, dtype=np.uint16), (64, 1))
    write_frame(labels, coeffs=[-0.2, 0, 0, 0, 0])
    toy.save(Path("saved/0.npy"), labels / np.float32(1000))
    split = survey(opened(".", "val")).split
    assert split[0].depth[31, 95] == pytest.approx(1 + round(47.5 + 47.5 * (1 - 0.2 * (47.5 / 80) ** 2)) / 1000)
    (prediction,) = SavedPredictions(epath.Path("saved"), split)([split[0]], PROTOCOLS["plain"])
    np.testing.assert_array_equal(prediction.depth, split[0].depth)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0.npy": LABELS[4:] / 1000}, "another shape"),
        ({"0.png": IMAGE + np.uint8([1, 2, 3]), "0_raw.npy": LABELS}, "0_raw.npy"),
    ],
)
def test_unusable_saved_prediction_is_rejected(files, message):
    write_frame()
    for name, values in files.items():
        toy.save(Path("saved", name), values)
    split = survey(opened(".", "val")).split
    with pytest.raises(InputError, match=message):
        list(SavedPredictions(epath.Path("saved"), split)([split[0]], PROTOCOLS["plain"]))


def test_each_frame_gets_its_own_calibration():
    names = [f"rgb/cam1_{index}.png" for index in range(1, 11)]
    Path("K").mkdir()
    for index, name in enumerate(names, 1):
        toy.save(Path(name), IMAGE)
        Path(f"K/{index}.txt").write_text(f"{70 + index} 80 47.5 31.5")
    get_calibration = calibrations_for(epath.Path("."), names, "K/*.txt")
    assert [get_calibration(name).intrinsics.fx for name in names] == list(range(71, 81))


def test_dates_and_duplicate_names_do_not_pair():
    assert pair({"a": ("20240315120000",)}, {"b": ("20240315120009",)}, 0.02) == {}
    assert pair({"a": ("1710504000000",)}, {"b": ("1710504000009",)}, 0.02) == {"a": "b"}
    with pytest.raises(InputError, match="one name"):
        pair({"a.jpg": ("a",), "a.jpeg": ("a",)}, {"a.png": ("a",)}, 0.02)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"rgb_0.png": IMAGE, "depth_0.png": LABELS, "sky_mask_0.png": IMAGE}, "data.depths='depth_*.png'"),
        ({"rgb.mp4": None, "depth/0.png": LABELS}, "ffmpeg -i"),
        ({"images/0.jpg": IMAGE, "depth/0.jpg": None}, "numpy.fromfile"),
    ],
)
def test_layout_advice(files, expected):
    for name, values in files.items():
        path = toy.save(Path(name), IMAGE if values is None else values, format="png")
        if values is None:
            path.write_bytes(b"headerless")
    advice = describe_layout(epath.Path("."), 0.02)
    assert expected in advice
    assert "data.masks" not in advice


def test_small_out_of_range_fraction_is_reported():
    labels = np.full((100, 100), 2000, np.uint16)
    labels[0, :4] = 20_000
    write_frame(labels)
    assert " 0.04% of the labels" in survey(opened(".", "val")).summary(10.0)


def test_uncapped_inverse_alignment_is_limited_to_the_farthest_label():
    truth, prediction = np.float32([[1, 2, 4, 0]]), np.float32([[1, 2, 4, 1000]])
    depth, _ = Scorer(PROTOCOLS["moge"], ALIGNMENTS["scale_shift_inverse"]).as_scored(prediction, truth, np.inf, "")
    np.testing.assert_allclose(depth, [[1, 2, 4, 4]])


def test_pack_keeps_the_unit_and_the_undistortion_of_its_calibration(run):
    write_frame(np.tile(1000 + np.arange(96, dtype=np.uint16), (64, 1)), coeffs=[-0.2, 0, 0, 0, 0], depth_scale=0.00025)
    run("prepare", "folder", "--source=.", "--splits=val", "--out=pack")
    packed, expected = opened("pack", "val", depth_scale=None), opened(".", "val", depth_scale=None)[0]
    assert packed[0].depth[31, 47] == pytest.approx(1047 / 4000)
    np.testing.assert_array_equal(packed[0].depth, expected.depth)
    np.testing.assert_array_equal(packed[0].image, expected.image)
    with pytest.raises(InputError, match="against the original files"):
        SavedPredictions(epath.Path("."), packed)


def test_unit_of_a_calibration_is_not_applied_to_floats():
    write_frame(np.full((64, 96), 2, np.float32), ".npy", depth_scale=0.00025)
    with pytest.raises(InputError, match="state no unit"):
        survey(opened(".", "val", depth_scale=None))


def test_pack_with_another_unit_is_neither_reused_nor_rescaled(run, refused):
    write_frame(depth_scale=0.00025)
    command = ["prepare", "folder", "--source=.", "--splits=val", "--out=../" + Path.cwd().name + "_pack"]
    run(*command, "--config.data.depth_scale=1000")
    assert "pack of other frames" in refused(*command)
    settings = [f"--config.data.root={command[-1].removeprefix('--out=')}", "--config.data.depth_scale=4000"]
    assert "would have no effect" in refused("evaluate", "--config=folder", "--predictions=.", *settings)
