"""The tensor-core kernel's plans, and the examples of docs/extending.md."""

import re
import shlex

import pytest

STREAM_K = "gemm_bf16_m128_n256_k64_trans_tma_min80_streamK"
SMS = 132


def candidates(gemmsmith, *flags):
    return [row for case in gemmsmith.json("explain", "--device", "h100", *flags) for row in case["candidates"]]


def stream_k(gemmsmith, *flags):
    (row,) = candidates(gemmsmith, "--tactic", STREAM_K, "--m", 1000, "--n", 9000, *flags)
    return row


def grids(row):
    return [launch["grid"][0] for launch in row["launches"]]


def test_stream_k_clears_its_counters_and_fills_the_device_once(gemmsmith):
    assert grids(stream_k(gemmsmith, "--k", 4096)) == [1, SMS]


@pytest.mark.parametrize("flags", [("--k", 0), ("--k", 4096, "--limit", "workspace_bytes=1000000")])
def test_stream_k_becomes_a_block_per_tile_and_the_gate_checks_that_grid(gemmsmith, flags):
    tiles = 4 * 71
    row = stream_k(gemmsmith, *flags, "--limit", f"grid_x={tiles}")
    assert (row["accepted"], grids(row), row["workspace_bytes"]) == (True, [tiles], 0)
    row = stream_k(gemmsmith, *flags, "--limit", f"grid_x={tiles - 1}")
    assert not row["accepted"] and f"{tiles} against a limit of {tiles - 1}" in row["reason"]


@pytest.mark.parametrize("weights", ["bf16", "fp8", "fp8_block", "nvfp4", "mxfp4", "int4"])
def test_no_tactic_takes_64_mib_of_workspace(gemmsmith, weights):
    rows = candidates(gemmsmith, "--tactic", "gemm_*", "--m", "1,4096", "--n", 28672, "--k", 8192, "--weights", weights)
    assert 0 < max(row["workspace_bytes"] for row in rows if row["accepted"]) < 64 << 20


def test_every_block_scaled_tile_keeps_its_barriers_aligned(gemmsmith):
    """They come last, and a tile of 96 or 160 rows has an odd number of scales before them."""
    kernels = gemmsmith.json("list", "--where", "kernel=gemm", "--where", "weights=fp8_block")
    assert {96, 160} <= {kernel["options"]["tileN"] for kernel in kernels}
    assert all(kernel["shared_bytes"] % 8 == 0 for kernel in kernels)


@pytest.fixture(scope="module")
def documented(root, program, tmp_path_factory):
    """Runs the page's commands that start with these words, in a folder of their own."""
    folder = tmp_path_factory.mktemp("extending")
    (folder / "examples").symlink_to(root / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (root / "docs/extending.md").read_text(), re.DOTALL)
    commands = [line for block in blocks for line in block.splitlines()]

    def run(*starts):
        chosen = [shlex.split(command) for command in commands if command.startswith(starts)]
        return [program(name)(*arguments, cwd=folder) for name, *arguments in chosen]

    run("gemmsmith list", "gemmsmith-gen")
    return folder, run


def test_the_example_scheduler_gives_the_same_tactics_from_another_cubin(gemmsmith, documented):
    folder, _ = documented
    tile, scheduler = (gemmsmith.json("list", folder / f"{name}.registry") for name in ("tile", "scheduler"))
    assert [row["name"] for row in tile] == [row["name"] for row in scheduler] and len(tile) == 3
    assert tile[0]["hash"] != scheduler[0]["hash"]


def test_a_scheduler_written_for_the_first_release_gives_the_same_cubin(gemmsmith, gemmsmith_gen, root, documented):
    folder, _ = documented
    sources = root / "tests/cli/samples/0.1.0/sources"
    gemmsmith_gen(root / "examples/extending/tile.json", "--source-dir", sources, "-o", folder / "v1.registry")
    old, new = (gemmsmith.json("list", folder / f"{name}.registry") for name in ("v1", "scheduler"))
    assert old[0]["hash"] == new[0]["hash"]


def test_the_example_tile_and_scheduler_pass_on_the_gpu(gpu, documented):
    _, run = documented
    tile, timing, scheduler = (result.stdout for result in run("gemmsmith check", "gemmsmith bench"))
    assert "passed (registry)" in tile and "passed (registry)" in scheduler
    assert timing.count("gemm_bf16_m128_n48_k64_trans") == 3
