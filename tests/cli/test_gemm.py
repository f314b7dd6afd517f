"""Dense products and quantisation through the command line: coverage, refusals and the largest sizes."""

import pytest


def workload(root, name):
    return root / "configs" / "workloads" / f"{name}.json"


def assert_all_pass(rows):
    assert rows
    assert [row for row in rows if not row["passed"]] == []


def test_every_format_and_epilogue_passes_on_the_host(gemmsmith, root):
    coverage = workload(root, "coverage")
    rows = gemmsmith.json("check", coverage, "--device", "host", "--m", "9", "--sample", "1", "-j", "2")
    assert_all_pass(rows)
    seen = {(key, value) for row in rows for key, value in row["problem"].items()}
    for key, words in {
        "weights": "bf16 fp16 fp8 fp8_row fp8_block nvfp4 mxfp4 int4",
        "activations": "bf16 fp16 fp8 fp8_row fp8_block nvfp4",
        "output": "bf16 fp16 fp32 fp8 fp8_row fp8_block nvfp4",
        "bias": "channel token element",
        "nonlinearity": "gelu gelu_tanh relu2 swiglu geglu geglu_tanh",
        "gate_order": "first last interleaved",
        "x_scale_layout": "linear 8x4 128x4",
        "out_scale_layout": "linear 8x4 128x4",
    }.items():
        assert {(key, word) for word in words.split()} <= seen


@pytest.mark.parametrize("name", ["coverage", "large_operands", "lm_head_nvfp4"])
def test_our_kernels_pass_on_a_gpu(gemmsmith, root, gpu, name):
    assert_all_pass(gemmsmith.json("check", workload(root, name), "--backend", "registry", "--sample", 1, timeout=600))


@pytest.mark.parametrize("device", ["h100", "a100"])
def test_every_covered_problem_has_a_kernel_of_ours(gemmsmith, root, device):
    rows = gemmsmith.json("explain", workload(root, "coverage"), "--device", device, "--backend", "registry", "--m", 70)
    assert all(row["chosen"] for row in rows)


def test_the_lm_head_with_fp4_activations_is_widened_for_the_tensor_cores(gemmsmith, root):
    rows = gemmsmith.json(
        "explain", workload(root, "lm_head_nvfp4"), "--where", "activations=nvfp4", "--device", "h100"
    )
    assert [row["problem"]["m"] for row in rows] == [1, 4, 8, 16]
    for row in rows:
        assert row["source"] == "model"
        assert row["chosen"].endswith("_widened")


@pytest.mark.parametrize(
    ("flags", "family"),
    [
        (("--k", 4096), "gemm_"),
        (("--k", 4095), "gemm_"),
        (("--k", 4096, "--limit", "shared_bytes=49152"), "unaligned"),
        (("--k", 4096, "--limit", "shared_bytes=4096"), "generic"),
        (("--k", 4096, "--output-format", "nvfp4", "--limit", "workspace_bytes=1000000"), "gemm_"),
    ],
)
def test_a_batch_invariant_product_has_one_order_of_summation(gemmsmith, flags, family):
    for row in gemmsmith.json(
        "explain", "--m", "1,17,257", "--n", 512, *flags, "--batch-invariant", "--device", "h100"
    ):
        accepted = [candidate["tactic"] for candidate in row["candidates"] if candidate["accepted"]]
        assert accepted
        assert all(tactic.startswith(family) for tactic in accepted)


def test_every_format_is_batch_invariant_on_the_tensor_cores(gemmsmith):
    pairs = [(weights, weights) for weights in ["bf16", "fp16", "fp8", "fp8_row", "fp8_block", "nvfp4"]]
    pairs += [(weights, activations) for weights in ["nvfp4", "mxfp4", "int4"] for activations in ["bf16", "fp16"]]
    for weights, activations in pairs:
        problem = ["--m", "1,4096", "--n", 512, "--k", 512, "--weights", weights, "--activations", activations]
        for row in gemmsmith.json("explain", *problem, "--batch-invariant", "--device", "h100"):
            assert row["chosen"].startswith("gemm_"), row["problem"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--weights mxfp8 --activations fp8", ["mxfp8 weights with bf16 or fp16"]),
        ("--weights fp32", ["nearest supported are bf16 or fp16"]),
        ("--weights int8 --group-size 64 --activations int8", ["int8_group weights with bf16 or fp16"]),
        ("--weights int4 --act-order --activations fp8_row", ["act_order", "16-bit activations"]),
        ("--weights int4 --activations fp16 --scale-format bf16", ["nearest supported are fp16"]),
        ("--weights int4 --group-size 48", ["groups of 48", "nearest supported is 32"]),
        ("--weights mxfp4 --k 48", ["multiple of 32", "nearest supported is 64"]),
        ("--weights fp16 --layout packed", ["nearest supported layout is plain"]),
        ("--output-format mxfp4", ["nearest supported is nvfp4"]),
        ("--zero-points", ["applies only to int4"]),
        ("--nonlinearity swiglu --n 63", ["must be even"]),
        ("--n 1099511627776 --k 1099511627776", ["overflows 64 bits"]),
        ("--m 4611686018427387904", ["overflows 64 bits"]),
        ("--op quantize --output-format mxfp4", ["nearest supported output is nvfp4"]),
        ("--op quantize --output-format nvfp4 --k 24", ["nearest supported is 32"]),
        ("--op quantize --dynamic", ["applies only to fp8 and nvfp4"]),
    ],
)
def test_a_refusal_gives_the_reason_and_the_nearest_supported_problem(gemmsmith, flags, words):
    sizes = {"--m": 1, "--k": 256} if "quantize" in flags else {"--m": 1, "--n": 64, "--k": 256}
    defaults = [part for flag, size in sizes.items() if flag not in flags.split() for part in (flag, size)]
    message = gemmsmith("explain", *flags.split(), *defaults, "--device", "h100", status=2).stderr
    assert all(word in message for word in words), message


def test_slice_k_is_refused_with_the_nearest_supported_knobs(gemmsmith, tmp_path):
    config = tmp_path / "config.json"
    config.write_text('{"configs": [{"kernel": "gemm", "transposeMmaOutput": true, "tileN": 8, "sliceK": true}]}')
    (row,) = gemmsmith.json("list", config)
    assert not row["valid"]
    assert all(word in row["reason"] for word in ["sliceK", "nearest supported", "numSlicesForSplitK"])
