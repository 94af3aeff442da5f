"""The example in docs/library.md, as it stands there."""

import re
from pathlib import Path

import numpy as np
import pytest

import depthjax
from depthjax import library
from depthjax.errors import InputError
from depthjax.shapes import Example
from tests import toy

EXAMPLE = re.search(r"```python\n(.*?)```", (toy.CHECKOUT / "docs/library.md").read_text(), re.DOTALL)[1]


@pytest.mark.slow
def test_the_example_trains_scores_and_saves(run):
    names = {}
    exec(EXAMPLE.replace('{"num_steps": 200}', '{"num_steps": 80, "model.name": "toy"}'), names)
    untrained = names["data"].score(library.pretrained(names["config"])[1])
    assert names["results"]["abs_rel"] < 0.8 * untrained["abs_rel"]
    run("evaluate", "models/mine", "--out=results.json")
    assert toy.results(Path())["abs_rel"] == names["results"]["abs_rel"]
    assert depthjax.load("models/mine").profile.sources[0].camera.focal == 78
    with pytest.raises(InputError, match="do not fit"):
        library.save("other", {"params": names["variables"]["params"]}, names["data"])


def test_the_loss_leaves_out_what_is_beyond_the_range():
    batch = Example(np.zeros((1, 1, 3, 3), np.uint8), np.float32([[[2, 4, 1000]]]))
    loss = library.loss(library.load_config("quickstart"), np.float32([[[4, 8, 1]]]), batch)
    assert loss == pytest.approx(10 * np.sqrt(0.15) * np.log(2), rel=1e-4)
