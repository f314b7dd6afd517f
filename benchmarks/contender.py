"""A peer's call, and its time by the method of `gemmsmith bench`."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

ROTATED_BYTES = 400 << 20
FEWEST_COPIES = 8
REPLAY_US = 10_000
MOST_LAUNCHES = 32
ROUTINGS = 8
ARITHMETIC_BOUND_TOKENS = 1024
ROUNDS = 5
# A round of `bench` replays ours and cuBLASLt's in turn. A peer must hold the card at its power limit as long.
REPLAYS_IN_ROUND = {"gemm": 3, "moe": 2}

Problem = dict[str, Any]


@dataclass
class Contender:
    """`call` takes the index of a copy of the weights, or of a routing."""

    call: Callable[[int], Tensor]
    copies: int


def time_us(contender: Contender, expected_us: float, rest_seconds: float, op: str) -> float:
    """The median of five replays of a graph of back-to-back launches, in whole rotations."""
    wanted = min(MOST_LAUNCHES, math.ceil(REPLAY_US / expected_us))
    launches = math.ceil(wanted / contender.copies) * contender.copies
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for launch in range(launches):
        contender.call(launch % contender.copies)
    graph.capture_end()
    torch.cuda.synchronize()
    time.sleep(rest_seconds)
    marks = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(ROUNDS)]
    graph.replay()
    for start, end in marks:
        start.record()
        graph.replay()
        end.record()
        for _ in range(REPLAYS_IN_ROUND[op] - 1):
            graph.replay()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in marks)) * 1000 / launches


def copies_for(weight_bytes: int, m: int) -> int:
    return 2 if m >= ARITHMETIC_BOUND_TOKENS else max(FEWEST_COPIES, math.ceil(ROTATED_BYTES / weight_bytes))


def normal(*shape: int) -> Tensor:
    return torch.randn(*shape, dtype=torch.bfloat16, device="cuda")


def require_close(got: Tensor, expected: Tensor, allowed: float) -> None:
    """A peer that was called wrongly must not be timed."""
    error = float((got.float() - expected.float()).norm() / expected.float().norm())
    if not error <= allowed:
        raise RuntimeError(f"its result is off by {error:.0%}")


def routings_for(problem: Problem, m: int) -> list[Tensor]:
    scores = torch.rand(ROUTINGS, m, problem["experts"], device="cuda")
    return list(scores.topk(problem["top_k"]).indices.int())


def first_token_of_moe(x: Tensor, first: Tensor, second: Tensor, ids: Tensor, shares: Tensor) -> Tensor:
    """What a layer of N x K matrices gives it."""
    chosen = ids[0].long()
    gate, up = (first[chosen].bfloat16() @ x[0]).chunk(2, dim=1)
    parts = second[chosen].bfloat16() @ (torch.nn.functional.silu(gate) * up).unsqueeze(2)
    return (parts.squeeze(2) * shares[0].view(-1, 1)).sum(0)
