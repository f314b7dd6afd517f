"""Brings 8-bit integer weights from a checkpoint's layout into the plain one that the kernels read."""

import torch
from torch import Tensor

from gemmsmith.torch._stored import TRANSPOSED, Stored


def plain_operands(stored: Stored) -> tuple[Tensor, Tensor, Tensor | None]:
    """The codes, their FP32 scales, and for act-order weights the input that each sorted column meets."""
    codes, scales, order = stored.values, stored.scales, None
    assert scales is not None
    if stored.source in TRANSPOSED:
        codes, scales = codes.mT, scales.mT
    if stored.source != "plain":
        # Each word holds four codes plus 128, the first in its lowest byte.
        codes = codes.contiguous().view(torch.int8)[..., : stored.k] ^ -128
    if stored.group_index is not None:
        order = stored.group_index.argsort(stable=True)
        codes, order = codes.gather(-1, order.unsqueeze(-2).expand_as(codes)), order.int()
    return codes, scales.float().reshape(*codes.shape[:-1], *(() if stored.format == "int8" else (-1,))), order
