"""Forms that run only on a CPU. Their gradients are written out, so they have no forward-mode derivatives.

XLA's CPU backend runs matrix products and elementwise loops well, but grouped convolutions, and the gradients of
convolutions and poolings, tens to hundreds of times too slowly. It also keeps float32 copies of bfloat16 arrays.
"""

from depthjax.models.fast.cpu import attention, convolutions, dense, resampling  # noqa: F401
