"""Both notebooks run from top to bottom, with only their form's fields changed."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from depthjax import notebook
from depthjax.errors import InputError
from tests import toy
from tests.analysis.install_cell import read_versions


def execute(name, **fields):
    """Returns what it printed, and the kinds of thing that it displayed."""
    import nbclient
    import nbformat

    document = nbformat.read(toy.CHECKOUT / "experiments" / f"{name}.ipynb", 4)
    (form,) = (cell for cell in document.cells if "parameters" in cell.metadata.get("tags", ()))
    form.source += "".join(f"\n{key} = {value!r}" for key, value in fields.items())
    for cell in document.cells:
        cell.source = cell.source.replace('SOURCE = ".."', f"SOURCE = {str(toy.CHECKOUT)!r}")
        cell.source = cell.source.replace("FRAMES = 16", "FRAMES = 2")
    nbclient.execute(document, cwd=".", timeout=1200)
    outputs = [output for cell in document.cells for output in cell.get("outputs", ())]
    return "".join(output.get("text", "") for output in outputs), [kind for o in outputs for kind in o.get("data", ())]


@pytest.fixture
def installation(request, monkeypatch):
    """`.ci/run` gives --notebook-installs on Colab's versions, where each notebook must install depthjax itself."""
    if not request.config.getoption("--notebook-installs"):
        monkeypatch.setenv("PYTHONPATH", str(toy.CHECKOUT))
        yield
        return
    subprocess.run([sys.executable, "-m", "pip", "uninstall", "--quiet", "--yes", "depthjax"], check=True)
    expected_versions = read_versions()
    yield
    assert read_versions() == expected_versions


@pytest.mark.slow
def test_attention_notebook_runs_with_its_defaults(installation):
    printed, shown = execute("attention_analysis", STEPS=5)
    assert "Without head 0 of encoder/" in printed
    assert (shown.count("text/html"), shown.count("image/png")) == (1, 5)
    assert "Switched off" in printed
    assert Path("attention.html").stat().st_size > 100_000


@pytest.mark.slow
def test_fine_tuning_notebook_runs_with_its_defaults(installation):
    printed, shown = execute("fine_tuning", STEPS=5)
    assert printed.count("20 images, protocol plain") == 2
    assert shown.count("image/png") == 3
    assert Path("models/fine_tuned/model.safetensors").is_file()


def test_zipped_folders_are_found_however_they_are_wrapped(rooms, trained):
    data = notebook.data_folder(shutil.make_archive("data", "zip", rooms.parent, rooms.name))
    assert (Path(data) / "val" / "rgb" / "room0.png").is_file()
    archive = shutil.make_archive("model", "zip", trained)
    assert toy.same(toy.weights(notebook.model_folder(archive)), toy.weights(trained))
    assert notebook.model_folder(archive) == notebook.model_folder(archive)
    with pytest.raises(InputError, match=r"one config\.json, but it holds 0"):
        notebook.model_folder("data.zip")


def test_upload_asks_colab(monkeypatch, rooms):
    with pytest.raises(InputError, match="only in Colab"):
        notebook.photo("upload")
    files = SimpleNamespace(upload=lambda: {str(rooms / "val" / "rgb" / "room0.png"): b""})
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(files=files))
    assert notebook.photo("upload").shape == (64, 96, 3)
