import jax
import numpy as np
import pytest

from depthjax.config.build import build_model
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.errors import InputError
from depthjax.training.layer_plan import migrate_layer_plan, plan_layers
from tests import toy
from tests.toy_model import ToyEncoder


def resolve_quickstart(encoder, **optimizer):
    settings = {f"optimizer.{key}": str(value) for key, value in optimizer.items()}
    return resolve(override(load_config("quickstart"), settings | {"model.encoder": encoder, "model.pretrained": "x"}))


def list_frozen_layers(plan):
    return {name.removeprefix("encoder/") for name in plan.frozen}


@pytest.mark.parametrize(
    ("encoder", "block_count"),
    [
        ("dinov2_nano", 4),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                *(("efficientnet_nano", 9), ("swin_nano", 5), ("dwin_nano", 8)),
                *(("xcit_nano", 3), ("convnext_nano", 5), ("maxvit_nano", 5)),
            )
        ),
    ],
)
def test_layer_decay_takes_one_step_for_each_block(encoder, block_count):
    config = resolve_quickstart(encoder, layer_decay=0.5)
    rates = plan_layers(config, build_model(config)).encoder_rates
    assert set(rates.values()) - {1} == {0.5**depth for depth in range(1, block_count + 2)}


def test_frozen_share_leaves_dinov2s_final_norm_trainable_except_in_a_migrated_run():
    config = resolve_quickstart("dinov2_nano", frozen_share=0.5)
    expected = {"patch_embed", "cls_token", "position_embeddings", "block0", "block1"}
    assert list_frozen_layers(plan_layers(config, build_model(config))) == expected
    assert list_frozen_layers(migrate_layer_plan(config, build_model(config))) == expected | {"norm"}


def test_frozen_share_needs_declared_groups(monkeypatch):
    config = resolve(override(toy.get_config(), {"model.pretrained": "x", "optimizer.frozen_share": "0.5"}))
    monkeypatch.setattr(ToyEncoder, "layer_groups", ToyEncoder.layer_groups._replace(stem=("stem",)))
    with pytest.raises(InputError, match="differ in patches, stem"):
        plan_layers(config, build_model(config))
    monkeypatch.setattr(ToyEncoder, "layer_groups", None)
    with pytest.raises(InputError, match="ToyEncoder, which declares none"):
        plan_layers(config, build_model(config))


def test_frozen_layers_keep_their_weights_and_statistics(run, trained, rooms):
    settings = [f"model.start_from={trained}", "optimizer.frozen_share=0.5", f"data.root={rooms}", "num_steps=3"]
    run(toy.CONFIG, *(f"--config.{setting}" for setting in settings), "--workdir=run")
    before, after = toy.weights(trained), toy.weights("run")
    layers = before["params"]["encoder"]
    assert {name for name in layers if toy.same(layers[name], after["params"]["encoder"][name])} == {"patches", "norm"}
    assert toy.same(before["batch_stats"], after["batch_stats"])


@pytest.mark.slow
@pytest.mark.parametrize("remat", [False, True])
def test_only_trainable_blocks_update_their_batch_norm(remat):
    config = resolve_quickstart("xcit_nano", frozen_share=2 / 3)
    model = build_model(config, remat=remat)
    model = model.clone(frozen=plan_layers(config, model).frozen)
    variables, images = toy.random_variables(model), np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
    options = {"train": True, "rngs": {"dropout": jax.random.key(0)}, "mutable": "batch_stats"}
    updated = jax.jit(lambda variables: model.apply(variables, images, **options)[1])(variables)
    before, after = (tree["batch_stats"]["encoder"] for tree in (variables, updated))
    assert {name for name in before if not toy.same(before[name], after[name])} == {"block2"}
