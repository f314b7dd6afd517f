"""Lists the runs of one call, and lays out the scratch memory that they share."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from gemmsmith import Gemm, _core
from gemmsmith._formats import FORMATS, ceil_div, round_up
from gemmsmith.torch import _runners as runners
from gemmsmith.torch._problems import DTYPE_OF, problem_of
from gemmsmith.torch._rounding import is_faster, quantizer_for, unrounded

_SCRATCH_ALIGNMENT = 256
SCALES_PER_TMA_ROW = 4  # each row of block scales starts on 16 bytes

Place = tuple[int, int]
"""The number of a call's output, scratch or argument, and an offset into it in bytes."""

Arguments = Mapping[str, tuple[int, Tensor | None]]
"""By an array's name, its position among a call's arguments, and a view of it."""

OUT = {"out": (_core.OUTPUT, 0)}


class Steps:
    """The runs of one call. They share a workspace, which starts the scratch; what passes between them follows it."""

    def __init__(self, loads_early: bool, device: torch.device, m: int) -> None:
        self._loads_early, self._device, self._m = loads_early, device, m
        self._steps: list[_core.Step] = []
        self._scratch_bytes = 0

    def _op(self, text: str) -> Any:
        constant_weights = self._loads_early and hasattr(problem_of(text), "constant_weights")
        return runners.prepare(text, self._device, self._m, constant_weights)

    def fastest(self, text: str, is_rounding_free: bool = False) -> str:
        """The problem, or the same without rounding its activations."""
        other = unrounded(text, self._device, self._m)
        if other is None:
            return text
        rounded = [text, None if is_rounding_free else quantizer_for(text)]
        return other if is_faster(self._op(other), [self._op(each) for each in rounded if each], self._m) else text

    def prepare(self, text: str) -> Any:
        op = self._op(text)
        self._scratch_bytes = max(self._scratch_bytes, op.workspace_bytes)
        return op

    def allocate(self, size: int) -> Place:
        """For after all operations are prepared."""
        offset = round_up(self._scratch_bytes, _SCRATCH_ALIGNMENT)
        self._scratch_bytes = offset + size
        return _core.SCRATCH, offset

    def add(self, op: Any, arguments: Arguments, places: Mapping[str, Place], **numbers: int) -> None:
        """`places` has the arrays that the call was not given."""
        given = {name: (position, view) for name, (position, view) in arguments.items() if view is not None}
        fields = op._checker(self._m).fields_of({name: view for name, (_, view) in given.items()})
        pointers = {name: (_core.FIRST_ARGUMENT + position, 0) for name, (position, _) in given.items()}
        self._steps.append(op._step({**fields, **numbers, "m": self._m}, {**pointers, **places}, op.workspace_bytes))

    def add_chain(self, *links: tuple[Any, Arguments]) -> None:
        """Each operation writes the x of the one after it: values, or codes and their scales."""
        reads: dict[str, Place] = {}
        strides: dict[str, int] = {}
        for (op, arguments), (reader, _) in pairwise(links):
            problem, prefix = reader.problem, "out_" if isinstance(op.problem, Gemm) else ""
            x, scales, stride = self._between(
                problem.k, problem.activations if isinstance(problem, Gemm) else problem.input
            )
            if scales is None:
                self.add(op, arguments, {**reads, "out": x}, **strides)
                reads, strides = {"x": x}, {}
            else:
                strides[f"{prefix}scale_stride"] = stride
                self.add(op, arguments, {**reads, "out": x, f"{prefix}scales": scales}, **strides)
                reads, strides = {"x": x, "x_scales": scales}, {"x_scale_stride": stride}
        op, arguments = links[-1]
        self.add(op, arguments, {**reads, **OUT}, **strides)

    def _between(self, k: int, format_: str) -> tuple[Place, Place | None, int]:
        """Room for activations and any scales, and the stride of those."""
        m, traits = self._m, FORMATS[format_]
        x = self.allocate(m * k * traits.bits // 8)
        if format_ in DTYPE_OF:
            return x, None, 0
        stride = round_up(m, SCALES_PER_TMA_ROW) if traits.block else 0
        return x, self.allocate(4 * (stride * ceil_div(k, traits.block) if traits.block else m)), stride

    def plan(self, shape: tuple[int, ...], dtype: torch.dtype) -> _core.Plan:
        like = torch.empty(0, dtype=dtype, device=self._device)
        return _core.Plan(self._steps, partial(like.new_empty, shape), self._scratch_bytes if self._m else 0)
