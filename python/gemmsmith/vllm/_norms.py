"""The RMSNorms of the residual stream. Ours lets the next product load its weights meanwhile."""

from fnmatch import fnmatchcase
from types import MethodType
from typing import Any

from torch import Tensor, nn
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm

from gemmsmith.torch._norm import norm_problem
from gemmsmith.torch._operators import norm
from gemmsmith.torch._problems import HALVES, norm_for, problem_of
from gemmsmith.vllm._claim import Claim, Demand
from gemmsmith.vllm._dense import DenseClaim

# The Transformers backend has the last two. Any other subclass may compute something of its own.
_KINDS = ("RMSNorm", "GemmaRMSNorm", "TPAwareRMSNorm", "TPAwareGemmaRMSNorm")


def _forward(module: Any, x: Tensor, residual: Tensor | None = None) -> Any:
    weight = module.weight.data
    if x.dtype != weight.dtype or (residual is not None and residual.dtype != weight.dtype):
        return module.gemmsmith_stock(x, residual)
    both = norm(x, residual, weight, module.gemmsmith_problems[0 if residual is None else 1])
    return both[0] if residual is None else both


def _is_plain(module: Any, width: int) -> bool:
    if type(module).__name__ not in _KINDS or not isinstance(module, RMSNorm | GemmaRMSNorm):
        return False
    if not isinstance(module.weight, nn.Parameter):
        return False
    is_whole = getattr(module, "variance_size_override", None) is None and module.variance_epsilon > 0
    return is_whole and module.weight.shape == (width,) and module.weight.dtype in HALVES


def _problems_of(module: Any) -> list[str]:
    """Without a residual, and with one."""
    fields = (len(module.weight), module.weight.dtype, float(module.variance_epsilon), isinstance(module, GemmaRMSNorm))
    return [norm_problem(*fields, residual) for residual in (False, True)]


def are_fused_by_vllm(config: Any) -> bool:
    """Into the all-reduce, which saves more than ours does."""
    passes = config.compilation_config.pass_config
    return bool(
        config.parallel_config.tensor_parallel_size > 1
        and (passes.fuse_allreduce_rms or getattr(passes, "enable_sp", False))
    )


class Norms:
    def __init__(self, model: nn.Module, config: Any) -> None:
        self._width, self._max_m = config.model_config.get_hidden_size(), config.scheduler_config.max_num_batched_tokens
        self.modules = {name: module for name, module in model.named_modules() if _is_plain(module, self._width)}

    def leave(self, patterns: tuple[str, ...]) -> None:
        self.modules = {
            name: module
            for name, module in self.modules.items()
            if not any(fnmatchcase(name, each) for each in patterns)
        }

    def demands(self, claims: list[Claim]) -> list[Demand]:
        readers = [claim for claim in claims if isinstance(claim, DenseClaim) and claim.k == self._width]
        outputs = dict.fromkeys(["bf16", *(problem_of(claim.problem).activations for claim in readers)])
        texts = dict.fromkeys(text for module in self.modules.values() for text in _problems_of(module))
        return [Demand(norm_for(text, output), self._max_m) for text in texts for output in outputs]

    def install(self) -> None:
        for module in self.modules.values():
            fields = vars(module)
            fields["gemmsmith_problems"], fields["gemmsmith_stock"] = _problems_of(module), fields["_forward_method"]
            fields["_forward_method"] = MethodType(_forward, module)
