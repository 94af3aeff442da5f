from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import depthjax
from depthjax import analysis
from depthjax.analysis.statistics import statistics_of
from depthjax.errors import InputError
from depthjax.models.depth_model import variable_shapes
from depthjax.models.records import Attention
from depthjax.models.windows import Layout
from tests import toy
from tests.analysis.planted import LAYER, planted, with_red_token

SIZE = (45, 70)
IMAGE = np.random.default_rng(0).random((*SIZE, 3), np.float32)
MODELS = {
    "dwin": {"name": "dwin_nano"},
    "swin": {"name": "trap_nano"},
    "xcit": {"name": "trap_nano", "encoder": "xcit_nano"},
}


@cache
def captured(which):
    model = depthjax.create_model(**MODELS[which])
    variables = toy.random_variables(model)
    return model, variables, *jax.device_get(analysis.capture(model, variables, IMAGE, "*"))


def projection(model, variables, name):
    params = variables["params"]
    for key in analysis.find_layers(model)[name].path:
        params = params[key]
    return lambda x: x @ params["proj"]["kernel"] + params["proj"]["bias"]


@pytest.mark.parametrize("which", ["dwin", "swin"])
@pytest.mark.slow
def test_weights_are_shares_that_reproduce_the_output(which):
    model, variables, _, records = captured(which)
    spatial = {name: record for name, record in records.items() if record.kind in ("local", "shifted", "global")}
    assert len(spatial) == {"dwin": 16, "swin": 5}[which]
    on_padding = []
    for name, record in spatial.items():
        np.testing.assert_allclose(record.weights.sum(-1), 1, atol=1e-5)
        beyond = (record.key_boxes[..., :2] >= (64, 96)).any(-1)
        on_padding.append((record.weights * beyond[:, None]).max())
        if record.kind == "global":
            assert tuple(record.key_boxes[0, -1, 2:]) == (64, 96)

        height, width, channels = record.output.shape
        attended, mixed = np.zeros((height + 14, width + 14, channels)), record.weights @ record.values
        rows, columns = np.moveaxis(record.query_boxes[..., :2].astype(int) // (64 // height), -1, 0)
        attended[rows, columns] = np.concatenate(list(mixed), -1)
        output = projection(model, variables, name)(attended[:height, :width])
        np.testing.assert_allclose(output, record.output, atol=1e-4, err_msg=name)
    assert max(on_padding) == 0 if which == "dwin" else min(on_padding) > 0


@pytest.mark.slow
def test_channel_attention_reproduces_the_output():
    model, variables, _, records = captured("xcit")
    for name in analysis.find_layers(model, "channel"):
        record = records[name]
        np.testing.assert_allclose(record.weights.sum(-1), 1, atol=1e-5)
        attended = np.einsum("nqk,nkhw->hwnq", record.weights, record.values).reshape(record.output.shape)
        np.testing.assert_allclose(projection(model, variables, name)(attended), record.output, atol=1e-4)


def test_traps_are_those_of_the_paper():
    stages = [record for record in captured("xcit")[3].values() if record.kind == "trap"]
    assert [stage.before.shape[0] for stage in stages] == [4, 8, 16, 32, 32]
    for stage in stages:
        x = stage.before.astype(np.float64)
        expected = np.round([np.abs(np.sin(x)), np.abs(np.sin(2 * x)), np.abs(np.cos(x)), np.sin(x) ** 2])
        assert (stage.kept == expected).mean() > 0.9999
        np.testing.assert_allclose(stage.retention, expected.mean((0, 3)), atol=0.04)
        assert np.abs(stage.after - stage.before).mean() > 0.01


@pytest.mark.slow
def test_the_winner_of_block_selection_is_the_largest_block():
    model = depthjax.create_model("trap_nano", encoder="xcit_nano", blocks_per_span=2)
    variables = toy.random_variables(model)
    variables["params"]["encoder"]["block2"] = block = jax.tree.map(
        np.zeros_like, variables["params"]["encoder"]["block2"]
    )
    block["ls2"]["gamma"] += 1
    block["mlp"]["fc2"]["bias"] += np.where(np.arange(32) < 8, 1, -1)  # So block 2 is block 1 plus that.
    (selection,) = analysis.capture(model, variables, IMAGE, "decoder/select4").records.values()
    assert selection.blocks == (1, 2)
    assert (selection.winner == (np.arange(32) < 8)).all()


@pytest.mark.slow
@pytest.mark.parametrize("which", ["dwin", "xcit"])
def test_capturing_leaves_the_prediction_unchanged(which):
    model, variables, depth, _ = captured(which)
    np.testing.assert_allclose(depth, jax.jit(model.apply)(variables, IMAGE[None])[0], rtol=1e-5)


def test_only_what_is_asked_for_is_made():
    model, variables = planted("local")
    assert set(variable_shapes(model)) == {"params"}
    whole_windows = np.zeros((1, 224, 224, 3), np.float32)
    assert str(jax.make_jaxpr(model.apply)(variables, whole_windows)).count("= exp") == 1
    model = depthjax.create_model("dwin_nano")
    shapes = jax.eval_shape(lambda v: analysis.capture(model, v, IMAGE, ["decoder/level0/*"]), variable_shapes(model))
    assert set(shapes.records) == {"decoder/level0/local_block", "decoder/level0/global_block"}


@pytest.mark.parametrize(
    ("kind", "size", "red", "pixel", "found"),
    [
        ("local", (64, 96), (36, 60), (55, 83), np.s_[36:40, 60:64]),
        # Shifted windows start at pixel 12, so these two, in different plain windows, share one.
        ("shifted", (64, 96), (16, 32), (39, 13), np.s_[16:20, 32:36]),
        ("shifted", (64, 96), (0, 8), (11, 0), np.s_[0:4, 8:12]),  # The corner that the shift wraps around.
        ("local", (61, 93), (56, 88), (60, 92), np.s_[56:60, 88:92]),  # Both kinds of padding.
        ("global", (224, 448), (64, 352), (200, 5), np.s_[64:96, 320:384]),
    ],
)
def test_planted_attention_is_found_at_its_pixels(kind, size, red, pixel, found):
    weights = analysis.attention_map(*planted(kind), with_red_token(size, *red), LAYER, pixel, head=1)
    expected = np.zeros(size)
    expected[found] = 1 / expected[found].size
    np.testing.assert_allclose(weights, expected, atol=1e-6)


@given(st.integers(0, 63), st.integers(0, 95))
def test_an_indifferent_head_covers_exactly_its_window(row, column):
    weights = analysis.attention_map(*planted("local"), with_red_token((64, 96), 0, 0), LAYER, (row, column), head=0)
    expected = np.zeros((64, 96))
    expected[row // 28 * 28 :, column // 28 * 28 :][:28, :28] = 1
    np.testing.assert_allclose(weights, expected / expected.sum(), atol=1e-7)


def test_distance_and_entropy():
    (found,) = analysis.head_statistics(*planted("global"), with_red_token((224, 448), 64, 352)).values()
    rows, columns = np.mgrid[2:224:4, 2:448:4]
    to_each = [np.hypot(rows - row, columns - column) for row in range(16, 224, 32) for column in range(32, 448, 64)]
    np.testing.assert_allclose(found.distance, [np.mean(to_each), np.hypot(rows - 80, columns - 352).mean()], rtol=1e-4)
    np.testing.assert_allclose(found.entropy, [np.log(49), 0], atol=1e-4)


@pytest.mark.slow
def test_the_functions_work_under_jit_and_vmap():
    model, _ = planted("local")
    variables = toy.random_variables(model)

    def everything(image, pixel, head):
        return (
            analysis.attention_map(model, variables, image, LAYER, pixel, head),
            analysis.head_statistics(model, variables, image),
            analysis.receptive_field(model, variables, image, pixel),
            analysis.switch_off(model, variables, image, LAYER, head, truth=1 + image[..., 0]),
        )

    batch = jax.jit(jax.vmap(everything))(jnp.stack([IMAGE, 1 - IMAGE]), jnp.array([[3, 4], [40, 60]]), jnp.arange(2))
    alone = everything(1 - IMAGE, (40, 60), 1)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[1], b, rtol=1e-3, atol=1e-6), batch, alone)


def test_the_receptive_field_is_the_gradient():
    model, _ = planted("local")
    variables, pixel = toy.random_variables(model), (20, 30)
    field = analysis.receptive_field(model, variables, IMAGE, pixel)

    def slope(row, column):
        nudges = np.zeros((3, *IMAGE.shape))
        nudges[:, row, column] = 1e-5 * np.eye(3)
        up, down = (precise.apply(variables, IMAGE + sign * nudges)[:, *pixel] for sign in (1, -1))
        return float(np.abs(up - down).sum())

    with jax.enable_x64():
        precise = model.clone(dtype=jnp.float64)
        ratio = slope(21, 30) / slope(5, 60)
    assert field.sum() == pytest.approx(1)
    assert field[21, 30] / field[5, 60] == pytest.approx(ratio, rel=1e-2)


def test_a_head_that_is_off_is_one_whose_values_are_zero():
    model, _ = planted("local")
    variables, silenced = toy.random_variables(model), toy.random_variables(model)
    for values in silenced["params"]["encoder"]["looks"]["qkv"].values():
        values[..., 160:] = 0
    truth = np.where(IMAGE[..., 0] > 0.5, 3.0, 0.0)
    effect = analysis.switch_off(model, variables, IMAGE, "local", 1, truth)
    before, after = (np.asarray(analysis.capture(model, w, IMAGE, ()).depth) for w in (variables, silenced))
    np.testing.assert_allclose(effect.after, after, rtol=1e-5)
    assert effect.change == pytest.approx(np.mean(np.abs(after - before) / before), rel=1e-3)
    assert effect.change > 1e-3
    assert effect.abs_rel_after == pytest.approx(np.mean(np.abs(after - 3)[truth > 0] / 3), rel=1e-4)


def test_all_global_attention_can_be_switched_off():
    model = depthjax.create_model("dwin_nano")
    params = analysis.without_heads(model, toy.random_variables(model), "global")["params"]
    silent = [jax.tree_util.keystr(path) for path, x in jax.tree.leaves_with_path(params) if not x.any()]
    assert len(silent) == 8
    assert all("block1" in name or "global_block" in name for name in silent)


def test_mistakes_are_named():
    model, variables = planted("local")
    for call, message in [
        (lambda: analysis.capture(model, variables, IMAGE, "encoder/look"), "encoder/looks"),
        (lambda: analysis.capture(model, variables, IMAGE[None], LAYER), "vmap"),
        (lambda: analysis.attention_map(model, variables, IMAGE, LAYER, (45, 0)), "outside an image of 45 by 70"),
        (lambda: analysis.attention_map(model, variables, IMAGE, LAYER, (0, 0), 2), "heads 0 to 1"),
        (lambda: analysis.switch_off(model, variables, IMAGE, LAYER, [0, 2]), "heads 0 to 1"),
        (lambda: analysis.switch_off(model, variables, IMAGE, "global"), "matches 'global'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_statistics_are_over_real_tokens():
    # Swin's last stage at 96x128: 3x4 tokens of 32 pixels in a window of 7x7, attending evenly.
    boxes = 32 * Layout(7).boxes((3, 4))
    record = Attention(np.full((1, 1, 49, 49), 1 / 49), None, None, boxes, boxes, "local")
    centres = 32 * np.mgrid[:3, :4].reshape(2, -1).T
    distance = np.linalg.norm(centres[:, None] - centres, axis=-1).mean()
    np.testing.assert_allclose(np.ravel(statistics_of(record, (96, 128))), [distance, np.log(12), 37 / 49], rtol=1e-5)
