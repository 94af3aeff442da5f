"""Window attention, written once for every network that has it."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from depthjax.models import ops, records
from depthjax.models.layers import SMALL_NORMAL, Activation, Gamma, LayerNorm, LayerScale, Linear, Mlp, add_branch
from depthjax.models.windows import Layout, global_boxes
from depthjax.shapes import DropPathSeeds, Features, Size, Windows, ceil_div

HEAD_WIDTH = 32


class WindowAttention(nn.Module):
    """Self-attention inside windows or, given a context, cross-attention.

    Cross-attention takes its queries unprojected from `x`, and projects keys and values from the
    context (DwinFormer's Eq. 1 and 4). A context of one window is shared by every query window.
    """

    layout: Layout
    attend_to_padding: bool = False  # Swin attends to its padding, and DwinFormer masks it.
    global_poolings: int | None = None  # Set if the context is a global window: how often its map was halved.
    project_query: bool = False

    @nn.compact
    def __call__(self, x: Features, context: Features | None = None, gamma: Gamma = None) -> Features:
        layout, window, channels = self.layout, self.layout.window, x.shape[-1]
        heads = channels // HEAD_WIDTH
        source = x if context is None else context
        size, source_size = (x.shape[1], x.shape[2]), (source.shape[1], source.shape[2])

        def project(parts: int) -> list[Windows]:
            y = Linear(parts * channels, name="qkv")(source, pad=layout.pad if self.attend_to_padding else None)
            return jnp.split(layout.partition(y, parts * heads), parts, axis=1)

        if context is None:
            query, key, value = project(3)
        else:
            key, value = project(2)
            query = layout.partition(Linear(channels, name="query")(x) if self.project_query else x, heads)

        table = self.param("position_bias", SMALL_NORMAL, ((2 * window - 1) ** 2, heads), jnp.float32)
        bias, mask = ops.relative_position_bias(table, window)[:, None], jnp.zeros(())
        if layout.shift:
            mask += layout.shift_mask(source_size)
        if not self.attend_to_padding and any(side % window for side in source_size):
            mask += layout.padding_mask(source_size)

        if not self.attend_to_padding and (last_row := layout.sparse_last_row(size)):
            attended = ops.attend_above_padding(query, key, value, bias, mask, last_row)
        else:
            attended = ops.attend(query, key, value, bias, mask)
        proj, merged = Linear(channels, name="proj"), layout.merge(attended, size)
        records.keep(
            self, lambda: self._record(ops.attention_weights(query, key, bias, mask), value, proj(merged), size)
        )
        return proj(merged, gamma)

    @nn.nowrap
    def _record(self, weights: Array, values: Windows, output: Features, size: Size) -> records.Attention:
        queries = keys = self.layout.boxes(size)
        if self.global_poolings is not None:
            keys, kind = global_boxes(size, self.layout.window, self.global_poolings), "global"
        elif self.layout.grid:
            kind = "grid"
        else:
            kind = "shifted" if self.layout.shift else "local"
        return records.Attention(weights, values, output, queries[None], keys[None], kind)


class WindowBlock(nn.Module):
    """A pre-norm transformer block around `WindowAttention`."""

    window: int
    mlp_ratio: int
    drop_path: float = 0.0
    layer_scale: float | None = None
    shift: int = 0
    attend_to_padding: bool = False
    global_poolings: int | None = None
    normalize_context: bool = False
    grid: bool = False
    project_query: bool = False
    queries_from_context: bool = False  # As in GCViT: a global window gives the queries, and `x` the keys and values.
    activation: Activation | None = None

    @nn.compact
    def __call__(self, x: Features, context: Features | None, drop_path_seeds: DropPathSeeds) -> Features:
        norm1, layout, width = LayerNorm(name="norm1"), Layout(self.window, self.shift, self.grid), x.shape[-1]
        if context is not None and self.normalize_context:
            context = norm1(context)
        y = norm1(x)
        if context is not None and self.queries_from_context:
            rows, columns = x.shape[1:3]
            repeats = (1, ceil_div(rows, self.window), ceil_div(columns, self.window), 1)
            y, context = jnp.tile(context, repeats)[:, :rows, :columns], y
        attention = WindowAttention(
            layout, self.attend_to_padding, self.global_poolings, self.project_query, name="attn"
        )
        y = attention(y, context, LayerScale(self.layer_scale, name="ls1")(width))
        x = add_branch(x, y, self.drop_path, drop_path_seeds)
        mlp = Mlp(self.mlp_ratio * width, width, self.activation, name="mlp")
        y = mlp(LayerNorm(name="norm2")(x), LayerScale(self.layer_scale, name="ls2")(width))
        return add_branch(x, y, self.drop_path, drop_path_seeds)
