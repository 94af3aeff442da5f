import io

import numpy as np
import trimesh
from PIL import ExifTags, Image

from depthjax.data.scenes import render
from depthjax.prediction.cloud_files import encode_ply
from depthjax.prediction.point_cloud import CloudOptions

PHOTO = render(np.random.default_rng(5))[0]


def encoded(image, kind, **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


EVERY_PIXEL = ("--points=all", "--unfiltered")


def read_points(data):
    cloud = trimesh.load(io.BytesIO(bytes(data)), "ply")
    return {"xyz": np.float32(cloud.vertices), "rgb": np.asarray(cloud.colors)[:, :3]}


def points_of(photo, prediction, intrinsics, **options):
    return read_points(encode_ply(CloudOptions(**options).cloud(photo, prediction, intrinsics, None, 10**6), "a"))


def exif_with(**tags):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    return Image.open(io.BytesIO(encoded(Image.new("RGB", (8, 8)), "jpeg", exif=exif))).getexif()
