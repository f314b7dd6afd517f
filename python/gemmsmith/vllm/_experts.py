"""The routed experts of a mixture-of-experts layer."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from gemmsmith._formats import ceil_div
from gemmsmith.torch import MoE
from gemmsmith.torch._experts import GPT_OSS_OPTIONS, Experts
from gemmsmith.torch._operators import moe
from gemmsmith.torch._plans import MOE_OPERANDS, MOE_ORDERS
from gemmsmith.torch._problems import problem_of, with_fields
from gemmsmith.torch._router import MOST_TOKENS, routes_in_layer
from gemmsmith.torch._stored import Stored
from gemmsmith.vllm._claim import Claim, Demand
from gemmsmith.vllm._matrices import read_matrix
from gemmsmith.vllm._parameters import hold, hold_weights
from gemmsmith.vllm._report import Left
from gemmsmith.vllm._routers import DeferredGate, bias_of, own_gate_of, router_options

_NONLINEARITIES = {
    "silu": "swiglu",
    "swigluoai": "swiglu",
    "swigluoai_uninterleave": "swiglu",
    "gelu": "geglu",
    "gelu_tanh": "geglu_tanh",
    "silu_no_mul": "silu",
    "gelu_no_mul": "gelu",
    "gelu_tanh_no_mul": "gelu_tanh",
    "relu2_no_mul": "relu2",
}


def _activation_options(config: Any) -> dict[str, Any]:
    name = config.activation.value
    given = {"limit": config.swiglu_limit, "gate_alpha": config.swiglu_alpha, "gate_beta": config.swiglu_beta}
    constants = {option: float(value) for option, value in given.items() if value is not None}
    allowed = {"silu": {"limit"}, "swigluoai_uninterleave": set(given)}.get(name, set())
    fixed = GPT_OSS_OPTIONS if name == "swigluoai" else {"gate_alpha": 1.0, "gate_beta": 0.0}
    # vLLM's own kernels disagree on whether other constants apply.
    if name not in _NONLINEARITIES or any(o not in allowed and v != fixed.get(o) for o, v in constants.items()):
        raise Left(f"we do not compute the activation {name}" + (f" with {constants}" if constants else ""))
    return {"nonlinearity": _NONLINEARITIES[name], **fixed, **constants}


def _corner(matrix: Stored, n: int, k: int) -> Stored:
    """The first rows and columns of MXFP4 experts."""
    assert matrix.scales is not None
    bias = None if matrix.bias is None else matrix.bias[:, :n]
    return replace(
        matrix, n=n, k=k, values=matrix.values[:, :n, : k // 2], scales=matrix.scales[:, :n, : k // 32], bias=bias
    )


class ExpertsMethod:
    """Goes before vLLM's own method in a subclass of the same name, which is how vLLM picks a layer's weight loader."""

    claim: "ExpertsClaim"
    supports_pre_processed_weights = False
    supports_internal_mk = True  # or vLLM would put its modular kernel in our place
    mk_can_overlap_shared_experts = False
    topk_indices_dtype = torch.int32
    is_monolithic = False
    skip_forward_padding = False
    has_unpadded_output = False

    def get_fused_moe_quant_config(self, layer: nn.Module) -> None:
        return None

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        self.claim.process()

    def apply(
        self,
        layer: nn.Module,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: object = None,  # vLLM's runner runs them
        shared_experts_input: object = None,
    ) -> Tensor:
        return self.claim.run(x, topk_ids, topk_weights)

    def apply_monolithic(self, layer: nn.Module, x: Tensor, router_logits: Tensor, input_ids: object = None) -> Tensor:
        return self.claim.run(x, router_logits, None)


@cache
def _method_class(stock: type) -> type:
    return type(stock.__name__, (ExpertsMethod, stock), {})


class ExpertsClaim(Claim):
    def __init__(self, name: str, layer: Any, runner: Any, max_m: int, may_fuse: bool) -> None:
        super().__init__(name, layer, max_m)
        self.config, self.runner, self.router = layer.moe_config, runner, runner.router
        self.gate: DeferredGate | None = None
        self.options: dict[str, Any] = _activation_options(self.config) | {
            "top_k": self.config.experts_per_token,
            "dtype": self.config.in_dtype,
            "weight_on_input": bool(layer.apply_router_weight_on_input),
        }
        self.first_expert: int | None = 0
        """None if this rank's experts are not consecutive."""
        if layer.expert_map is not None:
            self.options["total_experts"] = layer.global_num_experts
            local_ids = layer.expert_map.tolist()
            first, count = local_ids.index(0), layer.local_num_experts
            self.first_expert = first if local_ids[first : first + count] == list(range(count)) else None
        if may_fuse and self.first_expert is not None:
            self.fusion = router_options(self.router)
        # vLLM pads gpt-oss's experts for its own kernels.
        self.drops_padding = type(self.stock).__name__ == "GptOssMxfp4MoEMethod"
        self.operand_names: list[str | None] = []

    def _read(self) -> Experts:
        layer: Any = self.layer
        hidden, inner = layer.hidden_size, layer.intermediate_size_per_partition
        parts = 2 if self.config.activation.is_gated else 1
        w1 = read_matrix(layer, self.stock, [inner] * parts, hidden, "w13_")
        w2 = read_matrix(layer, self.stock, [hidden], inner, "w2_")
        biases = getattr(layer, "w13_bias", None), getattr(layer, "w2_bias", None)
        # Some methods make zeros for any model.
        if self.config.has_bias or any(bias is not None and bias.any() for bias in biases):
            if biases[0] is None or biases[1] is None:
                raise Left("it has a bias that vLLM did not load")
            w1, w2 = replace(w1, bias=biases[0].data), replace(w2, bias=biases[1].data)
        if self.options.get("gate_order") == "interleaved" and w1.factors is not None and w1.factors.diff().any():
            raise Left("its interleaved gate has a scale of its own")
        if self.drops_padding:
            hidden = self.config.hidden_dim_unpadded
            inner = ceil_div(self.config.intermediate_size_per_partition_unpadded, 32) * 32
            w1, w2 = _corner(w1, 2 * inner, hidden), _corner(w2, hidden, inner)
        return Experts(w1, w2, None)

    def build(self) -> MoE:
        bias = bias_of(self.router) if self.fusion else None
        options = {"quantize": self.quantize, "fp8_activations": self.fp8_activations, **self.options, **self.fusion}
        return MoE(self._read(), router_bias=bias, name=self.name, **options)

    def kind(self) -> str:
        return super().kind() + repr(self.options)

    def describe(self) -> str:
        return f"{self.format} experts" + (" with their router" if self.fusion else "")

    def demands(self, device: torch.device) -> list[Demand]:
        found = super().demands(device)
        if self.gate is None:
            return found
        fields = self.gate.fields
        return found + [Demand(with_fields(each.problem, **fields), min(each.max_m, MOST_TOKENS)) for each in found]

    def take_gate(self, plain_layers: list[nn.Module]) -> None:
        """`plain_layers` are those whose 16-bit weights stay as they were loaded."""
        gate, problem = own_gate_of(self.runner), problem_of(self.problem)
        if not self.fusion or gate not in plain_layers:
            return
        if (gate.weight.dtype, gate.weight.shape[1]) == (self.config.in_dtype, problem.hidden):
            deferred = DeferredGate(gate, self.problem)
            if routes_in_layer(deferred.problem, gate.weight.device, 1):
                self.gate = vars(self.runner)["gate"] = deferred  # the module stays the runner's child

    def method(self) -> Any:
        stock_class: type = type(self.stock)
        method: Any = object.__new__(_method_class(stock_class))
        vars(method).update(vars(self.stock))
        method.claim, method.is_monolithic = self, bool(self.fusion)
        method.skip_forward_padding = method.has_unpadded_output = self.drops_padding
        return method

    def adopt(self, module: MoE) -> None:
        layer: Any = self.layer
        w1, w2, _ = self._read()
        matrices = {"w1": w1, "w2": w2}
        names: list[str | None] = []
        for role, operand in zip(module.operand_names, module.operands(), strict=True):
            if role == "router_bias":  # the router's own parameter, which a reload may replace after this
                names.append(None)
            elif role in matrices:
                names.append(hold_weights(layer, role, operand, matrices[role]))
            else:
                names.append(hold(layer, role, operand))
        self.operand_names = names
        if self.first_expert is None:
            # The id -1 of a padded row finds the last entry.
            hold(layer, "expert_map", nn.functional.pad(layer.expert_map.int(), (0, 1), value=-1))

    def run(self, x: Tensor, routing: Tensor, routing_weights: Tensor | None) -> Tensor:
        layer: Any = self.layer
        if self.first_expert is None:
            routing = layer.gemmsmith_expert_map[routing]
        bias = bias_of(self.router) if self.fusion else None
        if bias is not None:
            bias = bias.float()
        operands = [bias if name is None else getattr(layer, name) for name in self.operand_names]
        if self.gate is not None and routing is self.gate.no_logits:
            operands += [None] * (len(MOE_OPERANDS + MOE_ORDERS) - len(operands)) + [self.gate.weight, self.gate.bias]
            return moe(x, None, None, self.first_expert or 0, self.gate.problem, *operands)
        return moe(x, routing, routing_weights, self.first_expert or 0, self.problem, *operands)
