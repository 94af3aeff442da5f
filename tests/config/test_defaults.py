"""Defaults that follow the hardware and the model, and the reference of the keys."""

import json
import shutil
from types import SimpleNamespace

import pytest

from depthjax.config.base import base_config
from depthjax.config.loading import flatten, from_dict, load_config, override
from depthjax.config.reference import format_markdown
from depthjax.config.rules import differing_keys, resolve
from depthjax.runtime import precision
from depthjax.training import preparing
from tests import toy


@pytest.fixture
def set_cpu_flags(monkeypatch, tmp_path):
    def set_cpu_flags(flags):
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: fpu {flags} fsrm\n")
        monkeypatch.setattr(precision, "CPU_INFO", tmp_path / "cpuinfo")

    return set_cpu_flags


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("avx2", "float32"), ("avx2 avx512f", "float32"), ("avx512f avx512_bf16", "bfloat16"), ("amx_bf16", "bfloat16")],
)
def test_default_dtype_follows_the_cpu(set_cpu_flags, flags, expected):
    set_cpu_flags(flags)
    assert resolve(load_config("dwin_large_kitti")).dtype == expected


def create_gpu(compute_capability):
    client = SimpleNamespace(platform_version="PJRT C API\ncuda 13000")
    return SimpleNamespace(platform="gpu", client=client, compute_capability=compute_capability)


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        pytest.param([create_gpu("7.0")], "float32", id="V100"),
        pytest.param([create_gpu("7.5")], "float32", id="T4"),
        pytest.param([create_gpu("8.0")], "bfloat16", id="A100"),
        pytest.param([create_gpu("10.0")], "bfloat16", id="B200"),
        pytest.param([create_gpu("9.0"), create_gpu("7.5")], "float32", id="H100 and T4"),
        pytest.param([SimpleNamespace(platform="tpu")], "bfloat16", id="TPU"),
    ],
)
def test_default_dtype_follows_the_accelerators(devices, expected):
    assert precision.resolve_dtype("auto", devices) == expected


def test_run_resumes_with_its_stored_dtype_on_other_hardware(run, refused, set_cpu_flags, rooms, trained, tmp_path):
    directory = shutil.copytree(trained, tmp_path / "run")
    command = [toy.CONFIG, f"--config.data.root={rooms}", f"--workdir={directory}"]
    metadata = json.loads((directory / "config.json").read_text())
    metadata["config"]["dtype"] = "bfloat16"
    (directory / "config.json").write_text(json.dumps(metadata))
    shutil.rmtree(directory / "checkpoints" / "10")
    (directory / "results.json").unlink()
    set_cpu_flags("avx2")
    assert "dtype ('bfloat16' there, 'float32' here)" in refused(*command, "--config.dtype=float32")
    printed = run(*command, "--config.dtype=auto")
    assert "from step 8" in printed
    assert "parameters in bfloat16" in printed
    assert toy.results(directory)["step"] == 10


@pytest.mark.parametrize(
    ("settings", "weights", "multiplier", "frozen_share"),
    [
        ({}, "facebook/dinov2-base", 0.04, 2 / 3),
        ({"model.name": "dinov2_small_light"}, "facebook/dinov2-small", 0.04, 2 / 3),
        ({"model.name": "trap_s"}, "timm/xcit_small_12_p8_224.fb_dist_in1k", 0.25, 0),
        ({"model.name": "dwin_tiny"}, "nvidia/GCViT/gcvit_1k_tiny.pth.tar", 0.25, 0),
        ({"model.encoder": "swin_tiny"}, "timm/swin_tiny_patch4_window7_224.ms_in1k", 0.25, 0),
        ({"model.name": "trap_s", "model.encoder": "dinov2_large"}, "facebook/dinov2-large", 0.04, 2 / 3),
        ({"model.pretrained": ""}, "", 1, 0),
        ({"model.name": "trap_nano"}, "", 1, 0),
        ({"model.pretrained": "mine.pth", "optimizer.encoder_multiplier": "0.5"}, "mine.pth", 0.5, 2 / 3),
    ],
)
def test_folder_weights_and_rates_follow_the_encoder(settings, weights, multiplier, frozen_share):
    config = resolve(override(load_config("folder"), settings))
    assert config.model.pretrained == weights
    assert (config.optimizer.encoder_multiplier, config.optimizer.frozen_share) == (multiplier, frozen_share)


def test_folder_rates_follow_the_encoder_of_start_from(trained):
    config = preparing.resolved(override(load_config("folder"), {"model.start_from": str(trained)}), devices=1)
    assert (config.model.pretrained, config.optimizer.encoder_multiplier, config.optimizer.frozen_share) == (
        "",
        0.25,
        0,
    )


def test_folder_run_with_dinov2_rates_on_another_encoder_resumes_with_its_command():
    given = override(load_config("folder"), {"model.name": "trap_nano", "model.pretrained": ""})
    stored = from_dict(resolve(given).to_dict() | {"dtype": "bfloat16"})
    stored.optimizer.update(encoder_multiplier=0.04, frozen_share=2 / 3)
    assert differing_keys(stored, resolve(given, resumed=stored)) == []


def test_nyu_small_fast_is_the_trial_recipe():
    fast, best = (resolve(load_config(name)) for name in ("nyu_small_fast", "nyu_small_best"))
    assert (fast.num_examples, fast.data.size, fast.augment.small_fraction) == (1_600, (192, 256), 0)
    assert (fast.model.name, fast.model.pretrained) == ("dinov2_small_light", "facebook/dinov2-small")
    expected = {"model.name", "model.pretrained", "num_steps", "optimizer.warmup_steps", "data.size"}
    assert set(differing_keys(fast, best)) == expected | {"augment.small_fraction"}


def test_config_command_lists_every_key(run):
    lines = run("config").splitlines()
    assert {line.partition(" = ")[0] for line in lines} >= flatten(base_config()).keys()
    assert lines[lines.index("loss.scale_invariance = 0.85") + 1].startswith("    The papers' lambda")


def test_config_command_shows_a_configs_values_beside_the_defaults(run, refused):
    printed = run("config", "--config=nyu_kitti", "--config.seed=3", "seed", "kitti.crop")
    assert [line for line in printed.splitlines() if not line.startswith(" ")] == [
        "seed = 3  (default: 0)",
        "sources.kitti.crop = 352,704  (default: None)",
    ]
    assert "No config key contains 'sede'" in refused("config", "sede")


def test_config_page_is_current():
    assert (toy.CHECKOUT / "docs" / "config.md").read_text() == format_markdown()


def test_results_page_names_every_field(trained):
    results = json.loads((trained / "results.json").read_text())
    page = (toy.CHECKOUT / "docs" / "results_json.md").read_text()
    assert [field for field in (*results, *results["by_distance"][0]) if f"`{field}`" not in page] == []
