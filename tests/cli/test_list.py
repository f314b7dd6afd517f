import json

import pytest

DECODE_CONFIG = {
    "templates": {
        "decode": {"kernel": "gemm", "transposeMmaOutput": True, "tileScheduler": "static", "tileM": [64, 128]}
    },
    "configs": [
        {
            "_template": "decode",
            "tileN": [8, 16, 32, 64],
            "weights,tileK": [["bf16", 128], ["nvfp4", 256]],
            "numStages": [2, 4, 6],
            "numSlicesForSplitK": [1, 2, 4, 8],
        }
    ],
}


def test_built_in_kernels_have_their_resources_and_distinct_names(gemmsmith):
    rows = gemmsmith.json("list")
    assert {"gemm", "gemv", "generic"} <= {row["kernel"] for row in rows}
    assert len({(row["name"], row["arch"]) for row in rows}) == len(rows)
    for row in rows:
        assert row["valid"] and row["reason"] == ""
        assert 0 < row["registers"] * row["threads"] <= 65536
        assert 0 <= row["shared_bytes"] <= 232448


def test_filter_and_sort(gemmsmith):
    rows = gemmsmith.json(
        "list", "--where", "weights=nvfp4,bf16", "--where", "arch=sm_9*", "--sort", "registers:desc,name"
    )
    assert {row["options"]["weights"] for row in rows} == {"nvfp4", "bf16"}
    assert {row["arch"] for row in rows} == {"sm_90", "sm_90a"}
    assert rows == sorted(rows, key=lambda row: (-row["registers"], row["name"]))


@pytest.mark.parametrize("flags", [("--where", "wieghts=nvfp4"), ("--sort", "wieghts")])
def test_a_mistyped_key_is_refused(gemmsmith, flags):
    assert "wieghts" in gemmsmith("list", *flags, status=2).stderr


def test_a_config_lists_every_entry(listed):
    rows = listed(DECODE_CONFIG)
    assert len({row["name"] for row in rows}) == len(rows) == 192
    assert all(row["valid"] for row in rows if row["options"]["tileN"] <= 16 or row["options"]["numStages"] == 2)
    assert {"shared memory" in row["reason"] for row in rows if not row["valid"]} == {True}


def test_a_minimal_config_gets_defaults_and_keeps_repeats(listed):
    first, second = listed({"configs": [{"tileN": [16, 16]}]})
    assert first == second
    assert (first["valid"], first["arch"], first["options"]["weights"]) == (True, "sm_90a", "bf16")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"tileN": 8, "numstage": 2}, ["numstage", "did you mean numStages"]),
        ({"tileN": 12}, ["tileN: is 12"]),
        ({"tileN": "8"}, ['tileN: is "8"']),
        ({"tileN": 8, "arch": "sm_80"}, ["arch", "sm_90a"]),
        ({"kernel": "gemn"}, ["gemn", "gemm"]),
        ({"tileM": 128, "tileN": 128, "tileK": 1024, "numStages": 8}, ["shared memory"]),
    ],
)
def test_a_row_that_cannot_be_built_says_why(listed, entry, words):
    (row,) = listed({"configs": [entry]})
    assert not row["valid"]
    assert [word for word in words if word not in row["reason"]] == [], row["reason"]


def test_a_huge_expansion_is_refused_at_once(gemmsmith, tmp_path):
    path = tmp_path / "huge.json"
    path.write_text(json.dumps({"configs": [{key: list(range(1000)) for key in ("tileM", "tileN", "tileK")}]}))
    message = gemmsmith("list", path, status=2, timeout=10).stderr
    assert "1000000000" in message and "100000" in message


def test_knobs_are_listed_with_their_values(gemmsmith):
    (row,) = gemmsmith.json("list", "--knobs", "--where", "kernel=gemm", "--where", "key=numSlicesForSplitK")
    assert (row["stage"], row["default"], row["values"]) == ("launch", 1, "a whole number from 1 to 8")


@pytest.mark.parametrize(
    ("name", "count", "distinct"),
    [
        ("flashinfer_batchedGemm_2025-07", 136, 104),
        ("trtllm_batchedGemm_2026", 481, 481),
        ("trtllm_gemm", 76, 76),
        ("trtllm_gemmGatedAct", 13, 13),
    ],
)
def test_tensorrt_llm_configs_expand_and_say_what_needs_blackwell(gemmsmith, shared, name, count, distinct):
    rows = gemmsmith.json("list", shared / "data" / "kernel-configs" / f"{name}.json")
    assert (len(rows), len({row["name"] for row in rows})) == (count, distinct)
    for row in rows:
        assert not row["valid"] and "dtypeA" in row["reason"]
        assert ("wgmma has 64 rows" in row["reason"]) == (row["options"]["mmaM"] != 64)
