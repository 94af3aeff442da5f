"""Window attention for both references: as published, or through PyTorch's fused kernels."""

import torch.nn.functional as F
from torch import Tensor

FUSED = False  # The benchmark times both.


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """[batch, window, head, token, channel]. Keys of one window, and the bias, broadcast over the windows."""
    if not FUSED:
        return ((q * q.shape[-1] ** -0.5) @ k.mT + bias).softmax(-1) @ v
    # The kernels take four axes, so windows become further heads.
    bias = bias.expand(1, *q.shape[1:-1], k.shape[-2]).flatten(1, 2)
    heads = (x.expand_as(q).flatten(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads, attn_mask=bias).unflatten(1, q.shape[1:3])
