"""Makes the library and the `gemmsmith` program load one cuBLASLt, since a cache entry holds for one version of it."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path


def prefer_own_cublaslt() -> None:
    """That of this Python environment, which PyTorch uses too: from NVIDIA's wheels, or from conda."""
    wheels = find_spec("nvidia")
    roots = [] if wheels is None else wheels.submodule_search_locations or []
    files = [file for root in roots for file in sorted(Path(root).glob("*/lib/libcublasLt.so.*"))]
    files += Path(sys.prefix).glob("lib/libcublasLt.so.*")
    if files:
        os.environ.setdefault("GEMMSMITH_CUBLASLT", ":".join(dict.fromkeys(str(file.parent) for file in files)))
