"""The published ways of scoring a depth map: what the network sees, and which pixels count."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from depthjax.camera import Region, whole
from depthjax.data.kitti import kb_crop
from depthjax.data.nyu import NYU_SIZE
from depthjax.errors import InputError
from depthjax.evaluation.metrics import Scores, benchmark_metrics, eigen_metrics
from depthjax.images import describe_size, size_of
from depthjax.labels import counted
from depthjax.shapes import DepthMap, Size


def _fixed_window(size: Size) -> Region:
    return np.s_[45:471, 41:601]


def _nyu_window(size: Size) -> Region:
    if size != NYU_SIZE:
        raise InputError(f"The nyu protocol scores 480x640 frames, not {describe_size(size)}. Set eval.protocol=plain.")
    return _fixed_window(size)


def _kitti_window(top: float, bottom: float, size: Size) -> Region:
    height, width = size
    return np.s_[int(top * height) : int(bottom * height), int(0.03594771 * width) : int(0.96405229 * width)]


@dataclass(frozen=True)
class Protocol:
    max_depth: float | None = None  # Truth beyond it is dropped. None is eval.max_depth, or the model's range.
    view: Callable[[Size], Region] = whole  # The part of a frame that the network is shown,
    input_size: Size | None = None  # and the size that it is brought to first.
    window: Callable[[Size], Region] = whole  # The scored part of the view,
    window_on_frame: bool = False  # or of the whole frame.
    keeps_far_truth: bool = False  # Sets truth beyond max_depth to it, rather than dropping it.
    metrics: Callable[[np.ndarray, np.ndarray], Scores] = eigen_metrics
    ignores_model_range: bool = False  # Then, with no other limit, all truth is scored.

    def scored_truth(self, truth: DepthMap, model_range: float) -> DepthMap:
        """The view of a frame's ground truth, with 0 wherever it does not count."""
        view, limit = self.view(size_of(truth)), self.max_depth or model_range
        source = truth if self.window_on_frame else truth[view]
        window = self.window(size_of(source))
        scored = np.zeros_like(source)
        scored[window] = source[window]
        scored = scored[view] if self.window_on_frame else scored
        if self.keeps_far_truth:
            return np.where(counted(scored, math.inf), np.minimum(scored, limit), 0)
        return np.where(counted(scored, limit), scored, 0)


_GARG = partial(_kitti_window, 0.40810811, 0.99189189)
PROTOCOLS = {
    "plain": Protocol(),
    "nyu": Protocol(10.0, window=_nyu_window),
    "kitti_garg": Protocol(80.0, kb_crop, window=_GARG),
    "kitti_garg_full": Protocol(80.0, kb_crop, window=_GARG, window_on_frame=True),
    "kitti_eigen": Protocol(80.0, kb_crop, window=partial(_kitti_window, 0.3324324, 0.91351351)),
    "kitti_benchmark": Protocol(math.inf, kb_crop, metrics=benchmark_metrics),
    "moge": Protocol(ignores_model_range=True),
    "sunrgbd": Protocol(8.0, input_size=NYU_SIZE, window=_fixed_window, keeps_far_truth=True),
}
PUBLISHED = frozenset(PROTOCOLS) - {"plain"}
