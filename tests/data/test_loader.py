import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from depthjax.config.base import base_config
from depthjax.data import scenes
from depthjax.data.augment import augment
from depthjax.data.datasets import open_split
from depthjax.data.loader import Examples, Loader
from depthjax.images import resize_labels
from depthjax.profiles import ModelProfile
from depthjax.shapes import Example
from tests import toy

seeds = st.integers(0, 2**31)


def options(**values):
    chosen = base_config().augment
    chosen.update(values)
    return chosen


def augmented(image, depth, *arguments):
    return augment(Example(image, depth), *arguments)[:2]


def loader_of(root):
    config = toy.get_config()
    config.data.root = str(root)
    return Loader(
        Examples(
            open_split(config.data, "train"),
            ModelProfile.from_sizes(scenes.SIZE, (32, 48), scenes.FOCAL).sources[0],
            config,
        )
    )


def read(loader, start=0, host=0, hosts=1):
    with loader.batches(start, host, hosts) as batches:
        return np.stack([np.concatenate([batch.image, batch.depth[..., None]], -1) for batch in batches])


def test_batches_depend_only_on_the_seed_and_the_step(rooms):
    whole = read(loader_of(rooms))
    assert whole.shape == (10, 4, 32, 48, 4)
    np.testing.assert_array_equal(read(loader_of(rooms), start=3), whole[3:])
    halves = [read(loader_of(rooms), 3, host, hosts=2) for host in range(2)]
    np.testing.assert_array_equal(np.concatenate(halves, axis=1), whole[3:])


def test_early_frames_are_the_same_views_shrunk_with_their_camera(rooms):
    config = toy.get_config()
    config.data.root, config.augment.small_fraction = str(rooms), 0.3
    source = Examples(
        open_split(config.data, "train"),
        ModelProfile.from_sizes(scenes.SIZE, (128, 192), scenes.FOCAL).sources[0],
        config,
    )
    with Loader(source).batches(0) as batches:
        first, *others = batches
    assert [batch.depth.shape[1:] for batch in (first, *others)] == 3 * [(96, 128)] + 7 * [(128, 192)]
    np.testing.assert_array_equal(first.depth[0], resize_labels(source[0].depth, (96, 128)))
    for row, column in ((0, 0), (1, 1)):  # The frame's outer corners look the same way.
        rays = [
            np.linalg.solve(camera, [column * width - 0.5, row * height - 0.5, 1])
            for camera, (height, width) in ((first.camera[0], (96, 128)), (source[0].camera, (128, 192)))
        ]
        np.testing.assert_allclose(*rays, rtol=1e-4)


def test_each_epoch_shows_every_frame_once_in_a_new_order(rooms):
    names = [name for step in range(5) for name in loader_of(rooms).names(step)]
    assert sorted(names[:10]) == sorted(names[10:]) == [f"room{index}" for index in range(10)]
    assert names[:10] != names[10:]


@given(seeds, st.tuples(st.integers(8, 70), st.integers(8, 70)))
def test_image_and_depth_move_together(seed, crop):
    rows, columns = np.mgrid[:50, :60]
    image = np.stack([4 * rows, 4 * columns, np.full_like(rows, 255)], -1).astype(np.uint8)
    depth = (1 + rows + 100 * columns).astype(np.float32)
    image, depth = augmented(image, depth, crop, np.random.default_rng(seed), options(rotate_degrees=20.0))
    inside = (image[..., 2] == 255) & (depth > 0)
    assert depth.shape == crop
    assert inside.sum() > 10
    column, row = np.divmod(depth[inside] - 1, 100)
    assert np.abs(image[inside][:, :2] / 4 - np.stack([row, column], -1)).max() < 0.8
    assert not depth[image[..., 2] == 0].any()


@given(seeds, st.tuples(st.integers(5, 90), st.integers(5, 90)))
def test_sparse_depth_is_never_blended(seed, size):
    rng = np.random.default_rng(seed)
    depth = rng.choice(np.float32([0, 0, 0, 5, 60]), (40, 50))
    _, rotated = augmented(np.zeros((40, 50, 3), np.uint8), depth, (40, 50), rng, options(rotate_degrees=10.0))
    assert set(np.unique(rotated)) | set(np.unique(resize_labels(depth, size))) <= {0, 5, 60}


@pytest.mark.parametrize(("on_255", "low", "high"), [(False, 119, 137), (True, 79, 208)])
def test_gamma_moves_mid_grey_as_in_the_published_code(on_255, low, high):
    chosen, rng = options(gamma=0.1, gamma_on_255=on_255, color_probability=1.0), np.random.default_rng(0)
    grey, depth = np.full((2, 2, 3), 128, np.uint8), np.ones((2, 2), np.float32)
    levels = [augmented(grey, depth, (2, 2), rng, chosen)[0][0, 0, 0] for _ in range(1000)]
    assert (min(levels), max(levels)) == (pytest.approx(low, abs=1), pytest.approx(high, abs=1))


def test_greyscale_and_noise():
    red, depth = np.full((64, 64, 3), (200, 50, 50), np.uint8), np.ones((64, 64), np.float32)
    rng = np.random.default_rng(0)
    assert set(augmented(red, depth, (64, 64), rng, options(grey_probability=1.0))[0].ravel()) == {95}
    noise = augmented(red, depth, (64, 64), rng, options(noise_probability=1.0, noise=0.04))[0] - red.astype(float)
    assert (noise.mean(), noise.std()) == (pytest.approx(0, abs=0.3), pytest.approx(10.2, abs=0.3))


@given(seeds)
def test_scenes_have_perspective_depth(seed):
    # On a plane, inverse depth is linear in the pixel, and everything in a room is a plane.
    _, depth = scenes.render(np.random.default_rng(seed))
    assert depth.min() > 0.3
    assert depth.max() < 10
    assert np.mean(np.abs(np.diff(1 / depth, n=2, axis=1)) < 1e-5) > 0.8


@given(seeds)
def test_the_camera_and_further_maps_move_with_the_image(seed):
    matrix = ModelProfile.from_sizes((50, 60), (50, 60), 70.0).sources[0].get_intrinsic_matrix((50, 60), None)
    rows, columns = np.mgrid[:50, :60]
    rays = (np.stack([columns, rows, np.ones_like(rows)], -1) @ np.linalg.inv(matrix).T).astype(np.float32)
    example = Example(np.zeros((50, 60, 3), np.uint8), np.ones((50, 60), np.float32), matrix, {"rays": rays})
    moved = augment(example, (20, 30), np.random.default_rng(seed), options(rotate_degrees=20.0))
    is_flipped = np.diff(moved.maps["rays"][..., 0])[moved.depth[:, 1:] * moved.depth[:, :-1] > 0].mean() < 0
    assert moved.camera[0, 0] > 0
    seen_at = (moved.maps["rays"] * (-1 if is_flipped else 1, 1, 1) @ moved.camera.T)[..., 1::-1]
    assert np.abs(seen_at - np.moveaxis(np.mgrid[:20, :30], 0, -1))[moved.depth > 0].max() < 0.8
