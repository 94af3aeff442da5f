"""The trainer that a config describes."""

import optax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from depthjax.config.build import build_model
from depthjax.config.conditions import count_warmup_steps
from depthjax.models.encoders.xcit import Xcit
from depthjax.training.layer_plan import LayerPlan, plan_layers
from depthjax.training.losses import UNCERTAINTY, Objective, parse_terms
from depthjax.training.optimizer import make_optimizer, make_schedule
from depthjax.training.step import Trainer

STATISTICS_TURNOVERS = 10  # How many times, at least, BatchNorm's averages are renewed in a run.


def schedule_of(config: ConfigDict) -> optax.Schedule:
    options = config.optimizer
    rates = options.learning_rate, options.initial_learning_rate
    return make_schedule(config.num_steps, *rates, count_warmup_steps(config), options.decay, options.decay_fraction)


def objective_of(config: ConfigDict) -> Objective:
    added = {UNCERTAINTY: 1.0} if config.model.uncertainty else {}
    return Objective(added | parse_terms(config.loss.terms), config.loss.group_size, config.loss.scale_invariance)


def build_trainer(config: ConfigDict, mesh: Mesh, layer_plan: LayerPlan | None = None) -> Trainer:
    """`config` must be resolved. A resumed run passes the `layer_plan` that it recorded."""
    options, model = config.optimizer, build_model(config, config.dtype, config.remat)
    frozen, rates = layer_plan or plan_layers(config, model)
    model = model.clone(frozen=(*frozen, "encoder") if options.encoder_multiplier == 0 else tuple(frozen))
    if isinstance(model.encoder, Xcit) and config.model.batch_norm_momentum is None:
        # With the paper's momentum, a short run would be scored with statistics that it has left behind.
        momentum = min(max(model.encoder.batch_norm_momentum, STATISTICS_TURNOVERS / config.num_steps), 1.0)
        model = model.clone(encoder=model.encoder.clone(batch_norm_momentum=momentum))
    return Trainer(
        model,
        mesh,
        make_optimizer(options.weight_decay, options.encoder_multiplier, options.clip_norm, rates, frozen),
        schedule_of(config),
        objective_of(config),
        ema=options.ema,
        accumulation=config.accumulation,
        fsdp=config.fsdp,
    )
