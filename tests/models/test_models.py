import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depthjax
from depthjax.errors import InputError
from depthjax.models.attention import WindowAttention
from depthjax.models.decoders.trap import paper_spans
from depthjax.models.depth_model import initial_variables, variable_shapes
from depthjax.models.layers import DropPath
from depthjax.models.variants import ENCODERS
from depthjax.models.windows import Layout
from tests import toy

# Counted on the PyTorch networks. Trap's stores a norm that it never uses.
PARAMETERS = {
    "trap_s": 28_338_177 - 1_536,
    "trap_m": 94_141_121 - 3_072,
    "trap_l": 221_969_173 - 4_608,
    "dwin_xxtiny": 19_662_425,
    "dwin_xtiny": 27_648_291,
    "dwin_tiny": 35_888_971,
    "dwin_small": 65_550_160,
    "dwin_base": 116_330_261,
    "dwin_large": 261_285_535,
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_count(name):
    params = variable_shapes(depthjax.create_model(name))["params"]
    assert sum(x.size for x in jax.tree.leaves(params)) == PARAMETERS[name]


@pytest.mark.parametrize("decoder", ["trap", "dwin_cat"])
@pytest.mark.parametrize("encoder", ["xcit_nano", "swin_nano", "dwin_nano"])
@pytest.mark.slow
def test_any_encoder_fits_any_decoder_at_any_size(encoder, decoder):
    model = depthjax.create_model("trap_nano", encoder=encoder, decoder=decoder, dtype=jnp.bfloat16)
    for size in [(1080, 1920), (375, 1242), (33, 47), (640, 480)]:
        depth = jax.eval_shape(model.apply, variable_shapes(model), jax.ShapeDtypeStruct((1, *size, 3), "float32"))
        assert (depth.shape, depth.dtype) == ((1, *size), jnp.float32)


@pytest.mark.slow
@pytest.mark.parametrize("model", [{"name": "dwin_nano"}, {"name": "trap_nano", "encoder": "xcit_nano"}], ids=str)
def test_an_image_gets_the_same_depth_in_any_company(model):
    model = depthjax.create_model(**model)
    variables, apply = toy.random_variables(model), jax.jit(model.apply)
    a, b = np.random.default_rng(0).random((2, 45, 70, 3), np.float32)
    alone = apply(variables, a[None])[0]
    assert alone.std() > 0.01
    for batch, row in (([a, b], 0), ([b, a], 1)):
        # Another batch size sums in another order, and rounding can spring a rare trap.
        assert np.quantile(np.abs(apply(variables, np.stack(batch))[row] / alone - 1), 0.9) < 1e-4
    assert np.array_equal(apply(variables, np.stack([a, b]))[0], apply(variables, np.stack([a, 1 - b]))[0])


@pytest.mark.parametrize("size", [(33, 47), (75, 41)])
def test_depth_is_aligned_with_its_image(size):
    model = depthjax.create_model("toy")
    variables, image = toy.random_variables(model), np.full((1, *size, 3), 0.5, np.float32)
    variables["params"]["decoder"]["norm"]["scale"] *= 0  # What is left sees only its neighbours.
    variables["params"]["head"]["kernel"] *= np.outer([0, 1, 0], [0, 1, 0])[:, :, None, None]
    marked = image.copy()
    marked[0, 24:28, 32:36] = 1
    change = np.abs(model.apply(variables, marked) - model.apply(variables, image))[0]
    rows, columns = np.nonzero(change > 1e-5)
    assert (rows.mean(), columns.mean()) == (25.5, 33.5)


def test_masked_padding_has_no_effect():
    x = np.random.default_rng(0).normal(size=(1, 3, 2, 32)).astype(np.float32)
    layer = WindowAttention(Layout(7))
    params = jax.tree.map(lambda p: 5 * p + 0.1, layer.init(jax.random.key(0), x))["params"]
    params["position_bias"] *= 0
    query, key, value = np.split(x.reshape(6, 32) @ params["qkv"]["kernel"] + params["qkv"]["bias"], 3, axis=1)
    expected = jax.nn.softmax(query @ key.T / 32**0.5) @ value @ params["proj"]["kernel"] + params["proj"]["bias"]
    np.testing.assert_allclose(layer.apply({"params": params}, x).reshape(6, 32), expected, rtol=1e-3, atol=1e-3)


def test_spans_are_the_papers():
    assert paper_spans(ENCODERS["xcit_small"].strides) == ((0, 4), (2, 6), (4, 8), (6, 10), (8, 12))
    assert paper_spans(ENCODERS["xcit_small"].strides, 6) == ((0, 4), (0, 6), (2, 8), (4, 10), (6, 12))
    assert paper_spans(ENCODERS["xcit_medium"].strides) == ((0, 8), (4, 12), (8, 16), (12, 20), (16, 24))
    assert paper_spans(ENCODERS["swin_tiny"].strides) == ((0, 2), (2, 4), (4, 8), (6, 10), (10, 12))


def test_stochastic_depth_drops_its_share_and_keeps_the_mean():
    seeds = jax.random.bits(jax.random.key(0), (20_000,), jnp.uint32)
    kept = DropPath(0.3).apply({}, jnp.ones((20_000, 1, 1, 1)), seeds)
    assert (kept == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert kept.mean() == pytest.approx(1, abs=0.02)


def test_initial_weights_are_independent_normals():
    model = depthjax.create_model("toy")
    first, second = (jax.jit(initial_variables, static_argnums=0)(model, seed)["params"]["encoder"] for seed in (0, 1))
    draws = np.stack([tree["mlp"][name]["kernel"].ravel() for tree in (first, second) for name in ("fc1", "fc2")])
    assert draws.std() == pytest.approx(0.02, rel=0.05)
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.15


def test_naming_a_models_own_decoder_changes_nothing():
    assert depthjax.create_model("dwin_large", decoder="dwin_cat") == depthjax.create_model("dwin_large")


def test_mistakes_are_named():
    with pytest.raises(InputError, match="Choose from: trap_nano"):
        depthjax.create_model("trap_xl")
    with pytest.raises(InputError, match="blocks_per_span"):
        depthjax.create_model("dwin_tiny", blocks_per_span=2)
    with pytest.raises(InputError, match="uint8"):
        depthjax.create_model("toy").init(jax.random.key(0), np.zeros((1, 32, 32, 3), np.uint8))


@pytest.mark.slow
def test_the_models_the_step_and_the_benchmark_need_no_data_libraries():
    code = (
        "import sys\n"
        "for name in 'cv2 PIL grain orbax etils ml_collections huggingface_hub safetensors tqdm'.split():\n"
        "    sys.modules[name] = None\n"
        "import depthjax, experiments.agreement, experiments.benchmark, experiments.gpu, tests.toy_model\n"
        "contender = experiments.contenders.depthjax_contender('toy', 'train', (1, 32, 32))\n"
        "print(sorted(contender.train_afresh(1)[1]['params']))"
    )
    assert toy.finish(toy.start(code, program=["-c"])).strip() == "['decoder', 'encoder', 'head']"
