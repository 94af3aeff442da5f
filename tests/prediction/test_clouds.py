"""Clouds, meshes and their page, on scenes whose geometry is known."""

import io
import re
from pathlib import Path

import cv2
import numpy as np
import pygltflib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from depthjax.camera import Intrinsics
from depthjax.models.uncertainty import SKY
from depthjax.prediction import predictor as predictor_module
from depthjax.prediction.cloud_files import CLOUD_ENCODERS, USUAL_POINTS
from depthjax.prediction.point_cloud import CloudOptions, at_edges
from depthjax.shapes import Prediction
from tests import toy
from tests.helpers.pages import HOSTILE, in_chromium
from tests.helpers.predictions import points_of, read_points

LENS = Intrinsics.centred((240, 320), 200.0)
SQUARE = np.s_[40:140, 60:160]  # 1 m each way at 2 m, up and to the left of the centre.


def red_square(blur=0.0):
    photo, depth = np.full((240, 320, 3), (0, 0, 255), np.uint8), np.full((240, 320), 4, np.float32)
    photo[SQUARE], depth[SQUARE] = (255, 0, 0), 2
    return photo, cv2.GaussianBlur(depth, (0, 0), blur) if blur else depth


def encoded(kind, photo, prediction, lens=LENS, **options):
    return bytes(
        CLOUD_ENCODERS[kind](CloudOptions(**options).cloud(photo, prediction, lens, None, USUAL_POINTS[kind]), HOSTILE)
    )


def read_mesh(data):
    file = pygltflib.GLTF2.load_from_bytes(data)

    def view(index):
        return file.binary_blob()[file.bufferViews[index].byteOffset :][: file.bufferViews[index].byteLength]

    def array(index, dtype, columns):
        return np.frombuffer(view(file.accessors[index].bufferView), dtype).reshape(-1, columns)

    part = file.meshes[0].primitives[0]
    texture = np.asarray(Image.open(io.BytesIO(view(file.images[0].bufferView))))
    columns, rows = (array(part.attributes.TEXCOORD_0, "<f4", 2) * texture.shape[1::-1]).astype(int).T
    return array(part.attributes.POSITION, "<f4", 3), array(part.indices, "<u4", 3), texture[rows, columns]


@pytest.mark.parametrize("points", [None, np.inf, 30_000])
def test_no_point_flies_between_a_square_and_its_wall(points):
    photo, depth = red_square(blur=1.5)
    photo, lens = photo.repeat(3, 0).repeat(3, 1), LENS.resized((240, 320), (720, 960))
    kept, every = (
        points_of(photo, Prediction(depth), lens, points=points, filtered=on)["xyz"][:, 2] for on in (True, False)
    )
    assert np.mean(np.abs(every - 3) < 0.8) > 0.01
    assert not np.any(np.abs(kept - 3) < 0.8) and len(kept) > 0.94 * len(every)


@given(st.floats(-1, 1), st.floats(-1, 1), st.floats(50, 2000))
def test_a_plane_has_no_edges_however_steeply_it_is_seen(across, down, focal):
    rows, columns = np.indices((40, 60), np.float32)
    inverse = across * columns + down * rows
    assert not np.any(at_edges(1 / (0.01 + (inverse - inverse.min()) / 60), Intrinsics.centred((40, 60), focal)))


def test_doubted_points_and_sky_are_left_out():
    photo, uncertainty = red_square()[0], np.full((240, 320), 0.1, np.float32)
    uncertainty[:130], uncertainty[130:140], uncertainty[140:150] = SKY, 0.3, 0.15
    prediction = Prediction(np.full((240, 320), 3, np.float32), uncertainty)
    for options, rows in (({}, 100), ({"max_uncertainty": 0.12}, 90), ({"filtered": False}, 240)):
        assert len(points_of(photo, prediction, LENS, **options)["xyz"]) == rows * 320


def test_the_mesh_is_in_metres_faces_the_camera_and_has_no_skin_between_objects():
    photo, depth = red_square()
    vertices, faces, colours = read_mesh(encoded("glb", photo, Prediction(depth)))
    square = vertices[:, 2] > -3
    np.testing.assert_allclose(
        [vertices[square].min(0), vertices[square].max(0)], [[-1, -0.2, -2], [0, 0.8, -2]], atol=0.006
    )
    assert np.median(colours[square], 0) == pytest.approx([255, 0, 0], abs=3)
    corners = vertices[faces]
    assert not np.ptp(corners[..., 2], axis=1).any()
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, 2] / 2
    assert (areas > 0).all() and areas[square[faces[:, 0]]].sum() == pytest.approx(0.99**2, rel=1e-3)


def test_twelve_megapixels_give_the_points_that_were_predicted_in_true_metres(run, trained, monkeypatch):
    monkeypatch.setattr(
        predictor_module, "predict_step", lambda _, __, x: np.where(np.asarray(x)[..., 0] > 127, 2.0, 4.0).astype("f4")
    )
    photo = np.zeros((3000, 4000, 3), np.uint8)
    photo[667:2292, 1167:2792, 0] = 255  # The training lens is 3,250 of these pixels.
    toy.save(Path("a.jpg"), photo)
    run("predict", trained, "a.jpg", "--out=out", "--format=ply,glb,html")
    points = read_points(Path("out/a.ply").read_bytes())["xyz"]
    assert len(points) == 36 * 48  # What the toy network saw of a 3:4 photo.
    np.testing.assert_allclose(np.ptp(points[points[:, 2] < 3, :2], axis=0), 1, atol=0.06)  # A point is 5 cm.


@pytest.mark.slow
def test_the_largest_usual_clouds_are_under_10_mb():
    rng = np.random.default_rng(0)
    photo = cv2.resize(rng.integers(256, size=(750, 1000, 3), dtype=np.uint8), (4000, 3000))
    prediction = Prediction(*(cv2.resize(1 + rng.random((8, 8), np.float32), (1280, 960)) for _ in range(2)))
    for kind in USUAL_POINTS:
        assert 3e6 < len(encoded(kind, photo, prediction, Intrinsics.centred((3000, 4000), 3000.0))) < 10e6


@pytest.mark.slow
def test_the_page_reads_depths_and_measures_after_it_is_turned():
    photo, depth = red_square()
    photo[44:48, 64:68], photo[124:128, 124:128] = (0, 255, 0), (255, 255, 0)  # 0.6 m across and 0.8 m down.
    Path("a.html").write_bytes(encoded("html", photo, Prediction(depth, np.full_like(depth, 0.1))))
    with in_chromium(Path("a.html")) as (tab, expect):
        canvas = tab.locator("#cloud")

        def where(colour):
            expect(canvas).to_have_attribute("data-drawn", "true")
            picture = np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"))
            y, x = np.argwhere((picture == colour).all(-1)).mean(0)
            return {"x": float(x), "y": float(y)}

        expect(tab.locator("h1")).to_have_text(HOSTILE)
        assert tab.title() == HOSTILE
        before = where((0, 255, 0))
        canvas.hover(position=before)
        expect(tab.locator("#pointer")).to_have_text("Depth: 2.00 m ± 10% (90% within 1.70 m to 2.36 m)")
        tab.mouse.down()
        tab.mouse.move(700, 250, steps=3)
        tab.mouse.up()
        tab.keyboard.press("ArrowLeft")
        ends = [where(colour) for colour in ((0, 255, 0), (255, 255, 0))]
        assert abs(ends[0]["x"] - before["x"]) > 20
        for end in ends:
            canvas.click(position=end)
        distance = re.match(r"Distance: ([\d.]+) m", tab.locator("#measurement").inner_text())[1]
        assert float(distance) == pytest.approx(1.0, abs=0.015)
