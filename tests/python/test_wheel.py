"""What the installed package holds, and which cuBLASLt its parts load."""

import ctypes
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import gemmsmith
import pytest
from gemmsmith import Gemm, Runner
from gemmsmith.__main__ import main

PACKAGE = Path(gemmsmith.__file__).parent


def test_the_kernels_are_held_once():
    builtin_registry, size = (
        ctypes.CDLL(PACKAGE / "lib/libgemmsmith.so.0").gemmsmith_builtin_registry,
        ctypes.c_size_t(),
    )
    builtin_registry.restype = ctypes.c_void_p
    sample = ctypes.string_at(builtin_registry(ctypes.byref(size)) + size.value // 2, 256)
    holders = [path.name for path in PACKAGE.rglob("*") if path.is_file() and sample in path.read_bytes()]
    assert holders == ["libgemmsmith.so.0"]


@pytest.mark.parametrize("start", [main, lambda: Runner("cuda:0")], ids=["program", "runner"])
def test_the_environments_own_cublaslt_comes_first(tmp_path, monkeypatch, start):
    folder = tmp_path / "nvidia/cu99/lib"
    folder.mkdir(parents=True)
    (folder / "libcublasLt.so.99").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "execv", lambda *arguments: None)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    with suppress(RuntimeError, ValueError):  # there may be no GPU
        start()
    assert str(folder) in os.environ["GEMMSMITH_CUBLASLT"].split(":")


def test_cublaslt_entries_of_the_program_serve_beside_pytorch(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    monkeypatch.delenv("GEMMSMITH_CUBLASLT", raising=False)
    cache, problem = tmp_path / "tactics.json", ["--m", "64", "--n", "512", "--k", "512"]
    subprocess.run(
        [sys.executable, "-m", "gemmsmith", "tune", *problem, "--backend", "cublaslt", "-o", cache], check=True
    )
    choice = Runner("cuda:0", cache=cache).prepare(Gemm(n=512, k=512, max_m=64)).choice(64)
    assert (choice.backend, choice.source) == ("cublaslt", "cache")
