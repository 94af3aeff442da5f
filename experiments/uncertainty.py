"""Scores a model's uncertainty beside the free one: how far a prediction is from that of the mirrored photo.

python -m experiments.uncertainty runs/nyu_small_best /data/nyu_small

Both are calibrated on one half of the val frames and scored on the other, each way round.
"""

import argparse
from dataclasses import replace

import numpy as np

import depthjax
from depthjax import runtime
from depthjax.evaluation.protocols import PROTOCOLS
from depthjax.evaluation.uncertainty import NAMES, fit_to_errors, uncertainty_metrics
from depthjax.profiles import ModelProfile
from depthjax.training.calibrating import PIXELS_OF_A_FRAME
from experiments.focal_correction import frames_of


def cross_validated(frames: np.ndarray) -> np.ndarray:
    """The mean scores, from [frame, 3, pixel] predictions, truths and spreads."""
    halves, scores = np.array_split(frames, 2), []
    for fitted, scored in (halves, halves[::-1]):
        depth, truth, spread = np.hstack(fitted)
        gain, floor = fit_to_errors(spread, np.log(depth / truth))
        scores += [uncertainty_metrics(depth, truth, np.hypot(gain * spread, floor)) for depth, truth, spread in scored]
    return np.mean([[frame[name] for name in NAMES] for frame in scores], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("root", help="NYU frames in the `folder` layout")
    args = parser.parse_args()
    runtime.tune_for_cpu()
    split, predictor, rng = frames_of(args.root, "val"), depthjax.load(args.model), np.random.default_rng(0)
    (profile,) = predictor.profile.sources
    profile = replace(profile, calibration=profile.calibration._replace(error_fit=(1.0, 0.0)))
    uncalibrated = predictor.with_profile(ModelProfile((profile,)))
    rows: dict[str, list] = {"the head": [], "the mirror image": []}
    for frame in split.frames(range(len(split))):
        plain = np.array(uncalibrated.with_uncertainty(frame.image))
        mirrored = np.array(uncalibrated.with_uncertainty(frame.image[:, ::-1]))[..., ::-1]
        depth, spread = (plain + mirrored) / 2
        truth = PROTOCOLS["nyu"].scored_truth(frame.depth, 10.0)
        chosen = rng.choice(np.flatnonzero(truth), PIXELS_OF_A_FRAME)
        for samples, values in zip(rows.values(), (spread, np.abs(np.log(plain[0] / mirrored[0]))), strict=True):
            samples.append([each.flat[chosen] for each in (depth, truth, values)])
    print(
        "| Uncertainty from | In 90% intervals | AbsRel of the surer half | Over all pixels' | AUSE |\n"
        + "|---" * 5
        + "|"
    )
    for name, samples in rows.items():
        frames = np.array(samples)
        coverage, surer_half, ause = cross_validated(frames)
        abs_rel = np.abs(frames[:, 0] / frames[:, 1] - 1).mean()
        print(f"| {name} | {coverage:.1%} | {surer_half:.3f} | {surer_half / abs_rel:.2f} | {ause:.3f} |")


if __name__ == "__main__":
    main()
