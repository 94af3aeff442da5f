"""`depthjax export`."""

import logging
from argparse import Namespace
from dataclasses import asdict, replace
from functools import partial

import jax

from depthjax.config.build import build_model
from depthjax.errors import InputError
from depthjax.files.outputs import check_outputs
from depthjax.files.paths import as_path, write_whole
from depthjax.images import check_pixels, describe_size
from depthjax.weights.export import to_onnx, to_stablehlo
from depthjax.weights.model_folder import CARD, WEIGHTS, StoredModel, check_model_outputs, write_model

GRAPH_SUFFIXES = {".onnx": "onnx", ".stablehlo": "stablehlo"}
log = logging.getLogger(__name__)


def _check_flags(args: Namespace) -> None:
    suffix = as_path(args.out).suffix.lower()
    if GRAPH_SUFFIXES.get(suffix, args.format) != args.format:
        raise InputError(
            f"--out ends in {suffix}, but the format is {args.format}. "
            f"Pass --format={GRAPH_SUFFIXES[suffix]}, or change --out."
        )
    if suffix == ".safetensors":
        raise InputError(f"Remove {suffix} from --out: --format=safetensors writes a directory that holds {WEIGHTS}.")
    if args.format == "safetensors" and (args.size or args.dtype != "float32"):
        flag = "--size" if args.size else f"--dtype={args.dtype}"
        raise InputError(
            f"{flag} has no effect on safetensors, which holds float32 weights for any input size. "
            "Remove it, or pass --format=stablehlo or --format=onnx."
        )


def run(args: Namespace) -> None:
    _check_flags(args)
    stored, out = StoredModel.open(args.model), as_path(args.out)
    card, inputs = stored.card, [stored.folder / CARD, stored.folder / WEIGHTS]
    if args.format == "safetensors":
        check_model_outputs(out, args.overwrite, inputs)
    else:
        check_outputs([out], args.overwrite, inputs)
    variables = jax.device_get(stored.read_variables()[0])
    if args.format == "safetensors":
        write_model(out, replace(card, notes=stored.notes), variables, args.overwrite)
        log.info(f"Wrote {out}, which `depthjax.load` and every command take as a MODEL.")
        return
    model, size = build_model(card.config, args.dtype), args.size or card.camera.input_size
    check_pixels(size, "--size")
    camera = card.camera.nearest(size)
    facts = {"max_depth": model.max_depth * camera.gain, "camera": asdict(camera)}
    export = partial(to_onnx, facts=facts) if args.format == "onnx" else to_stablehlo
    write_whole(out, export(model, variables, size, camera), args.overwrite)
    batch = 1 if args.format == "onnx" else "batch"
    results = "metres and their uncertainty" if camera.error_fit else "metres"
    log.info(
        f"Wrote {out}: float32 RGB [{batch}, {size[0]}, {size[1]}, 3] in 0..1 to {results}. It does not resize, "
        f"and the model was trained on frames brought to {describe_size(camera.input_size)}."
        + (f" Its metres are for the camera of {camera.source}." if camera.source else "")
    )
