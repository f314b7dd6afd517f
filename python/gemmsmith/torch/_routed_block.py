"""Moves the router of a transformers MoE block into our layer. Saved models name `blank_block`.

The block keeps its own forward and its router module, so the parameters keep their names. That forward runs on a view
of the block, in which the router does nothing and the experts route.
"""

from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch._moe import MoE
from gemmsmith.torch._operators import moe
from gemmsmith.torch._plans import MOE_OPERANDS, MOE_ORDERS
from gemmsmith.torch._problems import in_dtype, problem_of, with_fields
from gemmsmith.torch._router_trial import CHOICE_BIAS, BlockView, only_passes_routing_on, router_fields
from gemmsmith.torch._runners import prepare


def _skip_routing(x: Tensor) -> tuple[None, None, None]:
    return None, None, None


def _route_and_run(router: Any, experts: MoE, problems: tuple[str, str], x: Tensor, *_: None) -> Tensor:
    from_logits, from_hidden = problems
    operands, bias = experts.operands(), getattr(router, CHOICE_BIAS, None)
    operands[MOE_OPERANDS.index("router_bias")] = None if bias is None else bias.float()
    if router.weight.dtype != x.dtype:  # DeepSeek-V3's is in FP32
        return moe(x, nn.functional.linear(x.float(), router.weight.float()), None, 0, from_logits, *operands)
    operands += [None] * (len(MOE_OPERANDS + MOE_ORDERS) - len(operands))
    return moe(x, None, None, 0, from_hidden, *operands, router.weight.contiguous(), None)


class RoutedBlock(nn.Module):
    """Goes before the block's own class among the bases of a new one."""

    stock_class: Any
    _routing: dict[str, Any]
    _routed_problems: dict[str, tuple[str, str]]

    def forward(self, *args: Any, **named: Any) -> Any:
        router_name, experts_name = self._routing["children"]
        router, experts = getattr(self, router_name), getattr(self, experts_name)
        if not self._is_as_tried(router, experts) or torch._C._is_any_autocast_enabled():
            return self.stock_class.forward(self, *args, **named)
        run = partial(_route_and_run, router, experts, self._routed_problems[experts.problem])
        view = BlockView(self, {router_name: _skip_routing, experts_name: run})
        return self.stock_class.forward(view, *args, **named)

    def _is_as_tried(self, router: Any, experts: Any) -> bool:
        """A hook needs the call that it waits for, as transformers' own does for `output_router_logits`."""
        if type(router) is not self._routing["kind"] or type(experts) is not MoE or self.training:
            return False
        if patterns.is_altered(router) or patterns.is_altered(experts) or experts._casts_inputs:
            return False
        is_set_alike = all(getattr(router, name) == value for name, value in self._routing["settings"].items())
        return is_set_alike and experts.problem in self._routed_problems

    def _derive_problems(self) -> None:
        """For each problem that a conversion can give the experts: one from logits, and one from hidden states."""
        experts, self._routed_problems = getattr(self, self._routing["children"][1]), {}
        if isinstance(experts, MoE):
            for dtype, text in experts._problem_in.items():
                routed = in_dtype(with_fields(text, **self._routing["fields"]), dtype)
                self._routed_problems[text] = routed, with_fields(routed, router_product=True)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return blank_block, (self.stock_class,), self.__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._derive_problems()


@cache
def _routed_class(stock_class: type) -> type[RoutedBlock]:
    return type(stock_class.__name__, (RoutedBlock, stock_class), {"stock_class": stock_class})


def blank_block(stock_class: type) -> RoutedBlock:
    return object.__new__(_routed_class(stock_class))


def _is_from_transformers(module: nn.Module) -> bool:
    return type(module).__module__.startswith("transformers.models.") and not patterns.is_altered(module)


def _take_router(block: Any, router_name: str, experts_name: str) -> None:
    router, experts = getattr(block, router_name), getattr(block, experts_name)
    problem = problem_of(experts.problem)
    if getattr(getattr(router, "weight", None), "shape", None) != (problem.experts, problem.hidden):
        return
    if not _is_from_transformers(router) or problem.router != "none" or experts.first_expert != 0:
        return
    fields = router_fields(router, problem.top_k, experts.dtype)
    if fields is None or not only_passes_routing_on(block, router_name, experts_name, problem.hidden):
        return
    with suppress(NotImplementedError, ValueError):  # such as more groups of experts than our router has
        prepare(with_fields(experts.problem, **fields), torch.device("cpu"), 1)
        settings = {name: value for name, value in vars(router).items() if isinstance(value, int | float | str)}
        block._routing = {
            "children": (router_name, experts_name),
            "kind": type(router),
            "settings": {**settings, "training": False},
            "fields": fields,
        }
        stock_class: type = type(block)
        block.__class__ = _routed_class(stock_class)
        block._derive_problems()


def swap_routers(model: nn.Module) -> None:
    for block in model.modules():
        layers = [name for name, child in block.named_children() if type(child) is MoE]
        for name, _ in block.named_children():
            if len(layers) == 1 and name != layers[0] and _is_from_transformers(block):
                _take_router(block, name, layers[0])
