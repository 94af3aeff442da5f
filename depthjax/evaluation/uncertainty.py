"""Whether an uncertainty is true to the errors, and the fit that makes it so. Arrays are vectors of valid pixels."""

import numpy as np

from depthjax.evaluation.metrics import Scores
from depthjax.models.uncertainty import COVERAGE, DEVIATIONS

NAMES = ("coverage90", "abs_rel_surer_half", "ause")
_FLOORS = np.geomspace(0.1, 10, 21)  # To try, over the median spread.


def _sparsified(errors: np.ndarray) -> np.ndarray:
    """The mean of the first 1%, 2%, ... 100%."""
    counts = np.ceil(len(errors) * np.arange(1, 101) / 100).astype(int)
    return np.cumsum(errors)[counts - 1] / counts


def uncertainty_metrics(prediction: np.ndarray, truth: np.ndarray, uncertainty: np.ndarray) -> Scores:
    """AUSE is the area between AbsRel's sparsification curve and an oracle's (Ilg et al., ECCV 2018), in AbsRel."""
    covered = np.abs(np.log(prediction / truth)) <= DEVIATIONS * uncertainty
    errors = np.abs(prediction / truth - 1)
    ours, oracle = _sparsified(errors[np.argsort(uncertainty)]), _sparsified(np.sort(errors))
    return dict(zip(NAMES, map(float, (covered.mean(), ours[49], np.mean(ours - oracle))), strict=True))


def fit_to_errors(spread: np.ndarray, log_error: np.ndarray) -> tuple[float, float]:
    """The gain and the floor of `hypot(gain * spread, floor)`.

    Their ratio makes the errors likeliest under a Laplace distribution, and their size gives the coverage.
    """
    errors, floors = np.abs(log_error), _FLOORS * max(float(np.median(spread)), 1e-6)

    def unlikelihood(floor: float) -> float:
        shape = np.hypot(spread, floor)
        return float(np.mean(errors / shape) * np.exp(np.log(shape).mean()))

    floor = min(floors, key=unlikelihood)
    gain = float(np.quantile(errors / np.hypot(spread, floor), COVERAGE)) / DEVIATIONS
    return gain, gain * float(floor)
