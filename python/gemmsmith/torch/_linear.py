"""The linear layer."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gemmsmith import Gemm
from gemmsmith._formats import GATED
from gemmsmith._gemm import out_width
from gemmsmith.torch import _checkpoint as checkpoint
from gemmsmith.torch import _lossless as lossless
from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch import _weights as weights
from gemmsmith.torch._config import Config
from gemmsmith.torch._module import WeightModule, copy_in_place
from gemmsmith.torch._operators import linear, linear_fp8
from gemmsmith.torch._problems import DTYPE_OF, FORMAT_OF, is_packed, problem_of, text_of
from gemmsmith.torch._runners import prepare
from gemmsmith.torch._stored import Stored, check_same_order, fuse, with_whole_row_blocks


def _transposed(tensors: weights.Tensors) -> dict[str, Tensor]:
    """Between a Conv1D's K x N and our N x K. Quantisers save its codes as those of any linear layer."""
    weight = tensors.get("weight")
    if isinstance(weight, Tensor) and weight.dim() == 2 and patterns.holds_values(weight):
        return {**tensors, "weight": weight.mT}
    return dict(tensors)


def _tensors_of(part: weights.Source, is_transposed: bool = False) -> weights.Tensors:
    """`is_transposed` is for a mapping, which does not show that itself."""
    if isinstance(part, torch.nn.Module) and (isinstance(part, torch.nn.Linear) or patterns.is_conv1d(part)):
        patterns.check_replaceable(part)
        part, is_transposed = part.state_dict(), patterns.is_conv1d(part)
    tensors = weights.tensors_of("parts", part, "an nn.Linear, a Conv1D")
    return _transposed(tensors) if is_transposed else tensors


def _gate_and_up(parts: list[Stored], nonlinearity: str, gate_order: str) -> list[Stored]:
    """The parts, checked and padded if they are the two of a gated product."""
    if len(parts) != 2 or nonlinearity not in GATED:
        return parts
    if parts[0].n != parts[1].n:
        raise ValueError(f'"parts" have {parts[0].n} and {parts[1].n} rows, but a gate and an up part must be alike')
    if gate_order == "interleaved":
        raise ValueError('"gate_order" is interleaved, but two parts are a gate and an up part, one after the other')
    return [with_whole_row_blocks(part) for part in parts]


def _operands_for(problem: Gemm, stored: Stored) -> list[Tensor | None]:
    def packer() -> tuple[Any, int]:
        op = prepare(text_of(problem), stored.values.device, 1)
        return op.pack, op.packed_bytes

    weight, scales, order = weights.operands_of(stored, problem, packer)
    operands = [
        weight,
        weights.contiguous(stored.factors) if scales is None else scales,
        weights.contiguous(stored.bias),
    ]
    return operands if order is None else [*operands, order]


class Linear(WeightModule):
    """x @ W.T + bias, for inference.

    Each of `parts` is an nn.Linear, transformers' Conv1D, or one module's tensors from a checkpoint, by their names
    within it ("weight", "weight_scale", ...). Several are fused along N. `quantize` rounds 16-bit weights to "nvfp4" or
    "fp8_row", or with "lossless" packs BF16 into 12 bits; weights that do not fit stay plain, with a warning that has
    the `name`.
    `config` is the model's quantization_config, which GPTQ and AWQ need. `fp8_activations` lets INT4 and MXFP4
    weights meet activations rounded to FP8, which is faster for many tokens. `options` are the fields of Gemm that the
    weights do not settle, such as `nonlinearity`.
    """

    part_rows: tuple[int, ...] = ()

    # What swap_layers made it from: the names of the layers that it fuses, and a weight that it shared before rounding.
    part_names: tuple[str, ...] = ()
    rounded_from: tuple[torch.nn.Parameter, ...] = ()

    def __init__(
        self,
        *parts: weights.Source | Stored,
        dtype: torch.dtype | None = None,
        quantize: str | None = None,
        config: Config | None = None,
        fp8_activations: bool = False,
        name: str = "a linear layer",
        **options: Any,
    ) -> None:
        super().__init__()
        if not parts:
            raise TypeError('"parts" is empty: pass an nn.Linear, or the tensors of one')
        weights.check_options(options, Gemm.op)
        read = [part if isinstance(part, Stored) else checkpoint.read(_tensors_of(part), config) for part in parts]
        self.dtype = weights.activation_dtype(read[0], dtype)
        self.part_rows = tuple(part.n for part in read)
        nonlinearity = options.get("nonlinearity", "none")
        read = _gate_and_up(read, nonlinearity, options.get("gate_order", "first"))
        stored = fuse([weights.quantized(part, quantize) for part in read])
        problem = Gemm(
            n=stored.n,
            k=stored.k,
            max_m=0,
            output=FORMAT_OF[self.dtype],
            bias="none" if stored.bias is None else "channel",
            **weights.problem_fields([stored], self.dtype, fp8_activations),
            **options,
        )
        self.in_features = stored.k
        self.out_features = out_width(sum(self.part_rows), nonlinearity)
        if quantize == lossless.LOSSLESS:
            problem, operands = lossless.packed_or_plain(problem, partial(_operands_for, stored=stored), name)
        else:
            operands = _operands_for(problem, stored)
        # Code that reads a layer's `weight` must not take codes for values.
        names = ("weight" if stored.format in DTYPE_OF and not is_packed(problem) else "codes", "scales", "bias")
        held = dict(zip((*names, "input_order"), operands, strict=False))
        self.source_is_transposed = len(parts) == 1 and patterns.is_conv1d(parts[0])
        if self.source_is_transposed and (weight := held.get("weight")) is not None:
            held["weight"], self._transposed = weight.mT, ("weight",)
        self._hold(problem, held)

    def _set_problem(self, text: str) -> None:
        super()._set_problem(text)
        problem = problem_of(text)
        self.width = out_width(problem.n, problem.nonlinearity)  # `out_features`, and any padding
        self.reads_fp8_blocks = problem.activations == "fp8_block"

    def forward(self, x: Tensor, x_scales: Tensor | None = None) -> Tensor:
        """With 8-bit activations, x may be codes, with their `x_scales`: for the tensor, each token or each block."""
        dtype = None
        if self._casts_inputs or torch._C._is_any_autocast_enabled():
            x, (weight, scales, bias, *order), problem, dtype = self._cast(x)
        else:
            (weight, scales, bias, *order), problem = self.operands(), self.problem
        if x_scales is None:
            out = linear(x, weight, scales, bias, self.width, problem, *order)
        else:
            out = linear_fp8(x, x_scales, weight, scales, bias, self.width, problem)
        if self.width != self.out_features:
            out = out[..., : self.out_features].contiguous()
        return out if dtype is None else out.to(dtype)

    def rows_of_part(self, index: int) -> slice:
        """Where a part lies in the fused weights and bias."""
        padding = (problem_of(self.problem).n - sum(self.part_rows)) // len(self.part_rows)
        start = sum(self.part_rows[:index]) + index * padding
        return slice(start, start + self.part_rows[index])

    def original_parts(self) -> list[dict[str, Tensor]]:
        """For a 16-bit or lossless layer: the tensors of each part that it was made from."""
        weight, _, bias = self.operands()
        if self.is_lossless:
            op = prepare(self.problem, self._device, 1)
            weight = lossless.unpacked(op.unpack, weight, (op.problem.n, op.problem.k))
        held = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
        rows = [self.rows_of_part(index) for index in range(len(self.part_rows))] or [slice(None)]
        parts = [{name: tensor.detach()[part] for name, tensor in held.items()} for part in rows]
        return [_transposed(part) for part in parts] if self.source_is_transposed else parts

    def check_weights(self, *parts: weights.Source, config: Config | None = None) -> list[Stored]:
        """Reads what `load_weights` is given, and raises what it would."""
        problem = problem_of(self.problem)
        given = [_tensors_of(part, self.source_is_transposed) for part in parts]
        read = [checkpoint.read(weights.as_held(part, self._weight_dtype, self._device), config) for part in given]
        rows = tuple(part.n for part in read)
        n = self.out_features * (2 if problem.nonlinearity in GATED else 1)
        if sum(rows) != n or (len(rows) == len(self.part_rows) and rows != self.part_rows):
            raise ValueError(f"the new weights have {rows} rows, but the layer has {self.part_rows or n}")
        read = _gate_and_up(read, problem.nonlinearity, problem.gate_order)
        for part in read:
            weights.check_fits(replace(part, n=sum(each.n for each in read)), problem, problem.n, problem.k)
        check_same_order(read)
        if self.is_lossless:
            _operands_for(problem, fuse(read))  # only packing can tell whether they fit
        return read

    def load_weights(self, *parts: weights.Source, config: Config | None = None) -> None:
        """Takes new `parts` in place: they are fused, rounded and packed as this layer's were."""
        problem = problem_of(self.problem)
        read = self.check_weights(*parts, config=config)
        stored = fuse([weights.rounded_for(problem, part) for part in read])
        copy_in_place(zip(self.operands(), _operands_for(problem, stored), strict=True))
