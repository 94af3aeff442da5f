"""A depth model is an encoder, a decoder and a head."""

from dataclasses import field
from functools import cache, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from depthjax.errors import InputError
from depthjax.models import ops
from depthjax.models.hashing import initialisation_key
from depthjax.models.heads import DepthHead
from depthjax.models.parts import Decoder, Encoder, Head
from depthjax.models.uncertainty import UncertaintyHead, as_channels
from depthjax.shapes import Depths, Images, Outputs, Size, Tree

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
COARSEST_STRIDE = 32


def padded_size(size: Size, multiple: int = COARSEST_STRIDE) -> Size:
    """The size that the encoder sees."""
    return size[0] + -size[0] % multiple, size[1] + -size[1] % multiple


def padding_for(size: Size, multiple: int) -> tuple[tuple[int, int], ...]:
    """What [batch, height, width, 3] images of this size are padded by, repeating their edge."""
    height, width = padded_size(size, multiple)
    return (0, 0), (0, height - size[0]), (0, width - size[1]), (0, 0)


def _padded(images: Images, multiple: int) -> Images:
    for axis, (_, after) in enumerate(padding_for((images.shape[1], images.shape[2]), multiple)):
        if after:  # `jnp.pad`'s edge mode makes empty arrays, which ONNX cannot reshape.
            edge = jax.lax.slice_in_dim(images, -1, None, axis=axis)
            images = jnp.concatenate([images, edge.repeat(after, axis)], axis)
    return images


def _enlarged(values: Array, size: Size) -> Array:
    """Brings a [batch, height, width, ...] map to the size of the padded image."""
    channels = values.reshape(*values.shape[:3], -1)
    factor, remainder = divmod(size[0], values.shape[1])
    channels = ops.resize(channels, size) if remainder else ops.upsample(channels, factor)
    return channels.reshape(*channels.shape[:3], *values.shape[3:])


class DepthModel(nn.Module):
    encoder: Encoder
    decoder: Decoder
    head: Head = field(default_factory=lambda: DepthHead(parent=None))
    dtype: DTypeLike = jnp.float32
    # Components, as in "decoder", and their layers, as in "encoder/block0", that run as in evaluation during training.
    frozen: tuple[str, ...] = ()
    pad_to: int = COARSEST_STRIDE  # The sides that the encoder sees are multiples of this.
    uncertainty: UncertaintyHead | None = None

    @property
    def max_depth(self) -> float:
        return self.head.max_depth

    def __call__(self, images: Images, train: bool = False, example_ids: Array | None = None) -> Depths:
        """Returns metres. Training needs a "dropout" key, and "batch_stats" to be mutable."""
        return self.outputs(images, train, example_ids).depth

    def outputs(self, images: Images, train: bool = False, example_ids: Array | None = None) -> Outputs:
        """Everything that the head gives, at the size of the images.

        Stochastic depth is drawn from the "dropout" key and `example_ids` (by default the row numbers), so an example
        is treated alike however its batch is split.
        """
        if images.ndim != 4 or images.shape[-1] != 3 or not jnp.issubdtype(images.dtype, jnp.floating):
            given = f"{images.dtype} {list(images.shape)}"
            raise InputError(f"Images must be float [batch, height, width, 3] in 0..1, not {given}.")
        batch, height, width, _ = images.shape
        drop_path_seeds = None
        if train:
            key = self.make_rng("dropout")
            ids = jnp.arange(batch) if example_ids is None else example_ids
            drop_path_seeds = jax.vmap(lambda i: jax.random.bits(jax.random.fold_in(key, i), dtype=jnp.uint32))(ids)

        x = (_padded(ops.widen(images), self.pad_to) - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_DEVIATION)
        seeds = {name: None if name in self.frozen else drop_path_seeds for name in ("encoder", "decoder")}
        with ops.products_in(self.dtype), nn.intercept_methods(self._freeze_batch_norm):
            blocks = self.encoder(x.astype(self.dtype), seeds["encoder"])
            features = self.decoder(blocks, self.encoder.strides, seeds["decoder"])
        with ops.products_in(jnp.float32):  # The head is never bfloat16, whose steps are half a metre beyond 64 m.
            outputs = self.head(ops.widen(features))
        size = x.shape[1], x.shape[2]
        if self.uncertainty:
            with ops.products_in(self.dtype):
                maps = self.uncertainty(features, outputs.depth, blocks[-1], size)
            outputs = outputs._replace(maps=(outputs.maps or {}) | maps)
        return jax.tree.map(lambda values: _enlarged(values, size)[:, :height, :width], outputs)

    @nn.nowrap
    def _freeze_batch_norm(self, method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        """A Flax interceptor: BatchNorm in a frozen layer uses its running statistics, and so keeps them."""
        layer = context.module
        if (
            isinstance(layer, nn.BatchNorm)
            and context.method_name == "__call__"
            and "/".join(layer.path[:2]) in self.frozen
        ):
            object.__setattr__(layer, "use_running_average", None)
            args, kwargs = args[:1], kwargs | {"use_running_average": True}
        return method(*args, **kwargs)

    def channels(self, images: Images) -> Array:
        """The depth. With an uncertainty head, `uncertainty.as_channels`."""
        depth, maps = self.outputs(images)
        return as_channels(depth, maps) if self.uncertainty and maps else depth


def initial_variables(model: DepthModel, seed: int | Array) -> Tree:
    """Random weights, which serve every image size. Call it under `jit` or `eval_shape`."""
    return dict(model.init(initialisation_key(seed), jnp.zeros((1, COARSEST_STRIDE, COARSEST_STRIDE, 3))))


@cache
def variable_shapes(model: DepthModel) -> Tree:
    return jax.eval_shape(partial(initial_variables, model), 0)


@cache
def compiled_prediction(platform: str) -> Any:
    def predict_step(model: DepthModel, variables: Tree, images: Array) -> Any:
        with ops.tracing_for(platform):
            return model.apply(variables, images / 255, method="channels")

    return jax.jit(predict_step, static_argnums=0, compiler_options=ops.compiler_options(platform))


def predict_step(model: DepthModel, variables: Tree, images: Array) -> Array:
    """`model.channels` of uint8 [batch, height, width, 3], which is a quarter of the bytes to send to a device."""
    return compiled_prediction(jax.default_backend())(model, variables, images)


def forward_flops(model: DepthModel, size: Size) -> float:
    """For one image, as XLA counts them."""
    image = jax.ShapeDtypeStruct((1, *size, 3), jnp.float32)
    with ops.portable(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        cost: Any = jax.jit(model.apply).lower(variable_shapes(model), image).cost_analysis()
    return cost["flops"]
