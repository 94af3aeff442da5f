"""What both sides of the parity check share: the cases, and seeded inputs. Needs only NumPy."""

import zlib

import numpy as np

FULL_SIZE = ("trap_s", "trap_l", "dwin_xxtiny", "dwin_small")  # dwin_small has LayerScale.
SHALLOW = ("trap_xcit", "trap_swin", "dwin_shallow")  # Every kind of layer, in few and narrow blocks.
TRAP_WIDTHS = (64, 72, 80, 88, 96)
IMAGE_SHAPE = (2, 64, 96, 3)  # No window divides any of its feature maps.
STORED_PIXELS = np.s_[:, ::3, ::3]


def noise(label, shape):
    """Uniform with unit variance, and the same whenever the label is."""
    rng = np.random.default_rng(zlib.crc32(label.encode()))
    return (rng.random(shape) - 0.5) * 12**0.5


def images():
    return 0.5 + 0.28 * noise("images", IMAGE_SHAPE)


def output_weights():
    """Gradients are those of sum(depth * output_weights())."""
    return noise("output weights", IMAGE_SHAPE[:3])


def random_tensor(name, shape):
    """A value for one PyTorch tensor, large enough to matter and small enough not to saturate the head."""
    values = noise(name, shape)
    if "position_bias" in name:
        return 0.5 * values
    if "gamma" in name:
        return 0.4 + 0.1 * values
    if name.endswith(("bias", "running_mean")):
        return 0.1 * values
    if len(shape) in (1, 3):  # Norms, running variances and XCiT's temperatures.
        return 1 + 0.2 * values
    gain = 0.3 if name in ("head.weight", "decode_head.conv_depth.weight") else 0.7
    return gain * values / np.prod(shape[1:]) ** 0.5


def direction(name, shape):
    """A gradient is stored as its norm and its product with this: any error in it moves the product."""
    return noise(f"direction of {name}", shape)
