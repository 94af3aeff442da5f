"""Recordings as they lie on disk, and labels that are not plain depth."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensorboardX import RecordWriter

from depthjax.data import scenes, shards  # noqa: F401 (importing shards keeps TFDS offline)
from depthjax.data.holdout import held_out
from depthjax.data.survey import survey
from depthjax.errors import InputError
from tests import toy
from tests.helpers.own_data import opened

UNIT = "--config.data.depth_scale=1000"
ROOMS = [scenes.render(np.random.default_rng(seed)) for seed in range(12)]
ROWS, COLUMNS = np.mgrid[:64, :96]
RAYS = np.sqrt(1 + ((ROWS - 31.5) ** 2 + (COLUMNS - 47.5) ** 2) / scenes.FOCAL**2)


def millimetres(depth):
    return np.rint(1000 * depth).astype(np.uint16)


def write(photo_path, depth_path, label=millimetres, count=4, dimming=0, **names):
    for index, (photo, depth) in enumerate(ROOMS[:count]):
        toy.save(Path(photo_path.format(index, **names)), np.uint8(photo * (1 - dimming / 20)))
        toy.save(Path(depth_path.format(index, **names)), label(depth))


def names_of(split):
    return [frame.name for frame in split.frames(range(len(split)))]


def test_the_flags_in_the_refusal_train_on_a_recording_with_a_camera_for_each_sequence(run, refused):
    for index, (name, focal) in enumerate((("kitchen", 78), ("hall", 78), ("office", 156))):
        write("data/{name}/frame-{0:03}.color.png", "data/{name}/frame-{0:03}.depth.png", dimming=index, name=name)
        Path(f"data/{name}/camera-intrinsics.txt").write_text(f"{focal} 0 47.5\n0 {focal} 31.5\n0 0 1")
    command = toy.CONFIG, "--config.data.root=data", "--config.data.focal=None", UNIT, "--workdir=run"
    flags = shlex.split(refused(*command).splitlines()[-1])
    held = re.search(r"1 of the 3 sequences, held out whole: (\w+)", run(*command, *flags))[1]
    patterns = {"images": "*/*.color.png", "depths": "*/*.depth.png"}
    training = list(opened("data", **patterns).frames(range(8)))
    assert {(frame.name.split("/")[0], frame.focal) for frame in training} == {
        pair for pair in (("kitchen", 78), ("hall", 78), ("office", 156)) if pair[0] != held
    }
    Path("data").rename("moved")
    assert "4 images" in run("evaluate", "run", "--config.data.root=moved")
    write("other/a/{0}.color.png", "other/a/{0}.depth.png", count=5, dimming=3)
    assert "5 images" in run("evaluate", "run", "--config.data.root=other", UNIT, *flags)


def test_timestamps_pair_with_the_nearest_and_the_rest_are_named():
    for time in ("10.000", "10.033", "10.066", "10.500"):
        toy.save(Path(f"rgb/{time}.png"), ROOMS[0][0])
    for metres, time in enumerate(("9.990", "10.030", "10.045", "10.070"), 1):
        toy.save(Path(f"depth/{time}.png"), np.full((64, 96), 1000 * metres, np.uint16))
    split = opened(".", "val", images="rgb/*.png", depths="depth/*.png", val_fraction=1.0)
    assert [frame.depth[0, 0] for frame in split.frames(range(len(split)))] == [1, 2, 4]
    assert "rgb/10.500.png" in split.listing.notes[0]
    assert "depth/10.045.png" in split.listing.notes[1]


@pytest.mark.parametrize("line", ["1.5 rgb/0.png 1.51 depth/0.png", "1.51 depth/0.png 1.5 rgb/0.png"])
def test_an_association_list(line):
    write("rgb/{0}.png", "depth/{0}.png")
    Path("val.txt").write_text(line)
    frame = opened(".", "val")[0]
    assert frame.focal is None
    np.testing.assert_allclose(frame.depth, ROOMS[0][1], atol=1e-3)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=12), st.floats(0.01, 0.99))
def test_whole_sequences_are_held_out(lengths, fraction):
    names = [f"s{sequence}/{frame}.png" for sequence, length in enumerate(lengths) for frame in range(length)]
    train, val = (held_out(names, split, fraction, sequence_level=1)[0] for split in ("train", "val"))
    assert sorted(train + val) == list(range(len(names)))
    first, second = ({names[index].split("/")[0] for index in part} for part in (train, val))
    assert first and second and not first & second


def test_of_one_sequence_the_end_is_held_out():
    write("rgb/{0}.png", "depth/{0}.png", count=12)
    assert names_of(opened(".", "val", val_fraction=0.25)) == ["10", "11", "9"]


def test_patterns_keep_to_train_and_val_folders_and_take_masks():
    for top in ("train", "val"):
        write("{top}/a/{0}.png", "{top}/a/{0}_depth.npy", label=lambda depth: depth[..., None], top=top)
        for index in range(4):
            toy.save(Path(f"{top}/a/{index}_depth_mask.npy"), (ROWS >= 8).astype(np.float32))
    for start in ("*/", "*/*/", "**/"):
        patterns = {"images": "*.png", "depths": "*_depth.npy", "masks": "*_depth_mask.npy"}
        split = opened(".", "val", depth_scale=1.0, **{key: start + pattern for key, pattern in patterns.items()})
        assert names_of(split) == [f"val/a/{index}" for index in range(4)]
        np.testing.assert_array_equal(split[1].depth, ROOMS[1][1] * (ROWS >= 8))


def test_smaller_depth_trains_and_is_scored_at_its_own_size(run):
    for top in ("train", "val"):
        write("{top}/rgb/{0}.png", "{top}/depth/{0}.png", label=lambda depth: millimetres(depth[::2, ::2]), top=top)
    assert "depth maps of 32x48" in run(toy.CONFIG, "--config.data.root=.", UNIT, "--workdir=run")
    assert f",{32 * 48}," in Path("run/results_per_image.csv").read_text()


KINDS = {
    "distance": (lambda depth: depth * RAYS, {"depth_scale": 1.0, "focal": scenes.FOCAL}),
    "inverse": (lambda depth: 1 / depth, {"depth_scale": None}),
    "disparity": (
        lambda depth: np.rint(1 + 256 * 0.5 * scenes.FOCAL / depth).astype(np.uint16),
        {"depth_scale": 256.0, "depth_offset": 1.0, "baseline": 0.5, "focal": scenes.FOCAL},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_of_label_are_refused_until_declared_and_then_converted_and_packed(run, kind):
    label, settings = KINDS[kind]
    write("data/val/rgb/{0}.png", "data/val/depth/{0}.npy", label)
    with pytest.raises(InputError, match=rf"depth_kind=.*{kind}"):
        survey(opened("data", "val", **settings))
    settings = settings | {"depth_kind": kind}
    run(
        "prepare",
        "folder",
        "--source=data",
        "--out=pack",
        "--splits=val",
        *(f"--config.data.{k}={v}" for k, v in settings.items()),
    )
    for root in ("data", "pack"):
        np.testing.assert_allclose(survey(opened(root, "val", **settings)).split[2].depth, ROOMS[2][1], rtol=1e-3)


def test_disparity_is_in_pixels_of_its_own_map():
    write("val/rgb/{0}.png", "val/depth/{0}.npy", lambda depth: np.full((32, 48), 4.0))
    assert opened(".", "val", depth_kind="disparity", depth_scale=None, focal=80.0, baseline=0.3)[0].depth[
        0, 0
    ] == pytest.approx(3)


def test_a_name_that_says_disparity_is_believed():
    write("val/left/{0}.jpg", "val/disp/{0}.png")
    patterns = {"images": "left/*", "depths": "disp/*"}
    with pytest.raises(InputError, match="By the name"):
        survey(opened(".", "val", **patterns))
    assert survey(opened(".", "val", depth_kind="depth", **patterns)).frame_size == (64, 96)


@pytest.mark.parametrize(
    "depth", [1 + ROWS / 16, 5 - ROWS / 16, 2 + (ROWS + COLUMNS) / 50, *(room[1] for room in ROOMS)]
)
def test_ramps_and_single_rooms_pass_for_depth(depth):
    write("val/rgb/{0}.png", "val/depth/{0}.png", lambda _: millimetres(depth), count=1)
    assert len(survey(opened(".", "val")).looks) == 1


def test_inspect_shows_what_is_fed_and_replaces_nothing_else(run, refused, rooms):
    command = "inspect", toy.CONFIG, f"--config.data.root={rooms}", "--out=out"
    run(*command)
    assert "Focal length 78.0 pixels, 63 degrees" in run(*command, "--overwrite")
    assert "train: 10 frames" in Path("out/summary.txt").read_text()
    assert Image.open("out/samples.png").height > 1000
    Path("out/summary.txt").write_text("Mine")
    assert "summary.txt" in refused(*command)


class Rooms(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "camera": {"rgb": tfds.features.Image(shape=(64, 96, 3))},
            "depth": tfds.features.Tensor(shape=(64, 96), dtype=np.float16),
            "depth_mm": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16, encoding_format="png"),
            "scene": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, _):
        return {"train": self._generate_examples(ROOMS[:8]), "validation": self._generate_examples(ROOMS[8:])}

    def _generate_examples(self, rooms):
        for index, (photo, depth) in enumerate(rooms):
            rgb, depth_mm = (
                toy.save(Path(f"{n}.png"), x).read_bytes() for n, x in enumerate((photo, millimetres(depth)))
            )
            yield index, {"camera": {"rgb": rgb}, "depth": depth.astype(np.float16), "depth_mm": depth_mm, "scene": "a"}


def test_a_tensorflow_datasets_data_set_trains(run, refused):
    builder = Rooms(data_dir=Path("tfds").absolute(), file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    command = toy.CONFIG, "--config.data.name=tfds", "--config.data.root=tfds", "--workdir=run"
    assert "data.depths to one of this data set's maps" in refused(*command)
    assert "4 images" in run(*command, "--config.data.depths=depth_mm", UNIT)
    frame = opened("tfds", "val", name="tfds", depths="depth", depth_scale=1.0)[1]
    assert toy.same(frame[1:3], (ROOMS[9][0], ROOMS[9][1].astype(np.float16)))

    # The same records as TFRecord files, by tensorboardX's writer.
    folder = Path(builder.data_dir)
    for path in folder.glob("*.array_record*"):
        writer = RecordWriter(str(path).replace("array_record-", "tfrecord-"))
        for record in ArrayRecordReader(str(path)).read_all():
            writer.write(record)
        writer.close()
        path.unlink()
    (info := folder / "dataset_info.json").write_text(info.read_text().replace("array_record", "tfrecord"))
    assert toy.same(opened("tfds", "val", name="tfds", depths="depth", depth_scale=1.0)[1][1:3], frame[1:3])


@pytest.mark.parametrize(("time_tolerance", "pair_count"), [(0.02, 1), (0.05, 2)])
def test_time_tolerance_limits_the_pairs(time_tolerance, pair_count):
    for image_time, depth_time in (("1.00", "1.01"), ("2.00", "2.04")):
        write(f"rgb/{image_time}.png", f"depth/{depth_time}.png", count=1)
    split = opened(".", "val", images="rgb/*", depths="depth/*", val_fraction=1.0, time_tolerance=time_tolerance)
    assert len(split) == pair_count
