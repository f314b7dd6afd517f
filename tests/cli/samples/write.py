"""Writes a release's samples with that release's own build. Usage: write.py CHECKOUT VERSION"""

import gzip
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOST = ("--device", "host")
GEMM = {"m": [1, 8], "n": 128, "k": 128}
MOE = {"op": "moe", "m": [2], "experts": 4, "top_k": 2, "hidden": 128, "intermediate": 128}
PROBLEMS = [
    *({**GEMM, "weights": one} for one in ("bf16", "fp16", "fp8", "fp8_row", "fp8_block", "nvfp4", "mxfp4", "int4")),
    {**GEMM, "weights": "int4", "group_size": 32, "zero_points": True, "activations": "fp16", "layout": "plain"},
    {**GEMM, "weights": "nvfp4", "activations": "nvfp4", "layout": "plain", "x_scale_layout": "128x4", "batch": 2},
    {**GEMM, "nonlinearity": "swiglu", "gate_order": "interleaved", "gate_alpha": 1.702, "gate_beta": 1, "limit": 7},
    {**GEMM, "bias": "element", "output": "fp32", "batch_invariant": True, "name": "down", "count": 32},
    {**GEMM, "bias": "channel", "bias_format": "fp32", "nonlinearity": "gelu", "output": "nvfp4"},
    MOE,
    {**MOE, "weights": "fp8_block", "router": "softmax", "total_experts": 8},
    {**MOE, "weights": "mxfp4", "bias": "channel", "top_k": 1, "weight_on_input": True},
    {"op": "grouped", "m": [8], "experts": 3, "n": 64, "k": 128, "gather": True},
    {"op": "quantize", "m": [8], "k": 128, "output": "nvfp4", "dynamic": True},
    {"op": "permute", "m": [8], "features": 9, "width": 4, "backward": True},
]


def write_compressed(path, data):
    path.write_bytes(gzip.compress(data, mtime=0))


def write_cache(program, folder, scratch):
    def run(*args):
        return subprocess.run([program, *map(str, args)], check=True, stdout=subprocess.PIPE).stdout

    def narrow_products(widths):
        (scratch / "work.json").write_text(json.dumps([{"m": [1, 2, 4], "n": n, "k": 8} for n in widths]))
        return scratch / "work.json"

    cache, journal = scratch / "cache.json", scratch / "cache.json.journal"
    (scratch / "typed.json").write_text(json.dumps(PROBLEMS))
    (folder / "workload.json").write_bytes(run("shapes", scratch / "typed.json", "--json"))
    run("tune", scratch / "typed.json", *HOST, "-o", cache)
    run("tune", narrow_products(range(1, 130)), *HOST, "-o", cache)
    run("cache", "pin", cache, "--device", "h100", "--n", 4096, "--k", 4096, "--tactic", "generic", "--m-max", 16)
    run("cache", "ban", cache, "--tactic", "cublaslt_heuristic", "--m-min", 2)
    with subprocess.Popen([program, "tune", narrow_products(range(200, 900)), *HOST, "-o", cache]) as tuning:
        while not journal.exists() or journal.read_bytes().count(b"\n") < 3:
            time.sleep(0.001)
        tuning.kill()
    write_compressed(folder / "cache.json.gz", cache.read_bytes())
    write_compressed(folder / "cache_shown.json.gz", run("cache", "show", cache, "--json"))
    shutil.copy(journal, folder)


def write_with_library(checkout, folder, scratch):
    build = checkout / "build"
    registry = Path(shutil.copy(build / "generated/builtin.registry", scratch))
    compile_flags = ["-std=c++20", f"-I{checkout}", f"-I{checkout}/runtime/include", f"-I{checkout}/kernels"]
    libraries = [f"-L{build}", f"-L{build}/lib", "-lgemmsmith", "-lgemmsmith_core", "-lgemmsmith_fmt", "-lzstd"]
    command = ["c++", *compile_flags, *shlex.split(os.environ.get("CXXFLAGS", "")), HERE / "write_with_library.cpp"]
    subprocess.run([*command, *libraries, f"-Wl,-rpath,{build}/lib", "-o", scratch / "write"], check=True)
    (folder / "packed").mkdir(exist_ok=True)
    subprocess.run([scratch / "write", folder, registry], check=True)
    (folder / "misses.json.lock").unlink()
    shutil.copy(registry, folder / "registry.bin")


def main(checkout, folder):
    shutil.copytree(checkout / "configs/kernels", folder / "configs", dirs_exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_cache(checkout / "build/bin/gemmsmith", folder, Path(scratch))
        write_with_library(checkout, folder, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), HERE / sys.argv[2])
