"""The cases in samples/. Run as a program, it writes them with the installed package."""

import gzip
import io
import sys
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from gemmsmith import Gemm, MoE, Runner
from ml_dtypes import bfloat16

SAMPLES = Path(__file__).parent / "samples"
DTYPES = {"bf16": bfloat16, "fp16": np.float16}
N, K = 16, 64

_FORMATS = {
    "nvfp4": {"weights": "nvfp4"},
    "mxfp4": {"weights": "mxfp4"},
    "int4": {"weights": "int4", "group_size": 32},
    "int4_zeros": {"weights": "int4", "group_size": 64, "zero_points": True},
}
_GATINGS = {
    "plain": {},
    "gated": {"nonlinearity": "swiglu"},
    "interleaved": {"nonlinearity": "swiglu", "gate_order": "interleaved"},
}
PACKED = {
    f"{name}-{dtype}-{gating}": Gemm(n=N, k=K, max_m=K, activations=dtype, output="fp32", **fields, **_GATINGS[gating])
    for (name, fields), dtype, gating in product(_FORMATS.items(), DTYPES, _GATINGS)
} | {
    f"{name}-{dtype}-experts": MoE(experts=2, top_k=1, hidden=K, intermediate=K, max_m=K, activations=dtype, **fields)
    for (name, fields), dtype in product(_FORMATS.items(), DTYPES)
}


def run_packed(op, packed):
    """Through an identity matrix, so that every weight shows."""
    x = np.eye(K, dtype=DTYPES[op.problem.activations])
    if isinstance(op.problem, Gemm):
        return op.run(x, packed[0])
    return op.run(x, *packed, ids=np.arange(K, dtype=np.int32)[:, None] % 2).astype(np.float32)[:, ::8]


def _random_packed(pack, problem, shape, random):
    groups = (*shape[:-1], K // {"nvfp4": 16, "mxfp4": 32}.get(problem.weights, problem.group_size))
    scales = {
        "nvfp4": random.integers(0x20, 0x30, groups, np.uint8),
        "mxfp4": random.integers(123, 127, groups, np.uint8),
        "int4": (2.0 ** random.integers(-5, -2, groups)).astype(DTYPES[problem.activations]),
    }[problem.weights]
    zeros = random.integers(0, 16, groups, np.uint8) if problem.zero_points else None
    return pack(random.integers(0, 256, (*shape[:-1], K // 2), np.uint8), scales, zeros=zeros)


def _write_packed(path):
    arrays, runner = {}, Runner("host")
    for name, problem in PACKED.items():
        op, random = runner.prepare(problem), np.random.default_rng(0)
        if isinstance(problem, Gemm):
            packed = [_random_packed(op.pack, problem, (N, K), random)]
        else:
            shapes = {"w1": (2, 2 * K, K), "w2": (2, K, K)}
            packed = [_random_packed(partial(op.pack, each), problem, shapes[each], random) for each in shapes]
        arrays |= {f"{name}/{index}": each for index, each in enumerate(packed)}
        arrays[f"{name}/out"] = run_packed(op, packed)
    np.savez_compressed(path, **arrays)


def module_makers():
    """By name, functions that give a module with random weights, and the arguments of a call."""
    import gemmsmith.torch as gs
    import torch
    from small_checkpoints import KINDS, checkpoint, experts_checkpoint
    from small_models import small_model, tied_model

    def normal(*shape, dtype=torch.bfloat16):
        return (torch.randn(shape) / 4).to(dtype)

    def with_input(module, *more):
        return module, (normal(3, K, dtype=module.dtype), *more)

    def linear(dtype, **options):
        return with_input(gs.Linear({"weight": normal(N, K, dtype=dtype), "bias": normal(N, dtype=dtype)}, **options))

    def stored_linear(kind):
        tensors, _, config = checkpoint(kind, N, K)
        return with_input(gs.Linear(tensors, config=config))

    def routed(dtype, quantize):
        shapes = {
            "gate_up_proj": (2, 32, K),
            "gate_up_proj_bias": (2, 32),
            "down_proj": (2, K, 16),
            "down_proj_bias": (2, K),
        }
        experts = {name: normal(*shape, dtype=dtype) for name, shape in shapes.items()}
        options = {"router": "deepseek_v3", "router_bias": normal(4), "total_experts": 4, "first_expert": 2}
        return with_input(gs.MoE(experts, top_k=3, quantize=quantize, **options), normal(3, 4, dtype=dtype))

    def stored_experts(kind):
        tensors, _, config = experts_checkpoint(kind, 1, K, 128 if kind == "fp8_block" else K)
        return with_input(gs.MoE(tensors, top_k=1, config=config), torch.zeros(3, 1, dtype=torch.int32))

    def swapped(**options):
        model = tied_model()
        with mock.patch("gemmsmith.torch._patterns.has_fusable_qkv", lambda module: hasattr(module, "q_proj")):
            gs.swap_layers(model, **options)
        return model, (torch.arange(5),)

    def swapped_experts(family):
        sizes = {"hidden_size": 16, "intermediate_size": 8, "moe_intermediate_size": 8, "num_hidden_layers": 1}
        block = torch.nn.ModuleDict({"experts": small_model(family, "cpu", **sizes).model.layers[0].mlp.experts})
        gs.swap_layers(block)
        return block.experts, (normal(3, 16), torch.arange(4).repeat(3, 1), torch.rand(3, 4))

    makers = {}
    for (name, dtype), quantize in product(
        {"bf16": torch.bfloat16, "fp16": torch.float16}.items(), (None, "nvfp4", "fp8_row")
    ):
        makers[f"linear-{name}-{quantize}"] = partial(linear, dtype, quantize=quantize)
        makers[f"gated-{name}-{quantize}"] = partial(linear, dtype, quantize=quantize, nonlinearity="swiglu", limit=1)
        makers[f"moe-{name}-{quantize}"] = partial(routed, dtype, quantize)
    makers |= {
        f"linear-{kind}": partial(stored_linear, kind) for kind in KINDS[: KINDS.index("mxfp8")]
    }  # the release had no others
    makers |= {f"moe-{kind}": partial(stored_experts, kind) for kind in ("modelopt", "mxfp4", "fp8_block", "gptq")}
    makers |= {f"model-{quantize}": partial(swapped, quantize=quantize) for quantize in (None, "nvfp4")}
    makers["model-unfused"] = partial(swapped, fuse=False)
    return makers | {f"experts-{family}": partial(swapped_experts, family) for family in ("Qwen3Moe", "GptOss")}


def _write_modules(path):
    import torch

    torch.manual_seed(0)
    cases, buffer = {}, io.BytesIO()
    with torch.no_grad():
        for name, make in module_makers().items():
            module, inputs = make()
            cases[name] = {"module": module, "state": module.state_dict(), "inputs": inputs, "out": module(*inputs)}
    torch.save(cases, buffer)
    path.write_bytes(gzip.compress(buffer.getvalue(), mtime=0))


if __name__ == "__main__":
    _write_packed(SAMPLES / f"packed_v{sys.argv[1]}.npz")
    _write_modules(SAMPLES / f"modules_v{sys.argv[1]}.pt.gz")
