"""The contract that lets any encoder fit any decoder."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

import flax.linen as nn

from depthjax.errors import InputError
from depthjax.models.attention import HEAD_WIDTH
from depthjax.models.layers import Resample
from depthjax.shapes import DropPathSeeds, Features, Outputs, ceil_div


class Part(nn.Module):
    _: KW_ONLY
    remat: bool = False

    def block[B: type[nn.Module]](self, kind: B) -> B:
        """A kind of block whose activations, with `remat`, are recomputed in the backward pass."""
        return nn.remat(kind) if self.remat else kind


class LayerGroups(NamedTuple):
    """An encoder's top-level parameter names, from input to output. Freezing and layer-wise decay follow them."""

    stem: tuple[str, ...]
    blocks: tuple[tuple[str, ...], ...]  # For each block: its layers, and any between it and the previous block.
    output: tuple[str, ...] = ()  # After the last block, such as a final norm.


class Encoder(Part):
    """Maps normalised images, with sides divisible by 32, to the output of every block."""

    @property
    def strides(self) -> tuple[int, ...]:
        """The stride of each block's output, fine to coarse."""
        raise NotImplementedError

    @property
    def layer_groups(self) -> LayerGroups | None:
        return None

    def __call__(self, images: Features, drop_path_seeds: DropPathSeeds) -> list[Features]:
        raise NotImplementedError


class Decoder(Part):
    """Maps an encoder's blocks to the features that the head reads, at any resolution."""

    def __call__(self, blocks: Sequence[Features], strides: Sequence[int], drop_path_seeds: DropPathSeeds) -> Features:
        raise NotImplementedError


class Head(Part):
    """Maps a decoder's features, in float32, to metres and any further maps, at the features' resolution."""

    _: KW_ONLY
    max_depth: float = 10.0

    def __call__(self, features: Features) -> Outputs:
        raise NotImplementedError


def pyramid_strides(depths: Sequence[int]) -> tuple[int, ...]:
    """The strides of an encoder whose stages start at 4 and halve the resolution."""
    return tuple(4 << level for level, depth in enumerate(depths) for _ in range(depth))


def group_stage_blocks(
    depths: Sequence[int], stage_layers: Sequence[str] = (), first_level: int = 0
) -> tuple[tuple[str, ...], ...]:
    """`LayerGroups.blocks` for names like stage1_block0. From `first_level` on, `stage_layers` precede each stage."""
    return tuple(
        tuple(
            f"stage{level}_{name}"
            for name in (*(stage_layers if index == 0 and level >= first_level else ()), f"block{index}")
        )
        for level, depth in enumerate(depths)
        for index in range(depth)
    )


def stage_ends(strides: Sequence[int]) -> list[int]:
    """How many blocks have run by the end of each of four stages; quarters, if there is one stride."""
    if len(set(strides)) == 1:
        return [ceil_div(len(strides) * quarter, 4) for quarter in range(1, 5)]
    return [sum(stride <= limit for stride in strides) for limit in (4, 8, 16, 32)]


def pyramid(blocks: Sequence[Features], strides: Sequence[int], widths: Sequence[int]) -> list[Features]:
    """Any encoder's stages, at strides 4 to 32, for a decoder of these widths."""
    if len(widths) != 4 or any(width <= 0 or width % HEAD_WIDTH for width in widths):
        raise InputError(f"This decoder needs 4 decoder_widths that are multiples of {HEAD_WIDTH}, not {widths}.")
    return [
        Resample(strides[end - 1], 4 << level, name=f"resample{level}")(blocks[end - 1])
        for level, end in enumerate(stage_ends(strides))
    ]
