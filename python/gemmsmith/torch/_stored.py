"""A weight matrix as a checkpoint holds it, and how several are padded, fused and stacked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gemmsmith._arrays import dtype_name
from gemmsmith._formats import FORMATS, round_up
from gemmsmith.torch import _act_order as act_order

TRANSPOSED = ("gptq", "gptq_v2", "awq")
"""The sources whose tensors have K before N."""

FP8_BLOCK = FORMATS["fp8_block"].block
SYMMETRIC_WORD = {"gptq": 0x77777777, "gptq_v2": 0x88888888 - 2**32, "awq": 0x88888888 - 2**32}


@dataclass(frozen=True)
class Stored:
    """An N x K matrix. Every tensor may have a leading dimension of experts."""

    format: str
    n: int
    k: int
    values: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None
    factors: Tensor | None = None  # NVFP4's global scale, for each row
    bias: Tensor | None = None
    source: str = "plain"
    group_size: int | None = None
    group_index: Tensor | None = None  # of act-order weights: each column's group
    inputs: str | None = None  # what the checkpoint rounds activations to, if it says

    @property
    def has_zero_points(self) -> bool:
        if self.zeros is None:
            return False
        return self.source not in SYMMETRIC_WORD or bool((self.zeros != SYMMETRIC_WORD[self.source]).any())

    def as_act_order(self) -> "Stored":
        if self.group_index is not None:
            return self
        index = act_order.in_order(self.k, self.group_size, self.values)
        return replace(self, group_index=index.expand(*self.values.shape[:-2], self.k))


_TENSORS = ("values", "scales", "zeros", "factors", "bias")


def _tensors(part: Stored) -> dict[str, Tensor]:
    return {name: tensor for name in _TENSORS if (tensor := getattr(part, name)) is not None}


def _check_alike(first: Stored, other: Stored, index: int, same: Sequence[str]) -> None:
    def kind(part: Stored) -> str:
        facts = [f"{name} {getattr(part, name)}" for name in same if getattr(part, name) is not None]
        tensors = [f"{name} in {dtype_name(each.dtype)} on {each.device}" for name, each in _tensors(part).items()]
        return ", ".join(facts + tensors)

    if kind(other) != kind(first):
        raise NotImplementedError(
            f"parts must be stored alike, but part 0 has {kind(first)} and part {index} {kind(other)}"
        )


def _zero_padded(tensor: Tensor, axis: int, extent: int) -> Tensor:
    shape = list(tensor.shape)
    shape[axis] = extent
    padded = tensor.new_zeros(shape)
    padded.narrow(axis, 0, tensor.shape[axis]).copy_(tensor)
    return padded


def with_whole_row_blocks(part: Stored) -> Stored:
    """Fills the last 128 x 128 blocks with rows of zeros, so that a part fused after this one starts its own."""
    if part.format != "fp8_block" or part.n % FP8_BLOCK == 0:
        return part
    n = round_up(part.n, FP8_BLOCK)
    bias = None if part.bias is None else _zero_padded(part.bias, -1, n)
    return replace(part, n=n, values=_zero_padded(part.values, -2, n), bias=bias)


def with_whole_column_blocks(part: Stored) -> Stored:
    """For the matrix that takes the outputs of one padded by `with_whole_row_blocks`."""
    if part.format != "fp8_block" or part.k % FP8_BLOCK == 0:
        return part
    k = round_up(part.k, FP8_BLOCK)
    return replace(part, k=k, values=_zero_padded(part.values, -1, k))


def check_same_order(parts: Sequence[Stored]) -> None:
    if not all(act_order.is_same(parts[0].group_index, part.group_index) for part in parts):
        raise NotImplementedError("act-order (desc_act) parts can be fused only if their groups are in the same order")


def fuse(parts: Sequence[Stored]) -> Stored:
    """Joins matrices along N. Each keeps its own scales."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for index, part in enumerate(parts):
        _check_alike(first, part, index, ("format", "k", "source", "group_size", "inputs"))
    check_same_order(parts)
    multiple = FP8_BLOCK if first.format == "fp8_block" else 1 if first.zeros is None else 8
    if any(part.n % multiple != 0 for part in parts[:-1]):
        raise NotImplementedError(
            f"these {first.format} parts can be fused only if their N is a multiple of {multiple}"
        )
    axis = -1 if first.source in TRANSPOSED else 0
    joined: dict[str, Any] = {
        name: torch.cat([getattr(part, name) for part in parts], axis) for name in _tensors(first)
    }
    return replace(first, n=sum(part.n for part in parts), **joined)


def stack(expert: Callable[[int], Stored], ids: range) -> Stored:
    """Asks for one expert after another, so that they are never held twice."""
    first = expert(ids.start)
    stacked: dict[str, Any] = {name: each.new_empty(len(ids), *each.shape) for name, each in _tensors(first).items()}
    orders = {}
    for index, number in enumerate(ids):
        part = expert(number) if index else first
        if part.group_index is not None:
            orders[index] = part.group_index
        _check_alike(first, part, index, ("format", "n", "k", "source", "group_size"))
        for name, tensor in _tensors(part).items():
            stacked[name][index] = tensor
    if orders:
        ordinary = act_order.in_order(first.k, first.group_size, first.values)
        stacked["group_index"] = torch.stack([orders.get(index, ordinary) for index in range(len(ids))])
    return replace(first, **stacked)
