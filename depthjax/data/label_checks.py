"""Refuses labels that would be misread: in other units, of another kind, or through another lens."""

import numpy as np
from etils import epath

from depthjax.camera import resized_pair
from depthjax.data.frames import Split, in_another_unit
from depthjax.data.label_kinds import DESCRIPTIONS, kind_by_name, kind_by_shape
from depthjax.data.looks import Look, describe_depths, names_of, unit_of
from depthjax.errors import InputError
from depthjax.images import describe_size

COMMON_UNITS = {1: "metres", 100: "centimetres", 256: "KITTI", 1000: "millimetres", 4000: "RealSense L515", 5000: "TUM"}
COMMON_RECIPROCAL_UNITS = {1: "unscaled", 16: "OpenCV stereo", 256: "KITTI"}
MOST_GRIDS = 64


def _describe_common_units(split: Split, looks: list[Look]) -> str:
    """`looks` were read with a scale of 1."""
    median, is_reciprocal = np.median(np.concatenate([look.quantiles for look in looks])), split.labels.is_reciprocal
    lines = []
    for scale, name in (COMMON_RECIPROCAL_UNITS if is_reciprocal else COMMON_UNITS).items():
        depth = float(f"{median * scale if is_reciprocal else median / scale:.3g}")
        lines.append(f"  --config.data.depth_scale={scale:<5} {name:<15} median depth {depth:,g} m")
    return "\n".join(lines)


def check_units(split: Split, looks: list[Look], usual_depth: float | None) -> None:
    if unstated := [look for look in looks if look.scale is None]:
        subset = f" of {names_of(unstated)}" if len(unstated) < len(looks) else ""
        raise InputError(
            f"The {split.name} labels{subset} state no unit. Set data.depth_scale to the stored units "
            f"{unit_of(split)}. Common values:\n{_describe_common_units(split, unstated)}"
        )
    if odd := [look for look in looks if in_another_unit(look.nearby, usual_depth)]:
        rest = [look for look in looks if not in_another_unit(look.nearby, usual_depth)]
        raise InputError(
            f"The {split.name} labels of {names_of(odd)} run {describe_depths(odd)}, and the others "
            f"{describe_depths(rest)}. Save them all in one unit, or leave those frames out."
        )
    if eight_bit := [look for look in looks if look.label_type.itemsize == 1 and not split.depth_scale]:
        raise InputError(
            f"The {split.name} labels of {names_of(eight_bit)} are 8-bit, and run {describe_depths(eight_bit)}. If "
            "they are depth maps and not visualizations, set data.depth_scale to their units per metre."
        )


def check_kind(split: Split, looks: list[Look]) -> None:
    """A data set that knows its units knows what its labels are, too."""
    if split.labels.kind or split.dataset.depth_scale:
        return
    first, grids = split.listing.records[0], [look.grid for look in looks if look.grid]
    in_files = isinstance(first.depth, epath.Path) and isinstance(first.image, epath.Path)
    if in_files and (kind := kind_by_name(str(first.depth), str(first.image))):
        evidence = f"the name of {first.depth!s}"
    elif kind := kind_by_shape(grids[:: max(1, len(grids) // MOST_GRIDS)]):
        evidence = "their shape (read as depth, planes are curved or the ground is upside down)"
    else:
        return
    other = " (or inverse, for 1/m)" if kind == "disparity" else ""
    raise InputError(
        f"By {evidence}, the {split.name} labels are {DESCRIPTIONS[kind]}. Set data.depth_kind={kind}{other} to "
        "convert them, or data.depth_kind=depth if they are depth along the optical axis."
    )


def check_shared_focal(split: Split, looks: list[Look]) -> None:
    by_size = {look.size: look for look in looks if split.focal and look.focal == split.focal}
    if pair := resized_pair(by_size):
        first, second = (by_size[size] for size in pair)
        raise InputError(
            f"data.focal is in pixels, but {first.name} is {describe_size(first.size)} and {second.name} is "
            f"{describe_size(second.size)}. List each frame's focal length, or give an intrinsics.txt that ends "
            "with the width and height that it is for."
        )
