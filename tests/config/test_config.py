import pytest

from depthjax.config.base import base_config
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from tests import toy


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("size", "192,256", (192, 256)),
        ("size", "(192, 256)", (192, 256)),
        ("size", "192x256", (192, 256)),
        ("size", "None", None),
        ("depth_scale", "256", 256.0),
        ("root", "123", "123"),
        ("threads", "1e1", 10),
    ],
)
def test_values_from_the_command_line(key, text, value):
    assert override(load_config("nyu_small"), {f"data.{key}": text}).data[key] == value


def test_steps_follow_from_examples_unless_given():
    assert resolve(override(base_config(), {"num_examples": "800", "batch_size": "16"})).num_steps == 50
    assert resolve(override(base_config(), {"num_steps": "7", "batch_size": "16"})).num_steps == 7


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config.batchsize=4", "Did you mean batch_size?"),
        ("--config.learning_rate=1", "optimizer.learning_rate"),
        ("--config.batch_size=four", "batch_size must be a whole number"),
        ("--config.batch_size=2.5", "batch_size must be a whole number"),
        ("--config.batch_size=0", "batch_size must be above 0"),
        ("--config.eval.flip=maybe", "true or false"),
        ("--config.data.size=1,2,3", "a height and a width"),
        ("--config.dtype=float16", "bfloat16 or float32"),
        ("--config.model.name=trap_xl", "no model called 'trap_xl'"),
        ("--config.data.name=imagenet", "no data set called"),
        ("--config.data.root=nowhere", "There is no folder"),
        ("--config.model.pretrained=./missing.safetensors", "There is no file"),
        ("--config=quikstart", "quickstart"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(refused, rooms, tmp_path, argument, message):
    assert message in refused(toy.CONFIG, f"--config.data.root={rooms}", argument)
    assert not list(tmp_path.iterdir())


def test_a_typo_in_a_config_file_is_refused(refused, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from depthjax.config.base import base_config\n"
        "def get_config():\n"
        "    config = base_config()\n"
        "    config.optimizer.learnig_rate = 1.0\n"
        "    return config\n"
    )
    assert "learnig_rate" in refused("--config=mine.py")


def test_help_imports_nothing_heavy():
    code = "import sys, depthjax.commands.cli as c; c.parse(['--config=a']); print({'jax', 'numpy'} & set(sys.modules))"
    assert toy.finish(toy.start(code, program=["-c"])).strip() == "set()"
