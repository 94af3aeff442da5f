import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import depthjax
from depthjax.camera import Intrinsics
from depthjax.data.scenes import FOCAL
from depthjax.errors import InputError
from depthjax.images import encode_depth_png, read_photo, read_stored_depth
from depthjax.models.depth_model import compiled_prediction
from depthjax.prediction import predictor as predictor_module
from depthjax.prediction.lens import Lens
from depthjax.prediction.outputs import png_units
from depthjax.prediction.predictor import Predictor
from depthjax.profiles import ModelProfile, Preprocessing
from depthjax.shapes import Prediction
from tests import toy
from tests.helpers.predictions import EVERY_PIXEL, PHOTO, encoded, exif_with, points_of, read_points


def test_photos_in_any_mode_read_as_upright_rgb():
    image, grey = Image.fromarray(PHOTO), PHOTO[..., 1]
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    palette = image.quantize(256)
    cases = [
        (encoded(image.convert("RGBA"), "png"), PHOTO),
        (encoded(image.convert("CMYK"), "tiff"), PHOTO),
        (encoded(image.rotate(90, expand=True), "png", exif=turned), PHOTO),
        (cv2.imencode(".png", PHOTO[..., ::-1].astype(np.uint16) * 257)[1].tobytes(), PHOTO),
        (encoded(Image.fromarray(grey), "png"), np.dstack([grey] * 3)),
        (encoded(Image.fromarray(grey.astype(np.uint16) * 257), "png"), np.dstack([grey] * 3)),
        (encoded(palette, "png"), np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)]),
    ]
    for data, expected in cases:
        np.testing.assert_array_equal(read_photo(data), expected)


def test_an_image_past_the_limit_is_refused_from_its_header():
    for side in (12_000, 20_000):
        with pytest.raises(InputError, match="128 megapixels"):
            read_photo(f"P6 {side} {side} 255 ".encode())


@pytest.mark.parametrize("metres", [0.5, 9.999, 80, 1000])
def test_sixteen_bit_png_round_trip(metres):
    values, units = read_stored_depth(encode_depth_png(np.float32([[metres]]), png_units(metres)))
    assert abs(values[0, 0] / units - metres) <= 1 / units
    assert read_stored_depth(encode_depth_png(np.float32([[80]]), 1000))[0] == 65534


@given(st.integers(16, 4000), st.integers(16, 4000))
def test_photos_are_brought_to_the_training_scale_without_distortion(height, width):
    resized = Preprocessing((480, 640), (192, 256)).get_input_size((height, width))
    assert max(resized) == pytest.approx(256, rel=0.04)
    assert abs(resized[0] * width - resized[1] * height) <= max(height, width)


@pytest.mark.parametrize(("trained_on", "size"), [((480, 640), (480, 640)), ((352, 1216), (375, 1242))])
def test_a_data_sets_own_frames_go_in_unchanged(trained_on, size):
    assert Preprocessing(trained_on, trained_on).get_input_size(size) == size


def test_the_predictor_is_the_model_whatever_the_batch():
    model = depthjax.create_model("toy")
    variables = toy.random_variables(model)
    camera = ModelProfile.from_sizes((50, 70), (50, 70), None)
    photos = [PHOTO[:50, :70], PHOTO[:45, 5:75], PHOTO[:50, 20:90], PHOTO[:20, :70], PHOTO[:50, :70]]
    plain, mirrored = (
        [model.apply(variables, p[None, :, ::step] / 255)[0, :, ::step] for p in photos] for step in (1, -1)
    )
    for flip in (False, True):
        depths = list(Predictor(model, variables, camera, flip, batch_size=2).stream((p, None) for p in photos))
        for depth, a, b in zip(depths, plain, mirrored, strict=True):
            np.testing.assert_allclose(depth, (a + b) / 2 if flip else a, rtol=1e-4)


@pytest.mark.parametrize("correction", ["resize", "scale"])
def test_a_longer_lens_gives_the_same_metres(monkeypatch, correction):
    def depth_from_apparent_size(model, variables, images):
        """A network that knows the square is 1 m wide, and its own camera's 100 pixels."""
        return np.full(
            images.shape[:3],
            100
            / np.sqrt(
                np.sum(
                    (np.asarray(images)[..., 0] > np.asarray(images)[..., 1] + 50) * (np.asarray(images)[..., 0] / 255)
                )
            ),
        )

    monkeypatch.setattr(predictor_module, "predict_step", depth_from_apparent_size)
    predictor = Predictor(
        depthjax.create_model("toy"), {}, ModelProfile.from_sizes((240, 320), (120, 160), 200.0), correction=correction
    )
    for size, focal in (((240, 320), 200), ((240, 320), 320), ((600, 400), 160), ((300, 900), 1000)):
        photo = np.zeros((*size, 3), np.uint8)
        photo[20 : 20 + focal // 4, 20 : 20 + focal // 4, 0] = 255
        np.testing.assert_allclose(predictor(photo, focal), 4, rtol=0.02)


def test_a_narrow_view_comes_back_aligned(monkeypatch):
    monkeypatch.setattr(predictor_module, "predict_step", lambda _, __, images: np.float32(images)[..., 0])
    photo = PHOTO[:31, :48]
    for flip in (False, True):
        depth = Predictor(depthjax.create_model("toy"), {}, ModelProfile.from_sizes((64, 96), (64, 96), 80.0), flip)(
            photo, focal=80.0
        )
        np.testing.assert_array_equal(depth, photo[..., 0])


@pytest.mark.parametrize("zoom", [1, 2.5])
def test_a_square_metre_stays_one_in_the_point_cloud(zoom):
    # Seen at 2 m through a lens of 100 pixels, with the principal point off centre.
    intrinsics = Intrinsics(100 * zoom, 100 * zoom, 30 * zoom - 0.5, 70 * zoom - 0.5)
    square = np.zeros((int(120 * zoom), int(160 * zoom)), bool)
    square[int(20 * zoom) : int(70 * zoom), int(80 * zoom) : int(130 * zoom)] = True
    photo = np.full((*square.shape, 3), (1, 2, 3), np.uint8)
    points = points_of(photo, Prediction(np.full(square.shape, 2, np.float32)), intrinsics, mask=square)
    np.testing.assert_allclose([points["xyz"].min(0), points["xyz"].max(0)], [[1, -1, 2], [2, 0, 2]], atol=0.011)
    assert (points["rgb"] == (1, 2, 3)).all()


def test_focal_lengths_from_exif():
    lens = Lens(ModelProfile.from_sizes((480, 640), (480, 640), 518.86))
    sensor = {
        "FocalLength": 24.0,
        "FocalPlaneXResolution": 2500.0,
        "FocalPlaneResolutionUnit": 3,
        "ExifImageWidth": 6000,
    }
    assert lens.optics((2000, 3000), "a", exif_with(FocalLengthIn35mmFilm=36)).focal == pytest.approx(3000)
    assert lens.optics((2000, 3000), "a", exif_with(**sensor)).focal == pytest.approx(3000)
    assert lens.optics((2000, 3000), "a", exif_with(FocalLength=24.0)).focal is None
    with pytest.raises(InputError, match="absurd field of view"):
        Lens(lens.profile, focal=18).optics((4000, 6000), "a")


def test_predict_writes_every_format_and_says_what_it_assumed(run, trained):
    toy.save(Path("my photos/été/Room 1.PNG"), PHOTO)
    printed = run("predict", trained, "my photos", "--out=out", "--format=color,png16,npy,ply", *EVERY_PIXEL)
    assert "training camera's 63 degrees" in printed
    depth = np.load("out/été/Room 1.npy")
    np.testing.assert_array_equal(depth, depthjax.load(trained)(PHOTO))
    np.testing.assert_allclose(np.asarray(Image.open("out/été/Room 1.png")) / 1000, depth, atol=6e-4)
    assert Image.open("out/été/Room 1_color.png").height > 64
    points = read_points(Path("out/été/Room 1.ply").read_bytes())
    np.testing.assert_allclose(points["xyz"][0], np.array([-47.5 / FOCAL, -31.5 / FOCAL, 1]) * depth[0, 0], rtol=1e-5)


def test_every_way_to_give_a_focal_length_agrees(run, trained):
    focal = 45 * np.hypot(64, 96) / np.hypot(24, 36)
    toy.save(Path("a.png"), PHOTO)
    toy.save(Path("tagged/a.png"), PHOTO, exif=exif_with(FocalLengthIn35mmFilm=45))
    Path("camera.txt").write_text(f"{focal}, {focal}, 40, 30")
    predictor = depthjax.load(trained)
    assert not np.allclose(predictor(PHOTO, focal), predictor(PHOTO), rtol=1e-3)
    degrees = np.degrees(2 * np.arctan(48 / focal))
    for way in (
        ["a.png", f"--focal={focal}"],
        ["a.png", f"--fov={degrees}"],
        ["a.png", "--intrinsics=camera.txt"],
        ["tagged"],
    ):
        assert "corrected for" in run("predict", trained, *way, "--out=out", "--overwrite")
        np.testing.assert_allclose(np.load("out/a.npy"), predictor(PHOTO, focal), rtol=1e-5)


def test_a_lens_shapes_the_cloud_of_a_model_with_no_camera(run, trained, rooms):
    run("export", trained, "--out=model")
    card = Path("model/config.json")
    values = json.loads(card.read_text())
    values["camera"]["focal"] = None
    card.write_text(json.dumps(values))
    depth = depthjax.load("model")(PHOTO)
    toy.save(Path("a.png"), PHOTO, exif=exif_with(FocalLengthIn35mmFilm=45))
    Path("camera.txt").write_text("200 200 47.5 31.5")
    for way, focal in ((["--intrinsics=camera.txt"], 200), ([], 45 * np.hypot(64, 96) / np.hypot(24, 36))):
        assert "metres are not corrected" in run(
            "predict", "model", "a.png", "--out=out", "--format=ply", "--overwrite", *EVERY_PIXEL, *way
        )
        corner = read_points(Path("out/a.ply").read_bytes())["xyz"][0]
        np.testing.assert_allclose(corner, np.array([-47.5 / focal, -31.5 / focal, 1]) * depth[0, 0], rtol=1e-5)
    for flag in ("--focal=200", "--correction=scale"):
        assert "records no training focal length" in run("predict", "model", "a.png", "--out=depth", flag, status=1)
    assert "not corrected for these frames" in run(
        "evaluate", "model", f"--config.data.root={rooms}", "--out=results.json"
    )
    assert toy.results(Path())["abs_rel"] == pytest.approx(toy.results(trained)["abs_rel"])
    with pytest.raises(InputError, match="does not record its training camera"):
        depthjax.load("model")(PHOTO, focal=80.0)


def test_point_clouds_take_a_range_and_a_mask(run, trained):
    depth = depthjax.load(trained)(PHOTO)
    far = float(np.median(depth[20:]))
    toy.save(Path("a.png"), PHOTO)
    toy.save(Path("mask.png"), np.arange(64)[:, None] + np.zeros(96) >= 20)
    run("predict", trained, "a.png", "--out=out", "--format=ply", *EVERY_PIXEL, f"--range=0,{far}", "--mask=mask.png")
    np.testing.assert_array_equal(
        read_points(Path("out/a.ply").read_bytes())["xyz"][:, 2], depth[20:][depth[20:] <= far]
    )


def test_one_bad_file_fails_the_command_and_the_rest_are_written(run, trained):
    for name in "az":
        toy.save(Path(f"in/{name}.jpg"), PHOTO)
    for name in ("bad.jpg", "worse.mp4"):
        Path("in", name).write_text("<html>")
    printed = run("predict", trained, "in/*", "gone.jpg", "--out=out", "--format=npy", status=1)
    assert all(name in printed for name in ("bad.jpg", "worse.mp4", "gone.jpg"))
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.npy", "z.npy"]


def test_outputs_never_overwrite_inputs_or_each_other(run, refused, trained):
    for name in ("x/a.jpg", "x/a.png", "y/a.jpg", "y/a_color.jpg"):
        toy.save(Path(name), PHOTO)
    before = toy.contents(Path())
    assert "overwrite the input" in refused("predict", trained, "x/a.png", "--out=x", "--overwrite")
    assert "overwrite an output" in refused("predict", trained, "y", "--out=out", "--overwrite")
    assert "--overwrite" in refused("predict", trained, "x/a.jpg", "--out=x")
    masked = ["x/a.jpg", "--out=x", "--format=png16,ply", "--mask=x/a.png", "--overwrite"]
    assert "overwrite the input x/a.png" in refused("predict", trained, *masked)
    assert toy.contents(Path()) == before
    for _ in range(2):
        assert "3 of 3" in run("predict", trained, "x", "y/a.jpg", "--out=x/out", "--overwrite")
    assert len(list(Path("x/out").rglob("*.npy"))) == 3


def test_mixed_sizes_share_compilations(run, trained):
    sizes = np.random.default_rng(0).integers(40, 400, (30, 2))
    for index, size in enumerate(sizes):
        toy.save(Path(f"in/{index}.jpg"), cv2.resize(PHOTO, size[::-1]))
    before = compiled_prediction("cpu")._cache_size()
    run("predict", trained, "in", "--out=out", "--format=npy")
    assert compiled_prediction("cpu")._cache_size() - before <= 3
    assert [np.load(f"out/{index}.npy").shape for index in range(30)] == list(map(tuple, sizes))


def test_streaming_reads_only_a_little_ahead(trained):
    read = []
    depths = depthjax.load(trained).stream((read.append(index) or PHOTO, None) for index in range(1000))
    for count in range(1, 50):
        next(depths)
        assert len(read) <= count + 3


def test_a_wall_keeps_its_colour_while_something_passes(run, trained, monkeypatch):
    monkeypatch.setattr(predictor_module, "predict_step", lambda _, __, images: 1 + np.asarray(images)[..., 0] / 50)
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (96, 64))
    for index in range(30):
        frame = np.tile(np.linspace(150, 250, 96).astype(np.uint8)[:, None], (64, 1, 3))
        frame[32:, : 40 * (10 <= index < 20)] = 0
        writer.write(frame)
    writer.release()
    run("predict", trained, "clip.avi", "--out=out", "--format=color,npy")
    capture = cv2.VideoCapture("out/clip_color.mp4")
    frames = np.array([capture.read()[1] for _ in range(30)], int)
    assert (capture.get(cv2.CAP_PROP_FPS), capture.grab()) == (12, False)
    assert np.ptp(frames[:, 8:16, 8:16].mean((1, 2)), axis=0).max() < 8
    assert np.abs(frames[15, 48, 16] - frames[0, 48, 16]).max() > 60
    assert len(list(Path("out/clip_frames").glob("*.npy"))) == 30


@pytest.mark.slow
def test_a_second_predict_compiles_nothing(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    code = "import sys, tests.toy, depthjax.commands.cli; sys.exit(depthjax.commands.cli.main())"
    command = [code, "predict", trained, toy.save(tmp_path / "a.png", PHOTO), f"--out={tmp_path / 'out'}"]
    first, second = (toy.finish(toy.start(*command, "--overwrite", program=["-c"])) for _ in range(2))
    hit = "cache hit for 'jit_predict_step'"
    assert (hit in first, hit in second) == (False, True)


def test_cloud_of_a_distorted_image_has_the_true_rays(run, trained):
    Image.fromarray(PHOTO).save("a.png")
    Path("cameras.txt").write_text("1 SIMPLE_RADIAL 96 64 78 48 32 -0.1")
    run("predict", trained, "a.png", "--intrinsics=cameras.txt", "--format=ply", *EVERY_PIXEL, "--out=out")
    points = read_points(Path("out/a.ply").read_bytes())["xyz"].reshape(64, 96, 3)
    rays = points[..., :2] / points[..., 2:]
    pixels = 78 * rays * (1 - 0.1 * np.square(rays).sum(-1, keepdims=True)) + (47.5, 31.5)
    np.testing.assert_allclose(pixels, np.dstack(np.meshgrid(range(96), range(64))), atol=1e-3)
