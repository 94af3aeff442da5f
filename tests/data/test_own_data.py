"""The `folder` data set, its lists, and the checks on its labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from depthjax.config.base import base_config
from depthjax.data.lists import Row
from depthjax.data.loader import Examples, Loader
from depthjax.data.profiling import create_profile
from depthjax.data.survey import survey
from depthjax.errors import InputError
from depthjax.profiles import ModelProfile
from tests import toy
from tests.helpers.own_data import opened, read_text, relabel, sparse

ROWS = [Row("a/1.jpg", "a/1.png", 518.5), Row("b/2.jpg", "b/2.png", 520.0)]
LISTS = {
    "published": "a/1.jpg a/1.png 518.5\nb/2.jpg b/2.png 520",
    "windows": "\ufeffa\\1.jpg a\\1.png 518.5\r\n\r\nb\\2.jpg  b\\2.png 520 \r\n",
    "header": "Image,Depth,Focal\na/1.jpg,a/1.png,518.5\n,,\nb/2.jpg, b/2.png, 520\n",
    "european": 'sep=;\nMine;;\n"rgb";"depth";"focal (px)"\n"a/1.jpg";"a/1.png";"518,5"\nb/2.jpg;b/2.png;520\n;;\n',
    "reordered": "id\tfx\tdepth_image\tcolor\n7\t518.5\ta/1.png\ta/1.jpg\n8\t520\tb/2.png\tb/2.jpg\n",
    "pandas": ",image,depth,focal\n0,a/1.jpg,a/1.png,518.5\n1,b/2.jpg,b/2.png,5.2e2\n",
    "comments": "# exported\na/1.jpg,a/1.png,518.5,\n# c.jpg,c.png,1\nb/2.jpg,b/2.png,520,\n",
}


@pytest.mark.parametrize("style", LISTS)
def test_lists_as_people_save_them(style):
    assert read_text(LISTS[style]) == ROWS


@given(
    st.lists(st.text("abcé ,;_-", min_size=1).map(lambda text: f"x{text}x"), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_quoted_names_survive(names, delimiter):
    text = "\n".join(f'"{name}.jpg"{delimiter}"{name}.png"' for name in names)
    assert read_text(text) == [Row(f"{name}.jpg", f"{name}.png") for name in names]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,a.png\nb.jpg\n", "line 2"),
        ("a.jpg\nb.jpg,b.png\n", "line 1"),
        ("a.jpg,a.png\nb.jpg;b.png\n", "line 2"),
        ("a.jpg;a.png;1,234\n", "'1,234' is not a focal length"),
        ("a.jpg,a.png,518,86\n", "line 1"),
        ("image,depth,focal\na.jpg,a.png,518,86\n", "line 2"),
        ("image,depth\n", "no line that names"),
    ],
)
def test_unclear_lists_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_a_list_in_another_encoding_is_refused():
    with pytest.raises(InputError, match="UTF-8"):
        read_text("a.jpg,a.png", "utf-16")


@pytest.fixture
def data(rooms, tmp_path):
    return shutil.copytree(rooms, tmp_path / "data")


def test_a_list_gives_the_same_frames_as_folders(data):
    lines = [f"/train/rgb/room{index}.png /train/depth/room{index}.png" for index in range(10)]
    paired = opened(data)
    (data / "Train.CSV").write_text("\r\n".join(["train/rgb/unlabelled.png None", *lines]))
    listed = opened(data)
    assert len(listed) == 10
    assert "1 listed frames have no label" in listed.listing.notes[0]
    assert all(toy.same(listed[index][1:3], paired[index][1:3]) for index in range(10))


@pytest.mark.parametrize("suffix", [".npy", ".TIFF"])
def test_float_labels(data, rooms, suffix):
    relabel(data, lambda values: values.astype(np.float32) / 1000, suffix)
    np.testing.assert_array_equal(opened(data, depth_scale=1.0)[3].depth, opened(rooms)[3].depth)


@pytest.mark.parametrize(
    ("change", "suffix", "message"),
    [
        (lambda values: (values // 40).astype(np.uint8), ".png", "state no unit"),
        (
            lambda values: np.stack([values // step for step in (40, 50, 60)], -1).astype(np.uint8),
            ".png",
            "colour-mapped",
        ),
        (lambda values: values / 1000, ".npy", "state no unit"),
    ],
)
def test_misread_labels_are_refused_with_the_option_to_set(refused, data, change, suffix, message):
    relabel(data, change, suffix)
    printed = refused(toy.CONFIG, f"--config.data.root={data}", "--workdir=run")
    assert message in printed
    assert "data.depth_scale" in printed
    assert not Path("run").exists()


def test_labels_beyond_the_range_are_rejected(refused, data):
    relabel(data, lambda values: values * 7)
    assert "model.max_depth" in refused(toy.CONFIG, f"--config.data.root={data}", "--config.data.depth_scale=1000")


def test_sparse_labels_pass_once_their_scale_is_stated(data):
    relabel(data, sparse)
    summary = survey(opened(data, depth_scale=256.0)).summary()
    assert "10 frames" in summary
    assert "25% of pixels valid" in summary


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: (data / "train/depth/room4.png").unlink(), "no depth file of the same name: train/rgb/room4.png"),
        (lambda data: (data / "val/rgb/room4.png").unlink(), "no image of the same name: val/depth/room4.png"),
        (lambda data: (data / "train/rgb/room4.png").write_text("<html>"), "room4.png: it is not an image"),
        (lambda data: (p := data / "val/rgb/room4.png").write_bytes(p.read_bytes()[:900]), "room4.png"),
        (lambda data: (p := data / "val/depth/room4.png").write_bytes(p.read_bytes()[:900]), "depth/room4.png"),
        (lambda data: toy.save(data / "val/depth/room4.png", np.ones((48, 48), np.uint16)), "room4.png is 48x48"),
        (lambda data: (data / "val.txt").write_text("val/rgb/gone.png val/depth/room0.png"), "val/rgb/gone.png"),
        (lambda data: shutil.copy(data / "val/rgb/room4.png", data / "val/rgb/room4.jpg"), "one name"),
    ],
)
def test_a_bad_file_is_named_before_training(refused, data, damage, message):
    damage(data)
    assert message in refused(toy.CONFIG, f"--config.data.root={data}", "--workdir=run")
    assert not Path("run").exists()


def test_mixed_sizes_train_under_a_paper_config(run, data, tmp_path):
    for kind in ("rgb", "depth"):
        for split in ("train", "val"):
            for name, size in (("room0", (150, 100)), ("room1", (40, 90))):
                path = data / split / kind / f"{name}.png"
                Image.open(path).resize(size, Image.Resampling.NEAREST).save(path)
    settings = ["model.name=toy", "model.pretrained=", "data.name=folder", f"data.root={data}", "num_steps=3"]
    settings.append("data.depth_scale=1000")
    printed = run("--config=dwin_large_kitti", *(f"--config.{setting}" for setting in settings))
    assert "64x96 and 2 other sizes" in printed
    results = toy.results(tmp_path / "runs" / "dwin_large_kitti")
    assert (results["images"], results["protocol"], results["paper"]) == (7, "plain", {})


def test_labels_through_a_longer_lens_are_brought_to_the_models_camera(data):
    toy.save(data / "train/depth/room0.png", np.full((64, 96), 6000, np.uint16))
    (data / "train.csv").write_text("train/rgb/room0.png,train/depth/room0.png,90")
    config = toy.get_config()
    with Loader(Examples(opened(data), ModelProfile.from_sizes((64, 96), (64, 96), 60.0).sources[0], config)).batches(
        0
    ) as batches:
        assert next(batches).depth.max() == pytest.approx(4.0)


def test_an_intrinsics_file_gives_the_camera(data):
    (data / "intrinsics.txt").write_text("80 0 47.5\n0 80 31.5\n0 0 1\n")
    assert create_profile(survey(opened(data)), base_config().data, None).camera.focal == 80


def test_seven_scenes_holes(real_data, tmp_path):
    folder = real_data / "samples" / "seven_scenes"
    frames = sorted(path.name.partition(".")[0] for path in folder.glob("*.jpg"))
    (tmp_path / "list.csv").write_text("\n".join(f"{name}.color.jpg,{name}.depth.png" for name in frames))
    split = opened(folder, train_list="list.csv", val_list="list.csv")
    assert max(frame.depth.max() for frame in split.frames(range(8))) < 10
