"""`depthjax sweep`."""

import logging
import math
import re
from argparse import Namespace
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import jax
from etils import epath
from ml_collections import ConfigDict

from depthjax.commands.train import default_folder
from depthjax.config.ablations import TABLES, ablation
from depthjax.config.loading import load_config, override
from depthjax.config.rules import check_values
from depthjax.errors import InputError, look_up
from depthjax.evaluation import tables
from depthjax.evaluation.comparison import USUAL_METRICS, Row, compare
from depthjax.evaluation.entries import read_entry
from depthjax.files.outputs import check_output_directory, check_outputs
from depthjax.files.paths import as_path, write_whole
from depthjax.training.loop import train
from depthjax.weights.model_folder import RESULTS

MOST_RUNS = 1000
TABLE_SUFFIXES = ("md", "tex", "json")
log = logging.getLogger(__name__)


class Variant(NamedTuple):
    label: str
    config: ConfigDict
    paper: dict[str, float] | None = None


class Sweep(NamedTuple):
    name: str
    variants: dict[str, Variant]  # By the name in their folders.
    metrics: Sequence[str]
    out: epath.Path

    def folder(self, key: str, seed: int) -> epath.Path:
        return self.out / f"{self.name}_{key}_seed{seed}"


def _papers_table(args: Namespace) -> Sweep:
    table = look_up(TABLES, args.table, "table")
    variants = {
        key: Variant(
            row.label,
            override(ablation(f"{args.table}_{key}"), args.overrides),
            dict(zip(table.columns, row.paper, strict=True)),
        )
        for key, row in table.rows.items()
    }
    return Sweep(args.table, variants, table.columns, as_path(args.out or "runs/ablations"))


def _grid(args: Namespace) -> Sweep:
    grid = {key.removeprefix("config."): list(dict.fromkeys(values)) for key, *values in args.grid}
    if len(grid) < len(args.grid) or not all(grid.values()) or "seed" in grid:
        raise InputError("Give each key once, as in --grid optimizer.learning_rate 1e-4 3e-4, and seeds as --seeds.")
    if math.prod(map(len, grid.values())) * len(args.seeds) > MOST_RUNS:
        raise InputError(f"This grid is over the limit of {MOST_RUNS:,} runs.")
    base, name, variants = (
        override(load_config(args.config), args.overrides),
        Path(default_folder(args.config)).name,
        {},
    )
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        key = re.sub(r"[^\w.=,+-]", "-", ",".join(f"{k.rpartition('.')[2]}={v}" for k, v in settings.items())) or "base"
        if key in variants:
            raise InputError(f"Two points of the grid would share the folder name {key}.")
        variants[key] = Variant(key, override(base, settings))
    return Sweep(name, variants, USUAL_METRICS, as_path(args.out or f"runs/sweep_{name}"))


def _train_all(sweep: Sweep, keys: Sequence[str], seeds: Sequence[int]) -> list[str]:
    """Returns the runs that failed. A finished run is started too: it refuses changed settings."""
    failed = []
    for seed, key in product(seeds, keys):
        folder = sweep.folder(key, seed)
        log.info(f"\n{folder.name}")
        try:
            if train(override(sweep.variants[key].config, {"seed": str(seed)}), folder) is None:
                break  # A signal stopped it.
        except InputError as error:
            log.error(f"{folder.name} failed: {error}")
            failed.append(folder.name)
        jax.clear_caches()
    return failed


def _write_tables(directory: epath.Path, files: dict[str, bytes], overwrite: bool) -> None:
    """Skips `files` that are up to date, so that rerunning a sweep, or sharing it, needs no `overwrite`."""

    def is_current(name: str) -> bool:
        path = directory / name
        return path.exists() and not path.is_dir() and path.read_bytes() == files[name]

    for name in [name for name in files if not is_current(name)]:
        try:
            check_outputs([directory / name], overwrite)
            write_whole(directory / name, files[name], overwrite)
        except (InputError, FileExistsError):
            if not is_current(name):  # Another job of this sweep may have written the same table.
                raise


def run(args: Namespace) -> None:
    if bool(args.table) == bool(args.config) or (args.table and args.grid):
        raise InputError("Give either a TABLE, or a --config with any --grid.")
    if args.gather and args.rows:
        raise InputError("--rows selects runs to train, and --gather trains none. Remove one of them.")
    sweep, seeds = _papers_table(args) if args.table else _grid(args), list(dict.fromkeys(args.seeds))
    for key in args.rows or sweep.variants:
        check_values(look_up(sweep.variants, key, "row").config)
    check_output_directory(sweep.out)
    run_directories = [sweep.folder(key, seed) for key, seed in product(sweep.variants, seeds)]
    if not args.gather and not all((directory / RESULTS).exists() for directory in run_directories):
        check_outputs([sweep.out / f"{sweep.name}.{suffix}" for suffix in TABLE_SUFFIXES], args.overwrite)
    failed = [] if args.gather else _train_all(sweep, args.rows or list(sweep.variants), seeds)

    rows = []
    for key, variant in sweep.variants.items():
        folders = [folder for seed in seeds if (folder := sweep.folder(key, seed)).name not in failed]
        if entries := [
            read_entry(str(folder / RESULTS), None, {}) for folder in folders if (folder / RESULTS).exists()
        ]:
            rows.append(Row(variant.label, entries, variant.paper))
    if rows:
        comparison = compare(rows, args.metrics.split(",") if args.metrics else sweep.metrics)
        log.info(f"\n{tables.on_screen(comparison)}")
        # Partial tables get their own names, so that they never block the complete ones.
        finished_count, run_count = sum(len(row.entries) for row in rows), len(run_directories)
        stem = sweep.name if finished_count == run_count else f"{sweep.name}_{finished_count}_of_{run_count}_runs"
        _write_tables(sweep.out, tables.as_files(comparison, stem), args.overwrite)
        log.info(f"The tables are {sweep.out / stem}.md, .tex and .json")
    if failed or not rows:
        raise InputError(
            f"These runs failed: {', '.join(failed)}." if failed else f"No run in {sweep.out} has finished."
        )
