"""Two ranks, each a process. They start once, and go through all cases together."""

import os
import subprocess
import sys

import pytest
import torch
from checkpoints import tolerance
from models import distance, reference_logits

EXPERT_PARALLEL = {"enable_expert_parallel": True}
CASES = {
    "bias on one rank": ("biased", "bf16", {}),
    "AWQ": ("biased", "awq", {}),
    "GPTQ": ("llama", "gptq", {}),
    "FP8 with a scale for each part": ("llama", "fp8_tensor", {}),
    "NVFP4, tied head": ("qwen3", "ct_nvfp4", {}),
    "split experts": ("qwen2_moe", "fp8_block", {}),
    "split INT4 experts": ("qwen3_moe", "ct_int4_zeros", {}),
    "padded experts": ("gpt_oss", "mxfp4", {}),
    "consecutive experts": ("qwen3_moe", "modelopt_nvfp4", EXPERT_PARALLEL),
    "scattered experts": ("glm4_moe", "bf16", EXPERT_PARALLEL | {"expert_placement_strategy": "round_robin"}),
}


def run_rank(rank, folders, scratch):
    os.environ["XDG_CACHE_HOME"] = str(scratch)
    torch.compiler.set_stance("force_eager")  # some of vLLM's routers would compile C++
    import gemmsmith.torch
    from cpu_engine import TOKENS, Engine
    from gemmsmith.vllm import _tuning

    def start(case, options):
        return Engine(folders[case], options, rank, scratch / "store", tensor_parallel_size=2, **CASES[case][2])

    results = {"tokens": TOKENS}
    for case in CASES:
        engine = start(case, {})
        maps = [module.expert_map for name, module in engine.model.named_modules() if name.endswith("routed_experts")]
        results[case] = {"logits": engine.logits(), "maps": maps, **vars(engine.report)}

    run_tuner, results["tuned"] = _tuning._run_tuner, []
    _tuning._run_tuner = lambda demands, *rest: (results["tuned"].extend(map(str, demands)), run_tuner(demands, *rest))
    start("bias on one rank", {"tune_seconds": 300}).logits()
    results["counters"] = gemmsmith.torch.counters()._asdict()
    results["ahead of time"] = start("AWQ", {"cache": str(scratch / "ahead.json")}).report.tactics
    torch.save(results, scratch / f"{rank}.pt")


@pytest.fixture(scope="module")
def ranks(checkpoint, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("ranks")
    folders = {case: checkpoint(architecture, format_) for case, (architecture, format_, _) in CASES.items()}
    tune = ["tune", folders["AWQ"], "--tp", "2", "--device", "host", "--m", "32", "--effort", "quick"]
    subprocess.run([sys.executable, "-m", "gemmsmith", *tune, "-o", scratch / "ahead.json"], check=True)
    torch.multiprocessing.spawn(run_rank, (folders, scratch), nprocs=2)
    return [torch.load(scratch / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_the_checkpoints_logits(checkpoint, ranks, case):
    architecture, format_, _ = CASES[case]
    expected = reference_logits(checkpoint(architecture, format_), ranks[0]["tokens"])
    assert distance(ranks[0][case]["logits"], expected) < tolerance(format_)
    for results in ranks:
        assert set(results[case]["left"].values()) <= {"its weights are torch.float32"}


def test_the_experts_were_placed_as_the_cases_say(ranks):
    assert ranks[1]["consecutive experts"]["maps"][0].tolist() == [-1, -1, 0, 1]
    assert ranks[1]["scattered experts"]["maps"][0].tolist() == [-1, 0, -1, 1, -1, 2, -1, 3]


def test_ranks_share_the_tuning_and_each_gets_all_of_it(ranks):
    first, second = (results["tuned"] for results in ranks)
    assert first and second
    assert not set(first) & set(second)
    for results in ranks:
        assert results["counters"]["hits"] > 0 == results["counters"]["misses"]


def test_a_cache_tuned_for_the_split_model_serves_both_ranks(ranks):
    assert all(results["ahead of time"].endswith("ahead.json") for results in ranks)
