#!/usr/bin/env python3
"""Times what one eager call of a layer costs the CPU, beside PyTorch's own linear layer.

The layers are small and each round is short, so the GPU keeps up and the stream's queue never fills.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gemmsmith.torch as gs
import torch

CALLS = 100


def calls(m: int, width: int, device: str) -> dict[str, Callable[[], object]]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=device)

    stock = torch.nn.Linear(width, width, bias=False, dtype=torch.bfloat16, device=device)
    x, fp8 = normal(m, width), gs.Linear(stock, quantize="fp8_row")
    experts = {"gate_up_proj": normal(8, 256, width), "down_proj": normal(8, width, 128)}
    layers_and_inputs: dict[str, tuple[Any, ...]] = {
        "F.linear": (torch.nn.functional.linear, x, stock.weight),
        "nn.Linear": (stock, x),
        "Linear, BF16": (gs.Linear(stock), x),
        "Linear, NVFP4": (gs.Linear(stock, quantize="nvfp4"), x),
        "Linear, FP8, quantising x": (fp8, x),
        "Linear, FP8 codes and scales": (fp8, x.to(torch.float8_e4m3fn), normal(m, 1).float()),
        "MoE, BF16, with a router": (gs.MoE(experts, top_k=2, router="renormalize"), x, normal(m, 8)),
    }
    return {name: partial(layer, *inputs) for name, (layer, *inputs) in layers_and_inputs.items()}


def round_us(call: Callable[[], object], device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--m", type=int, default=16, help="tokens")
    parser.add_argument("--width", type=int, default=1024, help="N and K")
    parser.add_argument("--rounds", type=int, default=51)
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="on the CPU, times include the product"
    )
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")

    gs.configure(strict=True)
    with torch.no_grad():
        timed = calls(options.m, options.width, options.device)
        # Interleaved, so that a change in the processor's speed meets all alike.
        rounds = [[round_us(call, options.device) for call in timed.values()] for _ in range(options.rounds)]
    medians = dict(zip(timed, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    where = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"{where}, PyTorch {torch.__version__}, M = {options.m}, N = K = {options.width}\n")
    print("| Call | CPU time (µs) | Over F.linear |\n|---|--:|--:|")
    for name, time_us in medians.items():
        print(f"| {name} | {time_us:.1f} | {time_us / medians['F.linear']:.2f} |")
    if options.json:
        options.json.write_text(json.dumps(medians, indent=2) + "\n")


if __name__ == "__main__":
    main()
