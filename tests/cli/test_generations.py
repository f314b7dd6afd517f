"""GPUs other than Hopper: their descriptions, their plans, and their kernels on whichever GPU is here."""

import json

import pytest

OTHERS = ["a10", "a100", "b200", "l40s", "rtx4090", "rtx5090"]
LAYER = ("--n", 6144, "--k", 4096)
EXPERTS = ("--op", "moe", "--experts", 128, "--top-k", 8, "--hidden", 2048, "--intermediate", 768)
AS_SM86 = ("--limit", "compute_capability=86")
FORMATS = ["bf16", "fp16", "fp8", "fp8_row", "fp8_block", "nvfp4", "mxfp4", "int4"]


def accepted(row):
    return {candidate["tactic"]: candidate for candidate in row["candidates"] if candidate["accepted"]}


@pytest.fixture
def a10(root):
    return json.loads((root / "configs/devices/a10.json").read_text())


@pytest.fixture
def explain_on(gemmsmith, tmp_path):
    def run(device, status=0):
        path = tmp_path / "mine.JSON"
        path.write_text(device if isinstance(device, str) else json.dumps(device), encoding="utf-8")
        return gemmsmith("explain", "--device", path, "--m", 4096, *LAYER, "--weights", "int4", "--json", status=status)

    return run


@pytest.mark.parametrize("device", OTHERS)
@pytest.mark.parametrize("work", [LAYER, EXPERTS], ids=["dense", "moe"])
def test_every_format_is_planned_onto_the_tensor_cores(gemmsmith, device, work):
    for weights in FORMATS:
        flags = (*work, "--weights", weights, "--m", "17,300,8192", "--backend", "registry")
        for row in gemmsmith.json("explain", "--device", device, *flags):
            assert row["source"] == "model" and "_mma_" in row["chosen"], weights


@pytest.mark.parametrize("device", [*OTHERS, "h20"])
def test_no_layer_of_a_model_is_planned_onto_the_generic_kernel(gemmsmith, shared, device):
    for model in sorted(path.parent for path in (shared / "data/models").glob("*/config.json")):
        rows = gemmsmith.json("explain", model, "--device", device, "--m", "1,40,4096")
        assert rows and not [row["problem"] for row in rows if "generic" in row["chosen"]], model.name


@pytest.mark.parametrize("device", OTHERS)
def test_the_untuned_choice_is_the_fastest_by_the_model_cublaslt_included(gemmsmith, device):
    for row in gemmsmith.json("explain", "--device", device, *LAYER, "--m", "1,16,4096"):
        estimates = {name: candidate["estimate_us"] for name, candidate in accepted(row).items()}
        estimates = {name: us for name, us in estimates.items() if not name.startswith("unaligned")}  # a standby
        assert "cublaslt_heuristic" in estimates
        assert row["source"] == "model" and estimates[row["chosen"]] == min(estimates.values())


@pytest.mark.parametrize(("device", "teraflops"), [("a10", 125), ("h20", 148), ("rtx4090", 165), ("l40s", 362)])
def test_no_estimate_beats_the_vendors_peak(gemmsmith, device, teraflops):
    (row,) = gemmsmith.json("explain", "--device", device, *LAYER, "--m", 8192, "--backend", "registry")
    at_peak_us = 2 * 8192 * 6144 * 4096 / teraflops / 1e6
    assert 0.95 * at_peak_us < accepted(row)[row["chosen"]]["estimate_us"] < 2 * at_peak_us


@pytest.mark.parametrize(("generation", "shared_bytes"), [(80, 166912), (86, 101376), (89, 101376)])
def test_an_h100_plans_as_an_older_generation_under_the_limit(gemmsmith, generation, shared_bytes):
    limit = ("--limit", f"compute_capability={generation}")
    for row in gemmsmith.json("explain", "--device", "h100", *limit, *LAYER, "--m", "16,4096"):
        assert row["chosen"].startswith("gemm_mma_")
        assert not [name for name in accepted(row) if name.startswith(("gemm_bf16", "cublaslt"))]
        launches = [launch for candidate in accepted(row).values() for launch in candidate["launches"]]
        assert 0.5 * shared_bytes < max(launch["shared_bytes"] for launch in launches) <= shared_bytes


def test_the_limit_names_a_generation_with_ptx_and_never_raises_one(gemmsmith):
    work = ("explain", *LAYER, "--m", 16, "--weights", "fp8")
    refused = gemmsmith(*work, "--device", "h100", "--limit", "compute_capability=75", status=2)
    assert "80, 86 or 89" in refused.stderr
    assert gemmsmith.json(*work, "--device", "a100", *AS_SM86) == gemmsmith.json(*work, "--device", "a100")


def test_split_k_meets_in_the_workspace_and_needs_no_second_launch(gemmsmith):
    work = ("explain", "--device", "a100", "--m", 16, "--n", 1280, "--k", 8192, "--weights", "int4")
    (row,) = gemmsmith.json(*work)
    assert "_split" in row["chosen"]
    (launch,) = accepted(row)[row["chosen"]]["launches"]
    assert launch["grid"][1] == int(row["chosen"].rpartition("_split")[2])
    (row,) = gemmsmith.json(*work, "--limit", "workspace_bytes=0")
    assert "_mma_" in row["chosen"] and not [name for name in accepted(row) if "_split" in name]


def test_a_device_file_plans_as_the_built_in_one(gemmsmith, explain_on, a10):
    built_in = gemmsmith.json("explain", "--device", "a10", "--m", 4096, *LAYER, "--weights", "int4")
    assert json.loads(explain_on(a10).stdout) == built_in
    assert json.loads(explain_on("\ufeff" + json.dumps(a10, indent=1).replace("\n", "\r\n")).stdout) == built_in


@pytest.mark.parametrize("arch", ["sm_87", "sm_103", "sm_110", "sm_121"])
def test_a_gpu_without_cubins_of_its_own_gets_the_tensor_cores(explain_on, a10, arch):
    (row,) = json.loads(explain_on(a10 | {"arch": arch}).stdout)
    assert row["chosen"].startswith("gemm_mma_int4")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "Tesla T4", "arch": "sm_75"}, "the Tesla T4 is too old"),
        ({"arch": "ampere"}, "such as sm_86"),
        ({"sm_count": 0}, '"sm_count" is 0'),
        ({"peak_teraflops": -1}, '"peak_teraflops" is -1'),
        ({"l2_size": 6}, 'no field "l2_size"'),
        ({"costs": "h101"}, "h101"),
    ],
)
def test_a_faulty_device_file_is_refused_by_its_cause(explain_on, a10, change, words):
    result = explain_on(a10 | change, status=None)
    assert result.returncode != 0 and "mine.JSON" in result.stderr and words in result.stderr


@pytest.mark.parametrize("workload", ["coverage", "moe_options", "more_formats"])
@pytest.mark.parametrize(("generation", "weights"), [(86, "*"), (89, "fp8*")])
def test_the_mma_sync_kernels_pass_from_their_ptx(gpu, gemmsmith, root, workload, generation, weights):
    flags = ("--limit", f"compute_capability={generation}", "--where", f"weights={weights}", "--tactic", "*_mma_*")
    path = root / "configs/workloads" / f"{workload}.json"
    rows = gemmsmith.json("check", path, *flags, "--sample", 1, "-j", 4, "--timeout", 60, timeout=900)
    assert rows and all(row["passed"] for row in rows)
