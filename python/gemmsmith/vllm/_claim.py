"""One layer on its way from vLLM's method to ours."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from gemmsmith import Runner
from gemmsmith.torch._problems import is_lossless, problem_of
from gemmsmith.torch._rounding import block_writer, most_unrounded_tokens, quantizer_for, unrounded
from gemmsmith.vllm._parameters import empty_copied_scales, own_parameters
from gemmsmith.vllm._report import Left

REFUSALS = (Left, ValueError, RuntimeError)
"""The library refuses a problem, or weights that it cannot take exactly, with the last two."""


@dataclass(frozen=True)
class Demand:
    """A problem, in text, and the most tokens that it will get."""

    problem: str
    max_m: int

    def prepare(self, runner: Runner) -> Any:
        """As a CUDA graph runs it, which is how tactics are timed."""
        problem = replace(problem_of(self.problem), max_m=self.max_m)
        return runner.prepare(
            replace(problem, constant_weights=True) if hasattr(problem, "constant_weights") else problem
        )


class Claim(ABC):
    """`plan` finds the problems, `install` puts our method in place, and vLLM then calls `process` after each load."""

    def __init__(self, name: str, layer: nn.Module, max_m: int) -> None:
        self.name, self.layer, self.max_m = name, layer, max_m
        self.stock: Any = layer.quant_method
        self.problem = ""
        self.fusion: dict[str, Any] = {}
        """The options of our module that take over a neighbour's work."""
        self.quantize: str | None = None
        """Our module's option: "lossless" for BF16 weights that are to be packed."""
        self.fp8_activations = False
        self.is_processed = False
        self.refusal: str | None = None

    @abstractmethod
    def build(self) -> Any:
        """Our module for the layer's present tensors, which it leaves as they are."""

    @abstractmethod
    def method(self) -> Any:
        """What replaces vLLM's `quant_method`."""

    @abstractmethod
    def adopt(self, module: Any) -> None:
        """Gives the layer the module's operands."""

    @abstractmethod
    def describe(self) -> str: ...

    @property
    def is_lossless(self) -> bool:
        return is_lossless(problem_of(self.problem))

    @property
    def format(self) -> str:
        return "lossless bf16" if self.is_lossless else str(problem_of(self.problem).weights)

    def served_problem(self) -> str:
        return self.problem

    def demands(self, device: torch.device) -> list[Demand]:
        text = self.served_problem()
        found = [Demand(each, self.max_m) for each in (text, quantizer_for(text), block_writer(text)) if each]
        if other := unrounded(text, device, 1):
            found.append(Demand(other, int(min(self.max_m, most_unrounded_tokens(text, device)))))
        return found

    def kind(self) -> str:
        """Claims of one kind have one problem."""
        tensors = [(name, tuple(p.shape), p.dtype) for name, p in own_parameters(self.layer).items()]
        return repr(
            (
                type(self.layer),
                type(self.stock),
                type(getattr(self.layer, "scheme", None)),
                tensors,
                self.fusion,
                self.quantize,
            )
        )

    def install(self) -> None:
        self._set_method(self.method())

    def _set_method(self, method: Any) -> None:
        del self.layer.quant_method  # some methods are modules, and nn.Module will not change an attribute's kind
        self.layer.quant_method = method

    def process(self) -> None:
        try:
            module = self.build()
        except REFUSALS as refusal:
            if self.is_processed:
                raise ValueError(f"gemmsmith cannot take the new weights of {self.name}: {refusal}") from refusal
            self.refusal = str(refusal)
            self._set_method(self.stock)
            self.stock.process_weights_after_loading(self.layer)
            return
        if self.is_processed and self.is_lossless and not module.is_lossless:
            raise ValueError(f'the new weights of {self.name} cannot be packed; start without the option "lossless"')
        if self.is_processed and module.problem != self.problem:
            raise ValueError(f"the new weights of {self.name} are for {module.problem}, but it runs {self.problem}")
        self.problem = module.problem
        if not module.is_lossless:
            self.quantize = None  # later weights must fit the same memory
        self.adopt(module)
        empty_copied_scales(self.layer, module.operands())
        self.is_processed = True
