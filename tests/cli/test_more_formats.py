"""The 8-bit formats, 4-bit weights under FP8, act-order and the norm, through the command line."""

import pytest

PLANNED = ("h100", "a100", "l40s", "rtx5090")


@pytest.fixture(params=["more_formats", "norm"])
def workload(root, request):
    return root / "configs" / "workloads" / f"{request.param}.json"


def assert_all_pass(rows):
    assert rows and [row for row in rows if not row["passed"]] == []


def test_every_problem_passes_on_the_host(gemmsmith, workload):
    assert_all_pass(gemmsmith.json("check", workload, "--device", "host", "--m", 5, "--sample", 1, "-j", 2))


def test_our_kernels_pass_on_a_gpu(gemmsmith, workload, gpu):
    assert_all_pass(gemmsmith.json("check", workload, "--backend", "registry", "--sample", 1, "-j", 4, timeout=600))


def test_the_norm_passes_from_its_ptx(gemmsmith, root, gpu):
    assert_all_pass(gemmsmith.json("check", root / "configs/workloads/norm.json", "--limit", "compute_capability=86"))


@pytest.mark.parametrize("device", PLANNED)
@pytest.mark.parametrize(
    "flags",
    [
        *(
            f"--weights {name} --activations {half}"
            for name in ("fp8", "fp8_row", "fp8_block")
            for half in ("bf16", "fp16")
        ),
        *("--weights mxfp8", "--weights int8", "--weights int8 --group-size 128", "--weights int8 --activations int8"),
        *(f"--weights {name} --activations fp8_row" for name in ("int4", "mxfp4")),
        *("--weights int4 --scale-format fp16", "--weights int4 --act-order"),
    ],
)
@pytest.mark.parametrize(
    "layer", ["--n 1536 --k 2048", "--op moe --experts 8 --top-k 2 --hidden 1024 --intermediate 512"]
)
def test_each_format_is_planned_onto_the_tensor_cores(gemmsmith, device, layer, flags):
    rows = gemmsmith.json("explain", "--device", device, "--m", "1,2048", *layer.split(), *flags.split())
    assert len(rows) >= 2 and [row["chosen"] for row in rows if "generic" in row["chosen"]] == []
