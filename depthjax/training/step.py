"""The training state and the pure function that advances it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from einops import rearrange
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from depthjax import sharding
from depthjax.labels import counted
from depthjax.models import ops
from depthjax.models.depth_model import DepthModel, initial_variables, variable_shapes
from depthjax.runtime.allocator import release_freed_memory
from depthjax.shapes import Example, Size, Tree
from depthjax.training.losses import Objective, labelled_groups, within_range
from depthjax.training.optimizer import moving_average, trainable


class State(NamedTuple):
    variables: Tree  # "params" and, with BatchNorm, "batch_stats".
    optimizer: Any
    average: Tree | None = None  # A moving average of the variables, if one is kept.

    @property
    def trees(self) -> dict[str, Any]:
        """What a checkpoint holds."""
        return {name: tree for name, tree in self._asdict().items() if tree is not None}


class Gradients(NamedTuple):
    loss: Array
    terms: dict[str, Array]
    of_params: Tree


class Report(NamedTuple):
    loss: Array
    terms: dict[str, Array]  # Of the loss, before their weights.
    gradient_norm: Array
    learning_rate: Array
    empty_images: Array  # Those without a valid label.
    applied: Array  # False if something was not finite, and the state was left as it was.


@dataclass(eq=False)
class Trainer:
    """A model, an optimiser and their jitted `step`, over a mesh."""

    model: DepthModel
    mesh: Mesh
    optimizer: optax.GradientTransformation
    schedule: optax.Schedule
    objective: Objective = field(default_factory=Objective)
    accumulation: int = 1
    fsdp: bool = False
    ema: float = 0.0

    def __post_init__(self) -> None:
        mesh, variables = self.mesh, variable_shapes(self.model)
        self.platform = mesh.devices.flat[0].platform
        shapes = State(
            variables, jax.eval_shape(self.optimizer.init, variables["params"]), variables if self.ema else None
        )
        self.shardings: State = jax.tree.map(
            lambda x: sharding.fully_sharded(mesh, x.shape) if self.fsdp else sharding.replicated(mesh), shapes
        )
        self.shapes: State = sharding.placed(shapes, self.shardings)
        self.step = jax.jit(
            self._step,
            donate_argnums=0,
            out_shardings=(self.shardings, sharding.replicated(mesh)),
            compiler_options=ops.compiler_options(self.platform),
        )

    def batch_shapes(self, batch_size: int, size: Size) -> Example:
        """Those of a batch of images and labels, for tracing the step without data."""
        return self.shapes_like(Example(np.zeros((*size, 3), np.uint8), np.zeros(size, np.float32)), batch_size)

    def shapes_like(self, example: Example, batch_size: int) -> Example:
        rows = sharding.by_rows(self.mesh)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((batch_size, *x.shape), x.dtype, sharding=rows), example)

    def compile(self, batch: Example) -> Any:
        """Compiles `step` ahead of its first call, for a batch of these shapes."""
        compiled = self.step.lower(self.shapes, batch, 0, 0).compile()
        release_freed_memory()  # Returns the compiler's fragmented heap to the system.
        return compiled

    def start(self, batch: Example, seed: int, given: Tree | None = None) -> State:
        """`initial_state`, made while `step` compiles."""
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(self.compile, batch)
            state = self.initial_state(seed, given)
            compiling.result()
        return state

    def initial_state(self, seed: int, given: Tree | None = None) -> State:
        """`given` holds host arrays for whole parts, as {"params": {"encoder": ...}}; the rest is random."""
        given = given or {}

        def lacking(variables: Tree) -> Tree:
            return {
                collection: {name: part for name, part in parts.items() if name not in given.get(collection, {})}
                for collection, parts in variables.items()
            }

        @partial(jax.jit, out_shardings=(lacking(self.shardings.variables), self.shardings.optimizer))
        def initialise(seed: Array) -> tuple[Tree, Any]:
            variables = initial_variables(self.model, seed)
            return lacking(variables), self.optimizer.init(variables["params"])

        variables, optimizer = initialise(seed)
        for collection, parts in given.items():
            for name, part in parts.items():
                variables[collection][name] = sharding.from_host(part, self.shapes.variables[collection][name])
        return State(variables, optimizer, jax.tree.map(jnp.copy, variables) if self.ema else None)

    def _loss(
        self, params: Tree, statistics: Tree, batch: Example, example_ids: Array, key: Array, groups: Array
    ) -> tuple[Array, tuple[dict[str, Array], Tree]]:
        """These rows' share of the loss and of its terms, and the updated statistics."""
        # Gathering FSDP's weights here stops the compiler from gathering activations instead.
        params = jax.lax.with_sharding_constraint(params, sharding.replicated(self.mesh))
        params = jax.tree.map(
            lambda x, trains: x if trains else jax.lax.stop_gradient(x), params, trainable(params, self.model.frozen)
        )
        outputs, updated = self.model.apply(
            {"params": params, **statistics},
            batch.image / 255,
            train=True,
            example_ids=example_ids,
            method="outputs",
            rngs={"dropout": key},
            mutable=list(statistics),
        )
        loss, terms = self.objective(outputs, batch, groups)
        return loss, (terms, dict(updated))

    def _micro_batches(self, x: Array) -> Array:
        """Deals out whole loss groups in turn, which leaves most rows on the device that they are on."""
        x = rearrange(x, "(n m g) ... -> m (n g) ...", m=self.accumulation, g=self.objective.group_size)
        return jax.lax.with_sharding_constraint(x, NamedSharding(self.mesh, PartitionSpec(None, sharding.AXIS)))

    def gradients(self, variables: Tree, batch: Example, step: Array, seed: Array) -> tuple[Gradients, Tree]:
        """Also returns the updated variables other than parameters."""
        key = jax.random.fold_in(jax.random.key(seed), step)
        statistics = {collection: tree for collection, tree in variables.items() if collection != "params"}
        batch = within_range(batch, self.model.max_depth)
        # Dividing the loss by this count, and not the gradients afterwards, saves a pass over them.
        groups = labelled_groups(batch.depth, self.objective.group_size)

        def of_rows(statistics: Tree, rows: tuple[Example, Array]) -> tuple[Gradients, Tree]:
            with ops.tracing_for(self.platform):
                (loss, (terms, statistics)), gradients = jax.value_and_grad(self._loss, has_aux=True)(
                    variables["params"], statistics, *rows, key, groups
                )
            gradients = jax.lax.with_sharding_constraint(gradients, self.shardings.variables["params"])
            return Gradients(loss, terms, gradients), statistics

        def add_rows(carry: tuple[Gradients, Tree], rows: tuple[Example, Array]) -> tuple[tuple[Gradients, Tree], None]:
            total, statistics = carry
            share, statistics = of_rows(statistics, rows)
            return (optax.tree.add(total, share), statistics), None

        rows = (batch, jnp.arange(len(batch.image)))
        if self.accumulation == 1:
            return of_rows(statistics, rows)
        terms: Any = dict.fromkeys(self.objective.weights, 0.0)
        zeros = Gradients(jnp.zeros(()), terms, optax.tree.zeros_like(variables["params"]))
        return jax.lax.scan(add_rows, (zeros, statistics), jax.tree.map(self._micro_batches, rows))[0]

    def _step(self, state: State, batch: Example, step: Array, seed: Array) -> tuple[State, Report]:
        """`step` counts the finished steps. The seed is an argument so that all seeds share one compiled program."""
        (loss, terms, gradients), statistics = self.gradients(state.variables, batch, step, seed)
        params, rate = state.variables["params"], jnp.asarray(self.schedule(step))
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, params)
        params = optax.apply_updates(params, optax.tree.scale(rate, updates))

        gradient_norm = optax.tree.norm(gradients)
        finite = jnp.isfinite(loss + gradient_norm + optax.tree.norm(statistics))
        variables = {"params": params, **statistics}
        average = state.average and moving_average(state.average, variables, self.ema, step)
        state = optax.tree.where(finite, State(variables, optimizer, average), state)
        empty_images = jnp.sum(~counted(batch.depth, self.model.max_depth).any((1, 2)))
        return state, Report(loss, terms, gradient_norm, rate, empty_images, finite)
