"""Photos and depth maps: reading, writing and resizing them."""

from depthjax.images.decoding import Stored
from depthjax.images.depth_formats import DEPTH_SUFFIXES
from depthjax.images.depth_maps import PACKINGS, AmbiguousChannelError, read_mask, read_stored_depth, to_metres
from depthjax.images.photos import PHOTO_SUFFIXES, VIDEO_SUFFIXES, PhotoFile, read_header, read_photo, read_photo_file
from depthjax.images.sizes import check_pixels, describe_size, resize_labels, resize_photo, resize_prediction, size_of
from depthjax.images.writing import SATURATED, encode_depth_png, encode_npy, encode_npz, encode_png

__all__ = [
    "DEPTH_SUFFIXES",
    "PACKINGS",
    "PHOTO_SUFFIXES",
    "SATURATED",
    "VIDEO_SUFFIXES",
    "AmbiguousChannelError",
    "PhotoFile",
    "Stored",
    "check_pixels",
    "describe_size",
    "encode_depth_png",
    "encode_npy",
    "encode_npz",
    "encode_png",
    "read_header",
    "read_mask",
    "read_photo",
    "read_photo_file",
    "read_stored_depth",
    "resize_labels",
    "resize_photo",
    "resize_prediction",
    "size_of",
    "to_metres",
]
