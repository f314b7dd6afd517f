"""Finds out, by trying them on the CPU, what a transformers router computes and how its block uses the result."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from gemmsmith.torch._problems import FORMAT_OF

CHOICE_BIAS = "e_score_correction_bias"
_TOKENS = 32


class BlockView:
    """A block's attributes, with stand-ins for some."""

    def __init__(self, block: nn.Module, stand_ins: dict[str, Any]) -> None:
        self._block, self._stand_ins = block, stand_ins

    def __getattr__(self, name: str) -> Any:
        return self._stand_ins[name] if name in self._stand_ins else getattr(self._block, name)


def only_passes_routing_on(block: nn.Module, router: str, experts: str, hidden: int) -> bool:
    """Whether the router's results go to the experts alone, together with the router's own input."""
    results = _, weights, ids = object(), object(), object()
    calls: list[tuple[Any, ...]] = []

    def route(x: Tensor) -> tuple[object, ...]:
        calls.append((x.reshape(-1, hidden).clone(),))
        return results

    def run_experts(x: Tensor, *routing: object) -> Tensor:
        calls.append((x, *routing))
        return x

    others = dict.fromkeys(block._modules, nn.Identity())
    view = BlockView(block, {**others, router: route, experts: run_experts, "training": False})
    try:
        out = type(block).forward(view, torch.linspace(-1, 1, 6 * hidden, device="cpu").view(2, 3, hidden))
        (routed,), (given, *routing) = calls
    except Exception:  # any other use of the results fails on these
        return False
    stores_nothing = vars(view).keys() == {"_block", "_stand_ins"}
    return isinstance(out, Tensor) and stores_nothing and routing == [ids, weights] and torch.equal(routed, given)


def _dense_weights(logits: Tensor, bias: Tensor | None, top_k: int, fields: dict[str, Any]) -> Tensor:
    """Each token's weight for each expert, as our routers define it."""
    scores = logits.softmax(-1) if bias is None else logits.sigmoid()
    keys = logits
    if bias is not None:
        groups = (scores + bias).unflatten(-1, (fields["expert_groups"], -1))
        dropped = groups.topk(2).values.sum(-1).argsort(descending=True)[:, fields["top_groups"] :]
        keys = groups.scatter(1, dropped[..., None].expand(-1, -1, groups.shape[-1]), -torch.inf).flatten(1)
    ids = keys.topk(top_k).indices
    weights = scores.gather(1, ids)
    if fields["router"] != "softmax":
        weights = weights / weights.sum(-1, keepdim=True)
    return torch.zeros_like(logits).scatter(1, ids, weights * fields.get("routed_scale", 1))


def _candidates(router: Any) -> list[dict[str, Any]]:
    if not hasattr(router, CHOICE_BIAS):
        return [{"router": "renormalize"}, {"router": "softmax"}]
    groups = {"expert_groups": getattr(router, "num_group", 1), "top_groups": getattr(router, "topk_group", 1)}
    return [{"router": "deepseek_v3", **groups, "routed_scale": float(getattr(router, "routed_scaling_factor", 1))}]


def _try(router: Any, top_k: int, dtype: torch.dtype) -> dict[str, Any] | None:
    random = torch.Generator().manual_seed(0)
    for tensor in router.state_dict().values():
        tensor.normal_(std=tensor.shape[-1] ** -0.5, generator=random)
    # From logits that nearly tie to ones that a cap would change.
    hidden, sizes = router.weight.shape[1], torch.logspace(-1, 1.5, _TOKENS)[:, None]
    x, bias = torch.randn(_TOKENS, hidden, generator=random) * sizes, getattr(router, CHOICE_BIAS, None)
    logits, (_, weights, ids) = x @ router.weight.T, router(x)
    theirs = torch.zeros_like(logits).scatter(1, ids, weights)
    for fields in _candidates(router):
        if ids.shape[1] == top_k and torch.allclose(theirs, _dense_weights(logits, bias, top_k, fields), 1e-4, 1e-6):
            return {**fields, "logit_format": FORMAT_OF[router.to(dtype)(x.to(dtype))[0].dtype]}
    return None


def router_fields(router: nn.Module, top_k: int, dtype: torch.dtype) -> dict[str, Any] | None:
    """The fields of our MoE problem that compute the same from inputs of `dtype`, if there are any."""
    if any(router.children()) or set(router.state_dict()) - {CHOICE_BIAS} != {"weight"}:
        return None
    try:
        with torch.device("cpu"), torch.no_grad(), torch.autocast("cpu", enabled=False):
            return _try(copy.deepcopy(router).to_empty(device="cpu").float().eval(), top_k, dtype)
    except Exception:  # any forward that cannot take these is another function
        return None
