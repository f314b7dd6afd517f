"""Hands out a layer's parameters once each, held to the shapes that their format implies."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gemmsmith.vllm._report import Left


class Tensors:
    """The parameters of one N x K matrix, or of a stack of experts. `widths` are the rows of its fused parts."""

    def __init__(self, layer: nn.Module, method: Any, prefix: str, widths: Sequence[int], k: int) -> None:
        self.layer, self.method, self.prefix = layer, method, prefix
        self.widths, self.n, self.k = list(widths), sum(widths), k
        self.experts: tuple[int, ...] = (layer.local_num_experts,) if prefix else ()
        self.unread = {
            name.removeprefix(prefix): parameter.data
            for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False)
            if name.startswith(prefix) and not name.startswith("gemmsmith_")
        }

    def first_of(self, *names: str) -> str:
        return next((name for name in names if name in self.unread), names[0])

    def peek(self, name: str) -> Tensor:
        if name not in self.unread:
            raise Left(f"it has no {self.prefix}{name}")
        return self.unread[name]

    def take(self, name: str, *shapes: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
        tensor = self.peek(name)
        if all(tensor.shape != (*self.experts, *shape) for shape in shapes) or dtype not in (None, tensor.dtype):
            raise Left(f"we know no layout with a {self.prefix}{name} of {tensor.dtype}, {tuple(tensor.shape)}")
        return self.unread.pop(name)

    def take_for_rows(self, name: str) -> Tensor:
        """A float for each row, from one for each row or each part. vLLM would round all parts to one scale."""
        parts = len(self.widths)
        scales = self.take(name, (self.n, 1), (self.n,), (parts,), *([()] if parts == 1 else [])).float()
        scales = scales.reshape(*self.experts, -1)
        if scales.shape[-1] == self.n:
            return scales
        return torch.cat([scales[..., [i]].expand(*self.experts, rows) for i, rows in enumerate(self.widths)], -1)
