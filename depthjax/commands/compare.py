"""`depthjax compare`."""

import logging
from argparse import Namespace

from depthjax.errors import InputError
from depthjax.evaluation import tables
from depthjax.evaluation.comparison import USUAL_METRICS, compare, pooled
from depthjax.evaluation.differences import difference_sheet
from depthjax.evaluation.entries import read_entry
from depthjax.evaluation.overrides import check_overrides
from depthjax.files.outputs import check_outputs, write_outputs
from depthjax.files.paths import as_path
from depthjax.images import encode_png

STEM, SHEET = "comparison", "differences.png"
FILES = (f"{STEM}.md", f"{STEM}.tex", f"{STEM}.json", SHEET)
log = logging.getLogger(__name__)


def _check_arguments(args: Namespace) -> None:
    if args.overwrite and not args.out:
        raise InputError("--overwrite has no effect without --out. Add --out, or remove --overwrite.")
    check_overrides(args.overrides, has_model=True)
    if args.out:
        check_outputs([as_path(args.out) / name for name in FILES], args.overwrite, [*args.entries, args.config])
    if (args.config or args.overrides) and (fixed := [name for name in args.entries if name.lower().endswith(".json")]):
        # With --out, the config still locates the frames for SHEET.
        if len(fixed) == len(args.entries) and not args.out:
            raise InputError("--config options cannot change a results file. Remove them, or give the models instead.")
        log.warning(f"The config applies only to models, so these keep their scores: {', '.join(fixed)}.")


def run(args: Namespace) -> None:
    _check_arguments(args)
    rows = pooled([read_entry(name, args.config, args.overrides) for name in dict.fromkeys(args.entries)])
    comparison = compare(rows, args.metrics.split(",") if args.metrics else USUAL_METRICS)
    log.info(tables.on_screen(comparison))
    if not args.out:
        return
    files = tables.as_files(comparison, STEM)
    if len(rows) > 1:
        try:
            files[SHEET] = encode_png(difference_sheet(rows[0], rows[1], args.config, args.overrides))
        except InputError as error:
            log.info(f"There are no pictures: {error}")
    write_outputs(as_path(args.out), files, args.overwrite)
    log.info(f"Wrote {', '.join(files)} in {as_path(args.out)}")
