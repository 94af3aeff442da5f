"""Packs on disk and in a bucket."""

import os
import resource
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from hypothesis import given, settings
from hypothesis import strategies as st

from depthjax.data import shards
from depthjax.errors import InputError
from depthjax.files.paths import as_path
from tests import toy
from tests.distributed.kill_and_resume import wait_until
from tests.helpers.published_data import opened

FORMAT_1 = toy.CHECKOUT / "tests/format_1"


def assert_same_frames(pack, files):
    for split in ("train", "val"):
        packed, loose = opened("folder", pack, split), replace(opened("folder", files, split), depth_scale=1000.0)
        assert len(packed) == len(loose)
        assert all(toy.same(packed[index], loose[index]) for index in range(len(loose)))


@pytest.fixture(params=["disk", "bucket"])
def out(request, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 15_000)
    return request.getfixturevalue("bucket").root if request.param == "bucket" else as_path("pack")


@pytest.mark.slow
def test_training_on_a_pack_equals_training_on_the_files(run, refused, rooms, trained, out):
    shutil.copytree(rooms, "mine")
    run("prepare", "folder", "--source=mine", f"--out={out}")
    run(toy.CONFIG, f"--config.data.root={out}", "--workdir=run")
    assert toy.same(toy.weights("run"), toy.weights(trained))
    assert "already there" in run("prepare", "folder", "--source=mine", f"--out={out}")
    for path in Path("mine").glob("train/*/room0.png"):
        path.unlink()
    assert "other frames" in refused("prepare", "folder", "--source=mine", f"--out={out}")


def test_tensorflow_datasets_reads_a_pack(run, rooms, out):
    run("prepare", "folder", f"--source={rooms}", f"--out={out}")
    builder = tfds.builder_from_directory(out / "frames/1.0.0")
    assert builder.info.splits["train"].num_shards > 2
    assert [(example["name"], example["depth"]) for example in builder.as_data_source(split="train[2:]")] == [
        (f"room{n}".encode(), (rooms / f"train/depth/room{n}.png").read_bytes()) for n in range(2, 10)
    ]


def test_prepare_continues_after_the_last_whole_shard(run, refused, rooms, out, monkeypatch):
    write, written = shards.write_shard, []

    def interrupted(folder, split, index, examples):
        written.append((split, index))
        shard = write(folder, split, index, examples)
        if len(written) == 2:
            raise InputError("Interrupted")
        return shard

    monkeypatch.setattr(shards, "write_shard", interrupted)
    command = ["prepare", "folder", f"--source={rooms}", f"--out={out}"]
    refused(*command)
    assert "unfinished" in refused(toy.CONFIG, f"--config.data.root={out}")
    assert "unfinished pack of other frames" in refused(*command, "--splits=val")
    run(*command)
    assert written[:4] == [("train", 0), ("train", 1), ("train", 1), ("train", 2)]
    assert sorted(path.name for path in out.iterdir()) == [
        "frames",
        "pack.json",
        "train.fingerprints",
        "val.fingerprints",
    ]
    assert_same_frames(out, rooms)


@settings(max_examples=10)
@given(st.lists(st.binary(max_size=300), min_size=1, max_size=12), st.integers(1, 1000))
def test_shards_of_any_size_give_back_every_example(tmp_path_factory, monkeypatch, images, shard_bytes):
    monkeypatch.setattr(shards, "SHARD_BYTES", shard_bytes)
    folder, written = as_path(tmp_path_factory.mktemp("shards") / "1.0.0"), []
    examples = ({"name": "", "image": image, "depth": b"", "focal": 1.0} for image in images)
    while sum(shard.examples for shard in written) < len(images):
        written.append(shards.write_shard(folder, "train", len(written), examples))
    shards.describe(folder, {"train": written})
    stored = shards.Examples(folder, "train")
    assert [stored[index]["image"] for index in range(len(stored))] == images


def test_only_some_shards_are_open_at_once(run, rooms, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    run("prepare", "folder", f"--source={rooms}", "--out=pack")
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (16, 16))
    split = opened("folder", "pack", "train")
    assert [split[index].name for index in range(10)] == [f"room{n}" for n in range(10)]
    open_files = [link.resolve() for link in Path("/proc/self/fd").iterdir()]
    assert sum(path.is_relative_to(Path.cwd()) for path in open_files) == 2


def test_a_read_that_meets_an_expired_token_is_tried_again(run, rooms, bucket):
    run("prepare", "folder", f"--source={rooms}", f"--out={bucket.root}")
    split, statuses = opened("folder", bucket.root, "train"), iter([401, None, 401])
    bucket.fault = lambda method, path: next(statuses, None)
    assert (split[3].name, bucket.failures) == ("room3", 2)
    bucket.fault = lambda method, path: 403
    with pytest.raises(InputError, match=r"Cannot read frame 4 .*Access denied"):
        split[4]


def test_a_shard_that_is_cut_short_is_named(run, refused, rooms):
    run("prepare", "folder", f"--source={rooms}", "--out=pack")
    os.truncate(next(Path("pack").rglob("*val.array_record*")), 1000)
    assert "Cannot read frame 0 of val" in refused(toy.CONFIG, "--config.data.root=pack")


def test_a_pack_of_format_1_opens(run):
    assert_same_frames(FORMAT_1 / "pack", FORMAT_1 / "frames")
    shutil.copytree(FORMAT_1 / "pack", "pack")
    assert "already there" in run(
        "prepare", "folder", f"--source={FORMAT_1}/frames", "--out=pack", "--config.data.depth_scale=1000"
    )


@pytest.mark.slow
def test_a_split_past_a_gigabyte_packs_in_flat_memory_and_survives_sigkill(tmp_path):
    rng, pack, count = np.random.default_rng(0), tmp_path / "pack", 400
    photo = toy.save(Path("photo.bmp"), rng.integers(256, size=(1000, 1000, 3), dtype=np.uint8))
    for index in range(count):
        toy.save(Path(f"big/train/depth/{index:03d}.png"), np.full((1000, 1000), 1000 + index, np.uint16))
    Path("big/train/rgb").mkdir()
    for index in range(count):
        os.link(photo, f"big/train/rgb/{index:03d}.bmp")
    command = [
        "prepare",
        "folder",
        f"--source={tmp_path}/big",
        "--splits=train",
        f"--out={pack}",
        "--config.data.depth_scale=1000",
    ]

    process = toy.start(*command)
    wait_until((pack / "frames/1.0.0/frames-train.array_record-00001").exists, process)
    process.kill()
    toy.finish(process, -signal.SIGKILL)
    first = pack / "frames/1.0.0/frames-train.array_record-00000"
    written = first.stat().st_mtime_ns
    assert toy.peak_gigabytes(*command, "--config.data.threads=2") < 0.7
    assert first.stat().st_mtime_ns == written
    assert sum(path.stat().st_size for path in pack.rglob("*record*")) > 1100 * 2**20
    split = opened("folder", pack, "train")
    assert [round(1000 * frame.depth[0, 0]) for frame in split.frames(range(count))] == list(range(1000, 1000 + count))
    shutil.rmtree(pack)
