"""`depthjax summary`."""

import logging
from argparse import Namespace

import jax
from clu.parameter_overview import count_parameters, get_parameter_overview

from depthjax import sharding
from depthjax.config.build import build_model
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.config.sources import sources_of
from depthjax.data.datasets import DATASETS
from depthjax.errors import InputError, look_up
from depthjax.images import describe_size
from depthjax.models.depth_model import forward_flops
from depthjax.training.configure import build_trainer
from depthjax.training.fine_tuning import with_inherited_model

USUAL_SIZE = (480, 640)
log = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    if args.devices:
        jax.config.update("jax_num_cpu_devices", args.devices)
    devices = jax.devices()[: args.devices]
    if len(devices) < (args.devices or 0):
        raise InputError(f"There are only {len(devices)} devices. Set JAX_PLATFORMS=cpu to simulate {args.devices}.")
    config = resolve(with_inherited_model(override(load_config(args.config), args.overrides), None), len(devices))
    data = sources_of(config)[0].config.data
    size = data.crop or data.size or look_up(DATASETS, data.name, "data set").frame_size or USUAL_SIZE
    trainer = build_trainer(config, sharding.make_mesh(devices))
    params = trainer.shapes.variables["params"]
    if args.parameters:
        log.info(get_parameter_overview(params, include_stats=False))
    for part in [name for name in ("encoder", "decoder", "head", "uncertainty") if name in params]:
        log.info(f"{part.capitalize():<22}{count_parameters(params[part]):>14,} parameters")
    log.info(f"{'All':<22}{count_parameters(params):>14,} parameters")

    flops = forward_flops(build_model(config), size)
    log.info(f"{'Forward pass':<22}{flops / 1e9:>14,.1f} GFLOP for one {describe_size(size)} image")

    log.info(
        f"\nCompiling one of {config.num_steps:,} steps: batch {config.batch_size}, {config.dtype}, "
        f"on {len(devices)} x {devices[0].device_kind}. Memory on each device:"
    )
    memory = trainer.compile(trainer.batch_shapes(config.batch_size, size)).memory_analysis()
    rows = {
        "State and batch": memory.argument_size_in_bytes,
        "Scratch": memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes,
    }
    for label, size_in_bytes in (rows | {"All": sum(rows.values())}).items():
        log.info(f"{label:<22}{size_in_bytes / 1e9:>14,.2f} GB")
