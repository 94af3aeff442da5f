"""Video keeps its frames, its timing and its way up."""

import os
import struct
from pathlib import Path

import av
import numpy as np
import pytest

import depthjax
from tests.helpers.pages import in_chromium
from tests.helpers.predictions import EVERY_PIXEL, PHOTO, read_points
from tests.helpers.videos import write_clip


def timing(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)], container.duration / av.time_base


@pytest.mark.parametrize(("tenths", "sound_seconds"), [([0, 1, 2, 10, 11, 30], 0), (range(5), 4), ([0], 0)])
def test_a_clip_comes_back_whole_with_its_timing(run, trained, tenths, sound_seconds):
    run("predict", trained, write_clip(Path("clip.mkv"), tenths, sound_seconds), "--out=out", "--format=color,npy")
    starts, duration = timing("out/clip_color.mp4")
    assert (*starts, duration) == pytest.approx([tenth / 10 for tenth in (*tenths, tenths[-1] + 1)], abs=1e-3)
    np.testing.assert_allclose(np.load("out/clip_frames/000000.npy"), depthjax.load(trained)(PHOTO), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mkv", {}), ("a.avi", {}), ("a.mp4", {"codec": "mpeg4", "movflags": "faststart"})]
)
def test_a_clip_that_is_cut_short_is_reported(run, trained, name, options):
    clip = write_clip(Path(name), range(60), **options)
    run("predict", trained, clip, "--out=out")
    os.truncate(clip, clip.stat().st_size // 2)
    assert "up to there were written" in run("predict", trained, clip, "--out=out", "--overwrite", status=1)
    assert 0 < len(timing("out/a_color.mp4")[0]) < 40


def test_a_phones_upright_clip_named_in_latin_1(run, trained):
    data = write_clip(Path("a.mov"), range(2), codec="mpeg4").read_bytes()
    level, quarter_turn = (
        struct.pack(">5i", *(value << 16 for value in matrix)) for matrix in ((1, 0, 0, 0, 1), (0, 1, 0, -1, 0))
    )
    before, _, after = data.rpartition(level)  # The track's matrix, which turns it clockwise.
    name = os.fsdecode("été".encode("latin-1"))
    Path(f"{name}.mov").write_bytes(before + quarter_turn + after)
    run("predict", trained, f"{name}.mov", "--out=out", "--format=color,ply", *EVERY_PIXEL)
    colours = read_points(Path(f"out/{name}_frames/000000.ply").read_bytes())["rgb"].reshape(96, 64, 3)
    assert np.abs(colours.astype(int) - np.rot90(PHOTO, -1)).mean() < 6


@pytest.mark.slow
def test_it_plays_in_chromium(run, trained):
    run("predict", trained, write_clip(Path("clip.mkv"), [0, 1, 2, 7]), "--out=.")
    Path("page.html").write_text('<video src="clip_color.mp4" muted autoplay></video>')
    with in_chromium(Path("page.html")) as (tab, _):
        tab.wait_for_function("document.querySelector('video').ended", timeout=20_000)
        assert tab.evaluate("(v => [v.videoWidth, v.duration])(document.querySelector('video'))") == [
            96,
            pytest.approx(0.8),
        ]
