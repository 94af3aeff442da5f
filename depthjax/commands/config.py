"""`depthjax config`."""

import logging
from argparse import Namespace

from depthjax.config.base import base_config
from depthjax.config.loading import load_config, override
from depthjax.config.reference import format_keys
from depthjax.config.rules import check_values

log = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    config = override(load_config(args.config) if args.config else base_config(), args.overrides)
    check_values(config)
    log.info(format_keys(config, args.patterns))
