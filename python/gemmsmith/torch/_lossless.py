"""quantize="lossless": BF16 weights in 12 bits, and the way back."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from gemmsmith.torch._problems import DTYPE_OF
from gemmsmith.torch._runners import stream_on

LOSSLESS = "lossless"

Operands = TypeVar("Operands")


def packed_or_plain(problem: Any, operands_for: Callable[[Any], Operands], name: str) -> tuple[Any, Operands]:
    """The problem and its operands: packed if these are 16-bit weights that can be, and otherwise as they are."""
    if problem.weights in DTYPE_OF:
        packed = replace(problem, layout="packed")
        try:
            return packed, operands_for(packed)
        except NotImplementedError as reason:
            logging.getLogger("gemmsmith").warning("%s keeps its weights plain: %s", name, reason)
    return problem, operands_for(problem)


def unpacked(unpack_into: Callable[..., object], packed: Tensor, shape: tuple[int, ...]) -> Tensor:
    plain = packed.new_empty(shape, dtype=torch.bfloat16)
    unpack_into(packed.detach(), plain, stream=stream_on(packed.device))
    return plain
