"""`depthjax convert`."""

import logging
from argparse import Namespace

from depthjax.camera import Camera
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.data.datasets import DATASETS
from depthjax.errors import InputError, look_up
from depthjax.files.paths import as_path
from depthjax.weights.model_folder import Card, check_model_outputs, write_model
from depthjax.weights.released import convert_released

log = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    config, out = resolve(override(load_config(args.config), args.overrides)), as_path(args.out)
    check_model_outputs(out, args.overwrite, [args.file, args.config])
    dataset = look_up(DATASETS, config.data.name, "data set")
    size = dataset.frame_size or config.data.size
    if size is None:
        raise InputError("Give the size of the frames that it was trained on, as --config.data.size=HEIGHT,WIDTH.")
    config, variables = convert_released(args.file, config)
    camera = Camera(size, config.data.size or size, config.data.focal or dataset.focal)
    write_model(out, Card(config, camera), variables, args.overwrite)
    log.info(f"Wrote {out}: {config.model.name}, for depths to {config.model.max_depth:g} m.")
