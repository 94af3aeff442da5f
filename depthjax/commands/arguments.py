"""The commands' arguments."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from depthjax import __version__

OVERRIDE = "--config."
OVERRIDE_HELP = (
    "Set any config key with --config.KEY=VALUE, as in --config.data.root=/data/kitti. `depthjax config` lists them."
)
TAKE_OVERRIDES = (
    *("train", "evaluate", "compare", "sweep", "inspect", "summary", "config", "prepare", "convert", "attention"),
)
CONFIG_HELP = "a .py file, a bundled name such as quickstart, or a run's config.json"
MODEL_HELP = "a run folder, RUN@best, RUN@STEP, a converted or exported model, or a Hugging Face repository"


def _numbers[T](
    description: str, kind: Callable[[str], T], holds: Callable[..., bool]
) -> Callable[[str], T | tuple[T, ...]]:
    """An argument type for one number or several."""

    def parse(text: str) -> T | tuple[T, ...]:
        with suppress(ValueError, TypeError):
            values = tuple(map(kind, re.split("[,x]", text)))
            if holds(*values):
                return values if len(values) > 1 else values[0]
        raise argparse.ArgumentTypeError(f"{text!r} is not {description}")

    return parse


_positive = _numbers("a number above 0", float, lambda value: 0 < value < math.inf)
_count = _numbers("a whole number above 0", int, lambda value: value > 0)
_angle = _numbers("an angle between 0 and 180 degrees", float, lambda degrees: 0 < degrees < 180)
_depth_range = _numbers("a range such as 0.5,10", float, lambda near, far: 0 <= near < far < math.inf)
_pixel = _numbers("a row and a column such as 240,320", int, lambda row, column: min(row, column) >= 0)
_size = _numbers("a size such as 480,640", int, lambda height, width: min(height, width) > 0)


def _points(text: str) -> object:
    return math.inf if text == "all" else _count(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("depthjax", description="Monocular metric depth estimation in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        epilog = OVERRIDE_HELP if name in TAKE_OVERRIDES else None
        added = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        added.add_argument(
            "--plugin", action="append", metavar="FILE", help="runs a file that registers your own parts"
        )
        return added

    train = command("train", "Train a model, or resume its run. This is the default command.")
    train.add_argument("--config", required=True, help=CONFIG_HELP)
    train.add_argument("--workdir", help="the run folder (default: runs/<config name>)")

    evaluate = command("evaluate", "Score a model, or depth maps that any method saved.")
    evaluate.add_argument("model", metavar="MODEL", nargs="?", help=MODEL_HELP)
    evaluate.add_argument("--config", help="take the data and the protocol from this config")
    evaluate.add_argument("--predictions", metavar="DIR", help="score NAME.npy or NAME.png files in place of a model")
    evaluate.add_argument("--inverse", action="store_true", help="the saved predictions are inverse depth")
    evaluate.add_argument("--out", help="a JSON file for the scores; a CSV and pictures go beside it")
    evaluate.add_argument("--submission", metavar="ZIP", help="predict the KITTI benchmark's test set, for upload")

    compare = command("compare", "Put several models' scores in one table, with an interval for each difference.")
    compare.add_argument("entries", metavar="MODEL", nargs="+", help=f"{MODEL_HELP}; or a results file")
    compare.add_argument("--config", help="score the models on this config's data")
    compare.add_argument("--out", metavar="DIR", help="for the table as Markdown, LaTeX and JSON, and pictures")

    sweep = command("sweep", "Train a grid of settings, or a paper's ablation table, over seeds, and compare them.")
    sweep.add_argument("table", metavar="TABLE", nargs="?", help="one of docs/ablations.md's, in place of --config")
    sweep.add_argument("--config", help=CONFIG_HELP)
    sweep.add_argument("--grid", nargs="+", action="append", default=[], metavar=("KEY", "VALUE"), help="repeatable")
    sweep.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    sweep.add_argument("--rows", nargs="+", help="train only these, as when jobs share a sweep")
    sweep.add_argument(
        "--out", metavar="DIR", help="for runs and tables (default: runs/ablations or runs/sweep_<config>)"
    )
    sweep.add_argument("--gather", action="store_true", help="train nothing")
    for comparing in (compare, sweep):
        comparing.add_argument("--metrics", help="the table's columns, as in abs_rel,rmse,delta1")

    inspect = command("inspect", "Show what the network will be fed, without compiling anything.")
    inspect.add_argument("--config", required=True, help=CONFIG_HELP)
    inspect.add_argument("--out", required=True, metavar="DIR")

    for shared in (train, evaluate):
        hosts = shared.add_argument_group("several processes (srun and mpirun need none of these)")
        hosts.add_argument("--distributed", action="store_true", help="detect the cluster, as on a Cloud TPU pod")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
        hosts.add_argument("--num-processes", type=_count, metavar="N")
        hosts.add_argument("--process-id", type=int, metavar="I")

    summary = command("summary", "Show a config's parameters, FLOPs and memory, without data.")
    summary.add_argument("--config", required=True)
    summary.add_argument("--devices", type=_count, metavar="N", help="use this many; on a CPU, simulate them")
    summary.add_argument("--parameters", action="store_true", help="also list every parameter")

    config = command("config", "List the config keys, with their values and meanings.")
    config.add_argument("patterns", metavar="KEY", nargs="*", help="only keys that contain this text, as in optimizer")
    config.add_argument("--config", help=f"show its values in place of the defaults: {CONFIG_HELP}")

    prepare = command("prepare", "Download a data set if asked, check it, and pack it into shards.")
    prepare.add_argument("dataset", choices=["nyu", "nyu_small", "kitti", "kitti_benchmark", "sunrgbd", "folder"])
    prepare.add_argument("--source", metavar="DIR", help="where its files are, or go (default: data/<name>_files)")
    prepare.add_argument("--download", action="store_true", help="fetch the files that are not there yet")
    prepare.add_argument("--out", metavar="DIR", help="for the pack, local or gs:// (default: data/<name>)")
    prepare.add_argument("--splits", help="only these, as in --splits=val")

    predict = command("predict", "Turn photos and videos into depth in metres.")
    predict.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    predict.add_argument("inputs", metavar="INPUT", nargs="+", help="photos, videos, folders or globs")
    predict.add_argument("--out", required=True, metavar="DIR")
    predict.add_argument(
        "--format",
        help="any of color,png16,npy (the default; for video, color), uncertainty,uncertainty_color,ply,glb,html",
    )
    lens = predict.add_mutually_exclusive_group()
    lens.add_argument("--focal", type=_positive, metavar="PIXELS", help="the focal length, in pixels of the input")
    lens.add_argument("--fov", type=_angle, metavar="DEGREES", help="the field of view across the longer side")
    lens.add_argument("--intrinsics", metavar="FILE", help="a calibration file; FILE:NAME picks one of its cameras")
    lens.add_argument("--ignore-exif", action="store_true", help="for photos that were cropped to the same shape")
    predict.add_argument("--correction", choices=["resize", "scale"], help="how to allow for a focal length")
    predict.add_argument("--range", type=_depth_range, metavar="NEAR,FAR", help="metres, for colours and points")
    clouds = predict.add_argument_group("clouds (ply, glb and html)")
    clouds.add_argument(
        "--points", type=_points, metavar="N", help="or 'all', one for each pixel (default: as predicted)"
    )
    clouds.add_argument("--mask", metavar="IMAGE", help="black where pixels should not become points")
    clouds.add_argument("--unfiltered", action="store_true", help="keep points that fly between edges or are doubted")
    clouds.add_argument("--max-uncertainty", type=_positive, metavar="SHARE", help="default: twice the image's median")
    predict.add_argument("--flip", action="store_true", help="average with the mirrored input's depth")

    attention = command("attention", "Draw where a model attends in a photo, or rank its heads over a data set.")
    attention.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    attention.add_argument("image", metavar="IMAGE", nargs="?", help="without one, the heads are ranked on val frames")
    attention.add_argument("--frames", type=_count, metavar="N", help="to rank on (default: 32)")
    attention.add_argument("--out", required=True, metavar="DIR")
    attention.add_argument("--pixel", type=_pixel, metavar="ROW,COLUMN", help="for the figures (default: the centre)")
    attention.add_argument("--layers", default="*", help="names, patterns or kinds, as in 'encoder/stage2*,trap'")

    convert = command("convert", "Turn a checkpoint of the Trap or Depth Anything V2 authors into a depthjax model.")
    convert.add_argument("file", metavar="FILE")
    convert.add_argument("--config", required=True, help="the config that it was trained with, such as trap_s_nyu")
    convert.add_argument("--out", required=True, metavar="MODEL")

    export = command("export", "Write a model for sharing or for deployment.")
    export.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    export.add_argument("--format", choices=["safetensors", "stablehlo", "onnx"], default="safetensors")
    export.add_argument("--out", required=True, metavar="PATH")
    export.add_argument("--size", type=_size, metavar="HEIGHT,WIDTH", help="of a graph's input (default: as trained)")
    for computing in (predict, export):
        computing.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    for writing in (evaluate, compare, sweep, inspect, predict, attention, convert, export):
        writing.add_argument("--overwrite", action="store_true", help="replace output files that already exist")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    words, plain, overrides = iter(arguments), [], {}
    for word in words:
        if word.startswith(OVERRIDE):
            key, equals, value = word.removeprefix(OVERRIDE).partition("=")
            overrides[key] = value if equals else next(words, "--")
            if not equals and overrides[key].startswith("--"):
                parser.error(f"{word} needs a value, as in {word}=VALUE")
        else:
            plain.append(word)
    if arguments and (not plain or (plain[0].startswith("-") and plain[0] not in ("-h", "--help", "--version"))):
        plain.insert(0, "train")
    args = parser.parse_args(plain or ["--help"], argparse.Namespace(overrides=overrides))
    if overrides and (args.command not in TAKE_OVERRIDES or getattr(args, "image", None)):
        parser.error(f"{args.command} takes no --config.KEY options: a model carries its own config")
    return args
