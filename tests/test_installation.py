"""The documented ways to install. `.ci/run` runs install.sh itself, and the notebooks on Colab's versions."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import toy

UV = toy.CHECKOUT / ".venv-uv" / "bin" / "uv"
needs_uv = pytest.mark.skipif(not UV.exists(), reason="install.sh has not run")


def run_process(*command, **options):
    return subprocess.run(command, cwd=toy.CHECKOUT, capture_output=True, text=True, **options)


def test_launch_names_an_unsupported_python_and_the_remedy():
    code = "import runpy, sys; sys.version_info, sys.version = (3, 15, 1), '3.15.1'; runpy.run_path('launch.py')"
    printed = toy.finish(toy.start(code, program=["-c"]), status=1)
    assert re.search(r"3\.12 to 3\.14, not 3\.15\.1.*install\.sh", printed)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("python3.15"), reason="there is no Python 3.15")
def test_pip_names_the_python_version_on_3_15(tmp_path):
    run_process("python3.15", "-m", "venv", tmp_path, env=os.environ | {"PYENV_VERSION": "3.15"}, check=True)
    pip = run_process(tmp_path / "bin" / "pip", "install", "--dry-run", ".")
    assert pip.returncode == 1
    assert re.search(r"'depthjax' requires a different Python: 3\.15", pip.stderr)


@pytest.mark.slow
@needs_uv
@pytest.mark.parametrize(("extra", "cuda_major"), [("cuda", 13), ("cuda12", 12)])
def test_cuda_extra_resolves_to_one_cuda_version(extra, cuda_major):
    options = [
        "--constraints=requirements.txt",
        "--python-platform=x86_64-manylinux_2_31",
        f"--python={sys.executable}",
    ]
    resolved = run_process(UV, "pip", "compile", "pyproject.toml", f"--extra={extra}", *options, check=True).stdout
    versions = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", resolved))
    assert "torch" not in versions
    assert {int(major) for name in versions for major in re.findall(r"cu(?:da)?(1\d)", name)} == {cuda_major}
    (runtime,) = (version for name, version in versions.items() if name.startswith("nvidia-cuda-runtime"))
    assert runtime.startswith(f"{cuda_major}.")
    if extra == "cuda12":  # NVIDIA's support matrix lists Volta up to this release.
        assert versions["nvidia-cudnn-cu12"].startswith("9.10.")


CUSTOM_PARTITIONING_PROGRAM = """
import pathlib, sys, jax, numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from depthjax import runtime, sharding

runtime.cache_compilations(pathlib.Path(sys.argv[1]))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
rows = sharding.by_rows(sharding.make_mesh())
double = custom_partitioning(lambda x: 2 * x)
double.def_partition(lambda mesh, *_: (mesh, lambda x: 2 * x, rows, (rows,)), sharding_rule="i -> i")
print(jax.jit(double)(jax.device_put(np.arange(4.0), rows)))
"""


@pytest.mark.slow
def test_custom_partitioning_hits_the_compilation_cache_in_a_new_process(tmp_path):
    """cuDNN's attention is partitioned over several GPUs in this way."""
    entries = []
    for _ in range(2):
        printed = toy.finish(toy.start(CUSTOM_PARTITIONING_PROGRAM, tmp_path, devices=2, program=["-c"]))
        assert "[0. 2. 4. 6.]" in printed
        entries.append(sorted(tmp_path.rglob("*-cache")))
    assert entries[0]
    assert entries[1] == entries[0]
