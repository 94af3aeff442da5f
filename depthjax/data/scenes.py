"""Built-in scenes: rooms with furniture, ray-cast with true perspective depth.

They hold the cues that let a network learn metric depth from indoor photos: the camera has one
height and one lens, the tiles have one size, and the light, a lamp by the camera, fades with distance.
"""

from functools import partial

import numpy as np
from etils import epath

from depthjax.data.frames import Dataset, LazyRecords, Listing, Record
from depthjax.files.paths import as_path, write_whole
from depthjax.images import encode_depth_png, encode_png
from depthjax.shapes import DepthMap, Photo

SIZE = (64, 96)
FOCAL = 78.0
CAMERA_HEIGHT = 1.4
TILE = 0.5
LAMP_REACH = 5.0  # Metres at which the light has halved.
COUNTS = {"train": 4096, "val": 64}


def _rays(pitch: float, yaw: float) -> np.ndarray:
    """[3, height, width], x right, y down, z ahead. Each has depth 1, so distance along it is depth."""
    rows, columns = np.mgrid[: SIZE[0], : SIZE[1]].astype(np.float32)
    x, y = (columns + 0.5 - SIZE[1] / 2) / FOCAL, (rows + 0.5 - SIZE[0] / 2) / FOCAL
    y, z = y * np.cos(pitch) + np.sin(pitch), np.cos(pitch) - y * np.sin(pitch)
    return np.stack([x * np.cos(yaw) + z * np.sin(yaw), y, z * np.cos(yaw) - x * np.sin(yaw)], dtype=np.float32)


def render(rng: np.random.Generator) -> tuple[Photo, DepthMap]:
    rays = _rays(pitch=rng.uniform(0.0, 0.35), yaw=rng.uniform(-0.6, 0.6))
    rays[rays == 0] = 1e-9

    def crossings(low: list[float], high: list[float]) -> tuple[np.ndarray, np.ndarray]:
        """The depths at which each ray enters and leaves a box's three slabs."""
        first, second = np.array([low, high], np.float32)[..., None, None] / rays
        return np.minimum(first, second), np.maximum(first, second)

    left, right, far = -rng.uniform(1.2, 3.5), rng.uniform(1.2, 3.5), rng.uniform(2.5, 8.0)
    _, exits = crossings([left, CAMERA_HEIGHT - 2.8, -1], [right, CAMERA_HEIGHT, far])
    depth, axis = exits.min(0), exits.argmin(0)
    surface = np.where(axis == 1, rays[1] > 0, 2)  # Ceiling, floor, walls, then one for each box.
    boxes = rng.integers(1, 5)
    for box in range(boxes):
        x, z = rng.uniform(left, right - 0.5), rng.uniform(1.5, far - 0.4)
        width, height, length = rng.uniform(0.4, 1.2, 3)
        entries, exits = crossings([x, CAMERA_HEIGHT - height, z], [x + width, CAMERA_HEIGHT, z + length])
        entry = entries.max(0)
        hit = (entry > 0) & (entry < exits.min(0)) & (entry < depth)
        depth[hit], axis[hit], surface[hit] = entry[hit], entries[:, hit].argmax(0), 3 + box

    along_surface = np.arange(3)[:, None, None] != axis
    checks = (np.floor(rays * depth / TILE).astype(np.int32) * along_surface).sum(0) % 2
    distance = depth * np.linalg.norm(rays, axis=0)
    shade = np.array([0.9, 1.0, 0.95])[axis] * (1 - 0.15 * checks) / (1 + (distance / LAMP_REACH) ** 2)
    colours = rng.uniform(0.35, 1, (3 + boxes, 3))
    colours *= rng.uniform(215, 255, (3 + boxes, 1)) / colours.max(1, keepdims=True)
    return (colours[surface] * shade[..., None]).astype(np.uint8), depth


def _scene(split: str, index: int) -> Record:
    return Record(f"{split}_{index:04d}", *render(np.random.default_rng([list(COUNTS).index(split), index])))


def write_example(root: epath.PathLike, enlargement: float = 1.0) -> None:
    """A few rooms, that many times as large as usual, as an example of the `folder` layout."""
    for split, count in (("train", 200), ("val", 20)):
        rng = np.random.default_rng([len(COUNTS), count])  # Rooms that `scenes` does not have.
        for name in (f"room{index:03d}" for index in range(count)):
            image, depth = render(rng)
            labels = encode_depth_png(enlargement * depth, 1000)
            write_whole(as_path(root) / split / "rgb" / f"{name}.png", encode_png(image))
            write_whole(as_path(root) / split / "depth" / f"{name}.png", labels)


def _find(root: epath.Path, split: str, listed: str) -> Listing:
    return Listing(LazyRecords(COUNTS[split], partial(_scene, split)))


SCENES = Dataset(_find, depth_scale=1.0, focal=FOCAL, frame_size=SIZE, has_files=False)
