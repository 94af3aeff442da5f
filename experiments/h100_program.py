"""Compiles the training step for H100s on a machine without one, and shows where its bytes go.

pip install "jax[cuda13]" flax optax einops
python -m experiments.h100_program trap_s:480x640 --batch 8

This is XLA's GPU compiler without autotuning. Its fusions, collectives and memory are real. It measures no time.
"""

import argparse
import math
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import jax
import optax
from jax.experimental import topologies

import depthjax
from depthjax import sharding
from depthjax.shapes import Size
from depthjax.training.optimizer import make_optimizer
from depthjax.training.step import Trainer

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98 device_memory_size: 84929347584
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 19 } runtime_version { major: 13 }
"""
OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
_MOVE_NOTHING = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element"}
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_WITH_WORKSPACE = re.compile(r", [su]8\[\d+\]\{0\}\)$")  # A library call's last result, which it need not touch.
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%?([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def array_sizes(self) -> list[int]:
        """In bytes, for each of its results."""
        arrays = _ARRAY.findall(self.shape)
        return [int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides))) for bits, sides in arrays]

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    @property
    def layer(self) -> str:
        """The kind of layer that it came from, and in which direction."""
        source = self.attribute(r'op_name="([^"]*)"')
        if "DepthModel" not in source:
            return "optimiser, loss and copies"
        operations = [name for name in re.findall(r"jit\((\w+)\)", source) if name != "_step"]
        scope = operations[0] if operations else re.sub(r"\d+", "", source.split("/")[-2])
        return f"{scope}, {'backward' if 'transpose(' in source else 'forward'}"


def instructions(text: str) -> list[Instruction]:
    found = [match.groups(default="") for match in map(_INSTRUCTION.match, text.splitlines()) if match]
    return [Instruction(*line[:3], re.findall(r"%([\w.-]+)", line[3]), line[4]) for line in found]


def _unread_bytes(fusion: list[Instruction]) -> float:
    """Those of its inputs that its slices drop."""
    sizes = {line.name: sum(line.array_sizes) for line in fusion}
    needed = defaultdict(float, {line.name: 1.0 for line in fusion[-1:]})
    for line in reversed(fusion):
        for operand in line.operands:
            if line.opcode in ("slice", "dynamic-slice"):
                share = needed[line.name] * sizes[line.name] / max(sizes[operand], 1)
                needed[operand] = min(1, needed[operand] + share)
            else:
                needed[operand] = max(needed[operand], needed[line.name])
    return sum((1 - needed[line.name]) * sizes[line.name] for line in fusion if line.opcode == "parameter")


def kernels(text: str) -> list[tuple[Instruction, float]]:
    """Each kernel of a compiled program, with the bytes that it reads and writes. Loops are not looked into."""
    called, _, entry = text.partition("\nENTRY")
    bodies = re.findall(r"^%?([\w.-]+) \([^\n]*\{\n(.*?)^\}", called, re.MULTILINE | re.DOTALL)
    unread = {name: _unread_bytes(instructions(body)) for name, body in bodies}
    sizes, found = {}, []
    for line in instructions(entry):
        results = sizes[line.name] = line.array_sizes
        if _WITH_WORKSPACE.search(line.shape):
            results = results[:-1]
        if line.opcode not in _MOVE_NOTHING:
            read = sum(sum(sizes.get(operand, ())) for operand in line.operands)
            found.append((line, read + sum(results) - unread.get(line.attribute(r"calls=%([\w.-]+)"), 0)))
    return found


def compile_step(name: str, size: Size, batch_size: int, devices: int = 1, fsdp: bool = False) -> Any:
    jax.devices()  # Loads the CUDA plug-in.
    cards = topologies.get_topology_desc(platform="cuda", target_config=H100, topology=f"1x1x{devices}").devices
    model = depthjax.create_model(name, dtype=jax.numpy.bfloat16)
    trainer = Trainer(model, sharding.make_mesh(cards), make_optimizer(0.01), optax.constant_schedule(1e-5), fsdp=fsdp)
    return trainer.step.lower(trainer.shapes, trainer.batch_shapes(batch_size, size), 0, 0).compile(OPTIONS)


def show(program: Any) -> None:
    rows, scratch = kernels(program.as_text()), program.memory_analysis().temp_size_in_bytes
    total = sum(moved for _, moved in rows)
    print(f"{len(rows):,} kernels move {total / 1e9:.1f} GB, in {scratch / 1e9:.2f} GB of scratch memory.")
    by_layer: Counter[str] = Counter()
    for line, moved in rows:
        by_layer[line.layer] += moved
    for layer, moved in by_layer.most_common(24):
        print(f"{moved / 1e9:7.2f} GB {sum(line.layer == layer for line, _ in rows):5} kernels  {layer}")
    for kind in COLLECTIVES:
        if found := [line for line, _ in rows if line.opcode in (kind, f"{kind}-start")]:
            print(f"{len(found)} {kind}: {sum(sum(line.array_sizes) for line in found) / 1e9:.3f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("row", metavar="MODEL:HEIGHTxWIDTH")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--fsdp", action="store_true")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    model_name, _, sides = args.row.partition(":")
    height, width = map(int, sides.split("x"))
    show(compile_step(model_name, (height, width), args.batch, args.devices, args.fsdp))
