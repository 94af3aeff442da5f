"""`depthjax prepare`."""

import logging
from argparse import Namespace
from pathlib import Path

from depthjax.config.base import base_config
from depthjax.config.loading import override
from depthjax.config.rules import check_values
from depthjax.config.sources import READING_KEYS
from depthjax.data.datasets import DATASETS, default_root, open_split
from depthjax.data.downloads import download_all
from depthjax.data.pack import check_free_for_a_pack, write_pack
from depthjax.data.survey import compare_splits, survey
from depthjax.errors import InputError, look_up
from depthjax.files.paths import as_path, is_remote

USED_KEYS = [f"data.{key}" for key in (*READING_KEYS, "root", "threads") if key != "max_depth"]
PACK_NAMES = {"nyu_small": "folder"}  # The `data.name` that reads the pack, where it differs.
log = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    dataset = look_up(DATASETS, args.dataset, "data set")
    config = override(base_config(), args.overrides)
    check_values(config)
    if unused := [key for key in args.overrides if key not in USED_KEYS]:
        raise InputError(f"A pack holds the files as they are, so these have no effect on it: {', '.join(unused)}.")
    data = config.data
    given = args.source or data.root
    if args.download and dataset.downloads is None:
        raise InputError(f"There is nothing to download for {args.dataset}. Give --source=DIR.")
    if not (given or args.download):
        raise InputError(f"Give --source=DIR or --download. {dataset.how_to_get}")
    source = as_path(given or f"{default_root(args.dataset)}_files")
    out = as_path(args.out or default_root(args.dataset))
    if source == out:
        raise InputError(f"A pack in {out} would hide later changes to the files there. Choose another --out.")
    check_free_for_a_pack(out)
    names = args.splits.split(",") if args.splits else dataset.splits
    if unknown := set(names) - set(dataset.splits):
        raise InputError(f"{args.dataset} has no {', '.join(unknown)} split, only {', '.join(dataset.splits)}.")
    data.update(name=args.dataset, root=str(source), max_depth=None)
    if args.dataset in PACK_NAMES:
        data.depth_scale = data.depth_scale or dataset.depth_scale
    if len(names) == 1 and data.val_fraction is None:  # Frames that were held out would be in no pack.
        data.val_fraction = float("val" in names)

    if args.download and dataset.downloads:
        if is_remote(source):
            raise InputError("Archives are unpacked on a local disk. Give a local --source, and the bucket as --out.")
        for downloads in dataset.downloads(source, {name: data.get(f"{name}_list", "") for name in names}):
            download_all(downloads, Path(source))
    splits = {name: open_split(data, name) for name in names}
    surveys = {name: survey(split) for name, split in splits.items() if name != "test"}
    for name, found in surveys.items():
        log.info("\n".join([found.summary(), *found.split.listing.notes]))
        splits[name] = found.split
    if {"train", "val"} <= surveys.keys():
        for note in compare_splits(surveys["train"], surveys["val"]):
            log.info(note)
    pack_name = PACK_NAMES.get(args.dataset, args.dataset)
    state = "is ready" if write_pack(pack_name, splits, out) else "was already there"
    log.info(f"The pack {state}. Use it with --config.data.name={pack_name} --config.data.root={out}")
