"""A cloud as points, as a mesh, or as a page to look at it in."""

import io
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

from depthjax.errors import InputError, printable
from depthjax.files.pages import filled_page, packed
from depthjax.images import resize_photo, size_of
from depthjax.models.uncertainty import DEVIATIONS
from depthjax.prediction.point_cloud import STEEPEST, Cloud

USUAL_POINTS = {"ply": 500_000, "glb": 160_000, "html": 500_000}  # At most, which keeps each file under 10 MB.
MOST_POINTS = 16_000_000  # In a mesh or a page.
TEXTURE_SIDE = 2048
_POSITION_AND_COLOUR = [*((axis, "<f4") for axis in "xyz"), *((name, "u1") for name in ("red", "green", "blue"))]


def encode_ply(cloud: Cloud, name: str) -> bytearray:
    fields = _POSITION_AND_COLOUR + [("uncertainty", "<f4")] * (cloud.uncertainty is not None)
    vertex, count = np.dtype(fields), int(cloud.keep.sum())
    properties = "".join(f"property {'uchar' if kind == 'u1' else 'float'} {field}\n" for field, kind in fields)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {count}\n{properties}end_header\n"
    data = bytearray(len(header) + count * vertex.itemsize)
    data[: len(header)] = header.encode()
    vertices, done = np.frombuffer(data, vertex, offset=len(header)), 0
    colours = resize_photo(cloud.photo, size_of(cloud.depth))
    for row, kept in enumerate(cloud.keep):  # Row by row, so that a large cloud needs no large temporaries.
        columns = np.flatnonzero(kept)
        values = [*cloud.points(row, columns).T, *colours[row, columns].T]
        values += [] if cloud.uncertainty is None else [cloud.uncertainty[row, columns]]
        for (field, _), column in zip(fields, values, strict=True):
            vertices[field][done : done + len(columns)] = column
        done += len(columns)
    return data


def _check_size(cloud: Cloud, name: str) -> None:
    if cloud.depth.size > MOST_POINTS:
        raise InputError(f"The mesh or page of {name} would have over {MOST_POINTS:,} points. Lower --points.")


def _triangles(cloud: Cloud) -> np.ndarray:
    """[triangle, 3] pixel numbers, anticlockwise as the camera sees them."""
    number = np.arange(cloud.depth.size, dtype=np.int32).reshape(cloud.depth.shape)
    top_left, top_right, bottom_left, bottom_right = number[:-1, :-1], number[:-1, 1:], number[1:, :-1], number[1:, 1:]
    triangles = np.stack([top_left, bottom_left, top_right, top_right, bottom_left, bottom_right], -1).reshape(-1, 3)
    corner_depths = cloud.depth.ravel()[triangles]
    steep = corner_depths.max(1) > (1 + STEEPEST / cloud.intrinsics.focal) * corner_depths.min(1)
    spans_a_jump = steep & (cloud.beside_jump.ravel()[triangles].sum(1) > 1)
    return triangles[cloud.keep.ravel()[triangles].all(1) & ~spans_a_jump]


def _as_the_photo_shows_it(tree: dict[str, Any]) -> None:
    """The photo has its own light and shade."""
    tree["extensionsUsed"] = ["KHR_materials_unlit"]
    tree["materials"][0]["extensions"] = {"KHR_materials_unlit": {}}


def encode_glb(cloud: Cloud, name: str) -> bytes:
    """In glTF's axes: metres, with y up and the camera looking down -z."""
    import trimesh  # It takes half a second.

    _check_size(cloud, name)
    used, faces = np.unique(_triangles(cloud), return_inverse=True)
    if not len(used):
        raise InputError(f"No surface of {name} is left for a mesh. Widen --range, --mask or --max-uncertainty.")
    height, width = size_of(cloud.depth)
    rows, columns = np.divmod(used, width)
    texture, jpeg = Image.fromarray(cloud.photo), io.BytesIO()
    texture.thumbnail((TEXTURE_SIDE, TEXTURE_SIDE))
    texture.save(jpeg, "jpeg", quality=85)
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.open(jpeg), metallicFactor=0, doubleSided=True
    )
    places = np.stack([(columns + 0.5) / width, 1 - (rows + 0.5) / height], -1)
    visual = trimesh.visual.TextureVisuals(places, material)
    mesh = trimesh.Trimesh(
        cloud.points(rows, columns) * (1, -1, -1), faces.reshape(-1, 3), visual=visual, process=False
    )
    return trimesh.exchange.gltf.export_glb(
        mesh.scene(), include_normals=False, tree_postprocessor=_as_the_photo_shows_it
    )


def encode_page(cloud: Cloud, name: str) -> bytes:
    _check_size(cloud, name)
    data = {
        "size": size_of(cloud.depth),
        "intrinsics": list(map(float, cloud.intrinsics)),
        "deviations": DEVIATIONS,
        "depth": packed(np.where(cloud.keep, cloud.depth, 0), "<f4"),
        "uncertainty": None if cloud.uncertainty is None else packed(cloud.uncertainty, "<f4"),
        "colours": packed(resize_photo(cloud.photo, size_of(cloud.depth)), "u1"),
    }
    return filled_page(files(__package__) / "cloud.html", printable(name), data).encode()


CLOUD_ENCODERS: dict[str, Callable[[Cloud, str], bytes | bytearray]] = {
    "ply": encode_ply,
    "glb": encode_glb,
    "html": encode_page,
}
