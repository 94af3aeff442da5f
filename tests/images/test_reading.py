"""Nothing is changed or dropped in silence on its way in."""

import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from depthjax.data import survey as survey_module
from depthjax.errors import InputError
from depthjax.images import read_mask, read_photo, read_stored_depth
from tests import toy
from tests.helpers.own_data import opened, read_text, sparse
from tests.helpers.predictions import PHOTO, encoded

LABELS = np.arange(64 * 96, dtype=np.uint16).reshape(64, 96) // 2 + 1000


@pytest.fixture
def data(rooms):
    return shutil.copytree(rooms, Path("data"))


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def as_pillow_turns(pixels, orientation):
    stored = toy.save(Path("turn.png"), pixels, exif=turned(orientation))
    return np.asarray(ImageOps.exif_transpose(Image.open(stored)))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_pair_stays_aligned_whichever_of_them_is_tagged(orientation, suffix):
    upright_photo, upright_labels = (as_pillow_turns(pixels, orientation) for pixels in (PHOTO, LABELS))
    for name in "abc":
        toy.save(Path(f"train/rgb/{name}.{suffix}"), PHOTO, exif=turned(orientation))
    toy.save(Path("train/depth/a.npy"), LABELS)
    toy.save(Path(f"train/depth/b.{suffix}"), LABELS, exif=turned(orientation))
    toy.save(Path(f"train/depth/c.{suffix}"), upright_labels if orientation > 4 else LABELS)
    for frame in opened(".", "val", val_fraction=1.0).frames(range(3)):
        np.testing.assert_array_equal(frame.image, upright_photo)
        np.testing.assert_array_equal(np.rint(1000 * frame.depth), upright_labels)


def test_a_pngs_tag_may_follow_its_pixels():
    data = encoded(Image.fromarray(PHOTO), "png", exif=turned(3))
    start, end, last = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4, data.rindex(b"IEND") - 4
    moved = data[:start] + data[end:last] + data[start:end] + data[last:]
    np.testing.assert_array_equal(read_photo(moved), PHOTO[::-1, ::-1])


@given(st.integers(4200, 65535))
def test_labels_are_the_stored_numbers(largest):
    files = [
        f"P5 96 64 {largest}\n".encode() + LABELS.astype(">u2").tobytes(),
        encoded(Image.fromarray(LABELS), "png", transparency=1000),
        encoded(Image.fromarray(LABELS), "tiff", compression="tiff_lzw"),
        encoded(Image.fromarray(LABELS.astype(np.int32)), "tiff"),
    ]
    for stored in files:
        np.testing.assert_array_equal(read_stored_depth(stored)[0], LABELS)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_deep_photo_keeps_its_colours(suffix, bits):
    deep = np.rint(PHOTO[..., ::-1] * ((2**bits - 1) / 255)).astype(np.uint16)
    np.testing.assert_array_equal(read_photo(cv2.imencode(suffix, deep)[1].tobytes()), PHOTO)


@pytest.mark.parametrize("coldest", [3400, 29000])
def test_a_thermal_photo_keeps_its_contrast(coldest):
    thermal = coldest + 2 * PHOTO[..., 1].astype(np.uint16)
    thermal[0, 0] += 2500
    photo = read_photo(encoded(Image.fromarray(thermal), "png"))
    assert photo.std() > PHOTO[..., 1].std()
    assert np.corrcoef(photo[..., 0].ravel(), PHOTO[..., 1].ravel())[0, 1] > 0.99


def test_masks_mean_what_they_show():
    rows, columns = np.mgrid[:64, :96]
    shown = np.hypot(rows - 30, columns - 50) < 20
    cut_out = np.dstack([np.full((64, 96, 3), 255), 255 * shown]).astype(np.uint8)
    files = {"a.jpg": np.uint8(255 * shown), "b.png": np.uint16(shown), "c.png": np.uint8(shown), "d.png": cut_out}
    for name, pixels in files.items():
        np.testing.assert_array_equal(read_mask(epath.Path(toy.save(Path(name), pixels))), shown, name)


@pytest.mark.parametrize("looked_at", [1024, 2])
def test_one_frame_in_metres_among_millimetres_is_named(refused, data, trained, monkeypatch, looked_at):
    monkeypatch.setattr(survey_module, "MOST_FRAMES", looked_at)
    path = data / "val/depth/room3.png"
    np.save(path.with_suffix(".npy"), np.asarray(Image.open(path)) / 1000)
    path.unlink()
    message = refused("evaluate", trained, "--config.data.root=data", "--config.data.depth_scale=1000")
    assert "labels of room3" in message
    assert "one unit" in message


def test_lidar_frames_among_a_depth_cameras_are_named(run, refused, data, trained):
    toy.save(data / "val/rgb/road.png", PHOTO[:32])
    toy.save(data / "val/depth/road.png", sparse(LABELS[:32]))
    assert "labels of road state no unit" in refused("evaluate", trained, "--config.data.root=data")
    printed = run("evaluate", trained, "--config.data.root=data", "--config.data.depth_scale=1000")
    assert "the same units for road" in printed


@pytest.mark.parametrize("header", ["image,depth,mask\n", "rgb,depth,depth_mask\n", ""])
def test_a_column_of_masks_is_read(header):
    assert read_text(f"{header}a.png,a_depth.npy,a_depth_mask.npy")[0].mask == "a_depth_mask.npy"
    with pytest.raises(InputError, match="not clear"):
        read_text(f"{header}a.png,a_depth.npy,a_sky_mask.npy")


def test_what_is_not_read_is_named(run, data, trained):
    (data / "val/rgb/room0.png").rename(data / "val/rgb/room0.jfif")
    (data / "val/rgb/more.cr2").touch()
    assert "7 images" in (printed := run("evaluate", trained, "--config.data.root=data"))
    assert "left out: val/rgb/more.cr2" in printed
    (data / "val.csv").write_text("image,depth,normals\nval/rgb/room1.png,val/depth/room1.png,n.png")
    assert "are not used: normals" in run("evaluate", trained, "--config.data.root=data")


def test_predict_reads_every_photo_and_names_the_rest(run, trained):
    for name, kind in (("a.jfif", "jpeg"), ("b.mpo", "mpo"), ("c.pgm", "ppm")):
        toy.save(Path("in", name), PHOTO[..., 0] if kind == "ppm" else PHOTO, format=kind)
    toy.save(Path("in/a_depth.png"), LABELS)
    Path("in/d.cr2").touch()
    printed = run("predict", trained, "in", "--out=out", "--format=npy")
    assert sorted(os.listdir("out")) == ["a.npy", "b.npy", "c.npy"]
    assert "neither photos nor videos: d.cr2" in printed
    assert "among photos: a_depth.png" in printed
    toy.save(Path("thermal/a.png"), LABELS)
    assert "2 of 2" in run("predict", trained, "thermal", "in/a_depth.png", "--out=out", "--overwrite")


def test_frames_named_in_latin_1(run, data, trained):
    name = os.fsdecode("café".encode("latin-1"))
    for kind in ("rgb", "depth"):
        (data / "val" / kind / "room0.png").rename(data / "val" / kind / f"{name}.png")
    run("prepare", "folder", "--source=data", "--out=pack")
    assert opened("pack", "val")[0].name == name
    run("evaluate", trained, "--config.data.root=pack", "--out=results.json")
    assert "caf\\xe9," in Path("results_per_image.csv").read_text()
