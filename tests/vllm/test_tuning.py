"""The first start tunes, later ones reuse that, and `gemmsmith tune MODEL` tunes the same problems."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import gemmsmith.torch as gs
import pytest
import torch
from cpu_engine import TOKENS, Engine
from gemmsmith import Runner
from gemmsmith.vllm import _speed, _tuning
from gemmsmith.vllm._claim import Demand
from gemmsmith.vllm._report import Left

BY_DEFAULT = {"tune_seconds": None}
FEW_TOKENS = {"max_num_batched_tokens": 8, "max_num_seqs": 8, "max_model_len": 8}


def misses_of(engine):
    for count in (1, 5, 8):
        engine.logits(TOKENS[:count])
    assert gs.counters().hits + gs.counters().misses > 0
    return gs.counters().misses


@contextmanager
def another_tuner(cache):
    """A process that holds every claim."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    program = "import fcntl, sys; f = open(sys.argv[1], 'ab'); fcntl.lockf(f, fcntl.LOCK_EX); print(); sys.stdin.read()"
    command = [sys.executable, "-uc", program, f"{cache}.claims"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield


def test_the_first_start_tunes_and_the_next_waits_for_nobody(checkpoint, user_cache):
    folder = checkpoint("qwen2_moe", "ct_fp8_channel")
    first = Engine(folder, BY_DEFAULT, **FEW_TOKENS)
    assert first.report.tactics.startswith("Tuned in") and first.report.tactics.endswith(str(user_cache))
    assert misses_of(first) == 0

    tuned = user_cache.read_bytes()
    with another_tuner(user_cache):
        second = Engine(folder, BY_DEFAULT, **FEW_TOKENS)
    assert second.report.tactics == f"Tactics from {user_cache}"
    assert (misses_of(second), user_cache.read_bytes()) == (0, tuned)


def test_the_head_is_tuned_for_the_logprobs_of_a_whole_prompt(checkpoint):
    engine = Engine(checkpoint("llama", "bf16"), BY_DEFAULT, **FEW_TOKENS | {"max_num_seqs": 2})
    assert misses_of(engine) == 0


def test_a_problem_is_untuned_while_a_bucket_between_the_powers_of_two_is_missing(tmp_path):
    cache, cpu = tmp_path / "tactics.json", torch.device("cpu")
    demands = [Demand('["Gemm", {"n": 64, "k": 64}]', 128)]
    _tuning.tune(demands, cpu, cache, seconds=60, ranks=1)
    assert _tuning.untuned(demands, cpu, cache) == []

    document = json.loads(cache.read_text())
    (problem,) = document["problems"]
    problem["entries"] = [entry for entry in problem["entries"] if entry["m_max"] != 96]
    cache.write_text(json.dumps(document))
    assert _tuning.untuned(demands, cpu, cache) == demands


def test_waiting_for_another_tuner_ends_with_the_budget(checkpoint, user_cache, monkeypatch):
    tune, seconds = _tuning.tune, []

    def timed(*arguments):
        began = time.monotonic()
        tune(*arguments)
        seconds.append(time.monotonic() - began)

    monkeypatch.setattr(_tuning, "tune", timed)
    with another_tuner(user_cache):
        engine = Engine(checkpoint("llama", "bf16"), {"tune_seconds": 3}, **FEW_TOKENS)
    assert 1 < seconds[0] < 3
    assert "are not tuned" in engine.report.tactics
    assert misses_of(engine) > 0


def test_a_named_cache_is_only_read(checkpoint, tmp_path, user_cache):
    engine = Engine(checkpoint("llama", "bf16"), {"cache": str(tmp_path / "named.json"), **BY_DEFAULT}, **FEW_TOKENS)
    assert "are not tuned" in engine.report.tactics
    assert not list(tmp_path.glob("named*")) and not user_cache.parent.exists()


@pytest.mark.parametrize("obstacle", ["folder is a file", "damaged cache"])
def test_a_cache_that_cannot_be_written_stops_nothing_and_is_kept(checkpoint, user_cache, obstacle):
    path = user_cache.parent if obstacle == "folder is a file" else user_cache
    path.parent.mkdir(parents=True)
    path.write_text("{mine")
    engine = Engine(checkpoint("llama", "bf16"), BY_DEFAULT, **FEW_TOKENS)
    assert engine.report.left == {} and misses_of(engine) > 0
    assert path.read_text() == "{mine"


@pytest.mark.parametrize(
    ("architecture", "format_"),
    [
        *[
            ("biased", "bf16"),
            ("gemma3", "bf16"),
            ("qwen3", "fp16"),
            ("llama", "by_modelopt_fp8"),
            ("llama", "by_modelopt_nvfp4"),
        ],
        *[("llama", "by_auto_round_awq"), ("qwen2_moe", "gptq"), ("glm4_moe", "fp8_block"), ("gpt_oss", "mxfp4")],
        *[("qwen3_moe", "ct_fp8_channel"), ("qwen3_moe", "ct_int4_zeros"), ("qwen3_moe", "ct_nvfp4")],
    ],
)
def test_a_cache_tuned_for_the_model_is_hit(checkpoint, tmp_path, architecture, format_):
    folder, cache = checkpoint(architecture, format_), tmp_path / "tactics.json"
    command = ["tune", folder, "-o", cache, "--device", "host", "--m", "8", "--effort", "quick"]
    subprocess.run([sys.executable, "-m", "gemmsmith", *command], check=True)
    engine = Engine(folder, {"cache": str(cache)}, **FEW_TOKENS)
    assert engine.report.tactics == f"Tactics from {cache}"
    assert misses_of(engine) == 0


def test_on_a_gpu_that_we_have_not_measured_only_tuned_16_bit_layers_are_taken(checkpoint, monkeypatch):
    monkeypatch.setattr("gemmsmith.vllm._survey.Survey._check_engine", lambda self: None)  # the CPU stands in for it
    folder, unforced = checkpoint("qwen3", "ct_int4"), {"force": False}
    assert Engine(folder, unforced, **FEW_TOKENS).report.left["lm_head"] == "it is not tuned for this GPU"
    report = Engine(folder, unforced | BY_DEFAULT, **FEW_TOKENS).report
    assert list(report.taken) == ["lm_head"]
    assert all("not been timed" in reason for reason in report.left.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_shape_with_no_fast_kernel_is_left():
    demand = Demand('["Gemm", {"n": 256, "k": 256, "weights": "nvfp4"}]', 64)
    _speed.check_tactics(demand, Runner("cuda:0"), must_be_tuned=False)
    with pytest.raises(Left, match="no fast kernel"):
        _speed.check_tactics(demand, Runner("cuda:0", limits={"shared_bytes": 2048}), must_be_tuned=False)
