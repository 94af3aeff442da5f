"""`depthjax attention`."""

import logging
from argparse import Namespace

from etils import epath

from depthjax.analysis.capturing import check_pixel
from depthjax.analysis.report import ENDINGS, Report
from depthjax.errors import InputError
from depthjax.evaluation import candidates, ranking_report
from depthjax.evaluation.overrides import check_overrides
from depthjax.evaluation.ranking import rank_heads
from depthjax.files.outputs import check_outputs, write_outputs
from depthjax.files.paths import as_path
from depthjax.images import describe_size, read_photo, size_of
from depthjax.prediction.predictor import load

DEFAULT_FRAME_COUNT = 32
log = logging.getLogger(__name__)


def _on_a_photo(args: Namespace, layers: list[str], out: epath.Path) -> None:
    if args.frames:
        raise InputError("--frames applies only to ranking heads on a data set. Remove either --frames or IMAGE.")
    path = as_path(args.image)
    check_outputs([out / (path.stem + ending) for ending in ENDINGS], args.overwrite, [path])
    rgb = read_photo(path)
    height, width = size = size_of(rgb)
    row, column = args.pixel or (height // 2, width // 2)
    check_pixel((row, column), size)

    predictor = load(args.model)
    photo = predictor.network_input(rgb)
    pixel = int((row + 0.5) * photo.shape[0] / height), int((column + 0.5) * photo.shape[1] / width)
    log.info(f"Analysing the photo at {describe_size(size_of(photo))}, as the network sees it. Pixels are in that.")
    report = Report(predictor.model, predictor.variables, photo, pixel, layers)
    files = report.files(f"{path.name} in {as_path(args.model).name}")
    write_outputs(out, {path.stem + ending: contents for ending, contents in files.items()}, args.overwrite)
    log.info(f"Wrote {len(files)} files. Open {out / f'{path.stem}.html'}")


def _on_a_data_set(args: Namespace, layers: list[str], out: epath.Path) -> None:
    if args.pixel:
        raise InputError("--pixel selects a pixel of IMAGE. Give an IMAGE, or remove --pixel.")
    check_overrides(args.overrides, has_model=True)
    check_outputs([out / name for name in ranking_report.FILES], args.overwrite)
    candidate = candidates.stored_model(args.model, None, args.overrides)
    assert candidate.predictor
    ranking = rank_heads(candidate.predictor, candidate.benchmarks, layers, args.frames or DEFAULT_FRAME_COUNT)
    log.info(ranking_report.table(ranking))
    files = ranking_report.as_files(ranking, candidate.predictor)
    write_outputs(out, files, args.overwrite)
    log.info(f"Wrote {', '.join(files)} in {out}")


def run(args: Namespace) -> None:
    analyse = _on_a_photo if args.image else _on_a_data_set
    analyse(args, [layer.strip() for layer in args.layers.split(",")], as_path(args.out))
