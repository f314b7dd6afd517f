"""Decides, while a CUDA graph is captured, whether a call may load its weights before the kernel ahead of it ends.

A replay starts after all earlier work, so only the graph's own kernels can still be writing: the one just ahead, and
those that it overlaps through programmatic dependent launch. The driver shows us their arguments. Loading early is
allowed where the kernel ahead works on the call's input, and none of them has an address within the weights.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from gemmsmith.torch._capture import MOST_OVERLAPPING, Kernel, UnreadableError, Words, kernel_at, last_nodes_of


def _points_into(words: Words, tensors: Iterable[Tensor | None]) -> bool:
    storages = [tensor.untyped_storage() for tensor in tensors if tensor is not None]
    return any(((words >= each.data_ptr()) & (words < each.data_ptr() + each.nbytes())).any() for each in storages)


def _kernels_in_flight(capture_id: int, last_nodes: list[int]) -> Iterator[Kernel]:
    waiting, seen = list(last_nodes), set()
    while waiting:
        node = waiting.pop()
        if node not in seen and (kernel := kernel_at(capture_id, node)) is not None:
            seen.add(node)
            if len(seen) >= MOST_OVERLAPPING:
                raise UnreadableError
            waiting += kernel.overlaps
            yield kernel


def may_load_early(stream: int, inputs: Iterable[Tensor | None], weights: Iterable[Tensor | None]) -> bool:
    try:
        capture_id, last_nodes = last_nodes_of(stream)
        ahead = [kernel for node in last_nodes if (kernel := kernel_at(capture_id, node)) is not None]
        if not ahead:
            return True
        # A kernel that has nothing to do with the input may reach the weights through a table of addresses.
        if not all(_points_into(kernel.words, inputs) for kernel in ahead):
            return False
        words = np.concatenate([kernel.words for kernel in _kernels_in_flight(capture_id, last_nodes)])
        return not _points_into(words, weights)
    except UnreadableError:
        return False
