"""Problems as text.

A custom operator takes only tensors and plain values, so it names its problem in text. That also lets a module be
copied, pickled and moved, and a compiled graph be cached on disk.
"""

import dataclasses
import json
from functools import cache
from typing import Any

import torch

from gemmsmith import Gemm, MoE, Quantize
from gemmsmith._formats import FOUR_BIT

FORMAT_OF = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
DTYPE_OF = {name: dtype for dtype, name in FORMAT_OF.items()}
HALVES = (torch.bfloat16, torch.float16)

_KINDS = {kind.__name__: kind for kind in (Gemm, MoE, Quantize)}
_CHOSEN_BY_EACH_CALL = ("max_m", "constant_weights")


def text_of(problem: Gemm | MoE | Quantize) -> str:
    given = {
        field.name: value
        for field in dataclasses.fields(problem)
        if field.name not in _CHOSEN_BY_EACH_CALL and (value := getattr(problem, field.name)) != field.default
    }
    return json.dumps([type(problem).__name__, given], default=lambda number: number.item())  # as NumPy has them


@cache
def problem_of(text: str) -> Any:
    kind, fields = json.loads(text)
    return _KINDS[kind](max_m=0, **{name: fields[name] for name in fields if name not in _CHOSEN_BY_EACH_CALL})


def with_fields(text: str, **fields: Any) -> str:
    return text_of(dataclasses.replace(problem_of(text), **fields))


def in_dtype(text: str, dtype: torch.dtype) -> str:
    """The problem with `dtype` for its 16-bit tensors. Packed weights keep the activations that they are packed for."""
    problem = problem_of(text)
    names = ["bias_format", "logit_format"]
    if problem.weights not in FOUR_BIT:
        names += ["weights", "activations", "output"]
    halves = [name for name in names if DTYPE_OF.get(getattr(problem, name, "")) in HALVES]
    return with_fields(text, **dict.fromkeys(halves, FORMAT_OF[dtype]))
