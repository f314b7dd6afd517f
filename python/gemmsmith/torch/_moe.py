"""The mixture-of-experts layer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import gemmsmith
from gemmsmith._formats import GATED, formats_for_checkpoint
from gemmsmith._moe import MATRICES, logit_count, matrix_shapes
from gemmsmith.torch import _lossless as lossless
from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch import _weights as weights
from gemmsmith.torch._activations import experts_options
from gemmsmith.torch._config import Config
from gemmsmith.torch._experts import GPT_OSS_OPTIONS, Experts, read_experts, transposed
from gemmsmith.torch._module import WeightModule, copy_in_place
from gemmsmith.torch._operators import moe
from gemmsmith.torch._plans import MOE_OPERANDS, MOE_ORDERS, MOE_ROUTER
from gemmsmith.torch._problems import DTYPE_OF, FORMAT_OF, is_packed, problem_of, text_of
from gemmsmith.torch._runners import prepare
from gemmsmith.torch._stored import Stored


def _stock_names(problem: gemmsmith.MoE) -> dict[str, str]:
    first = "gate_up_proj" if problem.nonlinearity in GATED else "up_proj"
    return {"w1": first, "w1_bias": f"{first}_bias", "w2": "down_proj", "w2_bias": "down_proj_bias"}


def _check_pair(w1: Stored, w2: Stored, is_gated: bool) -> None:
    shapes = [(len(matrix.values), matrix.n, matrix.k) for matrix in (w1, w2)]
    if shapes[0] != (len(w2.values), w2.k * (2 if is_gated else 1), w2.n):
        raise ValueError(
            f'"experts" has matrices of {shapes[0]} and {shapes[1]}, but they must be '
            f"(experts, {'2 * ' if is_gated else ''}intermediate, hidden) and (experts, hidden, intermediate)"
        )
    first, second = (
        {"weights": each.format, "group_size": each.group_size, "bias": None if each.bias is None else each.bias.dtype}
        for each in (w1, w2)
    )
    for name, value in first.items():
        if value != second[name]:
            raise NotImplementedError(f'the two matrices of "experts" differ in {name}: {value} and {second[name]}')


def _check_order(read: Experts, gate_order: str, first_expert: int | None) -> None:
    if read.first_id is not None and gate_order != "first":
        raise ValueError('"gate_order" is for stacked experts; those stored apart name their gate')
    if read.first_id and first_expert not in (None, read.first_id):
        raise ValueError(f'"first_expert" is {first_expert}, but the names of the experts start at {read.first_id}')


def _tensors_of(experts: weights.Source) -> tuple[weights.Tensors, dict[str, Any]]:
    """With the options that they imply."""
    if isinstance(experts, torch.nn.Module) and patterns.is_experts(experts):
        patterns.check_replaceable(experts)
        state = experts.state_dict()
        return transposed(state) if experts.is_transposed else state, experts_options(experts)
    tensors = weights.tensors_of("experts", experts, "the experts of a transformers model")
    return tensors, GPT_OSS_OPTIONS if "gate_up_proj_blocks" in tensors else {}


def _operands_for(problem: gemmsmith.MoE, w1: Stored, w2: Stored) -> dict[str, Tensor | None]:
    operands: dict[str, Tensor | None] = dict.fromkeys(MOE_OPERANDS)

    def packer(name: str) -> tuple[Any, int]:
        op = prepare(text_of(problem), w1.values.device, 1)
        return partial(op.pack, name), op.packed_bytes[name]

    for name, order_name, matrix in zip(MATRICES, MOE_ORDERS, (w1, w2), strict=True):
        operands[name], operands[f"{name}_scales"], order = weights.operands_of(matrix, problem, partial(packer, name))
        if order is not None:
            operands[order_name] = order
        operands[f"{name}_bias"] = matrix.bias
    if w1.factors is not None and w2.factors is not None:
        gate_row, up_row = (-1, 0) if problem.gate_order == "last" else (0, -1)
        operands["w1_alpha"] = w1.factors[:, up_row].clone()
        operands["w1_gate_scales"] = w1.factors[:, gate_row].clone() if problem.nonlinearity in GATED else None
        operands["w2_alpha"] = w2.factors[:, 0].clone()
    return {name: weights.contiguous(tensor) for name, tensor in operands.items()}


def _router_operands(problem: gemmsmith.MoE, matrix: Tensor | None, bias: Tensor | None) -> dict[str, Tensor | None]:
    if matrix is None:
        if bias is not None or problem.router_product:
            raise ValueError('"logit_bias" and "router_product" need "router_weights"')
        return {}
    dtype, count = DTYPE_OF[problem.activations], logit_count(vars(problem))
    operands = dict(zip(MOE_ROUTER, (matrix, bias), strict=True))
    for (name, tensor), shape in zip(operands.items(), ((count, problem.hidden), (count,)), strict=True):
        if tensor is not None and (tensor.dtype, tensor.shape) != (dtype, shape):
            raise ValueError(
                f'"{name}" is {tensor.dtype} of shape {tuple(tensor.shape)}, but must be {dtype} of {shape}'
            )
    return {name: None if tensor is None else tensor.detach().contiguous() for name, tensor in operands.items()}


def _under_stock_names(
    problem: gemmsmith.MoE, operands: dict[str, Tensor | None], is_transposed: bool
) -> dict[str, Tensor | None]:
    """As transformers names and shapes them, so that code which updates its parameters finds ours."""
    renamed: dict[str, Any] = {_stock_names(problem).get(name, name): tensor for name, tensor in operands.items()}
    return transposed(renamed) if is_transposed else renamed


class MoE(WeightModule):
    """The routed experts of a mixture-of-experts layer, for inference.

    `experts` is transformers' module, or a checkpoint's tensors by their names under "experts.": stacked
    ("gate_up_proj", "down_proj", or gpt-oss's "gate_up_proj_blocks", ...) or apart ("0.gate_proj.weight", ...).
    `dtype`, `quantize`, `config`, `fp8_activations` and `name` are as for Linear. `options` are those of gemmsmith.MoE
    that the weights do not settle. With a `router` and its `router_weights`, the layer computes its own logits.
    """

    def __init__(
        self,
        experts: weights.Source | Experts,
        *,
        top_k: int,
        dtype: torch.dtype | None = None,
        quantize: str | None = None,
        config: Config | None = None,
        fp8_activations: bool = False,
        first_expert: int | None = None,
        router_bias: Tensor | None = None,
        router_weights: Tensor | None = None,
        logit_bias: Tensor | None = None,
        name: str = "a layer of experts",
        **options: Any,
    ) -> None:
        super().__init__()
        weights.check_options(options, gemmsmith.MoE.op)
        if isinstance(experts, Experts):
            read = experts
        else:
            tensors, implied = _tensors_of(experts)
            read, options = read_experts(tensors, config), {**implied, **options}
        _check_order(read, options.get("gate_order", "first"), first_expert)
        self.dtype = weights.activation_dtype(read.w1, dtype)
        self.first_expert = first_expert or read.first_id or 0
        _check_pair(read.w1, read.w2, options.get("nonlinearity", "swiglu") in GATED)
        w1, w2 = weights.quantized(read.w1, quantize), weights.quantized(read.w2, quantize)
        if options.get("router", "none") != "none":
            options.setdefault("logit_format", FORMAT_OF[self.dtype])
        if router_weights is not None:
            options["router_product"] = True
        fields = weights.problem_fields([w1, w2], self.dtype, fp8_activations)
        if fields["activations"] != formats_for_checkpoint(w1.format, FORMAT_OF[self.dtype])[1]:
            fields["rounding"] = fields["activations"]
        fields["activations"] = FORMAT_OF[self.dtype]
        problem = gemmsmith.MoE(
            experts=len(w1.values),
            top_k=top_k,
            hidden=w2.n,
            intermediate=w2.k,
            max_m=0,
            bias=w1.bias is not None,
            **fields,
            **options,
        )
        if quantize == lossless.LOSSLESS:
            problem, operands = lossless.packed_or_plain(problem, partial(_operands_for, w1=w1, w2=w2), name)
        else:
            operands = _operands_for(problem, w1, w2)
        operands["router_bias"] = None if router_bias is None else router_bias.detach().float().contiguous()
        operands = dict.fromkeys(MOE_OPERANDS + MOE_ORDERS if problem.router_product else ()) | operands
        operands |= _router_operands(problem, router_weights, logit_bias)
        if isinstance(experts, torch.nn.Module):
            self.source_is_transposed = bool(experts.is_transposed)
            if w1.format in DTYPE_OF and not is_packed(problem):
                operands = _under_stock_names(problem, operands, self.source_is_transposed)
                self._transposed = tuple(_stock_names(problem)[name] for name in MATRICES if self.source_is_transposed)
        self._hold(problem, operands)

    def forward(self, x: Tensor, routing: Tensor | None = None, routing_weights: Tensor | None = None) -> Tensor:
        """`routing` is each token's expert ids, with their `routing_weights`; with a `router`, its logits; and with
        `router_weights`, nothing."""
        if self._casts_inputs or torch._C._is_any_autocast_enabled():
            x, operands, problem, dtype = self._cast(x)
            return moe(x, routing, routing_weights, self.first_expert, problem, *operands).to(dtype)
        return moe(x, routing, routing_weights, self.first_expert, self.problem, *self.operands())

    def original_parts(self) -> list[dict[str, Tensor]]:
        """As Linear's: one part, with the experts stacked, as N x K matrices."""
        held = dict(zip(MOE_OPERANDS, self.operands(), strict=False))
        if self.is_lossless:
            op = prepare(self.problem, self._device, 1)
            for name, shape in matrix_shapes(vars(op.problem)).items():
                held[name] = lossless.unpacked(partial(op.unpack, name), held[name], shape)
        names = _stock_names(problem_of(self.problem))
        return [{names.get(name, name): each.detach() for name, each in held.items() if each is not None}]

    def check_weights(self, experts: weights.Source, *, config: Config | None = None) -> Experts:
        """Reads what `load_weights` is given, and raises what it would."""
        problem = problem_of(self.problem)
        read = read_experts(weights.as_held(_tensors_of(experts)[0], self._weight_dtype, self._device), config)
        _check_order(read, problem.gate_order, self.first_expert)
        for matrix, (count, n, k) in zip((read.w1, read.w2), matrix_shapes(vars(problem)).values(), strict=True):
            if len(matrix.values) != count:
                raise ValueError(f"the new weights have {len(matrix.values)} experts, but the layer has {count}")
            weights.check_fits(matrix, problem, n, k)
        if self.is_lossless:
            _operands_for(problem, read.w1, read.w2)  # only packing can tell whether they fit
        return read

    def load_weights(self, experts: weights.Source, *, config: Config | None = None) -> None:
        """Takes new `experts` in place: they are stacked, rounded and packed as this layer's were."""
        problem = problem_of(self.problem)
        w1, w2, _ = self.check_weights(experts, config=config)
        new = _operands_for(problem, weights.rounded_for(problem, w1), weights.rounded_for(problem, w2))
        copy_in_place(zip(self.operands(), new.values(), strict=False))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any, **named: Any) -> None:
        # Version 1 stored all experts under the operands' names.
        for operand, name in zip(MOE_OPERANDS, self.operand_names, strict=False):
            if operand != name and prefix + operand in state:
                tensor = state.pop(prefix + operand)
                state[prefix + name] = tensor.mT if name in self._transposed else tensor
        super()._load_from_state_dict(state, prefix, *rest, **named)
