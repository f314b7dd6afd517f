"""BF16 in 12 bits through the command line."""

import json

import pytest

LAYER = ("--op", "moe", "--experts", 8, "--top-k", 2, "--hidden", 128, "--intermediate", 64, "--m", 1)


@pytest.fixture
def workload(root):
    return root / "configs" / "workloads" / "lossless.json"


def failures(rows):
    assert {row["problem"]["op"] for row in rows} == {"gemm", "grouped", "moe"}
    return [row for row in rows if not row["passed"]]


def test_every_epilogue_passes_on_the_host(gemmsmith, workload):
    assert failures(gemmsmith.json("check", workload, "--device", "host", "--m", 9, "--sample", 1, "-j", 2)) == []


@pytest.mark.parametrize("limits", [(), ("--limit", "compute_capability=86")])
def test_our_kernels_pass_on_a_gpu(gemmsmith, workload, gpu, limits):
    assert failures(gemmsmith.json("check", workload, *limits, "--sample", 1, "-j", 4, timeout=600)) == []


def test_packed_weights_stay_on_the_tensor_cores_and_never_reach_a_plain_kernel(gemmsmith, workload):
    for row in gemmsmith.json("explain", workload, "--device", "h100"):
        accepted = [each["tactic"] for each in row["candidates"] if each["accepted"]]
        assert all("lossless" in name or "generic" in name for name in accepted)
        assert "lossless" in row["chosen"] or row["problem"]["name"] == "odd k"


def test_only_a_lossless_layer_has_its_layout_in_the_cache_key(gemmsmith, tmp_path):
    def key(*flags):
        cache = tmp_path / f"{'_'.join(flags)}.json"
        gemmsmith("tune", *LAYER, *flags, "--device", "host", "--effort", "quick", "-o", cache)
        return json.loads(cache.read_text())["problems"][0]["key"]

    assert "layout" not in key("--weights", "nvfp4", "--layout", "packed")
    plain = key("--layout", "plain")
    assert "layout" not in plain and key("--layout", "packed") == plain | {"layout": "packed"}


@pytest.mark.parametrize(
    ("knobs", "words"),
    [
        ({"weights": "fp16", "transposeMmaOutput": True}, "is for bf16 weights"),
        ({"kernel": "grouped_mma"}, "at least 16 for lossless weights"),
    ],
)
def test_a_config_is_refused_where_there_is_no_lossless_kernel(gemmsmith_gen, tmp_path, knobs, words):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"configs": [{"lossless": True, "tileN": 8, **knobs}]}))
    assert words in gemmsmith_gen(config, "-o", tmp_path / "out.registry", status=2).stderr
