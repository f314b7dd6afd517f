"""Shapes and layouts that the tile kernels cannot load as they are."""

import json
import random

import pytest

K_MULTIPLES = {"bf16": 1, "fp16": 1, "fp8": 1, "fp8_row": 1, "fp8_block": 1, "nvfp4": 16, "mxfp4": 32, "int4": 8}


def random_problems(seed):
    draw = random.Random(seed)
    for weights, multiple in K_MULTIPLES.items():
        k, other_k = (draw.randrange(1, 5000 // multiple) * multiple for _ in range(2))
        common = {"m": [1, 40, 3000], "weights": weights, "batch_invariant": draw.random() < 0.3}
        product = {"n": 2 * draw.randrange(1, 4000), "k": k, "layout": "plain"}
        yield {**common, **product, "nonlinearity": draw.choice(["none", "swiglu"])}
        yield {**common, **product, "op": "grouped", "experts": 8, "nonlinearity": draw.choice(["none", "swiglu"])}
        yield {**common, "op": "moe", "experts": 16, "top_k": 2, "hidden": k, "intermediate": other_k}


def explained(gemmsmith, *flags):
    return gemmsmith.json("explain", *flags, "--device", "h100", "--backend", "registry")


def accepted(row):
    return [candidate for candidate in row["candidates"] if candidate["accepted"]]


@pytest.mark.parametrize("device", ["h100", "a100"])
def test_no_shape_is_planned_off_the_tensor_cores(gemmsmith, tmp_path, device):
    work = tmp_path / "work.json"
    work.write_text(json.dumps({"problems": list(random_problems(seed=1))}))
    for row in gemmsmith.json("explain", work, "--device", device, "--backend", "registry"):
        assert row["source"] == "model" and "generic" not in row["chosen"], row["problem"]


@pytest.mark.parametrize(
    ("flags", "suffix"),
    [
        (("--n", 5120, "--k", 13653, "--weights", "fp8_row"), "_padded"),
        (("--n", 6144, "--k", 4096, "--weights", "nvfp4", "--layout", "plain"), "_repacked"),
    ],
)
def test_weights_are_copied_only_for_many_tokens(gemmsmith, flags, suffix):
    few, many = explained(gemmsmith, "--m", "16,2048", *flags)
    assert few["chosen"].startswith("unaligned")
    assert many["chosen"].startswith("gemm") and many["chosen"].endswith(suffix)
    (frugal,) = explained(gemmsmith, "--m", 2048, *flags, "--limit", "workspace_bytes=0")
    assert frugal["chosen"].startswith("unaligned")


def test_odd_gates_and_narrow_experts_copy_no_weights(gemmsmith):
    (dense,) = explained(gemmsmith, "--m", 512, "--n", 6840, "--k", 1280, "--nonlinearity", "swiglu")
    assert dense["chosen"].endswith("_tail") and "_padded" not in dense["chosen"]
    sizes = ("--experts", 512, "--top-k", 10, "--hidden", 2048, "--intermediate", 80)
    (layer,) = explained(gemmsmith, "--op", "moe", "--m", 2048, *sizes, "--weights", "fp8_block")
    assert "_epilogue+" in layer["chosen"] and "_padded" not in layer["chosen"]


@pytest.mark.parametrize("weights", K_MULTIPLES)
def test_an_ordinary_shape_gains_only_standbys(gemmsmith, weights):
    for row in explained(gemmsmith, "--m", "1,512", "--n", 4096, "--k", 4096, "--weights", weights):
        launched = {launch["kernel"] for candidate in accepted(row) for launch in candidate["launches"]}
        assert not launched & {"realign", "repack", "epilogue"}
        assert not row["chosen"].startswith("unaligned")
        assert sum(candidate["tactic"].startswith("unaligned") for candidate in accepted(row)) == 1


def test_every_way_is_right_on_a_gpu(gemmsmith, root, gpu):
    gemmsmith("check", root / "configs" / "workloads" / "awkward.json", "--sample", 1, "-j", 4, timeout=600)
