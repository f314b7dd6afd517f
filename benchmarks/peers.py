"""Times the peers that install as Python packages, by the method of `gemmsmith bench`."""

import copy
import importlib.util
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from contender import Contender, copies_for, first_token_of_moe, normal, require_close, routings_for, time_us
from torch import Tensor

HEAVY_TOKENS = 256
HEAVY_US = 30
REST_SECONDS = 0.15  # for the clock to recover from the power limit
MOST_HUMMING_TOKENS = 256  # beyond it, cuBLASLt's BF16 is the peer for 4-bit weights

HUMMING_FORMATS: dict[str, dict[str, Any]] = {
    "nvfp4": {"dtype": "float4e2m1", "group_size": 16, "scale_dtype": "float8e4m3", "scale_2_type": "tensor"},
    "mxfp4": {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"},
    "int4": {"dtype": "uint4", "group_size": 128},
}


def pytorch_fp8(problem: dict[str, Any], m: int) -> Contender:
    n, k = problem["n"], problem["k"]
    x, weights = (normal(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    by_row = problem["weights"] == "fp8_row"
    x_scales, weight_scales = (torch.ones(shape if by_row else (), device="cuda") for shape in ((m, 1), (1, n)))
    rotated = [weights.clone().t() for _ in range(copies_for(n * k, m))]

    def call(index: int) -> Tensor:
        return torch._scaled_mm(x, rotated[index], x_scales, weight_scales, out_dtype=torch.bfloat16)

    require_close(call(0), x.bfloat16() @ weights.bfloat16().t(), 0.01)
    return Contender(call, len(rotated))


def pytorch_moe(problem: dict[str, Any], m: int) -> Contender:
    """In BF16: sort, gather, two grouped products with SwiGLU between, and the weighted sum."""
    experts, top_k, hidden, intermediate = (problem[field] for field in ("experts", "top_k", "hidden", "intermediate"))
    x, shares = normal(m, hidden), normal(m, top_k, 1)
    first = normal(experts, 2 * intermediate, hidden).mul_(hidden**-0.5).transpose(1, 2)
    second = normal(experts, hidden, intermediate).mul_(intermediate**-0.5).transpose(1, 2)
    routings = routings_for(problem, m)
    every_expert = torch.arange(experts, dtype=torch.int32, device="cuda")

    def call(index: int) -> Tensor:
        ids, order = routings[index].flatten().sort()
        ends = torch.searchsorted(ids, every_expert, right=True, out_int32=True)
        gate, up = torch._grouped_mm(x[order // top_k], first, offs=ends).chunk(2, dim=1)
        rows = torch._grouped_mm(torch.nn.functional.silu(gate) * up, second, offs=ends)
        return (torch.empty_like(rows).index_copy_(0, order, rows).view(m, top_k, hidden) * shares).sum(1)

    require_close(call(0)[0], first_token_of_moe(x, first.mT, second.mT, routings[0], shares), 0.05)
    return Contender(call, len(routings))


class HummingLayer:
    def __init__(self, problem: dict[str, Any]) -> None:
        from humming.layer import HummingLayer as Layer

        self.weights = normal(problem["n"], problem["k"])
        with torch.device("cuda"):
            config = dict(HUMMING_FORMATS[problem["weights"]])
            self.layer = Layer(problem["n"], problem["k"], config, pad_n_to_multiple=128, torch_dtype=torch.bfloat16)
        self.layer.load_from_unquantized(self.weights)
        self.layer.transform()

    def contender(self, m: int, copies: int | None = None) -> Contender:
        from humming.tune import get_heuristics_config

        tuning = get_heuristics_config(self.layer.humming_config, shape_m=m) | {"use_pdl": True}  # off by default
        x = normal(m, self.weights.shape[1])
        rotated = [copy.deepcopy(self.layer) for _ in range(copies or copies_for(self.weights.numel() // 2, m))]
        require_close(rotated[0](x, tuning_config=tuning), x @ self.weights.t(), 0.2)  # with the quantising error
        return Contender(lambda index: rotated[index](x, tuning_config=tuning), len(rotated))


class Peers:
    def __init__(self, problems: list[dict[str, Any]]) -> None:
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        torch.cuda.set_stream(torch.cuda.Stream())
        self.last_was_heavy = True
        self.humming: dict[tuple[str, str], HummingLayer] = {}
        self.of_vllm: Callable[[dict[str, Any]], dict[str, Any]] = lambda _: {}
        if importlib.util.find_spec("vllm") is None:
            print(
                "vLLM is not installed, so DeepGEMM, Marlin, Machete and its MoE kernels are left out", file=sys.stderr
            )
        else:
            import vllm_peers

            vllm_peers.compile_ahead(problems)
            self.of_vllm = vllm_peers.peers_for
        if importlib.util.find_spec("humming") is None:
            print("humming-kernels is not installed, so it is left out", file=sys.stderr)
            return
        # It compiles a kernel for each layer and M at first use.
        with ThreadPoolExecutor() as pool:
            for problem in problems:
                if problem["op"] == "gemm" and problem["weights"] in HUMMING_FORMATS:
                    layer = self.humming[problem["name"], problem["weights"]] = HummingLayer(problem)
                    torch.cuda.synchronize()
                    for m in problem["m"]:
                        if m <= MOST_HUMMING_TOKENS:
                            pool.submit(layer.contender, m, copies=1)
        torch.cuda.synchronize()

    def times_us(self, problem: dict[str, Any], m: int, expected_us: float) -> dict[str, float]:
        """By column name. A peer that fails on a case is reported and left out."""
        makers: dict[str, Callable[[], Contender]] = {
            column: partial(make, problem, m) for column, make in self.of_vllm(problem).items()
        }
        if problem["op"] == "moe" and problem["weights"] == "bf16":
            makers["pytorch_us"] = lambda: pytorch_moe(problem, m)
        elif problem["op"] == "gemm" and problem["weights"] in ("fp8", "fp8_row"):
            makers["pytorch_us"] = lambda: pytorch_fp8(problem, m)
        elif (layer := self.humming.get((problem["name"], problem["weights"]))) and m <= MOST_HUMMING_TOKENS:
            makers["humming_us"] = lambda: layer.contender(m)
        times = {}
        for column, make in makers.items():
            follows_heavy, self.last_was_heavy = self.last_was_heavy, m >= HEAVY_TOKENS and expected_us >= HEAVY_US
            try:
                rest_seconds = REST_SECONDS if follows_heavy or self.last_was_heavy else 0
                times[column] = time_us(make(), expected_us, rest_seconds, problem["op"])
            except (RuntimeError, AssertionError) as error:
                print(f"no {column} for {problem['name']} {problem['weights']} M={m}: {error!r}", file=sys.stderr)
        return times
