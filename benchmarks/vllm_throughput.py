#!/usr/bin/env python3
"""Tokens a second of whole models in vLLM, stock beside the plugin, as a Markdown table.

    vllm_throughput.py path/to/model
    vllm_throughput.py Llama-3.1-8B:bf16 Llama-3.1-8B:int4 Qwen3-30B-A3B:fp8

NAME:FORMAT has that model's dimensions and depth, with random weights. Each engine is a process. All start together, so
they must fit on the GPU together, and are then timed one at a time. The plugin tunes itself, as at any first start.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from decode_step import MODELS

DEPTHS = {"Llama-3.1-8B": ("LlamaForCausalLM", 32), "Qwen3-30B-A3B": ("Qwen3MoeForCausalLM", 48)}
FP8 = {"num_bits": 8, "type": "float"}
# The layout, weights and activations of compressed-tensors.
FORMATS: dict[str, tuple[Any, ...]] = {
    "bf16": (),
    "fp8": ("float-quantized", FP8 | {"strategy": "channel"}, FP8 | {"strategy": "token", "dynamic": True}),
    "int4": ("pack-quantized", {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}, None),
}
BATCHES, CONTEXT, NEW_TOKENS, REPEATS = (1, 16, 64), 128, 64, 3
PREFILLS = (1100, 2048)  # real prompts are seldom a power of two
LONGEST = max(PREFILLS)


def random_model_folder(spec: str) -> str:
    name, _, format_ = spec.partition(":")
    if name not in DEPTHS or format_ not in FORMATS:
        raise ValueError(f"{spec} is not one of {', '.join(DEPTHS)} in one of {', '.join(FORMATS)}")
    architecture, layers = DEPTHS[name]
    config = transformers.AutoConfig.for_model(
        **MODELS[name], num_hidden_layers=layers, architectures=[architecture], max_position_embeddings=2 * LONGEST
    )
    if FORMATS[format_]:
        layout, weights, activations = FORMATS[format_]
        config.quantization_config = {
            "quant_method": "compressed-tensors",
            "format": layout,
            "config_groups": {"all": {"targets": ["Linear"], "weights": weights, "input_activations": activations}},
            "ignore": ["lm_head", "re:.*mlp.gate$"],
        }
    folder = tempfile.mkdtemp()
    config.save_pretrained(folder)
    return folder


def fill(name: str, weights: torch.Tensor) -> None:
    """vLLM's dummy weights round to zero in FP8, and send all tokens to the same experts."""
    spread = 0.01  # a layer adds little to the embedding, which keeps the tokens distinct
    if weights.dtype == torch.float8_e4m3fn:
        weights.copy_(torch.randn_like(weights, dtype=torch.bfloat16))
    elif name.endswith("weight_packed"):
        weights.view(torch.uint8).random_(256)
    elif name.endswith("weight_scale"):
        weights.fill_(spread / 5)
    elif "embed" in name:
        weights.normal_()
    elif name.endswith("weight") and weights.dim() > 1:
        weights.normal_(0, spread)


def start_engine(model: str, arguments: dict[str, Any]) -> Any:
    import vllm
    from vllm.model_executor.model_loader import DummyModelLoader, register_model_loader

    class RandomLoader(DummyModelLoader):  # type: ignore[misc]
        def load_weights(self, model: Any, model_config: Any) -> None:
            torch.manual_seed(0)
            for name, parameter in model.named_parameters():
                fill(name, parameter.data)
                torch.cuda.empty_cache()

    if ":" in model:
        register_model_loader("dummy")(RandomLoader)
        model, arguments = random_model_folder(model), {"load_format": "dummy", "dtype": "bfloat16"} | arguments
    tokens = max(BATCHES) * (CONTEXT + NEW_TOKENS + 32)
    defaults = {
        "skip_tokenizer_init": True,
        "max_model_len": LONGEST + 1,
        "max_num_seqs": max(BATCHES),
        "max_num_batched_tokens": LONGEST,
        "enable_prefix_caching": False,
        "kv_cache_memory_bytes": tokens * 2**17,  # Llama-3.1-8B's for each token
        "gpu_memory_utilization": 0.01,  # only checked against what is free
        "compilation_config": {"cudagraph_capture_sizes": list(BATCHES)},
    }
    return vllm.LLM(model, **defaults | arguments)


def seconds_for(llm: Any, batch: int, length: int, new_tokens: int) -> float:
    from vllm import SamplingParams

    vocabulary, draw = range(llm.model_config.get_vocab_size()), random.Random(0)
    prompts = [{"prompt_token_ids": draw.choices(vocabulary, k=length)} for _ in range(batch)]
    how = SamplingParams(temperature=0, max_tokens=new_tokens, ignore_eos=True, detokenize=False)
    began = time.perf_counter()
    llm.generate(prompts, how, use_tqdm=False)
    return time.perf_counter() - began


def rates_of(llm: Any) -> list[float]:
    """A decode's time is that of a generation, less that of its prefill."""

    def median(batch: int, length: int, new_tokens: int) -> float:
        return statistics.median(seconds_for(llm, batch, length, new_tokens) for _ in range(REPEATS))

    decodes = [b * NEW_TOKENS / (median(b, CONTEXT, NEW_TOKENS + 1) - median(b, CONTEXT, 1)) for b in BATCHES]
    return [*decodes, *(length / median(1, length, 1) for length in PREFILLS)]


def measure(model: str, is_ours: bool, arguments: dict[str, Any], started: Any, turn: Any) -> list[float]:
    os.environ |= {"GEMMSMITH_VLLM": str(int(is_ours)), "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    try:
        llm = start_engine(model, arguments)
        for batch in BATCHES:
            seconds_for(llm, batch, CONTEXT, 4)
        for length in PREFILLS:
            seconds_for(llm, 1, length, 1)
    finally:
        started.wait()
    with turn:
        rates = rates_of(llm)
    print(model, "gemmsmith" if is_ours else "stock", [round(rate) for rate in rates], flush=True)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--llm", type=json.loads, default={}, help="more arguments of vllm.LLM, as JSON")
    args = parser.parse_args()
    engines = [(model, is_ours) for model in args.models for is_ours in (False, True)]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(engines), context) as pool:
        started, turn = manager.Barrier(len(engines)), manager.Lock()
        rates = {engine: pool.submit(measure, *engine, args.llm, started, turn) for engine in engines}
        rows = []
        for model in args.models:
            pairs = zip(rates[model, False].result(), rates[model, True].result(), strict=True)
            rows.append(
                [Path(model).name, *(f"{stock:,.0f} → {ours:,.0f} ({ours / stock:.2f})" for stock, ours in pairs)]
            )
        header = [
            "Model",
            *(f"Decode, batch {batch}" for batch in BATCHES),
            *(f"Prefill of {length:,}" for length in PREFILLS),
        ]
        for row in (header, ["---"] * len(header), *rows):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
