"""Whether our kernels would make a layer slower than vLLM's on this device."""

import torch

from gemmsmith import Gemm, Runner
from gemmsmith.torch._problems import DTYPE_OF, problem_of
from gemmsmith.vllm._claim import Demand
from gemmsmith.vllm._report import Left
from gemmsmith.vllm._tuning import sample_counts

_MEASURED = (9, 0)  # the generation on which our kernels were timed against vLLM's


def is_measured(device: torch.device) -> bool:
    return bool(device.type == "cuda" and torch.cuda.get_device_capability(device) == _MEASURED)


def check_contender(text: str) -> None:
    """On other GPUs only the tuner can tell, and of vLLM's kernels it knows cuBLASLt alone."""
    problem = problem_of(text)
    if not isinstance(problem, Gemm) or problem.weights not in DTYPE_OF:
        raise Left("we have not been timed against vLLM's kernels for it on this GPU")


def check_tactics(demand: Demand, runner: Runner, must_be_tuned: bool) -> None:
    op = demand.prepare(runner)
    for choice in map(op.choice, sample_counts(demand.max_m)):
        if choice.source == "fallback" or "generic" in choice.tactic:
            raise Left("we have no fast kernel for its shape on this GPU")
        if must_be_tuned and choice.source != "cache":
            raise Left("it is not tuned for this GPU")
