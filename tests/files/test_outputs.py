"""No command deletes an output, and none replaces one without --overwrite."""

import errno
import json
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import jax
import numpy as np
import pytest
from etils import epath

from depthjax.commands import sweep
from depthjax.data.downloads import Download
from depthjax.files import paths
from tests import toy

REPORT_FILES = ["r.json", "r_per_image.csv", "r_examples.png", "r_worst.png"]
# Each command's arguments, and the files that it writes in `out`.
COMMANDS = {
    "predict": (
        "predict {run} {photo} --out=out --format=color,png16,npy,ply",
        ["room0_color.png", "room0.png", "room0.npy", "room0.ply"],
    ),
    "evaluate": ("evaluate {run} --out=out/r.json", REPORT_FILES),
    "export": ("export {run} --out=out", ["config.json", "model.safetensors", "training_frames.npz"]),
    "compare": ("compare {run} --out=out", ["comparison.md", "comparison.tex", "comparison.json"]),
    "inspect": (
        "inspect {config} --config.data.root={data} --out=out",
        ["summary.txt", "histogram.png", "samples.png"],
    ),
}
UNRELATED_FILES = ["notes.txt", "before_samples.png", "room0.glb", "room0.html", "room1.npy", "v_frames/000001.npy"]
USER_CONTENT = b"{}"


@pytest.fixture
def build_command(trained, rooms):
    values = {"run": trained, "data": rooms, "photo": rooms / "val/rgb/room0.png", "config": toy.CONFIG}
    return lambda template: [word.format(**values) for word in template.split()]


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(USER_CONTENT)


def read_outputs():
    return {path.relative_to("out").as_posix(): content for path, content in toy.contents(Path("out")).items()}


def reset_outputs(names):
    shutil.rmtree("out", ignore_errors=True)
    for name in names:
        write_user_file(Path("out", name))
    return read_outputs()


@pytest.mark.parametrize("name", COMMANDS)
def test_files_change_only_with_overwrite_and_atomically(run, build_command, trained, rooms, monkeypatch, name):
    template, outputs = COMMANDS[name]
    command, rng = build_command(template), np.random.default_rng(list(name.encode()))
    inputs = toy.contents(trained) | toy.contents(rooms)

    before = reset_outputs(UNRELATED_FILES)
    run(*command)
    expected = read_outputs()
    assert expected.keys() == {*UNRELATED_FILES, *outputs}
    assert before.items() < expected.items()

    for _ in range(3):
        existing = rng.choice(outputs, rng.integers(1, 3), replace=False)
        before = reset_outputs([*existing, *rng.choice(UNRELATED_FILES, 2)])
        message = run(*command, status=1)
        assert "--overwrite" in message and all(file in message for file in existing)
        assert read_outputs() == before

    # The state before and after each rename is what SIGKILL would leave at that moment.
    before, replace, snapshots = reset_outputs([*outputs, *UNRELATED_FILES]), Path.replace, []

    def record_and_replace(draft, destination):
        snapshots.append(read_outputs())
        return replace(draft, destination)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", record_and_replace)
        run(*command, "--overwrite")
    assert len(snapshots) == len(outputs)
    assert all(snapshot[file] in (before[file], expected[file]) for snapshot in snapshots for file in before)
    assert read_outputs() == expected
    assert toy.contents(trained) | toy.contents(rooms) == inputs


@pytest.mark.parametrize(
    ("template", "existing"),
    [
        ("attention {run} {photo} --out=out", "room0.html"),
        ("attention {run} --out=out", "ranking.json"),
        ("evaluate {run} --submission=out/s.zip", "s.zip"),
        ("export {run} --format=onnx --out=out/m.onnx", "m.onnx"),
        ("convert missing.pth --config=trap_s_nyu --out=out", "model.safetensors"),
        ("sweep {config} --config.data.root={data} --out=out", "toy.tex"),
    ],
)
def test_existing_output_is_rejected_before_any_work(refused, build_command, template, existing):
    before = reset_outputs([existing])
    assert f"out/{existing}. Nothing was changed" in refused(*build_command(template))
    assert read_outputs() == before


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("export {run} --out=out --dtype=bfloat16", "--dtype=bfloat16 has no effect"),
        ("export {run} --out=out --size=32,32", "--size has no effect"),
        ("export {run} --out=x.onnx", "Pass --format=onnx"),
        ("export {run} --out=x.stablehlo --format=onnx", "Pass --format=stablehlo"),
        ("export {run} --out=x.safetensors", "writes a directory"),
        ("export {run} --out={run} --overwrite", "is a run directory"),
        ("export {run} --out={run}/config.json --format=stablehlo --overwrite", "overwrite the input"),
        ("export {run} --out={data} --format=stablehlo --overwrite", "cannot replace a directory"),
        ("predict {run} {photo} --out={photo}/depth", "but that is a file"),
        ("attention {run} {photo} --out=out --frames=4", "--frames applies only"),
        ("attention {run} --out=out --pixel=1,1", "Give an IMAGE"),
        ("attention {run} --out=out --config.seed=1", "no effect on the scores: seed."),
        ("evaluate {run} --overwrite", "--overwrite has no effect"),
        ("evaluate {run} --config.data.crop=8,8", "no effect on the scores: data.crop."),
        ("evaluate {run} --out={run}/results.json --overwrite", "reserved for that run"),
        ("compare {run} --overwrite", "--overwrite has no effect"),
        ("compare {run} --config.seed=1", "no effect on the scores: seed."),
        ("compare {run}/results.json --config.eval.flip=true", "cannot change a results file"),
        ("compare comparison.json --out=. --overwrite", "overwrite the input"),
        ("sweep {config} --gather --rows base", "--gather trains none"),
    ],
)
def test_ineffective_or_destructive_flag_is_rejected(refused, build_command, template, expected):
    assert expected in refused(*build_command(template))
    assert not os.listdir()


def test_export_size_and_dtype_reach_the_graph(run, trained):
    for dtype in ("float32", "bfloat16"):
        run("export", trained, "--format=stablehlo", "--size=32,64", f"--dtype={dtype}", "--out=graph", "--overwrite")
        graph = jax.export.deserialize(bytearray(Path("graph").read_bytes()))
        assert graph.in_avals[0].shape[1:] == (32, 64, 3)
        assert ("xbf16>" in graph.mlir_module()) == (dtype == "bfloat16")


def test_ground_truth_is_never_replaced(refused, trained, rooms):
    before = toy.contents(shutil.copytree(rooms, Path("rooms")))
    assert "already exists" in refused("predict", trained, "rooms/val/rgb", "--out=rooms/val/depth")
    assert "holds other files" in refused("prepare", "folder", "--source=rooms", "--out=rooms/val")
    assert toy.contents(Path("rooms")) == before


def test_sweep_resumes_without_overwrite_and_keeps_edited_tables(run, refused, trained, rooms, monkeypatch):
    def copy_finished_run(config, directory, stated_keys):
        if not directory.exists():
            shutil.copytree(trained, directory)
            card = json.loads((directory / "config.json").read_text())
            card["config"]["log_every"] = config.log_every
            (directory / "config.json").write_text(json.dumps(card))
        return toy.results(directory)

    monkeypatch.setattr(sweep, "train", copy_finished_run)
    command = [
        "sweep",
        toy.CONFIG,
        f"--config.data.root={rooms}",
        "--grid",
        "log_every",
        "1",
        "2",
        "--seeds",
        "0",
        "--out=out",
    ]
    run(*command, "--rows", "log_every=1")
    assert [path.name for path in Path("out").glob("*.md")] == ["toy_1_of_2_runs.md"]
    run(*command)
    expected = read_outputs()
    assert "log_every=2" in expected["toy.md"].decode()
    run(*command)
    run(*command, "--gather")
    assert read_outputs() == expected
    write_user_file(Path("out/toy.tex"))
    assert "toy.tex" in refused(*command)
    assert read_outputs() == expected | {"toy.tex": USER_CONTENT}
    run(*command, "--overwrite")
    assert read_outputs() == expected


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_exactly_one_concurrent_writer_publishes(monkeypatch, has_hard_links):
    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    barrier = Barrier(4)

    def write_output(index):
        with paths.writing_whole(epath.Path("a"), overwrite=False) as file:
            file.write(bytes([index]))
            barrier.wait(timeout=10)

    with ThreadPoolExecutor(4) as pool:
        errors = [future.exception() for future in [pool.submit(write_output, index) for index in range(4)]]
    assert sum(isinstance(error, FileExistsError) for error in errors) == 3
    assert toy.contents(Path()) == {Path("a"): bytes([errors.index(None)])}


@pytest.mark.parametrize("is_remote", [False, True])
def test_interrupted_write_keeps_the_old_file(request, is_remote):
    directory = request.getfixturevalue("bucket").root if is_remote else epath.Path("out")
    paths.write_whole(directory / "a", b"old", overwrite=False)
    with pytest.raises(KeyboardInterrupt), paths.writing_whole(directory / "a") as file:
        file.write(b"ne")
        raise KeyboardInterrupt
    assert [(path.name, path.read_bytes()) for path in directory.iterdir()] == [("a", b"old")]


def test_bucket_outputs_are_published_with_a_precondition(run, refused, bucket, trained):
    command = "export", trained, f"--out={bucket.root}"
    # Cloud Storage's response when the object appears after the check.
    bucket.fault = lambda method, path: 412 if method == "POST" and "ifGenerationMatch=0" in path else None
    assert "Another process created" in refused(*command)
    bucket.heal()
    run(*command)
    (bucket.root / "model.safetensors").write_bytes(USER_CONTENT)
    assert "--overwrite" in refused(*command)
    assert (bucket.root / "model.safetensors").read_bytes() == USER_CONTENT
    run(*command, "--overwrite")
    assert toy.same(toy.weights(bucket.root), toy.weights(trained))


@pytest.mark.parametrize("options", [{"prefix": ""}, {"members": ["x/a.txt", "x/b.txt"]}])
def test_a_users_archive_and_files_outlast_unpacking(options):
    with zipfile.ZipFile("set.zip", "w") as archive:
        for name in "ab":
            archive.writestr(f"x/{name}.txt", "theirs")
    write_user_file(Path("x/a.txt"))
    before = toy.contents(Path())
    Download("http://127.0.0.1:1/set.zip", **options).run(Path())
    assert before.items() < toy.contents(Path()).items()
    assert sorted(os.listdir("x")) == ["a.txt", "b.txt"]
