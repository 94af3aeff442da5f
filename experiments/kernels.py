"""Where a compiled step spends its time on a GPU."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_INSTRUCTION = re.compile(r'^\s*(?:ROOT )?%?([\w.-]+) = (.*?) [\w-]+\(.*?(?:op_name="([^"]*)".*)?$', re.MULTILINE)


def profile(run: Callable[[int], object], program: Any, steps: int) -> list[dict[str, Any]]:
    """Each kernel's milliseconds and launches in a step, and the layer that it came from, the costliest first."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            run(steps)
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    nanoseconds, launches = Counter(), Counter()
    streams = [line for plane in trace.planes if "GPU" in plane.name for line in plane.lines if "Stream" in line.name]
    for event in (event for stream in streams for event in stream.events):
        key = event.name, dict(event.stats).get("hlo_op", "")
        nanoseconds[key] += event.duration_ns
        launches[key] += 1
    # A kernel has its instruction's name, with underscores for the punctuation.
    origins = {re.sub(r"\W", "_", name): origin for name, *origin in _INSTRUCTION.findall(program.as_text())}
    rows = []
    for (kernel, instruction), total in nanoseconds.most_common():
        shape, source = origins.get(re.sub(r"\W", "_", instruction)) or origins.get(kernel) or ("", "")
        cost = {"ms": total / steps / 1e6, "launches": launches[kernel, instruction] / steps}
        rows.append({"kernel": kernel, **cost, "shape": re.sub(r"\{.*?\}", "", shape), "source": source})
    return rows


def by_operation(kernels: list[dict[str, Any]]) -> Counter[str]:
    """Milliseconds by the innermost of our operations that a kernel came from, or else by the kernel's kind."""
    totals: Counter[str] = Counter()
    for row in kernels:
        operations = [name for name in re.findall(r"jit\(_?(\w+)\)", row["source"]) if "step" not in name]
        totals[operations[-1] if operations else re.split(r"_?\d|<", row["kernel"])[0][:40]] += row["ms"]
    return totals
