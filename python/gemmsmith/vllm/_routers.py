"""Which of vLLM's routers our MoE layer computes itself, from the logits."""

from typing import Any

from torch import Tensor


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
