"""What a run is made with, for whoever must reproduce it."""

import json
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from depthjax import __version__

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "opencv-python-headless", "pillow")
_CHECKOUT = Path(__file__).parents[2]


def _commit() -> str | None:
    """depthjax's own, from its checkout or from the address that pip installed it from."""
    with suppress(OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (_CHECKOUT / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=_CHECKOUT, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("depthjax").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None


def software() -> dict[str, Any]:
    versions = {"depthjax": __version__, "python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {"commit": _commit(), **versions}
