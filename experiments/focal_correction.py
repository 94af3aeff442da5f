"""Scores a model through other lenses, for which centre crops of NYU frames stand in.

python -m experiments.focal_correction runs/nyu_small /data/nyu_small --zoom 1.3 1.6

A zoom below 1 needs a model that was trained on crops: write those with --crop-to, and give the same --own-zoom.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

import depthjax
from depthjax import runtime
from depthjax.camera import Region
from depthjax.config.base import base_config
from depthjax.data.datasets import open_split
from depthjax.data.frames import Frame, Split
from depthjax.evaluation.metrics import eigen_metrics
from depthjax.evaluation.protocols import PROTOCOLS
from depthjax.prediction.predictor import Predictor

FOCAL = 518.86


def middle(zoom: float) -> Region:
    height, width = round(480 / zoom), round(640 / zoom)
    return np.s_[(480 - height) // 2 : (480 + height) // 2, (640 - width) // 2 : (640 + width) // 2]


def frames_of(root: str, split: str) -> Split:
    data = base_config().data
    data.update(root=root, depth_scale=1000.0)
    return open_split(data, split)


def write_crops(root: str, zoom: float, out: Path) -> None:
    for name in ("train", "val"):
        split = frames_of(root, name)
        for kind in ("rgb", "depth"):
            (out / name / kind).mkdir(parents=True)
        for frame in split.frames(range(len(split))):
            millimetres = np.rint(1000 * frame.depth[middle(zoom)]).astype(np.uint16)
            cv2.imwrite(str(out / name / "rgb" / f"{frame.name}.png"), frame.image[middle(zoom)][..., ::-1])
            cv2.imwrite(str(out / name / "depth" / f"{frame.name}.png"), millimetres)


def abs_rel(predictor: Predictor, frame: Frame, shown: float, scored: float, focal: float | None) -> float:
    """The network sees one centre crop, and is scored on another within it."""
    depth = np.zeros_like(frame.depth)
    depth[middle(shown)] = predictor(frame.image[middle(shown)], focal)
    truth = PROTOCOLS["nyu"].scored_truth(frame.depth, 10.0)[middle(scored)]
    return eigen_metrics(depth[middle(scored)][truth > 0].clip(1e-3, 10), truth[truth > 0])["abs_rel"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("root", help="NYU frames in the `folder` layout")
    parser.add_argument("--zoom", type=float, nargs="+", default=[1.6], help="over the model's own focal length")
    parser.add_argument("--own-zoom", type=float, default=1.0, help="of the crops that the model was trained on")
    parser.add_argument("--crop-to", type=Path, metavar="DIR", help="only write the data set at --own-zoom")
    args = parser.parse_args()
    if args.crop_to:
        write_crops(args.root, args.own_zoom, args.crop_to)
        return
    runtime.tune_for_cpu()
    split, scaling = frames_of(args.root, "val"), depthjax.load(args.model, correction="scale")
    print("| Zoom | Shown | AbsRel |\n|---|---|---|")
    for zoom in args.zoom:
        shown = max(zoom * args.own_zoom, 1.0)
        ways = {
            "its own lens, on the same pixels": (scaling, args.own_zoom, None),
            "with no focal length": (scaling, shown, None),
            "corrected by scale": (scaling, shown, FOCAL),
        }
        (profile,) = scaling.profile.sources
        if not profile.camera.several_lenses and profile.calibration.zoom_response is None:
            ways["corrected by resize"] = depthjax.load(args.model, correction="resize"), shown, FOCAL
        for name, (predictor, crop, focal) in ways.items():
            frames = split.frames(range(len(split)))
            errors = [abs_rel(predictor, frame, crop, max(shown, args.own_zoom), focal) for frame in frames]
            print(f"| {zoom:g} | {name} | {np.mean(errors):.3f} |", flush=True)


if __name__ == "__main__":
    main()
