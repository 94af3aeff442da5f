"""`depthjax evaluate`."""

import logging
from argparse import Namespace

from depthjax.config.build import build_model
from depthjax.data.datasets import open_split
from depthjax.errors import InputError
from depthjax.evaluation import candidates, report
from depthjax.evaluation.choosing import Request
from depthjax.evaluation.evaluator import Evaluator, method_of
from depthjax.evaluation.overrides import check_overrides
from depthjax.evaluation.submission import write_submission
from depthjax.files.outputs import check_outputs
from depthjax.files.paths import as_path
from depthjax.prediction.predictor import Predictor
from depthjax.runtime import hosts
from depthjax.weights.model_folder import CARD, RESULTS, StoredModel, is_run_directory

log = logging.getLogger(__name__)


def _check_arguments(args: Namespace) -> None:
    if bool(args.model) == bool(args.predictions) or (args.predictions and not args.config):
        raise InputError("Give either a MODEL, or --predictions=DIR with the --config that names their data.")
    if (args.inverse and args.model) or (args.submission and args.predictions):
        raise InputError("--inverse goes with --predictions, and --submission with a MODEL.")
    if args.out and (not args.out.endswith(".json") or as_path(args.out).name == CARD):
        raise InputError(f"--out must be a .json file other than {CARD}, such as results.json.")
    if args.out and args.submission:
        raise InputError("The benchmark's test set has no labels, so --submission has no scores for --out.")
    if args.overwrite and not (args.out or args.submission):
        raise InputError("--overwrite has no effect without --out or --submission. Add one, or remove --overwrite.")
    check_overrides(args.overrides, has_model=bool(args.model))
    if args.out:
        path = as_path(args.out)
        if path.name == RESULTS and is_run_directory(path.parent):
            raise InputError(f"{path} is reserved for that run's final scores. Give --out another file name.")
        check_outputs([path, *report.report_files(path).values()], args.overwrite, [args.config])
    if args.submission:
        check_outputs([as_path(args.submission)], args.overwrite, [args.config])


def _submit(args: Namespace) -> None:
    stored = StoredModel.open(args.model)
    request = Request(stored.card, args.config, {"data.name": "kitti_benchmark"} | args.overrides)
    config, camera = request.config(), request.camera() or stored.card.camera
    with hosts.together():
        evaluator = Evaluator(open_split(config.data, "test"), config, camera)
    predictor = Predictor(build_model(config, config.dtype), stored.read_variables()[0], camera, config.eval.flip)
    if hosts.is_first():
        write_submission(as_path(args.submission), evaluator, method_of(predictor), args.overwrite)


def run(args: Namespace) -> None:
    with hosts.together():
        _check_arguments(args)
    if args.submission:
        _submit(args)
        return
    if args.model:
        outcome = candidates.stored_model(args.model, args.config, args.overrides).score()
    else:
        outcome = candidates.saved_predictions(args.predictions, args.config, args.overrides, args.inverse).score()
    log.info(report.table(outcome.results))
    if args.out and hosts.is_first():
        report.write_report(as_path(args.out), outcome, report.example_sheet(outcome), args.overwrite)
