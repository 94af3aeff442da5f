"""`depthjax train`."""

from argparse import Namespace
from pathlib import Path

from etils import epath

from depthjax.config.loading import load_config, override
from depthjax.files.paths import as_path
from depthjax.training.loop import train
from depthjax.weights.model_folder import CARD, CHECKPOINTS


def default_folder(config: str) -> epath.PathLike:
    """A run's own config.json resumes it."""
    path = as_path(config)
    if path.name == CARD:
        return path.parent if (path.parent / CHECKPOINTS).exists() else Path("runs") / path.parent.name
    return Path("runs") / Path(config.replace(".py:", "_").replace(":", "_")).stem


def run(args: Namespace) -> None:
    config = override(load_config(args.config), args.overrides)
    train(config, args.workdir or default_folder(args.config), args.overrides)
