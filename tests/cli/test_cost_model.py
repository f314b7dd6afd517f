"""The untuned choice, held against what an H100 showed."""

import pytest


def explained(gemmsmith, m, n, k, weights):
    (row,) = gemmsmith.json("explain", "--m", m, "--n", n, "--k", k, "--weights", weights, "--device", "h100")
    return row


def estimate_us(row, tactic):
    return next(candidate["estimate_us"] for candidate in row["candidates"] if candidate["tactic"] == tactic)


@pytest.mark.parametrize(
    ("weights", "tactic", "measured_us"),
    [
        ("bf16", "gemm_bf16_m128_n256_k64_trans_tma_min80_streamK", 334),
        ("bf16", "gemm_bf16_m128_n96_k64_tma_streamK", 298),
        ("fp8", "gemm_fp8_m128_n112_k128_tma_streamK", 134),
    ],
)
def test_stream_k_pays_for_operands_that_outgrow_the_l2(gemmsmith, weights, tactic, measured_us):
    row = explained(gemmsmith, 777, 3584, 18944, weights)
    assert "streamK" not in row["chosen"]
    assert estimate_us(row, tactic) == pytest.approx(measured_us, rel=0.25)


def test_stream_k_is_not_chosen_for_fp8_operands_that_outgrow_the_l2(gemmsmith):
    assert "streamK" not in explained(gemmsmith, 777, 3584, 18944, "fp8")["chosen"]


def test_stream_k_is_still_chosen_where_4_bit_weights_make_it_fastest(gemmsmith):
    assert "streamK" in explained(gemmsmith, 4096, 2112, 7168, "nvfp4")["chosen"]


def test_120_blocks_in_clusters_of_six_take_two_waves(gemmsmith):
    row = explained(gemmsmith, 256, 1280, 8192, "bf16")
    tactic = "gemm_bf16_m128_n128_k64_tma_split6"
    assert row["chosen"] != tactic
    assert estimate_us(row, tactic) == pytest.approx(25.0, rel=0.25)
