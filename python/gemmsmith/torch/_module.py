"""The base of Linear and MoE, which keeps their tensors intact through converting, loading and unpickling."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gemmsmith import LOSSLESS_LAYOUT_VERSION, PACKED_LAYOUT_VERSION, Gemm
from gemmsmith._formats import GATED
from gemmsmith.torch._problems import (
    DTYPE_OF,
    HALVES,
    half_of,
    in_dtype,
    is_lossless,
    is_packed,
    problem_of,
    text_of,
    with_fields,
)
from gemmsmith.torch._rounding import unrounded
from gemmsmith.torch._runners import prepare

_PACKING_MARKS = ("packed_for", "packed_layout_version")
_INTEGER_OF_SIZE = {dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)}


def packed_for(problem: Any) -> str:
    """What packed bytes depend on. Modules that differ in it can have tensors of the same shapes."""
    gating = problem.gate_order if problem.nonlinearity in GATED else "none"
    sizes = (problem.n, problem.k) if isinstance(problem, Gemm) else (problem.intermediate, problem.hidden)
    scales = "" if problem.scale_format in (None, half_of(problem)) else f", scales {problem.scale_format}"
    return (
        f"{sizes[0]}x{sizes[1]} {problem.weights}, activations {half_of(problem)}, gate {gating}, "
        f"groups {problem.group_size}, zero points {problem.zero_points}{scales}"
    )


def _layout_version(problem: Any) -> int:
    return LOSSLESS_LAYOUT_VERSION if is_lossless(problem) else PACKED_LAYOUT_VERSION


def _check_version(name: str, version: Tensor | None, problem: str) -> None:
    if version is not None and not version.is_meta and int(version) != (known := _layout_version(problem_of(problem))):
        raise ValueError(
            f'"{name}" is {int(version)}, but this release reads {known}; make the module from the checkpoint again'
        )


def _frozen(tensor: Tensor | None) -> nn.Parameter | None:
    return None if tensor is None else nn.Parameter(tensor, requires_grad=False)


def copy_in_place(pairs: Iterable[tuple[Tensor | None, Tensor | None]]) -> None:
    """Writes each second tensor that is given into the first, whose address a CUDA graph may hold."""
    with torch.inference_mode():  # it alone can write to tensors that were made in it
        for held, new in pairs:
            if held is not None and new is not None:
                held.copy_(new)


class WeightModule(nn.Module):
    """Holds a problem as text, and its tensors as frozen parameters."""

    dtype: torch.dtype
    problem: str
    operand_names: tuple[str, ...]

    source_is_transposed = False  # the module that it was made from has K x N matrices, as GPT-2 and gpt-oss do
    _transposed: tuple[str, ...] = ()  # the parameters that keep that shape, as views of N x K memory

    def _hold(self, problem: Any, operands: Mapping[str, Tensor | None]) -> None:
        """The first operand holds weights."""
        self.operand_names = tuple(operands)
        device = next(tensor.device for tensor in operands.values() if tensor is not None)
        for name, tensor in operands.items():
            if tensor is not None and tensor.device != device:
                raise ValueError(f'"{name}" is on {tensor.device}, but the weights are on {device}')
            self.register_parameter(name, _frozen(tensor))
        if is_packed(problem):
            text = torch.tensor(list(packed_for(problem).encode()), dtype=torch.uint8, device=device)
            self.register_buffer("packed_for", text)
            self.register_buffer("packed_layout_version", torch.tensor([_layout_version(problem)], device=device))
        self._set_problem(text_of(problem))
        self._prepare()

    def _set_problem(self, text: str) -> None:
        """Also works out what a call needs of it, since torch.compile cannot trace that."""
        problem = problem_of(text)
        self.problem = text
        self._problem_in = {dtype: text if dtype == self.dtype else in_dtype(text, dtype) for dtype in HALVES}
        self._packed_dtype = DTYPE_OF[half_of(problem)] if is_packed(problem) else None
        self._casts_inputs = self._packed_dtype not in (None, self.dtype)

    def operands(self) -> list[Any]:
        """The tensors that `operand_names` names, as the operator takes them."""
        held = self._parameters  # nn.Module's attribute lookup is slow
        operands = [held[name] if name in held else getattr(self, name) for name in self.operand_names]
        for name in self._transposed:
            operands[self.operand_names.index(name)] = getattr(self, name).mT
        return operands

    @property
    def is_quantised(self) -> bool:
        return problem_of(self.problem).weights not in DTYPE_OF or self.is_lossless

    @property
    def is_lossless(self) -> bool:
        return is_lossless(problem_of(self.problem))

    @property
    def _weight_dtype(self) -> torch.dtype:
        """What new weights that are not quantised are converted to."""
        return torch.bfloat16 if self.is_lossless else self.dtype

    @property
    def _device(self) -> torch.device:
        return self.operands()[0].device

    def _prepare(self) -> None:
        if self._device.type in ("cpu", "cuda"):
            prepare(self.problem, self._device, 1)
            if (other := unrounded(self.problem, self._device, 1)) is not None:
                prepare(other, self._device, 1)

    def _cast(self, x: Tensor) -> tuple[Tensor, list[Any], str, torch.dtype]:
        """x, the operands and the problem as autocast or the packed weights want them, and the result's dtype."""
        device_type = x.device.type
        is_autocast = device_type in ("cpu", "cuda") and torch.is_autocast_enabled(device_type)
        out_dtype = torch.get_autocast_dtype(device_type) if is_autocast else self.dtype
        dtype = out_dtype if out_dtype in HALVES else self.dtype
        if x.dtype == self.dtype or (is_autocast and x.dtype in (*HALVES, torch.float32)):
            x = x.to(self._packed_dtype or dtype)
        operands = self.operands()
        if dtype != self.dtype:
            operands = [each.to(dtype) if each is not None and each.dtype in HALVES else each for each in operands]
        return x, operands, self._problem_in[dtype], out_dtype

    def dtype_after(self, convert: Callable[[Tensor], Tensor]) -> torch.dtype:
        """What nn.Module's `to`, `half` and the like would make of this module, or an error if it cannot follow."""
        dtype, byte = (
            convert(torch.empty(0, dtype=kind, device=self._device)).dtype for kind in (self.dtype, torch.uint8)
        )
        if dtype not in HALVES:
            raise TypeError(f"gemmsmith's layers compute in torch.bfloat16 or torch.float16, not in {dtype}")
        if byte != torch.uint8:
            raise TypeError(f"type() would convert integers too; use to({dtype})")
        return dtype

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "WeightModule":
        dtype = self.dtype_after(fn)
        problem = self._problem_in[dtype]
        converts = dtype != self.dtype

        def keep_codes_and_scales(tensor: Tensor) -> Tensor:
            if tensor.dtype == self.dtype or (converts and tensor.dtype in HALVES):
                return fn(tensor)
            return fn(tensor.view(_INTEGER_OF_SIZE[tensor.element_size()])).view(tensor.dtype)

        super()._apply(keep_codes_and_scales, recurse)
        self.dtype = dtype
        self._set_problem(problem)
        self._prepare()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        _check_version(
            "packed_layout_version",
            state["_buffers"].get("packed_layout_version"),
            state.get("problem") or state["_problem"],
        )
        super().__setstate__(state)
        if "_problem" in state:
            self._migrate_from_version_1()
        self._set_problem(with_fields(self.problem))

    def _migrate_from_version_1(self) -> None:
        """It held its tensors as buffers, but for tied weights."""
        fields = self.__dict__
        weights_name = fields.pop("_weights_name")
        others = [name for name in self._buffers if name not in (weights_name, *_PACKING_MARKS)]
        self.problem, self.operand_names = fields.pop("_problem"), (weights_name, *others)
        for name in self.operand_names:
            if name in self._buffers:
                self._parameters[name] = _frozen(self._buffers.pop(name))
        for name in ("_is_quantised", "_packed_for", "_takes_ids"):
            fields.pop(name, None)

    def _check_packing(self, state: Mapping[str, Tensor], prefix: str) -> None:
        _check_version(prefix + "packed_layout_version", state.get(prefix + "packed_layout_version"), self.problem)
        text = state.get(prefix + "packed_for")
        ours = None if self._packed_dtype is None else packed_for(problem_of(self.problem))
        if text is not None and (theirs := bytes(text.tolist()).decode(errors="replace")) != ours:
            raise ValueError(
                f'"{prefix}packed_for" says that the weights were packed for ({theirs}), but this module needs '
                f"({ours or 'unpacked ones'})"
            )

    def check_state(self, state: Mapping[str, Tensor], prefix: str) -> None:
        """Loading converts dtypes and may skip tensors, but codes mean nothing without their own scales."""
        self._check_packing(state, prefix)
        names = (*self.operand_names, *_PACKING_MARKS)
        own = {name: tensor for name in names if (tensor := getattr(self, name, None)) is not None}
        given = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
        for name in own.keys() & given.keys():
            if own[name].dtype != given[name].dtype and 1 in (own[name].element_size(), given[name].element_size()):
                raise ValueError(f'"{prefix}{name}" is {given[name].dtype}, but this module holds {own[name].dtype}')
        foreign = [name for name in given if name not in own]
        if orders := [name for name in foreign if name.endswith("input_order")]:
            raise ValueError(f'"{prefix}{orders[0]}" is of act-order weights, but this module holds ordinary ones')
        if foreign and self.operand_names[0] not in given:
            raise ValueError(
                f'"{prefix}{foreign[0]}" cannot be copied into {"a quantised" if self.is_quantised else "this"} layer; '
                "gemmsmith.torch.load_weights converts it"
            )
        together = [name for name in own if self.is_quantised and not name.endswith("bias")]
        missing = [name for name in together if name not in given]
        if 0 < len(missing) < len(together):
            raise ValueError(f'"{prefix}{missing[0]}" is missing, but quantised weights load only whole')

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any, **named: Any) -> None:
        self.check_state(state, prefix)
        super()._load_from_state_dict(state, prefix, *rest, **named)
        for name in self._transposed:  # assign=True brings the given tensors' strides
            matrix = getattr(self, name)
            if not matrix.mT.is_contiguous():
                matrix.data = matrix.data.mT.contiguous().mT
        self._prepare()

    def extra_repr(self) -> str:
        return self.problem
