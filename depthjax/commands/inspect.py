"""`depthjax inspect`."""

import logging
from argparse import Namespace

from depthjax.config.loading import load_config, override
from depthjax.config.sources import sources_of
from depthjax.data import inspection
from depthjax.errors import printable
from depthjax.files.outputs import check_outputs, write_outputs
from depthjax.files.paths import as_path
from depthjax.images import encode_png
from depthjax.training import preparing
from depthjax.visualize import encode_figure

SUMMARY, HISTOGRAM, SAMPLES = "summary.txt", "histogram.png", "samples.png"
log = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    out, given = as_path(args.out), override(load_config(args.config), args.overrides)
    sheets = [source.named(SAMPLES, "_") for source in sources_of(given)]
    check_outputs([out / name for name in (SUMMARY, HISTOGRAM, *sheets)], args.overwrite)
    config = preparing.resolved(given, devices=1, stated_keys=args.overrides)
    data, card = preparing.open_data(given, config, stated_keys=args.overrides)
    summary = [*(line for opened in data.sources for line in opened.summaries()), *card.notes]
    files = {HISTOGRAM: encode_figure(inspection.histogram(data))}
    for name, (lines, sheet) in zip(sheets, inspection.describe(data), strict=True):
        log.info("\n".join(lines))
        summary += lines
        files[name] = encode_png(sheet)
    files[SUMMARY] = printable("\n".join([*summary, ""])).encode()
    write_outputs(out, files, args.overwrite)
    log.info(f"Wrote {', '.join(files)} in {out}")
