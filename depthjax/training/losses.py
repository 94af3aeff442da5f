"""The scale-invariant log loss of Eigen et al. (2014), as both papers use it, and terms to add to it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import optax
from jax import Array

from depthjax.errors import PLUGIN_HINT, InputError, look_up
from depthjax.labels import counted
from depthjax.models.uncertainty import BEYOND_RANGE, LOG_SPREAD
from depthjax.shapes import Depths, Example, Outputs

type Term = Callable[[Array, Array, Array], Array]
"""From one image's prediction, truth and `valid`, each [height, width], to a number. Invalid truth is 1."""
type ExampleTerm = Callable[[Outputs, Example, Array], Array]
"""The same from everything that there is about one image, without a batch axis."""
SILOG, UNCERTAINTY = "silog", "uncertainty"
LOSS_FACTOR = 10.0
SMALLEST_DEPTH = 1e-12  # A sigmoid can underflow to 0.
LEAST_ERROR = 1e-3  # Without it, a spread could shrink for ever, and the loss with it.


def _is_labelled(truth: Depths) -> Array:
    return counted(truth, math.inf)


def within_range(batch: Example, max_depth: float) -> Example:
    """Labels that do not count become holes, and a map says which of them were too far."""
    maps = (batch.maps or {}) | {BEYOND_RANGE: batch.depth >= max_depth}
    return batch._replace(depth=jnp.where(counted(batch.depth, max_depth), batch.depth, 0), maps=maps)


def _group_sums(values: Array, group_size: int) -> Array:
    per_image = values.sum((1, 2))
    return jnp.pad(per_image, (0, -len(per_image) % group_size)).reshape(-1, group_size).sum(1)


def labelled_groups(truth: Depths, group_size: int) -> Array:
    return jnp.count_nonzero(_group_sums(_is_labelled(truth), group_size))


def scale_invariant_loss(
    prediction: Depths, truth: Depths, group_size: int = 1, scale_invariance: float = 0.85
) -> tuple[Array, Array]:
    """Returns the sum of the groups' losses, and how many groups had labels. The loss is their ratio.

    A group is `group_size` consecutive images with their pixels pooled, which is what the papers'
    per-GPU losses did. Fixing it makes the gradient independent of how a batch is split.
    """
    valid = _is_labelled(truth)
    ratio = jnp.maximum(prediction, SMALLEST_DEPTH) / jnp.where(valid, truth, 1)
    error = jnp.where(valid, jnp.log(ratio), 0)
    pixels = jnp.maximum(_group_sums(valid, group_size), 1)
    mean, mean_square = (_group_sums(values, group_size) / pixels for values in (error, jnp.square(error)))
    variance = mean_square - scale_invariance * jnp.square(mean)
    zero = variance <= 0  # The root's slope is infinite there. A NaN must still come through.
    losses = jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, variance)))
    return LOSS_FACTOR * losses.sum(), labelled_groups(truth, group_size)


def gradient_matching(prediction: Array, truth: Array, valid: Array) -> Array:
    """How much the log error differs between neighbours, at four spacings (Li and Snavely, CVPR 2018)."""
    error, total = jnp.log(prediction / truth), jnp.zeros(())
    for spacing in (1, 2, 4, 8):
        for values, known in ((error, valid), (error.T, valid.T)):
            values, known = values[::spacing, ::spacing], known[::spacing, ::spacing]
            pairs = known[1:] & known[:-1]
            total += jnp.abs(values[1:] - values[:-1]).sum(where=pairs) / jnp.maximum(pairs.sum(), 1)
    return total


def uncertainty_likelihood(outputs: Outputs, example: Example, valid: Array) -> Array:
    """Of the log errors, under Laplace distributions of the predicted spread, and of which labels were too far."""
    if LOG_SPREAD not in (maps := outputs.maps or {}) or example.maps is None:
        raise InputError(f"The loss term {UNCERTAINTY} needs model.uncertainty=true.")
    error, too_far = jax.lax.stop_gradient(jnp.abs(jnp.log(outputs.depth / example.depth))), example.maps[BEYOND_RANGE]
    log_spread = maps[LOG_SPREAD]
    laplace = jnp.maximum(error, LEAST_ERROR) * jnp.exp(-log_spread) + log_spread - math.log(LEAST_ERROR)
    either = optax.sigmoid_binary_cross_entropy(maps[BEYOND_RANGE], too_far)
    return laplace.mean(where=valid) + either.mean(where=valid | too_far)


def on_depths(term: Term) -> ExampleTerm:
    return lambda outputs, example, valid: term(outputs.depth, example.depth, valid)


# silog pools the pixels of a group, so it is no function of one image.
TERMS: dict[str, ExampleTerm | None] = {
    SILOG: None,
    "gradient": on_depths(gradient_matching),
    UNCERTAINTY: uncertainty_likelihood,
}


def parse_terms(text: str) -> dict[str, float]:
    """From "silog,gradient=0.5" to weights by name."""
    weights = {}
    for name, _, weight in (part.partition("=") for part in text.replace(" ", "").split(",")):
        look_up(TERMS, name, "loss term", PLUGIN_HINT)
        try:
            value = float(weight or 1)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf or name in weights:
            raise InputError(
                f'loss.terms must name each term once, with a weight, as in "silog,gradient=0.5": {text!r}.'
            )
        weights[name] = value
    return weights


def _summed_over_groups(name: str, term: ExampleTerm, outputs: Outputs, batch: Example, group_size: int) -> Array:
    """In a group, a term is the mean over the images that have labels."""
    valid = _is_labelled(batch.depth)
    labelled = valid.any((1, 2), keepdims=True)
    outputs = outputs._replace(depth=jnp.maximum(outputs.depth, SMALLEST_DEPTH))
    batch = batch._replace(depth=jnp.where(valid, batch.depth, 1))
    # An image without labels is shown as all valid, so that no term divides by zero, and then dropped.
    values = jax.vmap(term)(outputs, batch, valid | ~labelled)
    if values.ndim != 1:
        raise InputError(f"The loss term {name} must return one number, not {list(values.shape[1:])}.")
    totals = _group_sums(jnp.where(labelled, values[:, None, None], 0), group_size)
    return (totals / jnp.maximum(_group_sums(labelled, group_size), 1)).sum()


@dataclass(frozen=True)
class Objective:
    """The loss: a weighted sum of terms, each averaged over the groups of images that have labels."""

    weights: Mapping[str, float] = field(default_factory=lambda: {SILOG: 1.0})
    group_size: int = 1
    scale_invariance: float = 0.85

    def __call__(self, outputs: Outputs, batch: Example, groups: Array | None = None) -> tuple[Array, dict[str, Array]]:
        """Returns the loss and its unweighted terms. For part of a batch, `groups` counts the whole batch's."""
        groups = labelled_groups(batch.depth, self.group_size) if groups is None else groups
        terms = {}
        for name in self.weights:
            if term := TERMS[name]:
                total = _summed_over_groups(name, term, outputs, batch, self.group_size)
            else:
                total, _ = scale_invariant_loss(outputs.depth, batch.depth, self.group_size, self.scale_invariance)
            terms[name] = total / jnp.maximum(groups, 1)
        return sum((self.weights[name] * terms[name] for name in terms), jnp.zeros(())), terms
