"""The tile code of kernels/gemm/tile knows no generation."""

import re

import pytest

KNOBS = {
    "WEIGHTS": "kBf16",
    "ACTIVATIONS": "kAuto",
    "TILE_M": 64,
    "TILE_N": 8,
    "TILE_K": 64,
    "TRANSPOSE_MMA_OUTPUT": "true",
    "NUM_MMA_PER_WARPGROUP": 1,
    "NUM_WARPGROUPS_K": 1,
    "MIN_BLOCKS_PER_SM": 1,
    "USE_TMA_STORE": "false",
}

# The narrow tile has the sum over experts; the wide one has Stream-K, ragged tiles and the other order of operands.
TILES = {"narrow": {}, "wide": {"TILE_M": 128, "TILE_N": 64, "TRANSPOSE_MMA_OUTPUT": "false", "USE_TMA_STORE": "true"}}


@pytest.fixture
def compile_for_sm80(gemmsmith_gen, root, tmp_path):
    """Compiles a source in the place of the generic kernel, whose family has sm_80 and no knobs of its own."""

    def run(source, macros, status=0):
        (tmp_path / "gemm").mkdir()
        defines = "".join(f"#define GS_{name} {value}\n" for name, value in (KNOBS | macros).items())
        (tmp_path / "gemm/generic.cu").write_text(f'{defines}#include "{source}"\n')
        config = tmp_path / "config.json"
        config.write_text('{"configs": [{"kernel": "generic", "arch": "sm_80"}]}')
        folders = [f"--source-dir={folder}" for folder in (tmp_path, root / "tests/kernels", root / "kernels")]
        return gemmsmith_gen(config, *folders, "-o", tmp_path / "sm80.registry", status=status)

    return run


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("grouped", [0, 1], ids=["dense", "grouped"])
def test_it_compiles_for_sm80_under_another_main_loop(gemmsmith, compile_for_sm80, tmp_path, grouped, tile):
    compile_for_sm80("sm80/plain_mainloop.cu", TILES[tile] | {"GROUPED": grouped})
    (row,) = gemmsmith.json("list", tmp_path / "sm80.registry")
    assert row["arch"] == "sm_80" and row["registers"] >= 32


def test_hoppers_main_loop_does_not(compile_for_sm80):
    assert "sm_90" in compile_for_sm80("kernels/gemm/tensor_core.cu", {}, status=2).stderr


def test_it_includes_nothing_of_hoppers(root):
    pending = [path for folder in ("kernels/gemm/tile", "runtime/ops/gemm/tile") for path in (root / folder).iterdir()]
    reached = set(pending)
    while pending:
        names = re.findall(r'#include "((?:kernels|runtime)/[^"]+)"', pending.pop().read_text())
        found = {root / name for name in names} - reached
        reached |= found
        pending += found
    assert root / "kernels/args/tensor_core_args.h" in reached
    assert not [path for path in reached if re.search("sm90|tensor_map", str(path.relative_to(root)))]
