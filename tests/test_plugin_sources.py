"""Weights are never run with code other than their own, unless the user allows it."""

import sys
from pathlib import Path

import pytest

from depthjax import plugin_sources
from tests import toy

PLUGIN = """
import flax.linen as nn
from depthjax import plugins
from depthjax.models.layers import Linear

class Projection(plugins.Decoder):
    width: int = 8

    @nn.compact
    def __call__(self, blocks, strides, drop_path_seeds):
        from gains import GAIN

        return GAIN * Linear(self.width)(blocks[0])

plugins.register_decoder("projection", Projection())
"""


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "gains", raising=False)
    Path("gains.py").write_text("GAIN = 1")
    Path("mine.py").write_text(PLUGIN)
    return "--plugin=mine.py"


@pytest.mark.slow
def test_edited_plugin_is_rejected_by_every_command(run, refused, rooms, plugin):
    config = [plugin, toy.CONFIG, f"--config.data.root={rooms}", "--config.model.decoder=projection"]
    sweep, directory = ["sweep", *config, "--seeds=0", "--out=sweep"], "sweep/toy_base_seed0"
    run(*sweep)
    run("export", directory, plugin, "--out=model")
    before = toy.contents(Path("sweep"))
    assert "num_steps" in refused(*sweep, "--gather", "--config.num_steps=20")
    other_rooms = toy.write_rooms(Path("other"), (("train", 9), ("val", 7)))
    assert "was trained on 10 frames" in refused(*sweep, "--gather", f"--config.data.root={other_rooms}")

    Path("mine.py").write_text(PLUGIN.replace("return GAIN", "return -GAIN"))
    for command in (
        ["train", *config, f"--workdir={directory}"],
        ["train", *config, f"--config.model.start_from={directory}", "--workdir=tuned"],
        [*sweep, "--gather"],
        sweep,
        ["evaluate", directory, plugin],
        ["predict", "model", rooms / "val/rgb/room0.png", plugin, "--out=depth"],
    ):
        assert "decoder projection has changed in mine.py" in run(*command, status=1)
    assert toy.contents(Path("sweep")) == before
    assert "Note: The decoder projection has changed" in run("evaluate", directory, plugin, "--allow-plugin-changes")
    assert "has changed" in refused("evaluate", directory, plugin)


@pytest.mark.parametrize(
    ("filename", "text", "expected"),
    [
        ("gains.py", "GAIN = 20", ["gains.py"]),
        ("mine.py", PLUGIN.replace("\n", "\r\n"), []),
        ("mine.py", PLUGIN.replace("Projection())", "Projection(9))"), ["its constructor arguments, mine.py"]),
    ],
)
def test_record_covers_imported_files_and_arguments(run, plugin, filename, text, expected):
    records = []
    for _ in range(2):
        run("config", plugin, "seed")
        records.append(plugin_sources.get_record(["decoder projection"]))
        Path(filename).write_bytes(text.encode())
    token = plugin_sources.changes_allowed.set(True)
    warnings = plugin_sources.check_unchanged(*records, "the model")
    plugin_sources.changes_allowed.reset(token)
    assert [warning.split(" in ")[1].split(" since")[0] for warning in warnings] == expected
