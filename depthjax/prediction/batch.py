"""Runs a predictor over many files. A bad or huge one is reported, and the others are still written."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jax.errors import JaxRuntimeError
from tqdm import tqdm

from depthjax.errors import InputError, printable, some_of
from depthjax.files.failures import cause_of
from depthjax.files.streams import DEFAULT_THREADS, map_in_threads, with_results
from depthjax.images import read_photo_file, resize_prediction, size_of
from depthjax.images.decoding import UPRIGHT
from depthjax.prediction.inputs import Input
from depthjax.prediction.lens import Lens, Optics
from depthjax.prediction.outputs import Writer
from depthjax.prediction.predictor import Predictor
from depthjax.prediction.video import Video, VideoFrame, write_video
from depthjax.runtime.allocator import release_freed_memory
from depthjax.shapes import Photo, Prediction
from depthjax.visualize import depth_picture, depth_range

SCALE_SAMPLES = 12  # Frames that decide a video's one colour scale.
THREADS = min(DEFAULT_THREADS, 8)
MOST_PIXELS_IN_FLIGHT = 100_000_000  # Each takes up to 25 bytes on its way to the disk.
_FAILURES_OF_ONE_INPUT = (InputError, MemoryError, JaxRuntimeError)
log = logging.getLogger(__name__)


class _Shot(NamedTuple):
    source: Input
    photo: Photo
    optics: Optics
    is_reoriented: bool


def _groups_that_fit(sources: Sequence[Input]) -> Iterator[list[Input]]:
    group: list[Input] = []
    pixels = 0
    for source in sources:
        if group and pixels + source.pixels > MOST_PIXELS_IN_FLIGHT:
            yield group
            group, pixels = [], 0
        group.append(source)
        pixels += source.pixels
    yield group


@dataclass
class BatchJob:
    predictor: Predictor
    lens: Lens
    failures: list[str] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def _reporting(self, source: Input) -> Iterator[None]:
        try:
            yield
        except _FAILURES_OF_ONE_INPUT as error:
            self.failures.append(source.path.name)
            log.error(error if isinstance(error, InputError) else f"Cannot predict {source.path}: {cause_of(error)}.")

    def _read(self, source: Input) -> _Shot | None:
        with self._reporting(source):
            file = read_photo_file(source.path)
            optics = self.lens.optics(size_of(file.photo), source.path, file.exif)
            return _Shot(source, file.photo, optics, file.orientation != UPRIGHT)
        return None

    def has_exif_focal(self, source: Input) -> bool:
        """Whether the depth of `source` will be corrected for a focal length from its EXIF."""
        with suppress(InputError):  # Prediction reports an unreadable file.
            file = read_photo_file(source.path)
            return self.lens.optics(size_of(file.photo), source.path, file.exif).focal is not None
        return False

    def _predict(self, shots: Iterator[_Shot]) -> Iterator[tuple[_Shot, Prediction]]:
        """If the stream fails, the photos that were in it are tried one by one, and it goes on with the rest."""
        waiting: deque[_Shot] = deque()

        def photos() -> Iterator[tuple[Photo, float | None]]:
            for shot in shots:
                waiting.append(shot)
                yield shot.optics.undistort_image(shot.photo), shot.optics.focal

        while True:
            try:
                for prediction in self.predictor.unresized(photos()):
                    yield waiting.popleft(), prediction
                return
            except _FAILURES_OF_ONE_INPUT:
                pass
            while waiting:
                shot = waiting.popleft()
                with self._reporting(shot.source):
                    yield (
                        shot,
                        next(self.predictor.unresized([(shot.optics.undistort_image(shot.photo), shot.optics.focal)])),
                    )

    def _photos_at_once(self, sources: Sequence[Input], writer: Writer) -> Iterator[str | None]:
        """The remark on each photo that was written."""

        def write(predicted: tuple[_Shot, Prediction]) -> str | None:
            (source, photo, optics, is_reoriented), prediction = predicted
            with self._reporting(source):
                writer.write(
                    source.name, photo, optics.distort_prediction(prediction), optics.intrinsics, is_reoriented
                )
                return optics.remark
            return None

        shots = filter(None, map_in_threads(self._read, sources, THREADS))
        return map_in_threads(write, self._predict(shots), THREADS)

    def photos(self, sources: Sequence[Input], writer: Writer) -> None:
        with tqdm(desc="Predicting", total=len(sources), unit="photo", disable=None) as bar:
            for group in _groups_that_fit(sources):
                for remark in filter(None, self._photos_at_once(group, writer)):
                    self.remarks[remark] += 1
                    bar.update()
                release_freed_memory()

    def video(self, source: Input, writer: Writer) -> None:
        with self._reporting(source):
            video = Video(source.path)
            optics = self.lens.optics(video.size, source.path)

            def predict(frames: Iterator[VideoFrame]) -> Iterator[Prediction]:
                images = ((optics.undistort_image(frame.photo), optics.focal) for frame in frames)
                return map(optics.distort_prediction, self.predictor.unresized(images))

            limits = writer.depth_range
            if limits is None and "color" in writer.formats:
                samples = predict(video.samples(SCALE_SAMPLES))
                nears, fars = zip(*(depth_range(sample.depth) for sample in samples), strict=True)
                limits = min(nears), max(fars)
            movie, folder = writer.video_paths(source.name)
            stills = replace(writer, folder=folder, formats=tuple(kind for kind in writer.formats if kind != "color"))
            frames = tqdm(video.frames(), printable(source.path.name), video.length, unit="frame", disable=None)
            encoder = write_video(movie, video.rate, writer.overwrite) if "color" in writer.formats else nullcontext()
            with encoder as add_frame:
                for number, (frame, prediction) in enumerate(with_results(frames, predict)):
                    stills.write(f"{number:06d}", frame.photo, prediction, optics.intrinsics)
                    if add_frame:
                        depth = resize_prediction(prediction.depth, size_of(frame.photo))
                        add_frame(frame._replace(photo=depth_picture(depth, limits)))
            if stale := [
                path.name for path in writer.list_frame_files(source.name) if path.name >= f"{number + 1:06d}"
            ]:
                log.warning(f"{folder} also holds frames past the end of this video: {some_of(stale)}.")
            video.check_whole()
            self.remarks[optics.remark] += 1
