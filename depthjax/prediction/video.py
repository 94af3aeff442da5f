"""Video in and out, a frame at a time, with each frame's own timing."""

import shutil
import tempfile
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from etils import epath

from depthjax.errors import InputError
from depthjax.files.paths import writing_whole
from depthjax.images import check_pixels, size_of
from depthjax.prediction.video_display import get_display_matrix, render_frame
from depthjax.shapes import Photo

LEAST_READ = 0.9  # Of the stated duration, which containers only estimate.
BT709, LIMITED_RANGE = 1, 1  # FFmpeg's codes.
USUAL_RATE = Fraction(25)
TIME_BASE = Fraction(1, 90_000)


class VideoFrame(NamedTuple):
    photo: Photo
    start: Fraction  # Seconds from the first frame.
    duration: Fraction


class Video:
    def __init__(self, path: epath.Path):
        self.path, self.length = path, 0
        self._problem: str | None = None
        try:
            with self._open() as (container, stream):
                check_pixels((stream.codec_context.height, stream.codec_context.width), path)
                self.rate = Fraction(stream.average_rate or stream.guessed_rate or USUAL_RATE)
                self._count_frames(container, stream)
            self.size = size_of(next(self.frames()).photo)
        except (av.FFmpegError, IndexError, StopIteration) as error:
            raise InputError(f"Cannot read {path}: it is not a video. Replace the file or leave it out.") from error

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        # A playlist under a video's name must not make FFmpeg open other files or addresses.
        options = {"protocol_whitelist": "none"}
        with self.path.open("rb") as file, av.open(file, "r", options=options) as container:
            yield container, container.streams.video[0]

    def _count_frames(self, container: Any, stream: Any) -> None:
        """Also finds whether the file was cut short. Its sound counts, which may outlast its pictures."""
        stated = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file.
            stated = float(stream.frames / self.rate)
        end = 0.0
        for packet in container.demux():
            self.length += packet.stream is stream and packet.size > 0
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
        if end + 1 / self.rate < LEAST_READ * stated:
            self._problem = f"ends after {end:.1f} of its {stated:.1f} seconds"

    def frames(self, chosen: Container[int] | None = None) -> Iterator[VideoFrame]:
        """As a player shows them, and all of the first one's size."""
        with self._open() as (container, stream):
            first, start = None, -1 / self.rate
            try:
                for index, frame in enumerate(container.decode(stream)):
                    if first is None:
                        first, display_matrix = frame, get_display_matrix(frame)
                        size = frame.height, max(1, round(frame.width * (stream.sample_aspect_ratio or 1)))
                        check_pixels(size, self.path)
                    timed = frame.pts is not None and first.pts is not None
                    stated = (frame.pts - first.pts) * frame.time_base if timed else start
                    start = stated if stated > start else start + 1 / self.rate
                    if chosen is None or index in chosen:
                        photo = render_frame(frame, size, display_matrix)
                        duration = frame.duration * frame.time_base if timed and frame.duration else 1 / self.rate
                        yield VideoFrame(photo, start, duration)
            except av.FFmpegError:
                self._problem = f"is damaged after {max(float(start), 0):.1f} seconds"

    def samples(self, count: int) -> Iterator[VideoFrame]:
        """Frames from all through the clip, starting with the first."""
        return self.frames(set(np.linspace(0, max(self.length - 1, 0), count).astype(int).tolist()))

    def check_whole(self) -> None:
        if self._problem:
            raise InputError(f"{self.path} {self._problem}. Its frames up to there were written.")


@contextmanager
def write_video(path: epath.Path, rate: Fraction, overwrite: bool) -> Iterator[Callable[[VideoFrame], None]]:
    """Gives a function that adds a frame. The file is H.264, which browsers play, and appears only once it is whole."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft.mp4")
        try:
            with av.open(draft, "w", options={"movflags": "faststart"}) as container:
                options = {"preset": "veryfast", "crf": "20", "bf": "0"}
                stream = container.add_stream("libx264", rate.limit_denominator(1001), options, time_base=TIME_BASE)
                encoder = stream.codec_context
                encoder.pix_fmt = "yuv420p"
                encoder.colorspace = encoder.color_primaries = encoder.color_trc = BT709
                encoder.color_range = LIMITED_RANGE
                durations: dict[int | None, int] = {}  # The encoder drops them, and the last frame needs its own.

                def encode(frame: av.VideoFrame | None) -> None:
                    for packet in stream.encode(frame):
                        packet.duration = durations.pop(packet.pts)
                        container.mux(packet)

                def add(frame: VideoFrame) -> None:
                    height, width = size_of(frame.photo)
                    even = np.pad(frame.photo, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
                    if not encoder.is_open:
                        encoder.height, encoder.width = size_of(even)
                    picture = av.VideoFrame.from_ndarray(even, format="rgb24").reformat(
                        format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
                    )
                    picture.pts, picture.time_base = round(frame.start / TIME_BASE), TIME_BASE
                    durations[picture.pts] = round(frame.duration / TIME_BASE)
                    encode(picture)

                yield add
                encode(None)
        except av.FFmpegError as error:
            raise InputError(f"Cannot encode {path}: {error.strerror}.") from error
        with draft.open("rb") as finished, writing_whole(path, overwrite) as file:
            shutil.copyfileobj(finished, file)
