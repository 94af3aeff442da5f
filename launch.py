"""`python launch.py ARGS` is `depthjax ARGS`, from a checkout."""

import sys

if not (3, 12) <= sys.version_info < (3, 15):
    sys.exit(
        f"depthjax needs Python 3.12 to 3.14, not {sys.version.split()[0]}. "
        "Run `bash install.sh`, which gets a supported Python, and then `.venv/bin/python launch.py`."
    )

from depthjax.commands.cli import main

if __name__ == "__main__":
    sys.exit(main())
