"""Times the loader on all cores, from files or a pack in the `folder` layout, on disk or in a bucket.

python -m experiments.pack_speed gs://bucket/pack
"""

import sys
import time
from itertools import islice

from depthjax import runtime
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.data.datasets import open_split
from depthjax.data.loader import Examples, Loader
from depthjax.data.profiling import create_profile
from depthjax.data.survey import survey

WARM_UP_BATCHES, BATCHES = 30, 200

if __name__ == "__main__":
    runtime.tune_for_cpu()
    settings = {"data.name": "folder", "data.root": sys.argv[1], "data.depth_scale": "1000"}
    config = resolve(override(load_config("trap_s_nyu"), settings))
    split = open_split(config.data, "train")
    with Loader(Examples(split, create_profile(survey(split), config.data, None), config)).batches(0) as batches:
        list(islice(batches, WARM_UP_BATCHES))
        started = time.perf_counter()
        samples = sum(len(batch.image) for batch in islice(batches, BATCHES))
        print(f"{samples / (time.perf_counter() - started):.0f} samples a second")
