"""Fine-tuning from a stored model, and exporting one."""

import hashlib
import json
import shutil
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
from etils import epath
from flax.traverse_util import flatten_dict
from hypothesis import given
from hypothesis import strategies as st

import depthjax
from depthjax.config.build import build_model
from depthjax.data.scenes import render
from depthjax.models.depth_model import variable_shapes
from depthjax.models.heads import carry_over
from depthjax.profiles import ModelProfile
from depthjax.weights.model_folder import Card, write_model
from tests import toy

PHOTO = render(np.random.default_rng(5))[0]
ranges = st.floats(2, 200)


@given(ranges, ranges, st.floats(0.01, 0.94))
def test_a_new_range_keeps_the_metres(old, new, share):
    depth = share * min(old, new)
    logit = np.float32(np.log(depth / (old - depth)))
    assert new * jax.nn.sigmoid(carry_over(logit, old, new)) == pytest.approx(depth, rel=1e-4)


@given(ranges, ranges)
def test_the_whole_new_range_is_in_reach(old, new):
    logits = np.linspace(-30, 30, 200, dtype=np.float32)
    carried = carry_over(logits, old, new)
    assert (np.diff(carried) > 0).all()
    assert jax.nn.sigmoid(carried[-1]) > 0.999
    assert np.isfinite(jax.grad(lambda x: carry_over(x, old, new).sum())(logits)).all()


def fine_tune(run, start, rooms, folder, *settings):
    settings = [f"model.start_from={start}", f"data.root={rooms}", "data.size=32,48", "dtype=float32", *settings]
    return run("--config=folder", *(f"--config.{setting}" for setting in settings), f"--workdir={folder}")


@pytest.mark.slow
def test_fine_tuning_starts_from_the_same_metres_and_records_the_new_camera(run, trained, rooms):
    shutil.copytree(trained, "start")
    settings = ["num_steps=1", "optimizer.learning_rate=1e-12", "optimizer.encoder_multiplier=0", "data.focal=90"]
    fine_tune(run, "start", rooms, "wider", *settings, "model.max_depth=80")
    shutil.rmtree("start")
    assert "is finished" in fine_tune(run, "start", rooms, "wider", *settings, "model.max_depth=80")
    fine_tune(run, "wider", rooms, "again", *settings)
    for folder in ("wider", "again"):
        predictor = depthjax.load(folder)
        assert (predictor.model.max_depth, predictor.profile.sources[0].camera.focal) == (80, 90)
        np.testing.assert_allclose(predictor(PHOTO), depthjax.load(trained)(PHOTO), rtol=1e-4)


@pytest.mark.slow
def test_a_frozen_encoder_stays_as_it_was(run, trained, rooms):
    fine_tune(run, trained, rooms, "tuned", "num_steps=3", "optimizer.encoder_multiplier=0")
    before, after = toy.weights(trained), toy.weights("tuned")
    assert toy.same(*([tree["params"]["encoder"], tree["batch_stats"]] for tree in (before, after)))
    assert not toy.same(before["params"]["head"], after["params"]["head"])


def test_an_exported_folder_stands_alone_and_names_no_paths(run, refused, trained, rooms, monkeypatch):
    run("export", trained, "--format=safetensors", "--out=model")
    assert sorted(path.name for path in Path("model").iterdir()) == [
        "config.json",
        "model.safetensors",
        "training_frames.npz",
    ]
    assert str(rooms) not in Path("model/config.json").read_text()
    expected = depthjax.load(trained)(PHOTO)
    np.testing.assert_array_equal(depthjax.load("model")(PHOTO), expected)
    assert "already exists" in refused("export", trained, "--out=model")
    assert "exported model" in refused(toy.CONFIG, f"--config.data.root={rooms}", "--workdir=model")

    def download(repository, file):
        assert repository == "owner/depth"
        Path("hub").mkdir(exist_ok=True)
        return shutil.copy(Path("model", file), Path("hub").absolute())

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    np.testing.assert_array_equal(depthjax.load("owner/depth")(PHOTO), expected)


def test_things_that_are_not_models(refused, trained):
    Path("runs/empty").mkdir(parents=True)
    assert "no file or folder" in refused("export", "runs/typo", "--out=out")
    assert "not a depthjax model" in refused("export", "runs/empty", "--out=out")
    shutil.copy(trained / "config.json", "runs/empty")
    assert "not reached a checkpoint" in refused("export", "runs/empty", "--out=out")
    Path("runs/empty/config.json").write_text(json.dumps({"format_version": 99, "depthjax_version": "9.0"}))
    assert "Upgrade" in refused("export", "runs/empty", "--out=out")


@pytest.fixture(params=[("dwin_nano", ""), ("trap_nano", "xcit_nano"), ("trap_nano", "")], ids=str)
def network(request):
    """A stored model with random weights, and the depth that `load` gives."""
    config = toy.get_config()
    config.model.update(name=request.param[0], encoder=request.param[1], max_depth=20.0, earlier_max_depths=(10.0,))
    variables = toy.random_variables(build_model(config))
    write_model(epath.Path("model"), Card(config, ModelProfile.from_sizes((64, 96), (64, 96), None)), variables)
    depth = depthjax.load("model")(PHOTO)
    assert depth.std() > 0.05
    return depth


def assert_close(depth, expected):
    assert depth.shape == expected.shape
    assert np.median(np.abs(depth / expected - 1)) < 1e-5


@pytest.mark.slow
def test_stablehlo_matches_load(run, network):
    run("export", "model", "--format=stablehlo", "--out=model.stablehlo")
    exported = jax.export.deserialize(bytearray(Path("model.stablehlo").read_bytes()))
    assert exported.platforms == ("cpu", "cuda", "tpu")
    assert_close(exported.call(np.stack([PHOTO[::-1], PHOTO]) / np.float32(255))[1], network)


@pytest.mark.slow
def test_onnx_matches_load(run, network):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert "RGB [1, 64, 96, 3]" in run("export", "model", "--format=onnx", "--out=model.onnx")
    (depth,) = onnxruntime.InferenceSession("model.onnx").run(["depth"], {"images": PHOTO[None] / np.float32(255)})
    assert_close(depth[0], network)


FORMAT_1 = toy.CHECKOUT / "tests/format_1"


@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_a_run_folder_of_any_format_predicts_and_resumes(run, version):
    shutil.copytree(FORMAT_1.with_name(version) / "run", "run")
    stored = np.load(FORMAT_1.with_name(version) / "expected.npz")
    np.testing.assert_allclose(depthjax.load("run")(stored["photo"]), stored["depth"], rtol=1e-4)
    assert "from step 8" in run(toy.CONFIG, "--config.data.name=scenes", "--workdir=run")
    assert [line["step"] for line in toy.logged(Path("run"))] == list(range(1, 11))


def layout_digest(name):
    variables = flatten_dict(variable_shapes(depthjax.create_model(name)), sep="/")
    return hashlib.sha256(str(sorted((path, x.shape) for path, x in variables.items())).encode()).hexdigest()


def test_variables_keep_the_names_and_shapes_that_stored_models_have():
    stored = json.loads((FORMAT_1 / "layouts.json").read_text())
    assert {name: layout_digest(name) for name in stored} == stored


@pytest.mark.slow
def test_a_mixture_with_averaged_and_best_weights_of_format_3_predicts_and_resumes(run):
    shutil.copytree(FORMAT_1.with_name("format_3") / "run", "run")
    stored = np.load(FORMAT_1.with_name("format_3") / "expected.npz")
    for name, model in (("depth", "run"), ("best", "run@best")):
        np.testing.assert_allclose(depthjax.load(model)(stored["photo"]), stored[name], rtol=1e-4)
    assert "from step 8" in run("--config=run/config.json")
    assert list(toy.results(Path("run"))["sources"]) == ["large", "small"]


@pytest.mark.parametrize("root", ["frames", "pack"])
@pytest.mark.slow
def test_run_of_format_3_keeps_the_unit_that_it_assumed(run, refused, root):
    shutil.copytree(FORMAT_1 / root, "data")
    command = [toy.CONFIG, "--config.data.root=data", "--config.data.focal=None", "--workdir=run"]
    run(*command, "--config.data.depth_scale=1000")
    expected, values = toy.results(Path("run"))["abs_rel"], json.loads(Path("run/config.json").read_text())
    values["config"]["data"]["depth_scale"] = None
    Path("run/config.json").write_text(json.dumps(values | {"format_version": 3, "layer_plan": None}))
    Path("run/training_frames.npz").unlink()
    assert f"{expected:.4f}" in run("evaluate", "run")
    for flags in ([], ["--config.data.depth_scale=1000"]):
        shutil.rmtree("run/checkpoints/10")
        assert "from step 8" in run(*command, *flags)
        assert toy.results(Path("run"))["abs_rel"] == expected
    assert "depth_scale" in refused(*command, "--config.data.depth_scale=2000")


def test_run_of_format_4_keeps_its_calibration_and_its_record_and_resumes(run):
    shutil.copytree(FORMAT_1.with_name("format_4") / "run", "run")
    stored = np.load(FORMAT_1.with_name("format_4") / "expected.npz")
    actual = depthjax.load("run").with_uncertainty(stored["photo"])
    np.testing.assert_allclose(actual, (stored["depth"], stored["uncertainty"]), rtol=1e-4)
    printed = run("--config=run/config.json")
    assert "from step 8" in printed and "could not be checked" not in printed
