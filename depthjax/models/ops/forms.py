"""An operation has one plain definition, and may have faster forms that give the same result."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, update_wrapper
from typing import Any

import jax

ANY_PLATFORM = "any"
portable = jax.make_user_context(False)
"""`with portable(True):` traces only the plain definitions, with which every transformation of JAX works."""
_target = jax.make_user_context(None)


def tracing_for(platform: str) -> AbstractContextManager[Any]:
    """For a program that will not run on JAX's default device. The outermost call wins."""
    return nullcontext() if _target.value else _target(platform)


def current_platform() -> str:
    device = jax.config.jax_default_device
    return _target.value or getattr(device, "platform", device) or jax.default_backend()


def compiler_options(platform: str) -> dict[str, Any]:
    """For the `jax.jit` of a whole step."""
    if platform == "cpu":
        return {"xla_cpu_prefer_vector_width": 512}
    # With excess precision, a GPU writes some bfloat16 activations to memory as float32.
    return {"xla_allow_excess_precision": False} if platform == "gpu" else {}


class Operation[**P, R]:
    """Each form is jitted, so that a network traces it once for each shape and not once for each layer."""

    def __init__(self, definition: Callable[P, R], static: tuple[str, ...]):
        update_wrapper(self, definition)
        self.definition = definition
        self._jit = partial(jax.jit, static_argnames=static)
        self._plain = self._jit(definition)
        self.forms: dict[str, Callable[..., Any]] = {}

    def form_for[F: Callable[..., Any]](self, *platforms: str) -> Callable[[F], F]:
        def register(form: F) -> F:
            self.forms |= dict.fromkeys(platforms, self._jit(form))
            return form

        return register

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        faster = None if portable.value else self.forms.get(current_platform()) or self.forms.get(ANY_PLATFORM)
        return (faster or self._plain)(*args, **kwargs)


def operation[**P, R](*static: str) -> Callable[[Callable[P, R]], Operation[P, R]]:
    """Marks a plain definition. `static` names its arguments that are not arrays."""
    return lambda definition: Operation(definition, static)
