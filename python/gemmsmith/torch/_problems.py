"""Problems as text.

A custom operator takes only tensors and plain values, so it names its problem in text. That also lets a module be
copied, pickled and moved, and a compiled graph be cached on disk.
"""

import dataclasses
import json
from functools import cache
from typing import Any

import torch

from gemmsmith import Gemm, MoE, Norm, Quantize
from gemmsmith._formats import FOUR_BIT

FORMAT_OF = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
DTYPE_OF = {name: dtype for dtype, name in FORMAT_OF.items()}
HALVES = (torch.bfloat16, torch.float16)

_KINDS = {kind.__name__: kind for kind in (Gemm, MoE, Norm, Quantize)}


def text_of(problem: Gemm | MoE | Norm | Quantize) -> str:
    given = {name: value for name, value in problem._given().items() if name != "constant_weights"}
    return json.dumps([type(problem).__name__, given])


@cache
def problem_of(text: str) -> Any:
    """Each call chooses `max_m` and `constant_weights` for itself."""
    kind, fields = json.loads(text)
    fields.pop("constant_weights", None)
    return _KINDS[kind](max_m=0, **fields)


def is_lossless(problem: Any) -> bool:
    return bool(problem.weights == "bf16" and problem.layout == "packed")


def is_packed(problem: Any) -> bool:
    return problem.weights in FOUR_BIT or problem.layout == "packed"


def half_of(problem: Any) -> str:
    """The format of a layer's inputs and outputs."""
    return str(problem.output if isinstance(problem, Gemm) else problem.activations)


def with_fields(text: str, **fields: Any) -> str:
    return text_of(dataclasses.replace(problem_of(text), **fields))


def norm_for(text: str, activations: str) -> str:
    """The norm that writes a product's activations."""
    return text if activations in DTYPE_OF else with_fields(text, output=activations)


def in_dtype(text: str, dtype: torch.dtype) -> str:
    """The problem with `dtype` for its 16-bit tensors. Packed weights keep the activations that they are packed for."""
    problem = problem_of(text)
    names = ["bias_format", "logit_format"]
    if not is_packed(problem):
        names += ["weights", "activations", "rounding", "output"]
    halves = [name for name in names if DTYPE_OF.get(getattr(problem, name, "")) in HALVES]
    return with_fields(text, **dict.fromkeys(halves, FORMAT_OF[dtype]))
