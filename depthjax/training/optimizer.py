"""AdamW, and its learning rate."""

from collections.abc import Collection, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import DictKey

from depthjax.shapes import Tree


def make_schedule(
    num_steps: int, peak: float, initial: float, warmup: int, decay: str, decay_fraction: float = 0.0
) -> optax.Schedule:
    """The rate after a number of finished steps: a linear warm-up, then a decay to zero, which a plateau puts off."""
    start = max(warmup, num_steps - round(decay_fraction * num_steps)) if decay == "plateau" else warmup
    rest = max(num_steps - start, 1)
    fall = optax.cosine_decay_schedule(peak, rest) if decay == "cosine" else optax.linear_schedule(peak, 0.0, rest)
    rise = optax.linear_schedule(initial, peak, max(warmup, 1))
    return optax.join_schedules([rise, optax.constant_schedule(peak), fall], [warmup, start])


def moving_average(average: Tree, variables: Tree, decay: float, step: Array) -> Tree:
    """It starts short, so that it soon forgets the first weights."""
    return optax.incremental_update(variables, average, 1 - jnp.minimum(decay, (1 + step) / (10 + step)))


def trainable(params: Tree, frozen: Collection[str]) -> Tree:
    """A mask. `frozen` names parts, as in "decoder", and their layers, as in "encoder/block0"."""
    return jax.tree.map_with_path(
        lambda path, _: path[0].key not in frozen and f"{path[0].key}/{path[1].key}" not in frozen, params
    )


def decay_mask(params: Tree) -> Tree:
    def decays(path: tuple[DictKey, ...], _: object) -> bool:
        return "norm" not in str(path[-2].key).lower() and path[-1].key not in (
            "position_bias",
            "position_embeddings",
            "cls_token",
        )

    return jax.tree.map_with_path(decays, params)


def _encoder_mask(params: Tree) -> Tree:
    return {part: jax.tree.map(lambda _, part=part: part == "encoder", tree) for part, tree in params.items()}


def _scale_layers(rates: Mapping[str, float]) -> optax.GradientTransformation:
    def scaled(updates: Tree, _: Tree) -> Tree:
        return updates | {"encoder": {name: optax.tree.scale(rates[name], x) for name, x in updates["encoder"].items()}}

    return optax.stateless(scaled)


def _clip(norm: float) -> optax.GradientTransformation:
    """The uncertainty head apart from the rest, so that it has no effect on the depth."""

    def clipped(updates: Tree, _: Tree) -> Tree:
        clip = partial(optax.clip_by_global_norm(norm).update, state=optax.EmptyState())
        own = {name: clip(part)[0] for name, part in updates.items() if name == "uncertainty"}
        return clip({name: part for name, part in updates.items() if name not in own})[0] | own

    return optax.stateless(clipped)


def make_optimizer(
    weight_decay: float,
    encoder_multiplier: float = 1.0,
    clip_norm: float | None = None,
    encoder_rates: Mapping[str, float] | None = None,
    frozen: Collection[str] = (),
) -> optax.GradientTransformation:
    """Gives updates for a learning rate of 1, so that the rate depends on nothing but the step.

    What is `frozen` has no state, and its gradient must be zero.
    """
    adamw = optax.adamw(1.0, weight_decay=weight_decay, mask=decay_mask)
    return optax.chain(
        _clip(clip_norm) if clip_norm else optax.identity(),
        optax.masked(adamw, partial(trainable, frozen=frozen)) if frozen else adamw,
        optax.masked(optax.scale(encoder_multiplier), _encoder_mask),
        *([_scale_layers(encoder_rates)] if encoder_rates else []),
    )
