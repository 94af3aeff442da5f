"""Images and video frames are decoded as a viewer shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from etils import epath
from PIL import ExifTags, Image

from depthjax.images import read_photo
from depthjax.prediction.lens import read_exif_focal
from depthjax.prediction.video import Video, VideoFrame, write_video
from depthjax.prediction.video_display import HLG, PQ, render_frame

IMAGE = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)


def test_hot_pixel_does_not_change_the_bit_depth():
    values = np.rint(IMAGE * (16383 / 255)).astype(np.uint16)
    values[0, 0] = 17000
    np.testing.assert_array_equal(read_photo(values)[1:], IMAGE[1:])


@pytest.mark.parametrize(("width", "expected"), [(1600, pytest.approx(652.4, abs=0.1)), (640, None)])
def test_exif_with_an_impossible_sensor_is_not_used(width, expected):
    exif, tags = Image.Exif(), ExifTags.Base
    fields = exif.get_ifd(ExifTags.IFD.Exif)
    exif[ExifTags.IFD.Exif] = fields
    fields |= {tags.FocalLength: 5.8, tags.FocalPlaneXResolution: 7142.857, tags.ExifImageWidth: width}
    saved = Image.Exif()
    saved.load(exif.tobytes())
    focal, remark = read_exif_focal(saved, (480, 640))
    assert (focal, "impossible sensor" in remark) == (expected, expected is None)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_gray_card_is_tone_mapped(transfer):
    """BT.2408 puts a gray card at 38% signal and 26 nits, which is sRGB 100 under a white of 203 nits."""
    frame = av.VideoFrame.from_ndarray(np.full((32, 48, 3), round(65535 * 0.38), np.uint16), format="rgb48le")
    frame.color_trc = transfer
    np.testing.assert_allclose(render_frame(frame, (32, 48), np.eye(2)), 100, atol=2)


def test_display_matrix_and_pixel_aspect_are_applied():
    for name, aspect in (("mirrored.mov", 1), ("wide.mov", Fraction(4, 3))):
        with av.open(name, "w") as container:
            stream = container.add_stream("png", 10, width=48, height=32)
            stream.codec_context.pix_fmt, stream.codec_context.sample_aspect_ratio = "rgb24", Fraction(aspect)
            stream.set_display_rotation(0, hflip=True)
            container.mux([*stream.encode(av.VideoFrame.from_ndarray(IMAGE, format="rgb24")), *stream.encode()])
    np.testing.assert_array_equal(next(Video(epath.Path("mirrored.mov")).frames()).photo, IMAGE[:, ::-1])
    assert Video(epath.Path("wide.mov")).size == (32, 64)


def test_output_video_is_tagged_bt709():
    image = np.full((32, 48, 3), (200, 40, 90), np.uint8)
    with write_video(epath.Path("a.mp4"), Fraction(10), overwrite=False) as add_frame:
        add_frame(VideoFrame(image, Fraction(0), Fraction(1, 10)))
    with av.open("a.mp4") as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (1, 1, 1)
    np.testing.assert_allclose(frame.to_ndarray(format="rgb24"), image, atol=4)
