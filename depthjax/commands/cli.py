"""The `depthjax` command. It imports nothing heavy until a command runs."""

import argparse
import errno
import logging
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from depthjax.commands.arguments import parse
from depthjax.commands.console import console
from depthjax.errors import InputError, TrainingStopped, printable
from depthjax.files import failures


def _dispatch(args: argparse.Namespace, log: logging.Logger) -> None:
    from depthjax import plugin_sources, runtime
    from depthjax.files.paths import cache_folder
    from depthjax.runtime import hosts, launchers

    runtime.tune_for_cpu()
    runtime.allow_many_open_files()
    runtime.cache_compilations(cache_folder())
    if "distributed" in args:
        launchers.join(args.distributed, args.coordinator, args.num_processes, args.process_id)
        if not hosts.is_first():
            log.setLevel(logging.ERROR)
    for path in args.plugin or ():
        import_module("depthjax.plugins").run_plugin(path)
    token = plugin_sources.changes_allowed.set(args.allow_plugin_changes or plugin_sources.changes_allowed.get())
    try:
        import_module(f"depthjax.commands.{args.command}").run(args)
    finally:
        plugin_sources.changes_allowed.reset(token)


def run(*arguments: object) -> None:
    """Runs a command in this process, as in run("train", "--config=quickstart"). Its errors are raised."""
    args = parse([str(argument) for argument in arguments])
    with console(even_if_configured=False) as log:
        _dispatch(args, log)


def main(arguments: Sequence[str] | None = None) -> int:
    args = parse(sys.argv[1:] if arguments is None else arguments)
    from depthjax.runtime import hosts

    try:
        with console(even_if_configured=True) as log:
            _dispatch(args, log)
        return 0
    except TrainingStopped as stopped:  # Every host has stopped at this step, so they can exit in order.
        if hosts.is_first():
            print(stopped, file=sys.stderr)
        return stopped.exit_status
    except KeyboardInterrupt:
        return hosts.leave(130)
    except Exception as error:
        expected = isinstance(error, InputError) or failures.is_from_storage(error)
        message = failures.explain(error) if expected else hosts.explain(error)
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            message = "The disk is full. Free some space and run the same command again; finished work is kept."
        print(f"Error: {printable(message)}" if message else traceback.format_exc(), file=sys.stderr)
        return hosts.leave(1)
