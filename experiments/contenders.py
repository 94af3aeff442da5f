"""The two sides of the benchmark. Making one compiles it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from depthjax.runtime.allocator import keep_freed_memory

type Shape = tuple[int, int, int]  # Batch, height and width.


class Mode(NamedTuple):
    bfloat16: bool = False
    compiled: bool = False
    fused_attention: bool = False


PYTORCH_MODES = {  # All but the first also have channels-last, fused AdamW and, on a GPU, CUDA graphs.
    "eager": Mode(),
    "eager-bf16": Mode(bfloat16=True),
    "compiled-f32": Mode(compiled=True),
    "compiled": Mode(bfloat16=True, compiled=True),
    "compiled-fused": Mode(bfloat16=True, compiled=True, fused_attention=True),
}


DEPTHJAX_MODES = {  # Variants of the default mode, each with its environment variables.
    "portable": {},  # The reference implementation of every operation.
    "O1": {"JAX_OPTIMIZATION_LEVEL": "O1"},
    "no-triton-gemm": {"XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false"},
    "no-command-buffers": {"XLA_FLAGS": "--xla_gpu_enable_command_buffer="},
    "all-command-buffers": {
        "XLA_FLAGS": "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL"
        " --xla_gpu_graph_min_graph_size=1"
    },
}


@dataclass
class Contender:
    run: Callable[[int], object]  # Queues that many steps back to back, and waits for the last.
    device_peak: Callable[[], int | None]  # Bytes.
    program: Any = None  # Ours, as compiled.
    train_afresh: Callable[[int], tuple[list[float], Any]] | None = None  # Gives the losses and the last weights.


def _batch(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Noisy tiles whose depth follows their brightness, so that there is something to learn."""
    rng, (batch, height, width) = np.random.default_rng(0), shape
    tiles = rng.random((batch, height // 32 + 1, width // 32 + 1)).repeat(32, 1).repeat(32, 2)[:, :height, :width]
    images = 192 * tiles[..., None] + rng.integers(64, size=(*shape, 3))
    return images.astype(np.uint8), (1 + 8 * tiles).astype(np.float32)


def _jax_peak() -> int | None:
    import jax

    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def _our_training(model: Any, shape: Shape) -> Contender:
    import jax
    import optax

    from depthjax import sharding
    from depthjax.shapes import Example
    from depthjax.training.optimizer import make_optimizer
    from depthjax.training.step import Trainer

    mesh = sharding.make_mesh(jax.devices()[:1])
    trainer = Trainer(model, mesh, make_optimizer(weight_decay=0.01), optax.constant_schedule(1e-4))
    shapes = trainer.batch_shapes(shape[0], shape[1:])
    program = trainer.compile(shapes)
    state, batch = trainer.initial_state(0), sharding.global_batch(Example(*_batch(shape)), mesh)

    def run(steps: int) -> None:
        nonlocal state
        for _ in range(steps):
            state, _ = program(state, batch, 0, 0)
        jax.block_until_ready(state)

    def train_afresh(steps: int) -> tuple[list[float], Any]:
        fresh, losses = jax.tree.map(jax.numpy.copy, state), []
        for step in range(steps):
            fresh, report = program(fresh, batch, step, 0)
            losses.append(report.loss)
        return list(map(float, losses)), jax.device_get(fresh.variables)

    return Contender(run, _jax_peak, program, train_afresh)


def _our_forward_pass(model: Any, shape: Shape, encoder_only: bool) -> Contender:
    import jax

    from depthjax.models import ops
    from depthjax.models.depth_model import compiled_prediction, initial_variables
    from depthjax.models.parts import stage_ends

    @partial(jax.jit, static_argnums=0, compiler_options=ops.compiler_options(jax.default_backend()))
    def encode(model: Any, variables: Any, images: jax.Array) -> list[jax.Array]:
        blocks = model.bind(variables).encoder((images / 64 - 2).astype(model.dtype), None)
        return [blocks[end - 1] for end in stage_ends(model.encoder.strides)]

    forward = encode if encoder_only else compiled_prediction(jax.default_backend())
    variables, images = jax.jit(initial_variables, static_argnums=0)(model, 0), jax.device_put(_batch(shape)[0])
    program = forward.lower(model, variables, images).compile()
    return Contender(
        lambda steps: jax.block_until_ready([program(variables, images) for _ in range(steps)]), _jax_peak, program
    )


def depthjax_contender(name: str, job: str, shape: Shape, remat: bool = False, portable: bool = False) -> Contender:
    """The steps that `launch.py` and `depthjax.load` run, in bfloat16."""
    import jax.numpy as jnp

    import depthjax
    from depthjax import runtime
    from depthjax.models import ops

    runtime.tune_for_cpu()
    named = {"name": "dwin_nano", "encoder": name} if job == "encode" else {"name": name}
    model = depthjax.create_model(**named, dtype=jnp.bfloat16, remat=remat)
    with ops.portable(portable):
        return _our_training(model, shape) if job == "train" else _our_forward_pass(model, shape, job == "encode")


def _pytorch_network(name: str, job: str, size: tuple[int, int]) -> Any:
    if job != "encode" and name != "depth_anything_small":
        from experiments.reference import build_reference

        return build_reference(name)
    from experiments.reference import twins  # Only these need Transformers.

    return twins.encoder_twin(name, size) if job == "encode" else twins.depth_anything_small()


def _as_cuda_graph(step: Callable[[], None]) -> Callable[[], None]:
    """The whole step as one launch, which takes Python out of it."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        step()
    return graph.replay


def pytorch_contender(name: str, job: str, shape: Shape, mode_name: str) -> Contender:
    import torch

    from experiments.reference import attention

    mode, training = PYTORCH_MODES[mode_name], job == "train"
    tuned, cuda = mode_name != "eager", torch.cuda.is_available()
    device, attention.FUSED = "cuda" if cuda else "cpu", mode.fused_attention
    if tuned and cuda:
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
        torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.
    elif tuned:
        keep_freed_memory()  # It helps PyTorch as it helps us.
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = _pytorch_network(name, job, shape[1:]).to(device, memory_format=layout).train(training)
    image, depth = (torch.from_numpy(array).to(device) for array in _batch(shape))
    image = (image.permute(0, 3, 1, 2) / 64 - 2).contiguous(memory_format=layout)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=tuned, capturable=tuned and cuda)
    network = torch.compile(model) if mode.compiled else model

    def step() -> None:
        with torch.set_grad_enabled(training), torch.autocast(device, torch.bfloat16, mode.bfloat16):
            prediction = network(image)
        if training:
            error = prediction[:, 0].float().log() - depth.log()
            (10 * (error.square().mean() - 0.85 * error.mean() ** 2).sqrt()).backward()
            optimizer.step()
            optimizer.zero_grad()

    @cache
    def fastest_step() -> Callable[[], None]:
        return _as_cuda_graph(step) if tuned and cuda else step

    def run(steps: int) -> None:
        for _ in range(steps):
            fastest_step()()
        if cuda:
            torch.cuda.synchronize()

    if cuda:  # PyTorch compiles and tunes by running. Other contenders need the memory meanwhile.
        step()
        step()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return Contender(run, lambda: torch.cuda.max_memory_allocated() if cuda else None)
