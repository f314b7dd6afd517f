"""The peers that come in vLLM's wheel: DeepGEMM, Marlin, Machete, and its Triton and Marlin MoE kernels."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
from contender import Contender, Problem, copies_for, first_token_of_moe, normal, require_close, routings_for
from torch import Tensor
from vllm import _custom_ops as ops
from vllm.model_executor.layers.quantization.utils import marlin_utils, marlin_utils_fp4
from vllm.scalar_type import scalar_types

BLOCK = 128  # of FP8's scales, and INT4's groups


def _rotating(problem: Problem, m: int, exact: Tensor, held: list[Tensor], call: Callable[..., Tensor]) -> Contender:
    """`call` takes x and the `held` tensors, which stand for the N x K weights `exact`."""
    x = normal(m, problem["k"])
    rotated = [[each.clone() for each in held] for _ in range(copies_for(held[0].nbytes, m))]
    require_close(call(x, *rotated[0]), x @ exact.T, 0.02)
    return Contender(lambda index: call(x, *rotated[index]), len(rotated))


def _block_scales(*shape: int) -> Tensor:
    return torch.ones(*shape[:-2], -(-shape[-2] // BLOCK), -(-shape[-1] // BLOCK), device="cuda")


def deepgemm(problem: Problem, m: int) -> Contender:
    from vllm.utils.deep_gemm import fp8_gemm_nt, get_col_major_tma_aligned_tensor

    n, k = problem["n"], problem["k"]
    x, weights = (normal(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    x_scales = get_col_major_tma_aligned_tensor(torch.ones(m, -(-k // BLOCK), device="cuda"))
    scales, out = _block_scales(n, k), normal(m, n)
    rotated = [weights.clone() for _ in range(copies_for(n * k, m))]

    def call(index: int) -> Tensor:
        fp8_gemm_nt((x, x_scales), (rotated[index], scales), out, is_deep_gemm_e8m0_used=False)
        return out

    require_close(call(0), x.bfloat16() @ weights.bfloat16().T, 0.01)
    return Contender(call, len(rotated))


def _gptq(n: int, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Random words and scales in GPTQ's layout, and the weights that they stand for."""
    words = torch.randint(-(2**31), 2**31, (k // 8, n), dtype=torch.int32, device="cuda")
    scales = (torch.rand(k // BLOCK, n, device="cuda") + 0.5).bfloat16()
    codes = torch.stack([(words >> shift & 15).bfloat16() for shift in range(0, 32, 4)], dim=1)
    return words, scales, ((codes.view(-1, BLOCK, n) - 8) * scales[:, None]).view(k, n).T


def machete(problem: Problem, m: int) -> Contender:
    words, scales, exact = _gptq(problem["n"], problem["k"])
    kind = scalar_types.uint4b8
    packed = ops.machete_prepack_B(words.T.contiguous().T, torch.bfloat16, kind, torch.bfloat16)

    def call(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
        return ops.machete_mm(x, codes, kind, b_group_scales=scales, b_group_size=BLOCK)

    return _rotating(problem, m, exact, [packed, scales], call)


def _marlin_weights(weights: str, n: int, k: int) -> tuple[Tensor, list[Tensor]]:
    """The N x K values, and the codes, the scales and NVFP4's global scale."""
    if weights == "int4":
        words, scales, exact = _gptq(n, k)
        packed = ops.gptq_marlin_repack(words, words.new_empty(0), k, n, 4)
        return exact, [packed, marlin_utils.marlin_permute_scales(scales, k, n, BLOCK)]
    make = getattr(marlin_utils_fp4, f"rand_marlin_weight_{weights}_like")
    exact, *held = make(normal(n, k).mul_(k**-0.5), 16 if weights == "nvfp4" else 32)
    return exact.T, held


def marlin(problem: Problem, m: int) -> Contender:
    n, k = problem["n"], problem["k"]
    exact, held = _marlin_weights(problem["weights"], n, k)
    kind = scalar_types.uint4b8 if problem["weights"] == "int4" else scalar_types.float4_e2m1f
    locks = marlin_utils.marlin_make_workspace_new(exact.device)

    def call(x: Tensor, codes: Tensor, scales: Tensor, factor: Tensor | None = None) -> Tensor:
        operands = (x, None, codes, None, scales, None, factor, None, None, None, locks)
        return ops.marlin_gemm(*operands, kind, m, n, k, use_fp32_reduce=True)

    return _rotating(problem, m, exact, held, call)


def _routed(problem: Problem, m: int, matrices: list[Tensor], layer: Callable[..., Tensor]) -> Contender:
    """`layer` takes x, the routing weights and the ids."""
    x, routings = normal(m, problem["hidden"]), routings_for(problem, m)
    shares = torch.rand(m, problem["top_k"], device="cuda")
    expected = first_token_of_moe(x, matrices[0], matrices[1], routings[0], shares)
    require_close(layer(x, shares, routings[0])[0], expected, 0.1)  # with FP8's rounding of x and h
    return Contender(lambda index: layer(x, shares, routings[index]), len(routings))


def _expert_shapes(problem: Problem) -> list[tuple[int, int]]:
    return [(2 * problem["intermediate"], problem["hidden"]), (problem["hidden"], problem["intermediate"])]


def triton_moe(problem: Problem, m: int) -> Contender:
    from vllm.model_executor.layers.fused_moe.config import fp8_w8a8_moe_quant_config
    from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts

    matrices = [normal(problem["experts"], n, k).mul_(k**-0.5) for n, k in _expert_shapes(problem)]
    config = None
    if problem["weights"] == "fp8_block":
        matrices = [each.to(torch.float8_e4m3fn) for each in matrices]
        scales = [_block_scales(*each.shape) for each in matrices]
        config = fp8_w8a8_moe_quant_config(*scales, block_shape=[BLOCK, BLOCK])
    return _routed(problem, m, matrices, lambda x, *routing: fused_experts(x, *matrices, *routing, quant_config=config))


def marlin_moe(problem: Problem, m: int) -> Contender:
    from vllm.model_executor.layers.fused_moe.experts.marlin_moe import fused_marlin_moe

    # Every expert is a copy of one, at an address of its own.
    experts, made = problem["experts"], [_marlin_weights("nvfp4", n, k) for n, k in _expert_shapes(problem)]
    first, second = ([torch.stack([each] * experts) for each in held] for _, held in made)
    locks = marlin_utils.marlin_make_workspace_new(first[0].device, 4)
    held = (first[0], second[0], None, None, first[1], second[1])
    more = {"global_scale1": first[2], "global_scale2": second[2], "workspace": locks}

    def layer(x: Tensor, shares: Tensor, ids: Tensor) -> Tensor:
        return fused_marlin_moe(x, *held, shares, ids, scalar_types.float4_e2m1f.id, **more)

    return _routed(problem, m, [exact.expand(experts, -1, -1) for exact, _ in made], layer)


def peers_for(problem: Problem) -> dict[str, Callable[[Problem, int], Contender]]:
    """By column name."""
    weights = problem["weights"]
    if problem["op"] == "moe":
        return {"marlin_us": marlin_moe} if weights == "nvfp4" else {"triton_us": triton_moe}
    if weights == "int4":
        return {"marlin_us": marlin, "machete_us": machete}
    if weights == "fp8_block":
        return {"deepgemm_us": deepgemm}
    return {"marlin_us": marlin} if weights in ("nvfp4", "mxfp4") and problem.get("activations") != "nvfp4" else {}


def _compile(problem: Problem) -> None:
    for make in peers_for(problem).values():
        for m in problem["m"]:
            make(problem, m)


def compile_ahead(problems: list[Problem]) -> None:
    """DeepGEMM, Triton and Marlin's MoE kernels compile at first use, into caches on disk.

    Failures show when a case is timed.
    """
    slow = [each for each in problems if each["op"] == "moe" or each["weights"] == "fp8_block"]
    with ProcessPoolExecutor(8, multiprocessing.get_context("spawn")) as pool:
        for problem in slow:
            pool.submit(_compile, problem)
