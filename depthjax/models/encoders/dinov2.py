"""DINOv2 (Oquab et al., 2023): a plain vision transformer, and the encoder of Depth Anything."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from depthjax.models import layers, ops, records, windows
from depthjax.models.layers import SMALL_NORMAL, Gamma, LayerScale, Linear, Mlp, PatchConv, add_branch
from depthjax.models.parts import Encoder, LayerGroups
from depthjax.shapes import DropPathSeeds, Features, Size

PATCH = 14
STRIDE = 16  # The image is shrunk by 14 / 16, so that tokens fall on the decoders' grid.
HEAD_WIDTH = 64
POSITIONS = 37  # Patches each way in pretraining.
LayerNorm = partial(layers.LayerNorm, 1e-6)


def _as_map(tokens: Array, size: Size) -> Features:
    return tokens[:, 1:].reshape(tokens.shape[0], *size, tokens.shape[-1])


class SelfAttention(nn.Module):
    """Between all tokens: the class token, then the patches of a map of the given size."""

    size: Size

    @nn.compact
    def __call__(self, x: Array, gamma: Gamma) -> Array:
        width = x.shape[-1]
        query, key, value = (
            rearrange(Linear(width, name=name)(x), "b t (n d) -> b n 1 t d", d=HEAD_WIDTH)
            for name in ("query", "key", "value")
        )
        attended = rearrange(ops.attend_globally(query, key, value), "b n 1 t d -> b t (n d)")
        proj = Linear(width, name="proj")

        def record() -> records.Record:
            # The class token is no pixel's query. As a key it stands for the whole image.
            patches = windows.Layout(1).boxes(self.size)[:, 0]
            queries, keys = (
                jnp.concatenate([jnp.array([[*corner, *self.size]]), patches])[None, None]
                for corner in (self.size, (0, 0))
            )
            weights = ops.attention_weights(query, key)
            return records.Attention(
                weights, value, _as_map(proj(attended), self.size), queries, keys, "global", has_class_token=True
            )

        records.keep(self, record)
        return proj(attended, gamma)


class VitBlock(nn.Module):
    size: Size
    drop_path: float

    @nn.compact
    def __call__(self, x: Array, drop_path_seeds: DropPathSeeds) -> Array:
        width = x.shape[-1]
        y = SelfAttention(self.size, name="attn")(LayerNorm(name="norm1")(x), LayerScale(1.0, name="ls1")(width))
        x = add_branch(x, y, self.drop_path, drop_path_seeds)
        y = Mlp(4 * width, width, name="mlp")(LayerNorm(name="norm2")(x), LayerScale(1.0, name="ls2")(width))
        return add_branch(x, y, self.drop_path, drop_path_seeds)


class Dinov2(Encoder):
    """Every block's output passes through the final norm, as in Depth Anything."""

    width: int
    depth: int
    drop_path: float = 0.0

    @property
    def strides(self) -> tuple[int, ...]:
        return (STRIDE,) * self.depth

    @property
    def layer_groups(self) -> LayerGroups:
        blocks = tuple((f"block{index}",) for index in range(self.depth))
        return LayerGroups(("patch_embed", "cls_token", "position_embeddings"), blocks, ("norm",))

    @nn.compact
    def __call__(self, images: Features, drop_path_seeds: DropPathSeeds) -> list[Features]:
        batch, size = images.shape[0], (images.shape[1] // STRIDE, images.shape[2] // STRIDE)
        x = PatchConv(self.width, PATCH, name="patch_embed")(ops.resize(images, (PATCH * size[0], PATCH * size[1])))
        token = self.param("cls_token", SMALL_NORMAL, (1, 1, self.width), jnp.float32)
        table = self.param("position_embeddings", SMALL_NORMAL, (1, 1 + POSITIONS**2, self.width), jnp.float32)
        x += ops.resize(_as_map(table, (POSITIONS, POSITIONS)), size, cubic=True).astype(x.dtype)
        token = jnp.broadcast_to(token + table[:, :1], (batch, 1, self.width)).astype(x.dtype)
        x = jnp.concatenate([token, rearrange(x, "b h w c -> b (h w) c")], axis=1)

        norm, outputs = LayerNorm(name="norm"), []
        for index, rate in enumerate(np.linspace(0, self.drop_path, self.depth).tolist()):
            x = self.block(VitBlock)(size, rate, name=f"block{index}")(x, drop_path_seeds)
            outputs.append(norm(_as_map(x, size)))
        return outputs
