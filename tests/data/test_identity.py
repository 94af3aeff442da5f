"""A run, a pack and a results file each know which frames they were made from."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import toy
from tests.helpers.own_data import relabel


@pytest.fixture
def data(rooms):
    return shutil.copytree(rooms, Path("data"))


def list_of(split, numbers):
    return "".join(f"{split}/rgb/room{n}.png,{split}/depth/room{n}.png\n" for n in numbers)


def test_other_data_inherit_nothing_and_moved_data_everything(run, data, rooms):
    relabel(data, lambda values: values * 5)
    Path("three.csv").write_text(list_of("val", range(3)))
    settings = ["data.root=data", "data.val_list=three.csv", "data.depth_scale=5000"]
    run(toy.CONFIG, *(f"--config.{setting}" for setting in settings), "--workdir=run")
    data.rename("moved")
    run("evaluate", "run", "--config.data.root=moved", "--out=results.json")
    assert toy.results(Path()) == toy.results(Path("run"))
    named = json.loads(Path("results.json").read_text())
    assert [named[key] for key in ("model", "root", "list")] == [
        str(Path.cwd() / n) for n in ("run", "moved", "three.csv")
    ]

    other_rooms = toy.write_rooms(Path("other"), (("val", 17),))
    assert "1000 units a metre" in run(
        "evaluate", "run", f"--config.data.root={other_rooms}", "--out=results.json", "--overwrite"
    )
    other = toy.results(Path())
    assert (other["images"], other["abs_rel"] < 1) == (7, True)
    assert other["identity"] != named["identity"]


def test_an_exported_model_lends_its_settings_only_to_its_own_data(run, data, rooms):
    relabel(data, lambda values: values * 5)
    run(toy.CONFIG, "--config.data.root=data", "--config.data.depth_scale=5000", "--workdir=run")
    run("export", "run", "--out=model")
    assert "5000 units a metre" in run("evaluate", "model", "--config.data.root=data")
    shutil.copytree(rooms, "data/folder")
    assert "1000 units a metre" in run("evaluate", "model")


def test_no_setting_is_ignored_in_silence(run, refused, trained, rooms):
    run("evaluate", trained, "--config.data.size=64,96", "--out=results.json")
    by_size = toy.results(Path())["abs_rel"]
    run("evaluate", trained, "--config.data.longest_side=96", "--overwrite", "--out=results.json")
    assert toy.results(Path())["abs_rel"] == by_size != toy.results(trained)["abs_rel"]
    assert "no effect on the scores: data.crop." in refused("evaluate", trained, "--config.data.crop=8,8")
    assert "no effect on it: data.size." in refused("prepare", "folder", f"--source={rooms}", "--config.data.size=8,8")


@pytest.mark.parametrize("kind", ["rgb", "depth"])
def test_a_run_resumes_on_moved_data_but_not_on_as_many_other_frames(run, refused, data, trained, kind):
    shutil.copytree(trained, "run")
    command = [toy.CONFIG, "--config.data.root=data", "--workdir=run"]
    assert "is finished" in run(*command)
    path, before = data / "train" / kind / "room4.png", toy.contents(Path("run"))
    shutil.copy(path.with_name("room3.png"), path)
    assert "other photos or labels" in refused(*command)
    assert toy.contents(Path("run")) == before


def test_a_pack_knows_when_one_label_has_changed(run, refused, data):
    relabel(data, np.float32, ".npy")
    run("prepare", "folder", "--source=data", "--out=pack", "--config.data.depth_scale=1000")
    data.rename("moved")
    assert "already there" in run("prepare", "folder", "--source=moved", "--out=pack", "--config.data.depth_scale=1000")
    labels = np.load("moved/train/depth/room7.npy")
    labels[3, 3] += 1
    np.save("moved/train/depth/room7.npy", labels)
    assert "pack of other frames" in refused(
        "prepare", "folder", "--source=moved", "--out=pack", "--config.data.depth_scale=1000"
    )


def test_training_frames_do_not_pass_for_val_frames(run, refused, data, trained):
    command = [toy.CONFIG, "--config.data.root=data", "--workdir=run"]
    (data / "val.csv").write_text(list_of("val", range(7)) + list_of("./train", [2]))
    assert "1 of the 8 val frames are also training frames" in refused(*command)
    assert "also training frames" in refused("prepare", "folder", "--source=data")
    (data / "val.csv").write_text(2 * list_of("train", range(10)))
    assert "more than once" in refused(*command)
    (data / "val.csv").write_text(list_of("train", range(10)))
    assert "All 10 frames were trained on" in refused("evaluate", trained, "--config.data.root=data")
    run(*command)
    assert "val frames are the training frames" in toy.results(Path("run"))["notes"][0]


def test_copies_of_training_frames_are_excluded_from_validation(run, data):
    for kind in ("rgb", "depth"):
        shutil.copy(data / "train" / kind / "room0.png", data / "val" / kind / "copy.png")
    run(toy.CONFIG, "--config.data.root=data", "--workdir=run")
    assert [toy.results(Path("run"))[key] for key in ("images", "excluded_images")] == [7, 1]
