"""Whole engines on a GPU, with CUDA graphs. They are independent, so `pytest -n` can run many at once."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from checkpoints import FORMATS, save_adapter, tolerance, with_outliers
from gpu_engine import ARGUMENTS, FORCED_TOKEN, PROMPTS, STEPS
from models import dequantised, distance, reference_logits, tensors_in

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

UNTUNED = {"additional_config": {"gemmsmith": {"tune_seconds": 0, "strict": True}}}
UNCOMPILED = {
    "compilation_config": {**ARGUMENTS["compilation_config"], "mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
}


def run(command, log, **variables):
    with log.open("w") as file:
        ended = subprocess.run([sys.executable, *command], env=os.environ | variables, stdout=file, stderr=file)
    assert ended.returncode == 0, log.read_text()[-3000:]
    return log.read_text()


@pytest.fixture
def serve(tmp_path):
    def serve(model, is_ours=True, arguments=UNTUNED, **steps):
        job, result, log = (tmp_path / f"{'ours' if is_ours else 'stock'}.{end}" for end in ("json", "pt", "log"))
        job.write_text(json.dumps({"model": model, "arguments": arguments, **steps}, default=str))
        script = Path(__file__).with_name("gpu_engine.py")
        run([script, job, result], log, GEMMSMITH_VLLM=str(int(is_ours)), VLLM_ENABLE_V1_MULTIPROCESSING="0")
        return torch.load(result)

    return serve


@pytest.fixture
def both(serve):
    """Our results, then stock vLLM's."""

    def both(model, **job):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda is_ours: serve(model, is_ours, **job), (True, False)))

    return both


def reference(folder, added=None):
    sequences = [prompt + [FORCED_TOKEN] * (STEPS - 1) for prompt, _ in PROMPTS]
    return torch.cat([reference_logits(folder, tokens, added)[-STEPS:] for tokens in sequences])


def check(what, logits, expected, bound):
    print(f"distance: {what} {distance(logits, expected):.4f}")
    assert distance(logits, expected) < bound


def test_a_pretrained_model_is_as_near_to_fp32_as_stock_and_tunes_once(checkpoint, both, serve, user_cache):
    folder = checkpoint("smollm2", "bf16")
    ours, stock = both(folder, arguments={})
    assert (ours["report"]["left"], stock["report"]) == ({}, None)
    assert ours["report"]["tactics"].startswith("Tuned in")
    assert ours["counters"]["hits"] > 0 == ours["counters"]["misses"] == ours["counters"]["fallbacks"]
    assert stock["counters"]["hits"] == 0
    expected = reference(folder)
    check("stock from FP32", stock["logits"], expected, 0.02)
    check("ours from FP32", ours["logits"], expected, 1.25 * distance(stock["logits"], expected))

    # vLLM's cache now holds the graphs that were compiled for both.
    again = serve(folder, arguments={})
    assert again["report"]["tactics"] == f"Tactics from {user_cache}"
    assert torch.equal(again["logits"], ours["logits"])


@pytest.mark.parametrize("format_", ["bf16", "fp16", "ct_fp8_channel", "fp8_block"])
def test_fused_norms_keep_outliers_as_near_to_fp32_as_stock(checkpoint, both, tmp_path, format_):
    folder = with_outliers(checkpoint("qwen3", format_), tmp_path / "outliers")
    ours, stock = both(folder)
    assert len(ours["report"]["norms"]) == 3
    expected = reference(folder)
    check("stock from FP32", stock["logits"], expected, tolerance(format_))
    check("ours from FP32", ours["logits"], expected, 1.25 * distance(stock["logits"], expected))


def test_the_variable_reaches_an_engine_in_another_process(checkpoint, tmp_path):
    arguments = ARGUMENTS | {"enforce_eager": True}
    program = f"import vllm; vllm.LLM({str(checkpoint('llama', 'ct_int4'))!r}, **{arguments!r})"
    log = run(["-c", program], tmp_path / "engine.log")
    assert "took 5 of 5 layers" in log and "Tuned in" in log


def test_a_lora_adapter_gives_stock_results(checkpoint, both, tmp_path):
    folder = checkpoint("llama", "ct_int4")
    shapes = {name: weight.shape for name, weight in dequantised(tensors_in(folder)).items() if "_proj" in name}
    added = save_adapter(tmp_path / "adapter", shapes)
    arguments = UNTUNED | UNCOMPILED | {"enable_lora": True, "max_lora_rank": 8}
    ours, stock = both(folder, arguments=arguments, adapter=tmp_path / "adapter")

    assert ours["report"]["left"] == {}
    assert distance(ours["adapted"], ours["logits"]) > 0.3
    check("from stock", ours["adapted"], stock["adapted"], 0.03)
    check("from FP32", ours["adapted"], reference(folder, added), 0.03)


@pytest.mark.parametrize(("architecture", "format_"), [("llama", "ct_int4"), ("qwen3_moe", "ct_fp8_channel")])
def test_reloading_and_sleeping_give_stock_results(checkpoint, serve, architecture, format_):
    first, second = (checkpoint(architecture, format_, seed=seed) for seed in (0, 1))
    with ThreadPoolExecutor() as pool:
        # Stock starts from the new weights, since vLLM 0.26 ends in a CUDA fault after it reloads FP8 experts.
        stock = pool.submit(serve, second, is_ours=False)
        ours = serve(first, arguments=UNTUNED | {"enable_sleep_mode": True}, other_model=second)

    assert ours["report"]["left"] == {}
    assert torch.equal(ours["woken"], ours["reloaded"])
    assert torch.equal(ours["restored"], ours["logits"])
    for step, folder in (("logits", first), ("reloaded", second)):
        check(f"{step} from FP32", ours[step], reference(folder), tolerance(format_))
    check("reloaded from stock", ours["reloaded"], stock.result()["logits"], tolerance(format_))


@pytest.mark.parametrize(
    ("architecture", "format_", "is_compiled"),
    [
        ("llama", "by_modelopt_fp8_block", True),
        ("gpt_oss", "mxfp4", True),
        ("llama", "by_modelopt_fp8", False),
        ("llama", "by_modelopt_nvfp4", False),
        ("llama", "by_auto_round_gptq", False),
        ("llama", "by_auto_round_awq", False),
        ("llama", "ct_mxfp4", False),
        ("biased", "ct_fp8_tensor", False),
        ("qwen2_moe", "fp16", False),
        ("qwen2_moe", "ct_nvfp4", False),
        ("qwen3_moe", "ct_int4_zeros", False),
        ("qwen3_moe", "gptq", False),
        ("qwen3_moe", "awq", False),
        ("glm4_moe", "fp8_block", False),
        ("llama", "gptq_act_order", True),
        ("llama", "ct_weights_only", False),
        ("qwen3_moe", "gptq_8", False),
        ("qwen3_moe", "ct_w8a8", False),
        ("qwen3_moe", "ct_int4_fp8", False),
        ("llama", "ct_mxfp8", False),
    ],
)
def test_a_checkpoint_gives_its_logits(checkpoint, serve, architecture, format_, is_compiled):
    if format_ == "gptq_act_order" and version("vllm") >= "0.36":
        pytest.skip("this vLLM refuses act-order")
    folder = checkpoint(architecture, format_)
    # Only a compiled graph uses vLLM's quantiser.
    options = UNTUNED["additional_config"]["gemmsmith"] | {"vllm_quantizer": True}
    ours = serve(folder, arguments={"additional_config": {"gemmsmith": options}} | ({} if is_compiled else UNCOMPILED))

    assert all(name.endswith("gate") for name in ours["report"]["left"])
    assert any(kind.startswith(FORMATS[format_][1]) for kind in ours["report"]["taken"].values())
    check("from FP32", ours["logits"], reference(folder), tolerance(format_))
