"""Whether a call rounds its activations to 8 bits.

For few tokens, the same weights are often faster on 16-bit activations, which also saves a launch and an error.
"""

from typing import Any

import torch

from gemmsmith import Gemm, MoE, Quantize
from gemmsmith._formats import FORMATS, formats_for_checkpoint
from gemmsmith.torch._problems import DTYPE_OF, half_of, problem_of, text_of, with_fields
from gemmsmith.torch._runners import has_fp8

# The tile that writes blocks has 128 tokens and a long epilogue, whose code a model fetches again for each layer. A
# small tile and a quantising launch are then faster, which the tuner cannot see, since it repeats one kernel.
_MOST_TOKENS_QUANTIZED_APART = 128


def _rounding_of(problem: Any) -> str:
    if isinstance(problem, Gemm):
        return str(problem.activations)
    return problem.rounding or formats_for_checkpoint(problem.weights, problem.activations)[1]


def quantizer_for(text: str) -> str | None:
    """What makes the codes that a product reads, if it reads any."""
    problem = problem_of(text)
    if not isinstance(problem, Gemm) or problem.activations in DTYPE_OF:
        return None
    return text_of(Quantize(k=problem.k, max_m=0, input=problem.output, output=problem.activations))


def block_writer(text: str) -> str | None:
    """The gated product that also quantises its output, for a next product with FP8 blocks."""
    problem = problem_of(text)
    if not isinstance(problem, Gemm) or (problem.activations, problem.nonlinearity) != ("fp8_block", "swiglu"):
        return None
    bias = {} if problem.bias in (None, "none") else {"bias_format": problem.bias_format or problem.output}
    return with_fields(text, output="fp8_block", **bias)


def fuses_quantizer(text: str, m: int) -> bool:
    """Whether a gated product's `block_writer` serves `m` tokens. A batch-invariant problem keeps one way."""
    return m > _MOST_TOKENS_QUANTIZED_APART or bool(problem_of(text).batch_invariant)


def most_unrounded_tokens(text: str, device: torch.device) -> float:
    """The host always rounds, so that it shows the largest error, and a batch-invariant problem keeps one way."""
    problem = problem_of(text)
    if device.type != "cuda" or not isinstance(problem, Gemm | MoE) or problem.batch_invariant:
        return 0
    rounding = _rounding_of(problem)
    # An FP16 layer of experts that rounds holds h in BF16, which does not overflow.
    if rounding in DTYPE_OF or (isinstance(problem, MoE) and problem.activations == "fp16"):
        return 0
    gains = FORMATS[rounding].element == "int8" or has_fp8(device)
    return FORMATS[problem.weights].most_unrounded_tokens if gains else float("inf")


def unrounded(text: str, device: torch.device, m: int) -> str | None:
    """The problem on 16-bit activations that may serve `m` tokens in this one's place."""
    if not 0 < m <= most_unrounded_tokens(text, device):
        return None
    problem = problem_of(text)
    return with_fields(text, **{"activations" if isinstance(problem, Gemm) else "rounding": half_of(problem)})


def is_faster(candidate: Any, others: list[Any], m: int) -> bool:
    """Whether one prepared operation beats others that run in turn. What was tuned goes before what was not."""
    own, theirs = candidate.times(m), [op.times(m) for op in others]
    if bool(own.tuned) != bool(theirs[0].tuned):
        return bool(own.tuned)
    if own.tuned:
        return bool(own.tuned <= sum(each.tuned or each.estimate for each in theirs))
    return bool(own.estimate <= sum(each.estimate for each in theirs))
