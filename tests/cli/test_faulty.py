"""Kernels that are wrong, trap or hang, from faulty/gemv/gemv.cu, on a real GPU."""

import ctypes
import json
from pathlib import Path

import pytest

FAULTY = Path(__file__).parent / "faulty"
SHAPE = ("--n", 512, "--k", 256)


def tactic(weights, tile_m):
    return f"gemv_{weights}_plain_m{tile_m}_n8_n_on_x"


# By format: each faulty tactic's outcome, and words of its reason.
FAULTS = {
    "bf16": {
        tactic("bf16", 1): ("wrong", "on exact data"),
        tactic("bf16", 2): ("trapped", "CUDA_ERROR_LAUNCH_FAILED"),
        tactic("bf16", 4): ("timed out", "no answer within"),
        tactic("bf16", 8): ("wrong", "unwritten"),
    },
    "fp16": {
        tactic("fp16", 1): ("wrong", "outside the output were written"),
        tactic("fp16", 4): ("trapped", "CUDA_ERROR_ILLEGAL_ADDRESS"),
    },
}
WRONG_AT_THREE_TOKENS = tactic("fp16", 2)
SOUND = tactic("fp16", 8)


@pytest.fixture(scope="module")
def faulty_registry(gpu, gemmsmith_gen, tmp_path_factory):
    major = ctypes.c_int()
    compute_capability_major = 75
    assert ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(major), compute_capability_major, 0) == 0
    registry = tmp_path_factory.mktemp("faulty") / "faulty.registry"
    gemmsmith_gen(FAULTY / "kernels.json", "--source-dir", FAULTY, "--where", f"arch=sm_{major.value}0", "-o", registry)
    return ("--device", "cuda:0", "--registry", registry, "--backend", "registry")


def test_the_faulty_kernels_compile(gemmsmith_gen, tmp_path):
    built = gemmsmith_gen(
        FAULTY / "kernels.json", "--source-dir", FAULTY, "--where", "arch=sm_90", "-o", tmp_path / "r"
    )
    assert "8 kernels in 8 cubins" in built.stdout


def test_tuning_names_each_fault_and_saves_the_rest(gemmsmith, faulty_registry, tmp_path):
    cache = tmp_path / "tactics.json"
    result = gemmsmith(
        "tune", *SHAPE, "--m", "1,16", *faulty_registry, "--no-cublaslt", "-o", cache, "--json", status=1
    )
    first, second = json.loads(result.stdout)

    assert {failure["tactic"] for failure in first["failures"]} == set(FAULTS["bf16"])
    for failure in first["failures"]:
        outcome, words = FAULTS["bf16"][failure["tactic"]]
        assert failure["cause"] == outcome, result.stderr
        assert words in failure["reason"]
        assert f"{outcome}: {failure['tactic']}" in result.stderr
        assert failure["tactic"] in cache.read_text()
    assert [(cause["cause"], cause["count"]) for cause in second["rejections"]] == [("failed at another M", 4)]
    assert [row["tactic"] for row in gemmsmith.json("cache", "show", cache)] == ["generic", "generic"]


def test_check_tells_the_faulty_from_the_sound(gemmsmith, faulty_registry):
    rows = gemmsmith.json("check", *SHAPE, "--m", 4, "--weights", "fp16", *faulty_registry, status=1)
    assert {row["tactic"] for row in rows if row["passed"]} == {WRONG_AT_THREE_TOKENS, SOUND, "generic"}
    failed = {row["tactic"]: row for row in rows if not row["passed"]}
    assert set(failed) == set(FAULTS["fp16"])
    for name, (outcome, words) in FAULTS["fp16"].items():
        assert failed[name]["outcome"] == outcome
        assert words in failed[name]["reason"]


def test_a_winner_is_verified_at_the_lower_end_of_its_bucket(gemmsmith, faulty_registry, tmp_path):
    only = ("--weights", "fp16", "--tactic", WRONG_AT_THREE_TOKENS, "--no-cublaslt")
    low, high = gemmsmith.json(
        "tune", *SHAPE, "--m", "1,2,8", *only, *faulty_registry, "-o", tmp_path / "c.json", status=1
    )[1:]
    assert low["tactic"] == WRONG_AT_THREE_TOKENS
    assert (high["m_min"], high["tactic"]) == (3, None)
    assert high["failures"][0]["reason"].startswith("at M=3, on exact data")
