"""Runs a notebook's install cell, and fails if that replaced a package which a Colab kernel has already imported.

python -m tests.analysis.install_cell
"""

import json
import os
import subprocess
import sys
from pathlib import Path

NOTEBOOK = Path(__file__).parents[2] / "experiments" / "fine_tuning.ipynb"
PRELOADED_PACKAGES = ("jax", "jaxlib", "numpy", "ipython", "matplotlib", "pillow")


def read_versions():
    frozen = subprocess.run([sys.executable, "-m", "pip", "freeze"], capture_output=True, text=True, check=True).stdout
    return {line for line in frozen.lower().splitlines() if line.partition("==")[0] in PRELOADED_PACKAGES}


if __name__ == "__main__":
    expected_versions = read_versions()
    cell = next(cell for cell in json.loads(NOTEBOOK.read_text())["cells"] if cell["cell_type"] == "code")
    os.chdir(NOTEBOOK.parent)
    subprocess.run([sys.executable, "-c", "".join(cell["source"])], check=True)
    assert read_versions() == expected_versions
