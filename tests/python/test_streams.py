"""The order of our kernels among others, in a stream and in a CUDA graph."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from gemmsmith import Gemm, Runner  # noqa: E402
from gemmsmith.torch import _capture, _early_loads, _operators, _runners  # noqa: E402
from small_models import Block, integers, product  # noqa: E402

on_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


@pytest.fixture
def early_loads(monkeypatch):
    """What was decided for each captured call."""
    decisions, decide = [], _operators.may_load_early

    def record(*arguments):
        decisions.append(decide(*arguments))
        return decisions[-1]

    monkeypatch.setattr(_operators, "may_load_early", record)
    return decisions


def test_eager_calls_never_load_weights_early(device):
    Block(device, "fp8_row")(integers(3, 128, device=device))
    operations = _runners._prepared.values()
    assert operations and not any(getattr(op.problem, "constant_weights", False) for op in operations)


@pytest.mark.parametrize(
    ("kernels", "is_early"),
    [
        ([], True),
        ([("x", False)], True),
        ([("other", False)], False),
        ([("x weight", False)], False),
        ([("x end_of_weight", False)], False),
        ([("weight", False), ("x", False)], True),
        ([("weight", False), ("x", True)], False),
        ([("weight", False), ("other", True), ("x", True)], False),
        ([("weight", False), ("other", False), ("x", True)], True),
    ],
)
def test_weights_load_early_unless_a_kernel_in_flight_may_write_them(monkeypatch, kernels, is_early):
    """Each kernel of the graph has the tensors that it is given, and whether it overlaps the one before."""
    tensors = {name: torch.empty(64) for name in ("x", "weight", "other")}
    tensors["end_of_weight"] = tensors["weight"][-1:]
    nodes = [
        _capture.Kernel(np.array([tensors[name].data_ptr() for name in names.split()], np.uint64), [i - 1] * overlaps)
        for i, (names, overlaps) in enumerate(kernels)
    ]
    monkeypatch.setattr(_early_loads, "last_nodes_of", lambda stream: (0, [len(nodes) - 1] if nodes else []))
    monkeypatch.setattr(_early_loads, "kernel_at", lambda capture_id, node: nodes[node])
    assert _early_loads.may_load_early(1, [tensors["x"], None], [tensors["weight"], None]) == is_early


@on_gpu
def test_weights_may_be_written_just_before_a_call(device):
    weight, x = integers(2048, 2048, device=device), integers(1, 2048, device=device)
    linear, outs = gs.Linear({"weight": weight.clone()}), []
    for _ in range(100):
        linear.weight.data.neg_()
        outs.append(linear(x))
    assert torch.equal(torch.cat(outs), torch.cat([-product(x, weight), product(x, weight)] * 50))


@on_gpu
@pytest.mark.parametrize("quantize", [None, "nvfp4", "fp8_row"])
def test_a_graph_loads_weights_early(device, quantize, early_loads):
    first, second, x = Block(device, quantize), Block(device, quantize), integers(8, 128, device=device)
    expected, graph = second(first(x)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = second(first(x))
    graph.replay()
    assert early_loads == [True] * 6 and torch.equal(out, expected)


UPDATES = {
    "in_place": lambda weight, x: weight.data.neg_(),
    "a_part_with_the_input": lambda weight, x: torch.mul(x, 0, out=weight.data[5:6]),
    "foreach": lambda weight, x: torch._foreach_neg_([weight.data, x]),
}


@on_gpu
@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("has_call_between", [False, True])
def test_a_graph_may_hold_the_update_of_its_weights(device, update, has_call_between, early_loads):
    linear, x = gs.Linear({"weight": integers(1024, 1024, device=device)}), integers(1, 1024, device=device)
    identity = gs.Linear({"weight": torch.eye(1024, device=device).bfloat16()})
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        UPDATES[update](linear.weight, x)
        out = linear(identity(x) if has_call_between else x)
    assert early_loads[-1] is False
    for _ in range(3):
        graph.replay()
        assert torch.equal(out, product(x, linear.weight))


@on_gpu
@pytest.mark.parametrize("quantize", [None, "nvfp4", "fp8_row"])
def test_a_graph_follows_loaded_weights(device, quantize):
    old, new = ({"weight": integers(128, 128, device=device)} for _ in range(2))
    linear, x = gs.Linear(old, quantize=quantize), integers(8, 128, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = linear(x)
    linear.load_weights(new)
    graph.replay()
    assert torch.equal(out, gs.Linear(new, quantize=quantize)(x))


@on_gpu
@pytest.mark.parametrize("quantize", [None, "fp8_row"])
def test_a_capture_needs_no_call_before_it(device, quantize):
    block, x = Block(device, quantize), integers(700, 128, device=device)
    gs.configure(strict=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = block(x)
    graph.replay()
    assert torch.equal(out, block(x))


@on_gpu
def test_compiled_cuda_graphs_follow_their_input(device):
    block = Block(device, "fp8_row")
    compiled = torch.compile(block, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = integers(8, 128, device=device)
        assert torch.equal(compiled(x).clone(), block(x))


@on_gpu
@pytest.mark.parametrize("quantize", [None, "nvfp4", "fp8_row"])
def test_a_cuda_graph_follows_its_input(device, quantize):
    block, x = Block(device, quantize), integers(8, 128, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = block(x)
    block(integers(2000, 128, device=device))
    gs.configure(strict=True)
    for _ in range(3):
        x.copy_(integers(8, 128))
        graph.replay()
        assert torch.equal(out, block(x))


@on_gpu
def test_calls_follow_the_current_stream(device):
    block, x = Block(device), integers(8, 128, device=device)
    expected, late = block(x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        out = block(late.copy_(x))
    torch.cuda.synchronize()
    assert torch.equal(out, expected)


@on_gpu
def test_a_graph_outlives_the_operation_that_it_captured(device):
    op = Runner("cuda:0", strict=True).prepare(Gemm(n=128, k=128, max_m=8))
    x, weight, out = (integers(rows, 128, device=device) for rows in (8, 128, 8))
    workspace, graph = torch.empty(op.workspace_bytes, dtype=torch.uint8, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        op.run(x, weight, out, workspace=workspace, stream=torch.cuda.current_stream().cuda_stream)
    del op
    graph.replay()
    assert torch.equal(out, product(x, weight))
