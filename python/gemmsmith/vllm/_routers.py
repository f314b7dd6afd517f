"""Which of vLLM's routers our MoE layer computes itself, from the logits or from the hidden states."""

from typing import Any

from torch import Tensor

from gemmsmith.torch._problems import FORMAT_OF, with_fields
from gemmsmith.torch._router import routes_in_layer


def bias_of(router: Any) -> Tensor | None:
    bias: Tensor | None = getattr(router, "e_score_correction_bias", None)
    return bias


def router_options(router: Any) -> dict[str, Any]:
    """Empty for a router that must stay vLLM's."""
    kind = type(router).__name__
    if kind == "FusedTopKRouter" and router.scoring_func == "softmax":
        return {"router": "renormalize" if router.renormalize else "softmax"}
    if kind not in ("GroupedTopKRouter", "FusedTopKBiasRouter"):
        return {}
    has_more = router.num_fused_shared_experts > 0 or any(
        getattr(router, name, None) is not None for name in ("_hash_indices_table", "bias_vl")
    )
    if has_more or router.scoring_func != "sigmoid" or not router.renormalize or bias_of(router) is None:
        return {}
    groups, top_groups = getattr(router, "num_expert_group", 1), getattr(router, "topk_group", 1)
    if router.global_num_experts <= groups or router.global_num_experts % groups != 0:
        return {}
    scale = float(router.routed_scaling_factor)
    return {"router": "deepseek_v3", "expert_groups": groups, "top_groups": top_groups, "routed_scale": scale}


def own_gate_of(runner: Any) -> Any:
    """The linear layer whose output goes to the runner's router and nowhere else, or None."""
    gate = runner.gate
    if type(gate).__name__ not in ("ReplicatedLinear", "GateLinear") or gate.skip_bias_add:
        return None
    return gate if runner.shared_expert_gate is None and runner.routed_input_transform is None else None


class DeferredGate:
    """What the runner calls for its gate. Where our layer computes the logits, it gives `no_logits`."""

    def __init__(self, gate: Any, problem: str) -> None:
        self._gate, self.no_logits = gate, gate.weight.new_empty(0)
        logit_format = FORMAT_OF[getattr(gate, "out_dtype", None) or gate.weight.dtype]
        self.fields = {"router_product": True, "logit_format": logit_format}
        self.problem = with_fields(problem, **self.fields)

    def __call__(self, x: Tensor) -> Any:
        return (self.no_logits, None) if routes_in_layer(self.problem, x.device, len(x)) else self._gate(x)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gate, name)
