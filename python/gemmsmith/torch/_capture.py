"""Reads and edits a CUDA graph while it is captured, through the driver."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch

Words = npt.NDArray[np.uint64]

# From cuda.h.
_CAPTURE_STATUS_ACTIVE = 1
_CAPTURE_MODE_RELAXED = 2
_NODE_TYPE_KERNEL = 0
_ERROR_INVALID_VALUE = 1

MOST_OVERLAPPING = 4096  # kernels to look through for one call


class Edge(IntEnum):
    """When the later kernel may start: a CUgraphEdgeData as one word. Under the last two, it waits for itself."""

    AFTER_END = 0
    AFTER_TRIGGER = 0x10001
    AFTER_START = 0x10002  # of all the earlier one's blocks


class _KernelNodeParams(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("function", c_void_p),
        ("grid_block_and_shared_bytes", c_uint * 7),
        ("arguments", POINTER(c_void_p)),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


class UnreadableError(Exception):
    """The driver does not show what a node touches."""


class Kernel(NamedTuple):
    words: Words  # its arguments, eight bytes at a time
    overlaps: list[int]  # the nodes that need not have ended when it starts


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(result: int) -> None:
    if result != 0:
        raise UnreadableError


def _argument_words(node: int) -> Words:
    params = _KernelNodeParams()
    _check(_driver().cuGraphKernelNodeGetParams_v2(c_void_p(node), byref(params)))
    describe = _driver().cuFuncGetParamInfo if params.function else _driver().cuKernelGetParamInfo
    handle, offset, size = c_void_p(params.function or params.kernel), c_size_t(), c_size_t()
    arguments: list[bytes] = []
    while (result := describe(handle, c_size_t(len(arguments)), byref(offset), byref(size))) != _ERROR_INVALID_VALUE:
        _check(result)
        if not params.arguments:
            raise UnreadableError
        arguments.append(ctypes.string_at(params.arguments[len(arguments)], size.value // 8 * 8))
    return np.frombuffer(b"".join(arguments), np.uint64)


def dependencies_of(node: int) -> dict[int, int]:
    """Each with its Edge."""
    count = c_size_t()
    _check(_driver().cuGraphNodeGetDependencies_v2(c_void_p(node), None, None, byref(count)))
    if count.value == 0:
        return {}
    nodes, edges = (c_void_p * count.value)(), (c_uint64 * count.value)()
    _check(_driver().cuGraphNodeGetDependencies_v2(c_void_p(node), nodes, edges, byref(count)))
    return dict(zip(nodes, edges, strict=True))


@lru_cache(maxsize=MOST_OVERLAPPING)
def kernel_at(capture_id: int, node: int) -> Kernel | None:
    """None for other nodes, such as copies, which nothing overlaps. `capture_id` tells reused handles apart."""
    kind = c_int()
    _check(_driver().cuGraphNodeGetType(c_void_p(node), byref(kind)))
    if kind.value != _NODE_TYPE_KERNEL:
        return None
    return Kernel(
        _argument_words(node), [each for each, edge in dependencies_of(node).items() if edge != Edge.AFTER_END]
    )


def _capture_info(stream: int) -> tuple[int, c_void_p, list[int]]:
    status, capture_id, graph, count = c_int(), c_uint64(), c_void_p(), c_size_t()
    nodes, edges = POINTER(c_void_p)(), c_void_p()
    outputs = (status, capture_id, graph, nodes, edges, count)
    _check(_driver().cuStreamGetCaptureInfo_v3(c_void_p(stream), *map(byref, outputs)))
    if status.value != _CAPTURE_STATUS_ACTIVE:
        raise UnreadableError
    return capture_id.value, graph, [nodes[index] for index in range(count.value)]


def last_nodes_of(stream: int) -> tuple[int, list[int]]:
    """The capture's id, and the nodes that the stream's next launch will follow."""
    capture_id, _, nodes = _capture_info(stream)
    return capture_id, nodes


def change_edge(stream: int, earlier: int, later: int, old: Edge, new: Edge) -> None:
    """If the driver refuses the new edge, the old one stays."""
    driver, ends = _driver(), (_capture_info(stream)[1], byref(c_void_p(earlier)), byref(c_void_p(later)))
    _check(driver.cuGraphRemoveDependencies_v2(*ends, byref(c_uint64(old)), c_size_t(1)))
    for edge in (new, old):
        if driver.cuGraphAddDependencies_v2(*ends, byref(c_uint64(edge)), c_size_t(1)) == 0:
            return
    raise RuntimeError("the CUDA driver took an edge out of the graph being captured, and would not put it back")


@contextmanager
def outside_capture(device: torch.device) -> Iterator[None]:
    """Lets this thread load kernels and allocate, which a capture in progress would otherwise take for an error."""
    if device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
        yield
        return
    mode = c_int(_CAPTURE_MODE_RELAXED)
    _driver().cuThreadExchangeStreamCaptureMode(byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(byref(mode))
