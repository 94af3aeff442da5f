"""No scored frame was trained on, wherever the frames and the model have been moved."""

import csv
import json
import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from depthjax.commands import cli
from depthjax.config.base import base_config
from depthjax.data.datasets import open_split
from depthjax.data.scenes import render
from depthjax.errors import InputError
from tests import toy

UNIT = "--config.data.depth_scale=1000"
FRAMES_PER_SEQUENCE = 3


def write_sequences(root, numbers):
    for number in numbers:
        for index in range(FRAMES_PER_SEQUENCE):
            image, depth = render(np.random.default_rng([number, index]))
            toy.save(Path(root, "rgb", f"seq{number}", f"{number}_{index}.jpg"), image)
            toy.save(Path(root, "depth", f"seq{number}", f"{number}_{index}.png"), np.uint16(1000 * depth))
    return Path(root)


def read_scored_sequences(results_path):
    with open(Path(results_path).with_name(f"{Path(results_path).stem}_per_image.csv")) as file:
        return {int(Path(row["name"]).name.split("_")[-2]) for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Sequences 0 to 4 in `data`, a `run` on them, and its `export`."""
    root = tmp_path_factory.mktemp("recording")
    write_sequences(root / "data", range(5))
    assert (
        cli.main(
            [
                toy.CONFIG,
                UNIT,
                "--config.data.val_fraction=0.2",
                f"--config.data.root={root / 'data'}",
                f"--workdir={root / 'run'}",
            ]
        )
        == 0
    )
    assert cli.main(["export", str(root / "run"), f"--out={root / 'export'}"]) == 0
    return root


@pytest.fixture
def held_out(recording):
    (sequence,) = read_scored_sequences(recording / "run" / "results.json")
    return sequence


@settings(max_examples=6)
@given(
    model=st.sampled_from(["run", "export", "run@best"]),
    added_count=st.integers(0, 3),
    is_renamed=st.booleans(),
    way=st.sampled_from(["root", "source", "pack", "patterns"]),
)
@example(model="export", added_count=2, is_renamed=True, way="pack")
@example(model="export", added_count=2, is_renamed=False, way="source")
def test_no_scored_frame_was_trained_on(run, recording, held_out, model, added_count, is_renamed, way):
    directory = Path(mkdtemp(dir="."))
    root = write_sequences(shutil.copytree(recording / "data", directory / "copy"), range(10, 10 + added_count))
    for path in list(root.glob("*/*/*")) if is_renamed else ():
        path.rename(path.parents[1] / f"renamed_{path.name}")
    if way == "pack":
        run("prepare", "folder", UNIT, f"--source={root}", f"--out={directory / 'pack'}", "--splits=val")
    flags = {
        "root": [f"--config.data.root={root}"],
        "source": [f"--config.sources.x.root={root}", "--config.sources.x.depth_scale=1000"],
        "pack": [f"--config.data.root={directory / 'pack'}"],
        "patterns": [f"--config.data.root={root}", "--config.data.images=rgb/**/*", "--config.data.depths=depth/**/*"],
    }[way]
    run("evaluate", recording / model, *flags, f"--out={directory / 'scores.json'}")
    assert read_scored_sequences(directory / "scores.json") == {held_out, *range(10, 10 + added_count)}


@pytest.mark.parametrize("fraction", [0.8, 1])
def test_larger_val_fraction_excludes_and_counts_training_frames(run, recording, held_out, fraction):
    printed = run("evaluate", recording / "run", f"--config.data.val_fraction={fraction}", "--out=results.json")
    excluded_count = FRAMES_PER_SEQUENCE * (round(5 * fraction) - 1)
    assert read_scored_sequences("results.json") == {held_out}
    assert toy.results(Path())["excluded_images"] == excluded_count
    assert f"{excluded_count} of the {excluded_count + FRAMES_PER_SEQUENCE} frames were trained on" in printed
    assert "held out whole" not in printed


def test_list_of_training_frames_is_scored_only_on_request_and_compare_keeps_the_warning(
    run, refused, recording, held_out
):
    number = (held_out + 1) % 5
    Path("seen.txt").write_text(f"rgb/seq{number}/{number}_0.jpg depth/seq{number}/{number}_0.png")
    command = ["evaluate", recording / "run", "--config.data.val_list=seen.txt"]
    assert "All 1 frames were trained on" in refused(*command)
    for name in "ab":
        run(*command, "--config.eval.include_training_frames=true", f"--out={name}.json")
    printed = run("compare", "a.json", "b.json", "--out=table")
    for text in (printed, *(Path(f"table/comparison.{suffix}").read_text() for suffix in ("md", "tex", "json"))):
        assert any("were trained on and are scored" in line and line[0] != "%" for line in text.splitlines())


@pytest.mark.slow
def test_fine_tuned_model_excludes_its_parents_frames_and_compare_excludes_both(run, recording, held_out):
    write_sequences("new", range(20, 23))
    settings = [f"--config.model.start_from={recording / 'export'}", "--config.data.root=new", UNIT]
    run(toy.CONFIG, *settings, "--workdir=tuned")
    unseen = {held_out} | read_scored_sequences("tuned/results.json")
    write_sequences("both", [*range(5), *range(20, 23)])
    run("evaluate", "tuned", "--config.data.root=both", UNIT, "--out=scores.json")
    assert read_scored_sequences("scores.json") == unseen
    printed = run("compare", recording / "run", "tuned", "--config.data.root=both", UNIT)
    assert f"{FRAMES_PER_SEQUENCE * len(unseen)} images" in printed


def test_export_holds_no_local_path(run, recording):
    shutil.copytree(recording / "run", "run")
    values = json.loads(Path("run/config.json").read_text())
    values["config"]["data"] |= {"images": f"{recording}/data/rgb/*/*", "depths": f"{recording}/data/depth/*/*"}
    Path("run/config.json").write_text(json.dumps(values))
    run("export", "run", "--out=model")
    assert json.loads(Path("model/config.json").read_text())["config"]["data"]["images"] == "rgb/*/*"
    assert not any(str(recording).encode() in content for content in toy.contents(Path("model")).values())


def test_model_without_a_record_says_that_its_scores_are_unchecked(run):
    assert "could not be checked" in run("evaluate", toy.CHECKOUT / "tests/format_2/run")


def test_absolute_val_list_is_not_inherited_by_another_root(run, recording, held_out):
    root = recording / "data"
    for split, numbers in (("train", set(range(5)) - {held_out}), ("val", {held_out})):
        rows = [f"{root}/rgb/seq{n}/{n}_0.jpg,{root}/depth/seq{n}/{n}_0.png" for n in numbers]
        Path(f"{split}.csv").write_text("\n".join(rows))
    lists = ["--config.data.train_list=train.csv", "--config.data.val_list=val.csv"]
    run(toy.CONFIG, f"--config.data.root={root}", UNIT, *lists, "--workdir=run")
    run("evaluate", "run", f"--config.data.root={write_sequences('other', [30])}", UNIT, "--out=scores.json")
    assert read_scored_sequences("scores.json") == {30}


def test_val_frames_of_one_source_may_not_train_another(refused, recording):
    settings = [
        f"--config.sources.{name}.{key}" for name in "ab" for key in (f"root={recording}/data", "depth_scale=1000")
    ]
    message = refused("inspect", "--config=folder", *settings, "--config.sources.b.val_fraction=0.6", "--out=out")
    assert "val frames of b are also training frames of a" in message


def test_unfinished_run_states_its_step_in_scores_and_exports(run, trained):
    shutil.rmtree(shutil.copytree(trained, Path("run")) / "checkpoints" / "10")
    assert "unfinished: its newest checkpoint is step 8 of 10" in run("export", "run", "--out=model")
    assert json.loads(Path("model/config.json").read_text())["step"] == 8
    assert "Note: These weights are from step 8 of 10." in run("evaluate", "run")


def list_frame_names(paths, split, **settings):
    """Of `split`, in data that have an image at each of `paths`. Listing reads no file."""
    for path in paths:
        for file in (Path("root", path), Path("root", path.replace("rgb", "depth").replace(".jpg", ".png"))):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    data = base_config().data
    data.update(root="root", **settings)
    records = open_split(data, split).listing.records
    return {str(records[index].image).partition("/root/")[2] for index in range(len(records))}


@pytest.mark.parametrize(
    ("template", "names", "patterns"),
    [
        ("rgb/{}/{}.jpg", ("train", "val", "test"), {}),
        ("{}/rgb/{}.jpg", ("Training", "validation", "testing"), {}),
        ("{}/rgb/{}.jpg", ("train", "valid", "test"), {"images": "rgb/*", "depths": "depth/*"}),
        ("rgb/{}/city/{}.jpg", ("train", "val", "test"), {"images": "rgb/*/*/*", "depths": "depth/*/*/*"}),
    ],
)
def test_users_split_directories_are_followed(template, names, patterns):
    train, val, test = ({template.format(name, index) for index in range(4)} for name in names)
    assert list_frame_names(train | val | test, "train", **patterns) == train
    assert list_frame_names(train | val | test, "val", **patterns) == val


def test_test_directory_is_never_trained_on_without_a_val_directory():
    paths = [f"rgb/{name}/{index}.jpg" for name in ("kitchen", "hall", "test") for index in range(4)]
    assert not any("test" in name for split in ("train", "val") for name in list_frame_names(paths, split))


def test_directory_that_resembles_a_split_is_rejected_until_stated():
    paths = [f"rgb/{name}/{index}.jpg" for name in ("train2017", "val2017") for index in range(4)]
    with pytest.raises(InputError, match="may be meant for validation or testing: rgb/val2017"):
        list_frame_names(paths, "train")
    assert len(list_frame_names(paths, "train", val_fraction=0.1)) == 4


@pytest.mark.parametrize("template", ["rgb/drive{0}/{1}/{2}.jpg", "rgb/drive{0}/frame{2}{1}x/image.jpg"])
def test_cameras_and_single_frames_are_not_taken_for_sequences(template):
    paths = [
        template.format(drive, side, index) for drive in range(5) for side in ("left", "right") for index in (0, 1)
    ]
    with pytest.raises(InputError, match=r"data\.sequence_level=2"):
        list_frame_names(paths, "train")
    train, val = (
        {name.split("/")[1] for name in list_frame_names(paths, split, sequence_level=2)} for split in ("train", "val")
    )
    assert (len(train), len(val), train & val) == (4, 1, set())


@pytest.mark.parametrize("sequence_level", [None, 2])
def test_cameras_above_the_sequences_need_lists(sequence_level):
    paths = [
        f"rgb/{side}/drive{drive}/{index}.jpg" for drive in range(4) for side in ("left", "right") for index in (0, 1)
    ]
    with pytest.raises(InputError, match=r"two cameras of one scene.*val\. Give data\.train_list"):
        list_frame_names(paths, "train", sequence_level=sequence_level)


def test_every_added_sequence_is_scored_whichever_the_holdout_would_choose(run, recording, held_out):
    root = shutil.copytree(recording / "data", Path("grown"))
    for number in range(40, 42):
        run(
            "evaluate",
            recording / "run",
            f"--config.data.root={write_sequences(root, [number])}",
            f"--out={number}.json",
        )
        assert read_scored_sequences(f"{number}.json") == {held_out, *range(40, number + 1)}


def test_files_of_two_exports_do_not_pass_for_one_model(run, refused, recording, trained):
    run("export", trained, "--out=model")
    shutil.copy(recording / "export" / "model.safetensors", "model")
    assert "Export the model again" in refused("evaluate", "model")


def test_finished_run_is_not_reported_for_other_val_frames(refused, trained):
    root = toy.write_rooms(Path("data"), (("train", 10), ("val", 8)))
    shutil.copytree(trained, "run")
    assert "scored on other val frames" in refused(toy.CONFIG, f"--config.data.root={root}", "--workdir=run")
