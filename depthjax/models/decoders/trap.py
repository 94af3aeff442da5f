"""The decoder of Trap Attention (Ning and Gan, CVPR 2023), as its authors released it."""

from collections.abc import Sequence
from functools import partial, reduce

import flax.linen as nn
import jax.numpy as jnp

from depthjax.errors import InputError
from depthjax.models import layers, ops, records
from depthjax.models.layers import DepthwiseConv, Gamma, LayerScale, Linear, Mlp, Resample, add_branch
from depthjax.models.parts import Decoder, stage_ends
from depthjax.models.traps import Expand, fold_cells, trap_interpolate, traps
from depthjax.shapes import DropPathSeeds, Features, ceil_div

type Spans = tuple[tuple[int, int], ...]
EPSILON = 1e-6
LayerNorm = partial(layers.LayerNorm, EPSILON)


def released_norm(x: Features, name: str) -> Features:
    """A LayerNorm that equals the released one, which divides by C - 1, once its scale is converted."""
    return layers.LayerNorm(EPSILON * (1 - 1 / x.shape[-1]), name=name)(x)


@ops.operation()
def trap_and_normalise(x: Features, norm: ops.Weights) -> Features:
    return ops.layer_norm(trap_interpolate(x), *norm, EPSILON)


class TrapAttention(nn.Module):
    """Eq. 3: fold 2x2 pixels into channels, unfold them through the traps, and convolve."""

    traps: str

    @nn.compact
    def __call__(self, x: Features, gamma: Gamma) -> Features:
        folded, norm = fold_cells(x), LayerNorm(name="norm")
        if self.traps == "rounded":
            trapped = trap_and_normalise(folded, norm.weights(folded.shape[-1]))
        else:  # An ablation.
            trapped = norm(Expand(self.traps, name="traps")(folded))
        return DepthwiseConv(3, groups_of=4, name="conv")(trapped, gamma)


class TrapBlock(nn.Module):
    features: int
    drop_path: float
    mlp_ratio: int = 2
    traps: str | None = None  # Those of trap attention, if it has any.

    @nn.compact
    def __call__(self, x: Features, drop_path_seeds: DropPathSeeds) -> Features:
        x = add_branch(x, DepthwiseConv(7, name="dw_conv")(x), self.drop_path, drop_path_seeds)
        if self.traps:
            before, y = x, TrapAttention(self.traps, name="attn")(x, LayerScale(1.0, name="ls1")(x.shape[-1]))
            x = after = add_branch(x, y, self.drop_path, drop_path_seeds)
            if self.traps == "rounded":
                records.keep(self, lambda: records.TrapStage(before, after, jnp.stack(traps(before), 1) > 0))
        mlp = Mlp(self.mlp_ratio * x.shape[-1], self.features, name="mlp")
        y = mlp(released_norm(x, "norm2"), LayerScale(1.0, name="ls2")(self.features))
        return add_branch(x, y, self.drop_path, drop_path_seeds) if x.shape == y.shape else y


def paper_spans(strides: Sequence[int], blocks_per_span: int | None = None) -> Spans:
    """The five runs of encoder blocks, as (start, end), that feed strides 2 to 32."""
    if len(set(strides)) == 1:  # XCiT: overlapping thirds, a sixth apart.
        sixths = [len(strides) * sixth // 6 for sixth in range(7)]
        spans = list(zip(sixths[:5], sixths[2:], strict=True))
    else:  # Swin: a span for each stage, and two overlapping ones for the long third stage.
        first, second, third, last = stage_ends(strides)
        length = ceil_div(2 * (third - second), 3)
        spans = [(0, first), (first, second), (second, second + length), (third - length, third), (third, last)]
    if blocks_per_span is None:
        return tuple(spans)
    return tuple((max(end - blocks_per_span, strides.index(strides[end - 1])), end) for _, end in spans)


@ops.operation()
def largest_of(blocks: Sequence[Features]) -> Features:
    return reduce(jnp.maximum, blocks)


@ops.operation()
def enlarge_and_project(x: Features, cells: ops.Weights, norm: ops.Weights, proj: ops.Weights) -> Features:
    """A depthwise transposed convolution, a LayerNorm and a 1x1 convolution."""
    x = ops.add_bias(ops.depthwise_transposed_conv(x, cells.kernel[:, :, 0].astype(x.dtype)), cells.bias)
    return ops.linear(ops.layer_norm(x, *norm, EPSILON), proj)


class BlockSelection(nn.Module):
    """Takes the elementwise maximum over a span of blocks, and brings it to one decoder stage."""

    features: int
    first_block: int
    from_stride: int
    to_stride: int

    @nn.compact
    def __call__(self, blocks: Sequence[Features]) -> Features:
        numbers = tuple(range(self.first_block, self.first_block + len(blocks)))
        records.keep(self, lambda: records.Selection(jnp.stack(blocks).argmax(0), numbers))
        x, width = largest_of(blocks), blocks[0].shape[-1]
        resample = Resample(self.from_stride, self.to_stride, name="resample")
        norm, proj = LayerNorm(name="norm"), Linear(self.features, name="proj")
        if self.from_stride > self.to_stride:
            return enlarge_and_project(x, resample.enlarging_weights(width), norm.weights(width), proj.weights(width))
        return proj(norm(resample(x)))


class Fusion(nn.Module):
    """Carries a coarse stage's output straight to the finest one."""

    features: int
    factor: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        return ops.upsample(Linear(self.features, name="proj")(released_norm(x, "norm")), self.factor)


class TrapDecoder(Decoder):
    decoder_widths: tuple[int, ...] = (64, 96, 192, 384, 768)  # At strides 2 to 32.
    blocks_per_span: int | None = None
    spans: Spans | None = None  # Wins over `blocks_per_span`.
    trap_attention: bool = True
    attention_traps: str = "rounded"  # One of `traps.KINDS`,
    interpolation_traps: str = "rounded"  # as is this.

    @nn.compact
    def __call__(self, blocks: Sequence[Features], strides: Sequence[int], drop_path_seeds: DropPathSeeds) -> Features:
        widths, spans = self.decoder_widths, self.spans or paper_spans(strides, self.blocks_per_span)
        if len(widths) != 5 or min(widths) < 2:
            raise InputError(f"The Trap decoder needs 5 decoder_widths of at least 2, not {widths}.")
        if len(spans) != 5 or any(len(set(strides[start:end])) != 1 for start, end in spans):
            raise InputError(f"The Trap decoder needs 5 spans, each of blocks with one stride, not {spans}.")
        select = self.block(BlockSelection)
        skips = [
            select(width, start, strides[start], 2 << level, name=f"select{level}")(blocks[start:end])
            for level, (width, (start, end)) in enumerate(zip(widths, spans, strict=True))
        ]

        block, last = self.block(TrapBlock), widths[0] // 2
        kind = self.attention_traps if self.trap_attention else None
        outputs = (last, *widths)  # Each stage narrows to the width of the next finer one.
        x, fused = block(outputs[4], 0.0, name="block1")(skips[4], drop_path_seeds), []
        for stage, level in enumerate((3, 2, 1, 0), start=1):
            fused.append(Fusion(last, 2 << level, name=f"fusion{stage}")(x))
            x = skips[level] + Expand(self.interpolation_traps, name=f"upsample{stage}")(x)
            x = block(outputs[level], 0.01 * stage, traps=kind, name=f"block{stage + 1}")(x, drop_path_seeds)
        return block(last, 0.05, mlp_ratio=4, traps=kind, name="block6")(sum(fused, x), drop_path_seeds)
