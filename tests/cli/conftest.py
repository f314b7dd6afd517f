"""Fixtures that run the built programs. GEMMSMITH_BIN_DIR names their folder; the default is build/bin."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN_DIR = Path(os.environ.get("GEMMSMITH_BIN_DIR", ROOT / "build" / "bin")).resolve()


class Program:
    def __init__(self, name):
        self.path = BIN_DIR / name

    def __call__(self, *args, status=0, env=None, timeout=120, **options):
        """Runs the program and checks its exit status, unless `status` is None. `env` adds to the environment."""
        result = subprocess.run(
            [self.path, *map(str, args)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env={**os.environ, **(env or {})},
            check=False,
            **options,
        )
        assert status in (None, result.returncode), f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)


@pytest.fixture(scope="session")
def program():
    return Program


@pytest.fixture(scope="session")
def gemmsmith():
    return Program("gemmsmith")


@pytest.fixture(scope="session")
def gemmsmith_gen():
    return Program("gemmsmith-gen")


@pytest.fixture
def listed(gemmsmith, tmp_path):
    def rows(config, *flags):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(config))
        return gemmsmith.json("list", path, *flags)

    return rows


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    """Third-party files that are not part of the project: the folder "shared" beside the checkout, by default."""
    folder = Path(os.environ.get("GEMMSMITH_SHARED_DIR", ROOT.parent / "shared"))
    if not folder.is_dir():
        pytest.skip("no third-party data")
    return folder


@pytest.fixture(scope="session")
def gpu():
    try:
        usable = ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        usable = False
    if not usable:
        pytest.skip("no CUDA device")
