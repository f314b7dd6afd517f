"""These tests import the installed package and vLLM; scripts/test-vllm installs both."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

if find_spec("vllm") is None:
    pytest.exit("vLLM is not installed: run scripts/test-vllm", 2)

# vLLM reads these when it is imported, and the processes that tests start inherit them.
os.environ.update(
    GEMMSMITH_VLLM="1",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    NCCL_SOCKET_IFNAME="lo",
    HF_HUB_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS="1",
)


@pytest.fixture(autouse=True)
def user_cache(tmp_path, monkeypatch):
    """Where the plugin keeps its tactics by default."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "gemmsmith" / "tactics.json"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Saves one. GEMMSMITH_TEST_CHECKPOINTS keeps them, as for a machine that lacks their writers' packages."""
    import checkpoints

    root = Path(os.environ.get("GEMMSMITH_TEST_CHECKPOINTS") or tmp_path_factory.mktemp("checkpoints"))
    return lambda *what, **more: checkpoints.save(root, *what, **more)
