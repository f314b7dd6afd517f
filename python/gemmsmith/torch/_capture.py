"""Decides, while a CUDA graph is captured, whether a call may load its weights before the kernel ahead of it ends.

A replay starts after all earlier work, so only the graph's own kernels can still be writing: the one just ahead, and
those that it overlaps through programmatic dependent launch. The driver shows us their arguments. Loading early is
allowed where the kernel ahead works on the call's input, and none of them has an address within the weights.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

Words = npt.NDArray[np.uint64]

# From cuda.h.
_CAPTURE_STATUS_ACTIVE = 1
_CAPTURE_MODE_RELAXED = 2
_NODE_TYPE_KERNEL = 0
_ERROR_INVALID_VALUE = 1

_MOST_OVERLAPPING = 4096  # kernels to look through for one call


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


class _UnreadableError(Exception):
    """The driver does not show what a node touches."""


class _Kernel(NamedTuple):
    words: Words  # its arguments, eight bytes at a time
    overlaps: list[int]  # the nodes that need not have ended when it starts


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(result: int) -> None:
    if result != 0:
        raise _UnreadableError


def _argument_words(node: int) -> Words:
    params = _KernelNodeParams()
    _check(_driver().cuGraphKernelNodeGetParams_v2(c_void_p(node), byref(params)))
    describe = _driver().cuFuncGetParamInfo if params.function else _driver().cuKernelGetParamInfo
    handle, offset, size = c_void_p(params.function or params.kernel), c_size_t(), c_size_t()
    arguments: list[bytes] = []
    while (result := describe(handle, c_size_t(len(arguments)), byref(offset), byref(size))) != _ERROR_INVALID_VALUE:
        _check(result)
        if not params.arguments:
            raise _UnreadableError
        arguments.append(ctypes.string_at(params.arguments[len(arguments)], size.value // 8 * 8))
    return np.frombuffer(b"".join(arguments), np.uint64)


def _overlapped_nodes(node: int) -> list[int]:
    count = c_size_t()
    _check(_driver().cuGraphNodeGetDependencies_v2(c_void_p(node), None, None, byref(count)))
    if count.value == 0:
        return []
    # A CUgraphEdgeData has eight bytes, which are all zero for an ordinary dependency.
    nodes, edges = (c_void_p * count.value)(), (c_uint64 * count.value)()
    _check(_driver().cuGraphNodeGetDependencies_v2(c_void_p(node), nodes, edges, byref(count)))
    return [earlier for earlier, edge in zip(nodes, edges, strict=True) if edge != 0]


@lru_cache(maxsize=_MOST_OVERLAPPING)
def _kernel_at(capture_id: int, node: int) -> _Kernel | None:
    """None for other nodes, such as copies, which nothing overlaps. `capture_id` tells reused handles apart."""
    kind = c_int()
    _check(_driver().cuGraphNodeGetType(c_void_p(node), byref(kind)))
    return _Kernel(_argument_words(node), _overlapped_nodes(node)) if kind.value == _NODE_TYPE_KERNEL else None


def _last_nodes(stream: int) -> tuple[int, list[int]]:
    """The capture's id, and the nodes that the stream's next launch will follow."""
    status, capture_id, count = c_int(), c_uint64(), c_size_t()
    nodes, edges = POINTER(c_void_p)(), c_void_p()
    query = _driver().cuStreamGetCaptureInfo_v3
    _check(query(c_void_p(stream), byref(status), byref(capture_id), None, byref(nodes), byref(edges), byref(count)))
    if status.value != _CAPTURE_STATUS_ACTIVE:
        raise _UnreadableError
    return capture_id.value, [nodes[index] for index in range(count.value)]


def _points_into(words: Words, tensors: Iterable[Tensor | None]) -> bool:
    storages = [tensor.untyped_storage() for tensor in tensors if tensor is not None]
    return any(((words >= each.data_ptr()) & (words < each.data_ptr() + each.nbytes())).any() for each in storages)


def _kernels_in_flight(capture_id: int, last_nodes: list[int]) -> Iterator[_Kernel]:
    waiting, seen = list(last_nodes), set()
    while waiting:
        node = waiting.pop()
        if node not in seen and (kernel := _kernel_at(capture_id, node)) is not None:
            seen.add(node)
            if len(seen) >= _MOST_OVERLAPPING:
                raise _UnreadableError
            waiting += kernel.overlaps
            yield kernel


def may_load_early(stream: int, inputs: Iterable[Tensor | None], weights: Iterable[Tensor | None]) -> bool:
    try:
        capture_id, last_nodes = _last_nodes(stream)
        ahead = [kernel for node in last_nodes if (kernel := _kernel_at(capture_id, node)) is not None]
        if not ahead:
            return True
        # A kernel that has nothing to do with the input may reach the weights through a table of addresses.
        if not all(_points_into(kernel.words, inputs) for kernel in ahead):
            return False
        words = np.concatenate([kernel.words for kernel in _kernels_in_flight(capture_id, last_nodes)])
        return not _points_into(words, weights)
    except _UnreadableError:
        return False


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
