"""What a model stores beside its weights: its preprocessing, its canonical camera and its output calibration."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from depthjax.camera import SAME_SCALE, Intrinsics
from depthjax.errors import InputError
from depthjax.shapes import Size

MOST_PIXELS_OVER_TRAINING = 4  # An input is not enlarged beyond this many times a training frame's pixels.
SOURCE_BLEND_MARGIN = 0.1  # Of `SourceProfile.measure_distance`. Sources this close to the nearest are blended with it.


class Preprocessing(NamedTuple):
    """How images are resized, padded and tiled for the network."""

    frame_size: Size  # Of the training frames, as stored.
    input_size: Size  # What they were resized to.
    tile: Size | None = None  # Larger inputs are predicted in pieces of this size, as training saw only such pieces.
    padded_to: Size | None = None  # Smaller inputs get black below and to the right, as smaller training frames did.
    patch: int | None = None  # Depth Anything's: the shorter side is brought to the input's, in whole patches.

    def get_input_size(self, size: Size, zoom: float = 1.0) -> Size:
        """The size at which an image has the training scale. `zoom` is its focal length over the training view's."""
        if self.patch:
            max_scale = math.sqrt(MOST_PIXELS_OVER_TRAINING * math.prod(self.input_size) / math.prod(size))
            scale = min(min(self.input_size) / min(size), max_scale)
            height, width = (self.patch * max(1, round(side * scale / self.patch)) for side in size)
            return height, width
        scale = max(self.frame_size) / max(size)
        scale = (1.0 if abs(scale - 1) < SAME_SCALE else scale) / zoom
        height, width = (
            max(1, round(side * scale * resized / stored))
            for side, resized, stored in zip(size, self.input_size, self.frame_size, strict=True)
        )
        return height, width

    def matches_shape(self, size: Size) -> bool:
        sides = zip(self.get_input_size(size), self.input_size, strict=True)
        return all(abs(side / expected - 1) < SAME_SCALE for side, expected in sides)


class CanonicalCamera(NamedTuple):
    """The camera in whose meters the network predicts."""

    focal: float | None = None  # In pixels of the frames as stored, if known.
    several_lenses: bool = False  # Then the labels were scaled to this focal length, so depth is always scaled back.
    gain: float = 1.0  # True meters for each meter that the network gives. A mixture shares its shortest focal length.


class OutputCalibration(NamedTuple):
    """What is measured of one set of weights."""

    # After training with zoom: the power of the zoom by which the network's depth really shrinks. Geometry says 1.
    zoom_response: float | None = None
    error_fit: tuple[float, float] | None = None  # Calibrates the uncertainty head; see `uncertainty.ErrorFit`.


@dataclass(frozen=True)
class SourceProfile:
    """All three, for one training source."""

    preprocessing: Preprocessing
    camera: CanonicalCamera = CanonicalCamera()  # noqa: RUF009 (it is a tuple)
    calibration: OutputCalibration = OutputCalibration()  # noqa: RUF009
    source: str = ""  # Its name, in a mixture.

    @property
    def input_focal(self) -> float:
        """In pixels of the network's input."""
        if self.camera.focal is None:
            raise InputError(
                "This model does not record its training camera, so it cannot correct for a focal length. "
                "Leave the focal length out, or train with data.focal set."
            )
        return self.camera.focal * self.preprocessing.input_size[1] / self.preprocessing.frame_size[1]

    def get_zoom(self, size: Size, focal: float | None, input_size: Size | None = None) -> float:
        """An image's `focal` over the training one, once it is resized to `input_size` (by default, as in training)."""
        input_size = input_size or self.preprocessing.get_input_size(size)
        return 1.0 if focal is None else focal * input_size[1] / size[1] / self.input_focal

    def get_depth_factor(self, size: Size, focal: float | None, input_size: Size | None = None) -> float:
        """True meters for each meter that the network gives. A longer focal length makes a scene look nearer."""
        response = self.calibration.zoom_response
        return self.camera.gain * self.get_zoom(size, focal, input_size) ** (1.0 if response is None else response)

    def matches_focal(self, size: Size, focal: float | None) -> bool:
        return abs(self.get_zoom(size, focal) - 1) < SAME_SCALE

    def get_effective_max_depth(self, max_depth: float, size: Size, focal: float | None) -> float:
        """The true meters below which such a frame's labels are valid. They must be in range once converted, too."""
        return max_depth * min(self.get_depth_factor(size, focal), 1.0) if self.camera.several_lenses else max_depth

    def get_intrinsic_matrix(self, size: Size, intrinsics: Intrinsics | None) -> np.ndarray | None:
        """[3, 3], for a frame of `size` at its input size. The focal lengths are scaled as its labels are."""
        if self.camera.focal is None:
            return None
        input_size = self.preprocessing.get_input_size(size)
        factor = self.get_depth_factor(size, intrinsics and intrinsics.focal)
        if intrinsics is None:
            intrinsics = Intrinsics.centred(size, self.input_focal * size[1] / input_size[1])
        fx, fy, cx, cy = intrinsics.resized(size, input_size)
        return np.array([[fx / factor, 0, cx], [0, fy / factor, cy], [0, 0, 1]])

    def measure_distance(self, size: Size, focal: float | None) -> float:
        """How far an image is from the training frames: the log ratios of their shapes and fields of view."""
        height, width = self.preprocessing.frame_size
        shape_distance = abs(math.log(size[0] * width / (size[1] * height)))
        if focal is None:
            return shape_distance
        if self.camera.focal is None:
            return math.inf
        return shape_distance + abs(math.log(focal / max(size) * max(height, width) / self.camera.focal))

    def to_json(self) -> dict[str, Any]:
        preprocessing, camera, calibration = self.preprocessing, self.camera, self.calibration
        return {
            "frame_size": preprocessing.frame_size,
            "input_size": preprocessing.input_size,
            "tile": preprocessing.tile,
            "padded_to": preprocessing.padded_to,
            "patch": preprocessing.patch,
            "focal": camera.focal,
            "several_lenses": camera.several_lenses,
            "gain": camera.gain,
            "zoom_response": calibration.zoom_response,
            "error_fit": calibration.error_fit,
            "source": self.source,
        }

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "SourceProfile":
        """Format 1 has only the two sizes and the focal length."""

        def get_pair(key: str) -> Any:
            return values.get(key) and tuple(values[key])

        sizes = tuple(values["frame_size"]), tuple(values["input_size"]), get_pair("tile"), get_pair("padded_to")
        return cls(
            Preprocessing(*sizes, values.get("patch")),
            CanonicalCamera(values["focal"], values.get("several_lenses", False), values.get("gain", 1.0)),
            OutputCalibration(values.get("zoom_response"), get_pair("error_fit")),
            values.get("source", ""),
        )


@dataclass(frozen=True)
class ModelProfile:
    """A profile for each training source."""

    sources: tuple[SourceProfile, ...]

    @classmethod
    def from_sizes(cls, frame_size: Size, input_size: Size, focal: float | None = None) -> "ModelProfile":
        """For one source with uniform frames."""
        return cls((SourceProfile(Preprocessing(frame_size, input_size), CanonicalCamera(focal)),))

    @classmethod
    def from_mixture(cls, profiles: Mapping[str, SourceProfile]) -> "ModelProfile":
        """Scaling to the shortest focal length brings every label nearer, so no source loses any of its range."""
        focals = {name: profile.input_focal for name, profile in profiles.items() if profile.camera.focal}
        gains = {name: focal / min(focals.values()) for name, focal in focals.items()}
        return cls(
            tuple(
                replace(profile, source=name, camera=profile.camera._replace(gain=gains.get(name, 1.0)))
                for name, profile in profiles.items()
            )
        )

    @property
    def has_focal(self) -> bool:
        return any(profile.camera.focal for profile in self.sources)

    def select_source(self, size: Size, focal: float | None = None) -> SourceProfile:
        """The one whose frames are nearest to such an image."""
        return min(self.sources, key=lambda profile: profile.measure_distance(size, focal))

    def weigh_sources(self, size: Size, focal: float | None) -> Sequence[tuple[SourceProfile, float]]:
        """`select_source` as weights that sum to 1 and are continuous in `focal`. A source's own camera has only it."""
        nearest = self.select_source(size, focal)
        distance = nearest.measure_distance(size, focal)
        margin = min(distance - SAME_SCALE, SOURCE_BLEND_MARGIN)
        if focal is None or math.isinf(distance) or margin <= 0:
            return [(nearest, 1.0)]
        weights = [max(1 - (profile.measure_distance(size, focal) - distance) / margin, 0) for profile in self.sources]
        return [
            (profile, weight / sum(weights)) for profile, weight in zip(self.sources, weights, strict=True) if weight
        ]

    def to_json(self) -> dict[str, Any]:
        first, *others = (profile.to_json() for profile in self.sources)
        return first | {"others": others}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "ModelProfile":
        return cls(tuple(map(SourceProfile.from_json, (values, *values.get("others", ())))))
