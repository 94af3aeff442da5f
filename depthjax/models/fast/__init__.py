"""Faster forms of the operations. No network refers to them, and each is tested against its plain definition."""

from depthjax.models.fast import accelerators, algebra, cpu, cudnn  # noqa: F401
