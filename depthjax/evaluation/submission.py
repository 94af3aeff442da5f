"""The zip file that KITTI's online benchmark takes."""

import io
import logging
import zipfile

import numpy as np
from etils import epath
from tqdm import tqdm

from depthjax.errors import InputError
from depthjax.evaluation.evaluator import Evaluator, Method
from depthjax.files.paths import write_whole
from depthjax.images import encode_depth_png

log = logging.getLogger(__name__)


def write_submission(path: epath.Path, evaluator: Evaluator, method: Method, overwrite: bool) -> None:
    data, indices = io.BytesIO(), range(len(evaluator.split))
    with zipfile.ZipFile(data, "w") as archive:
        for frame, (depth, _) in evaluator.predictions(method, tqdm(indices, "Predicting", unit="image", disable=None)):
            if not np.isfinite(depth).all():
                raise InputError(f"The prediction for {frame.name} has NaN or infinite values.")
            archive.writestr(f"{frame.name}.png", encode_depth_png(depth, 256))
    write_whole(path, data.getvalue(), overwrite)
    log.info(" ".join([f"Wrote {len(indices):,} depth maps to {path}.", *evaluator.split.listing.notes]))
