"""Array types that say their shapes. Everything is channels-last."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from jax import Array

# On a device.
type Images = Annotated[Array, "float [batch, height, width, 3] in 0..1"]
type Features = Annotated[Array, "[batch, height, width, channels]"]
type Windows = Annotated[Array, "[batch, head, window, token, channels]"]
type Depths = Annotated[Array, "metres [batch, height, width]"]
type DropPathSeeds = Annotated[Array, "uint32 [batch], a random seed for each example"] | None
"""None outside training, which is also how BatchNorm knows the mode."""
type Tree = dict[str, Any]

# On the host.
type Photo = Annotated[np.ndarray, "uint8 RGB [height, width, 3]"]
type DepthMap = Annotated[np.ndarray, "float32 metres [height, width], 0 where unknown"]
type Size = Annotated[tuple[int, int], "(height, width)"]


type Maps = dict[str, Annotated[Any, "[batch, height, width, ...]"]]
"""Further values for each pixel, by name."""


class Example(NamedTuple):
    """What training sees, on the host or on a device. A batch has the leading axis that is shown here."""

    image: Annotated[Any, "uint8 [batch, height, width, 3]"]
    depth: Annotated[Any, "float32 metres [batch, height, width], 0 where unknown"]
    # The pinhole camera through which `image` shows `depth`, after augmentation. None if the model has no lens.
    camera: Annotated[Any, "float32 [batch, 3, 3]: from x right, y down and z ahead to pixels"] = None
    maps: Maps | None = None


class Outputs(NamedTuple):
    depth: Depths
    maps: Maps | None = None


class Prediction(NamedTuple):
    """For one photo, on the host."""

    depth: DepthMap
    uncertainty: Annotated[np.ndarray, "float32 [height, width]: the deviation of log(predicted / true)"] | None = None


def ceil_div(length: int, part: int) -> int:
    return (length + part - 1) // part
