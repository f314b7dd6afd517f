"""The edges that a captured call gets to the kernels before it."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from gemmsmith.torch import _early_starts  # noqa: E402
from gemmsmith.torch._capture import Edge, dependencies_of, last_nodes_of  # noqa: E402
from small_models import integers, product  # noqa: E402


class Graph:
    """Stands in for the driver. Nodes are names."""

    def __init__(self, monkeypatch):
        self.edges, self.last = {}, []
        monkeypatch.setattr(_early_starts, "_thread", SimpleNamespace())
        monkeypatch.setattr(_early_starts, "last_nodes_of", lambda stream: (1, self.last))
        monkeypatch.setattr(_early_starts, "dependencies_of", self.edges.get)
        monkeypatch.setattr(_early_starts, "change_edge", self.change)

    def change(self, stream, earlier, later, old, new):
        assert self.edges[later][earlier] == old
        self.edges[later][earlier] = new

    def add(self, name, edge=Edge.AFTER_END):
        self.edges[name], self.last = dict.fromkeys(self.last, edge), [name]

    def call(self, *names, edge=Edge.AFTER_TRIGGER, tokens=1):
        with _early_starts.starting_early(1, tokens):
            for name in names:
                self.add(name, edge)


def test_only_a_kernel_of_ours_that_waits_starts_early_and_only_after_a_foreign_one(monkeypatch):
    graph = Graph(monkeypatch)
    graph.call("qkv")
    graph.add("rope", Edge.AFTER_TRIGGER)
    graph.add("attention", Edge.AFTER_TRIGGER)
    graph.call()
    graph.call("quantize", "o")
    graph.call("norm")
    graph.add("activation")
    graph.call("prefill", tokens=17)
    graph.add("all_reduce")
    graph.call("library", edge=Edge.AFTER_END)
    early = [
        (earlier, name)
        for name, edges in graph.edges.items()
        for earlier in edges
        if edges[earlier] == Edge.AFTER_START
    ]
    assert early == [("attention", "quantize")]


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_product_that_starts_early_still_waits_for_its_input(device):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("this GPU has no dependent launch")
    weight, terms = integers(1024, 1024, device=device), integers(2**12, 1024, device=device).ge(0).bfloat16() * 2 - 1
    linear, graph = gs.Linear({"weight": weight}), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x = terms.cumprod(0)[-1:]  # one slow kernel, which writes this row last
        out = linear(x)
        (node,) = last_nodes_of(torch.cuda.current_stream().cuda_stream)[1]
        assert list(dependencies_of(node).values()) == [Edge.AFTER_START]
    for _ in range(20):
        terms.copy_(terms.roll(1, 1))
        graph.replay()
        assert torch.equal(out, product(x, weight))
