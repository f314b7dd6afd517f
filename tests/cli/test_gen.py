"""gemmsmith-gen, on tiny stand-ins for the kernel sources."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

STAND_IN = """
#include "toy/factor.h"
extern "C" __global__ void GS_ENTRY(float* data) {
  __shared__ float staged[100];
  staged[threadIdx.x] = data[0] * kFactor * GS_TILE_N;
  asm volatile("griddepcontrol.wait;");
  __syncthreads();
  data[1] = staged[3];
}
"""

SPILLING = """
extern "C" __global__ void __launch_bounds__(1024, 2) GS_ENTRY(volatile float* data) {
  float held[64];
  for (int i = 0; i < 64; ++i) held[i] = data[i];
  for (int i = 0; i < 64; ++i) data[i] = held[63 - i];
}
"""

SERIALISED = """
extern "C" __global__ void GS_ENTRY(float* data, unsigned long tile) {
  float a = 0, b = 0, c = 0, d = 0;
  asm volatile("wgmma.fence.sync.aligned;");
  for (int i = 0; i < 2; ++i) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
                 : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(tile));
    a *= data[i];
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  data[0] = a + b + c + d;
}
"""


class Project:
    def __init__(self, generator, folder):
        self.generator, self.folder = generator, folder
        self.config, self.registry, self.cache = folder / "my.json", folder / "my.registry", folder / "cubins"
        self.write("gemm/tensor_core.cu", STAND_IN)
        self.write("toy/factor.h", "#pragma once\nconstexpr int kFactor = 2;")
        self.configure({"tileN": [8, 16, 8], "numStages": [2, 3]})

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def configure(self, *blocks):
        self.config.write_text(json.dumps({"configs": [block | {"transposeMmaOutput": True} for block in blocks]}))

    def generate(self, *flags, status=0):
        places = ("-o", self.registry, "--source-dir", self.folder, "--cubin-cache", self.cache)
        return self.generator(self.config, *places, *flags, status=status)

    def count_compiled(self):
        return int(re.search(r"(\d+) compiled", self.generate().stdout)[1])


@pytest.fixture
def project(gemmsmith_gen, tmp_path):
    return Project(gemmsmith_gen, tmp_path)


def test_launch_knobs_and_repeats_share_cubins(project, gemmsmith):
    assert "4 kernels in 2 cubins" in project.generate("--dump", project.folder / "dump").stdout
    rows = gemmsmith.json("list", project.registry)
    planned = {row["name"]: row["shared_bytes"] for row in gemmsmith.json("list", project.config)}
    assert {row["name"]: row["shared_bytes"] - 400 for row in rows} == planned
    assert {path.name for path in (project.folder / "dump").iterdir()} == {f"{r['cubin']}.sm_90a.cubin" for r in rows}


def test_only_what_changed_is_compiled_again(project):
    assert project.count_compiled() == 2
    project.write("toy/unused.h", "")
    assert project.count_compiled() == 0
    project.configure({"tileN": [32, 16, 8], "numStages": 4})
    assert project.count_compiled() == 1
    project.write("toy/factor.h", "constexpr int kFactor = 3;")
    assert project.count_compiled() == 3


def test_an_include_may_name_its_root_or_leave_it_out(project):
    project.write("gemm/tensor_core.cu", '#include "kernels/toy/factor.h"' + STAND_IN)
    assert project.count_compiled() == 2


def test_a_damaged_cubin_cache_is_compiled_again_to_the_same_bytes(project):
    project.generate()
    before = project.registry.read_bytes()
    for path in project.cache.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert project.count_compiled() == 2
    assert project.registry.read_bytes() == before


def test_concurrent_runs_compile_each_cubin_once(project):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: project.count_compiled(), range(4))) == 2


def test_where_selects_entries(project):
    project.configure({"tileN": [8, 16, 12]})
    assert "1 kernel in 1 cubin" in project.generate("--where", "tileN=16").stdout
    assert "no entry" in project.generate("--where", "tileN=64", status=2).stderr


def test_every_bad_entry_is_named_and_the_old_registry_stays(project):
    project.registry.write_text("old")
    project.configure({"tileN": 8}, {"tileN": 8, "tileQ": 1}, {"tileN": [8, 12]})
    message = project.generate(status=2).stderr
    assert "my.json: configs[1]: tileQ" in message and "my.json: configs[2]: tileN: is 12" in message
    assert project.registry.read_text() == "old"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (SPILLING, "spills"),
        (SERIALISED, "serialised"),
        (STAND_IN.replace("kFactor", "kAbsent"), "kAbsent"),
        (STAND_IN.replace("GS_ENTRY", "other"), "GS_ENTRY"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_faulty_cubin_is_refused_every_time(project, source, cause):
    project.write("gemm/tensor_core.cu", source)
    project.configure({"tileN": 8})
    for _ in range(2):
        message = project.generate(status=2).stderr
        assert cause in message and "my.json: configs[0]" in message and "tileN=8" in message
    assert not project.registry.exists()


def test_allow_slow_keeps_a_kernel_that_spills_and_says_so(project):
    project.write("gemm/tensor_core.cu", SPILLING)
    project.configure({"tileN": 8})
    assert "spills" in project.generate("--allow-slow").stderr
    assert project.registry.exists()


def test_the_config_is_not_overwritten(project, gemmsmith_gen):
    other = project.config.with_name("other.json")
    other.write_text("\ufeff" + project.config.read_text())
    for output in (project.config, other):
        saved = output.read_bytes()
        assert "overwrite" in gemmsmith_gen(project.config, "-o", output, status=2).stderr
        assert "CONFIG" in gemmsmith_gen("-o", output, status=2).stderr
        assert output.read_bytes() == saved


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "altered"),
        (lambda data: b"X" + data[1:], "not a registry"),
        (lambda data: b"", "empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
    ],
)
def test_a_damaged_registry_is_refused_by_name(project, gemmsmith, damage, cause):
    project.generate()
    project.registry.write_bytes(damage(project.registry.read_bytes()))
    explain = ("explain", "--device", "h100", "--m", 1, "--n", 64, "--k", 64, "--registry")
    for command in (("list",), explain):
        message = gemmsmith(*command, project.registry, status=2).stderr
        assert "my.registry" in message and cause in message
