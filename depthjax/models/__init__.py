"""The networks. They need only jax, flax and einops."""

from depthjax.models import fast  # noqa: F401  Importing it registers its forms.
