"""The CUDA driver, for what Python asks of it about graphs."""

import ctypes
from functools import cache

CAPTURE_STATUS_ACTIVE = 1

captured_operations: set[object] = set()
"""Those whose kernels a graph may still launch. They stay loaded, since nothing tells us when a graph is gone."""


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def is_capturing(stream: int) -> bool:
    status = ctypes.c_int()
    driver().cuStreamIsCapturing(ctypes.c_void_p(stream), ctypes.byref(status))
    return status.value == CAPTURE_STATUS_ACTIVE
