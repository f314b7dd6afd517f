"""Tiles whose width is chosen at each launch, and the buckets between the powers of two."""

import json

import pytest
from test_tensor_core import SMS, candidates, grids


@pytest.mark.parametrize(
    ("tactic", "m", "n", "blocks"),
    [
        ("gemm_bf16_m256_n160_k64_trans_rep2_tma_min64_persistent", 777, 3584, 14 * 9),
        ("gemm_bf16_m128_n256_k64_trans_tma_min80_persistent", 600, 4096, 32 * 4),
        ("gemm_bf16_m128_n256_k64_trans_tma_min80_persistent", 1024, 4096, 32 * 4),
        ("gemm_bf16_m128_n256_k64_trans_tma_min80_persistent", 300, 4096, 32 * 4),
    ],
)
def test_an_elastic_tile_narrows_until_its_tiles_fill_the_wave(gemmsmith, tactic, m, n, blocks):
    (row,) = candidates(gemmsmith, "--tactic", tactic, "--m", m, "--n", n, "--k", 4096)
    assert grids(row) == [blocks]


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ({"minTileN": 192}, "must be from 64 to tileN, which is 128"),
        ({"minTileN": 48}, "must be from 64 to tileN, which is 128"),
        ({"minTileN": 64, "transposeMmaOutput": False}, "needs useTmaStore and transposeMmaOutput"),
        ({"minTileN": 64, "weights": "fp8_block"}, "block scales"),
        ({"storeAtOnce": True, "useTmaStore": False}, "needs useTmaStore"),
    ],
)
def test_a_tile_that_cannot_be_so_says_why(listed, knobs, cause):
    tile = {"tileM": 128, "tileN": 128, "useTmaStore": True, "transposeMmaOutput": True}
    (row,) = listed({"configs": [tile | knobs]})
    assert not row["valid"] and cause in row["reason"]


def default_ends(gemmsmith, *flags):
    return [row["problem"]["m"] for row in gemmsmith.json("explain", "--device", "h100", *flags)]


def test_a_dense_product_has_more_buckets_while_its_waves_are_few(gemmsmith):
    small = [1, 8, 16, 32, 64, 96, 128, 192, 256, 320, 384, 448, 512]
    assert default_ends(gemmsmith, "--n", 28672, "--k", 64) == [*small, 768, 1024, 1536, 2048, 4096, 8192]
    narrow = default_ends(gemmsmith, "--n", 4096, "--k", 64)
    assert narrow == [*small, 640, 768, 896, 1024, 1280, 1536, 1792, 2048, 2560, 3072, 3584, 4096, 6144, 8192]


def test_an_moe_layer_has_a_bucket_for_each_power_of_two(gemmsmith):
    layer = ("--op", "moe", "--experts", 8, "--top-k", 2, "--hidden", 64, "--intermediate", 64)
    assert default_ends(gemmsmith, *layer) == [1, *(2**power for power in range(3, 14))]


@pytest.mark.parametrize("more", [{}, {"nonlinearity": "swiglu"}, {"bias": "token"}, {"output": "fp32", "batch": 2}])
def test_every_width_is_right_on_a_gpu(gpu, gemmsmith, tmp_path, more):
    """Two tiles of tokens fill the wave, so each M takes the narrowest width that holds half of it."""
    tiles = [row["options"] for row in gemmsmith.json("list", "--where", "kernel=gemm") if row["options"]["minTileN"]]
    problems = {
        (tile["weights"], tile["activations"], tile["tileM"]): {
            "m": [2 * width - 3 for width in range(tile["minTileN"], tile["tileN"] + 1, 8)],
            "n": SMS // 2 // more.get("batch", 1) * tile["tileM"],
            "k": 320,
            "weights": tile["weights"],
            **({} if tile["activations"] == "auto" else {"activations": tile["activations"]}),
            **more,
        }
        for tile in tiles
    }
    workload = tmp_path / "widths.json"
    workload.write_text(json.dumps({"problems": list(problems.values())}))
    patterns = ("gemm_*_min*_persistent*", "gemm_*_split2_min*", "gemm_*_min*_streamK")
    tactics = [word for pattern in patterns for word in ("--tactic", pattern)]
    rows = gemmsmith.json("check", workload, *tactics, "-j", 2, timeout=600)
    assert rows and [row for row in rows if not row["passed"]] == []
