from fractions import Fraction

import av
import numpy as np

from tests.helpers.predictions import PHOTO


def write_clip(path, tenths, sound_seconds=0, codec="ffv1", **options):
    """A frame at each of these tenths of a second."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 10, width=96, height=64)
        stream.codec_context.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        sound = container.add_stream("pcm_s16le", 8000, layout="mono") if sound_seconds else None
        for tenth in tenths:
            frame = av.VideoFrame.from_ndarray(np.roll(PHOTO, 3 * tenth, axis=1), format="rgb24")
            frame.pts, frame.time_base = tenth, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(sound.encode(silence))
    return path
