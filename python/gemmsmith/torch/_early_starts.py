"""In a CUDA graph, lets our kernel start beside a foreign one before it.

Under programmatic dependent launch, a kernel starts once the one before has signalled, and most kernels, such as
attention, never do. A graph's edge can stand in for that signal. Ours still waits for the other's end before it touches
anything but constant weights.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gemmsmith.torch._capture import Edge, UnreadableError, change_edge, dependencies_of, last_nodes_of

_MOST_TOKENS = 16  # larger tiles crowd onto the SMs that the foreign kernel leaves free

_thread = threading.local()


def _own_nodes(capture_id: int) -> set[int]:
    """The last node of each call so far. Those signal when they see fit."""
    if getattr(_thread, "capture_id", None) != capture_id:
        _thread.capture_id, _thread.nodes = capture_id, set()
    nodes: set[int] = _thread.nodes
    return nodes


def _hasten(stream: int, ahead: list[int], tokens: int) -> None:
    capture_id, nodes = last_nodes_of(stream)
    if nodes == ahead:  # nothing was launched
        return
    own = _own_nodes(capture_id)
    own.update(nodes)
    while tokens <= _MOST_TOKENS and len(nodes) == 1:
        first, edges = nodes[0], dependencies_of(nodes[0])
        for earlier in edges.keys() & set(ahead) - own:
            if edges[earlier] == Edge.AFTER_TRIGGER:
                change_edge(stream, earlier, first, Edge.AFTER_TRIGGER, Edge.AFTER_START)
        nodes = [each for each in edges if each not in ahead]


@contextmanager
def starting_early(stream: int, tokens: int) -> Iterator[None]:
    """Around a call in a capture."""
    ahead = None
    with suppress(UnreadableError):
        _, ahead = last_nodes_of(stream)
    yield
    with suppress(UnreadableError):
        if ahead is not None:
            _hasten(stream, ahead, tokens)
