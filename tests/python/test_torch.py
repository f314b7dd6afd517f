import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from small_models import Block, integers, product  # noqa: E402
from torch import nn  # noqa: E402


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [(), (0,), (1,), (2, 3), (70,), (2, 0, 3), (300,)])
def test_linear_takes_what_nn_linear_takes(device, dtype, rows):
    stock = nn.Linear(128, 72, device=device, dtype=dtype)
    stock.weight.copy_(integers(72, 128))
    stock.bias.copy_(integers(72))
    linear = gs.Linear(stock)
    assert linear.weight.data_ptr() == stock.weight.data_ptr()
    wide = integers(*rows, 256, device=device, dtype=dtype)
    broadcast = integers(128, device=device, dtype=dtype).expand(*rows, 128)
    for x in (wide[..., 128:], wide[..., ::2], broadcast):
        assert torch.equal(linear(x), product(x, stock.weight, stock.bias))


def test_a_wrong_argument_is_named(device):
    block = Block(device)
    x = integers(3, 128, device=device)
    with pytest.raises(TypeError, match='"x" has dtype float32, but must have bfloat16'):
        block.first(x.float())
    with pytest.raises(ValueError, match=r'"x" has shape \(3, 64\)'):
        block.first(x[:, :64])
    with pytest.raises(ValueError, match=r'"logits" has shape \(3, 7\), but must have \(3, 8\)'):
        block.moe(x, x[:, :7])
    with pytest.raises(TypeError, match='"nonlinarity" is not an option'):
        gs.Linear({"weight": x}, nonlinarity="gelu")
    with pytest.raises(ValueError, match='"quantize"'):
        gs.Linear({"weight": x}, quantize="int3")
    with pytest.raises(TypeError, match=r'"parts" is a Conv1d.*state_dict'):
        gs.Linear(nn.Conv1d(8, 8, 1))
    with pytest.raises(ValueError, match='"parts" have 3 and 1 rows'):
        gs.Linear({"weight": x}, {"weight": x[:1]}, nonlinearity="swiglu")
    with pytest.raises(ValueError, match='"gate_order" is interleaved'):
        gs.Linear({"weight": x}, {"weight": x}, nonlinearity="swiglu", gate_order="interleaved")
    with pytest.raises(ValueError, match='"gate_alpha" is 0'):
        gs.Linear({"weight": x}, {"weight": x}, nonlinearity="swiglu", gate_alpha=0.0)
    with pytest.raises(TypeError, match="strikt"):
        gs.configure(strikt=True)
    if device == "cuda":
        with pytest.raises(ValueError, match='"x" is on host, but must be on cuda:0'):
            block.first(x.cpu())


def test_expert_parallel_parts_add_up(device):
    w1, w2 = integers(4, 32, 64, device=device) / 4, integers(4, 64, 32, device=device) / 4
    x, weights = integers(5, 64, device=device) / 2, torch.rand(5, 2, device=device)
    ids = torch.tensor([[0, 3], [2, 1], [3, 3], [-1, 0], [-1, -1]], device=device)
    each = torch.stack([product(product(x, up).relu() ** 2, down) for up, down in zip(w1, w2, strict=True)], 1).float()
    terms = each[torch.arange(5)[:, None], ids] * (weights * (ids >= 0))[..., None]
    out = 0
    for first in (0, 2):
        experts = {"up_proj": w1[first : first + 2], "down_proj": w2[first : first + 2]}
        part = gs.MoE(experts, top_k=2, total_experts=4, first_expert=first, nonlinearity="relu2")
        out = out + part(x, ids, weights).float()
    assert ((out - terms.sum(1)).abs() <= 2**-7 * terms.abs().sum(1)).all()


@pytest.mark.parametrize(("quantize", "error"), [("nvfp4", 0.11), ("fp8_row", 0.045)])
def test_quantising_costs_what_the_format_does(device, quantize, error):
    weight, x = torch.randn(256, 512, device=device).bfloat16(), torch.randn(16, 512, device=device).bfloat16()
    expected = product(x, weight).float()
    assert error / 2 < (gs.Linear({"weight": weight}, quantize=quantize)(x) - expected).norm() / expected.norm() < error


@pytest.mark.parametrize("quantize", [None, "nvfp4", "fp8_row"])
def test_modules_survive_copies_and_moves(device, quantize, tmp_path):
    block, x = Block(device, quantize), integers(3, 128, device=device)
    loaded = Block(device, quantize)
    loaded.load_state_dict(block.state_dict())
    moved = copy.deepcopy(block).cpu().to(device, torch.bfloat16)
    torch.save(block, tmp_path / "block.pt")
    for other in (loaded, moved, torch.load(tmp_path / "block.pt", weights_only=False)):
        assert torch.equal(other(x), block(x))
    if quantize == "nvfp4":
        with pytest.raises(ValueError, match=r'"moe\.packed_layout_version" is 99'):
            loaded.load_state_dict({**block.state_dict(), "moe.packed_layout_version": torch.tensor([99])})
        block.first.packed_layout_version.fill_(99)
        with pytest.raises(ValueError, match='"packed_layout_version" is 99'):
            copy.deepcopy(block)


def test_codes_load_only_whole_and_unconverted(device):
    plain, narrow = Block(device), Block(device, "fp8_row")
    x = integers(3, 128, device=device)
    before = plain(x), narrow(x)
    for into, source, name, words in [
        (narrow, plain, "first.weight", "into a quantised layer"),
        (narrow, plain, "moe.w1", "this module holds torch.float8"),
        (plain, narrow, "moe.w1", "this module holds torch.bfloat16"),
        (narrow, Block(device, "fp8_row"), "first.codes", '"first.scales" is missing'),
    ]:
        with pytest.raises(ValueError, match=words):
            into.load_state_dict({name: source.state_dict()[name]}, strict=False)
    assert all(map(torch.equal, (plain(x), narrow(x)), before))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_backward_pass_is_refused_rather_than_wrong(device, compiled):
    block, x = Block(device), integers(3, 128, device=device)
    expected = block(x)
    with torch.enable_grad():
        out = (torch.compile(block, fullgraph=True, backend="aot_eager") if compiled else block)(x.requires_grad_())
        assert torch.equal(out, expected)
        with pytest.raises(NotImplementedError, match="no backward pass"):
            (x + out.mul_(2)).sum().backward()


@pytest.mark.parametrize(
    ("dtype", "options", "difference"),
    [
        (torch.float16, {"nonlinearity": "swiglu"}, "activations fp16"),
        (torch.bfloat16, {}, "gate none"),
        (torch.bfloat16, {"nonlinearity": "swiglu", "gate_order": "interleaved"}, "gate interleaved"),
    ],
)
def test_weights_that_were_packed_for_another_module_are_refused(device, dtype, options, difference):
    weight = integers(128, 128, device=device)
    linear = gs.Linear({"weight": weight}, quantize="nvfp4", nonlinearity="swiglu")
    other = gs.Linear({"weight": weight.to(dtype)}, quantize="nvfp4", **options)
    assert other.codes.shape == linear.codes.shape
    with pytest.raises(ValueError, match=rf"packed for \(.*{difference}.*\), but"):
        linear.load_state_dict(other.state_dict())


@pytest.mark.parametrize("quantize", [None, "nvfp4"])
def test_one_compiled_graph_serves_every_m(device, quantize):
    block = Block(device, quantize)
    # On the CPU, Inductor would spend a minute in the C++ compiler.
    compiled = torch.compile(
        block, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for m in (2, 17, 300):
        x = integers(m, 128, device=device)
        with torch.compiler.set_stance("default" if m == 2 else "fail_on_recompile"):
            assert torch.equal(compiled(x), block(x))


def test_the_operators_keep_their_contract(device):
    block, x = Block(device, "nvfp4"), integers(2, 3, 128, device=device)
    graph = torch.export.export(block, (x,)).module()
    assert torch.equal(graph(x), block(x))
    first = block.first
    torch.library.opcheck(torch.ops.gemmsmith.linear, (x, first.codes, first.scales, first.bias, 128, first.problem))


def test_tuning_turns_misses_into_hits(device, tmp_path):
    gs.configure(cache=tmp_path / "tactics.json")
    weight, x = integers(64, 128, device=device), integers(4, 128, device=device)
    linear = gs.Linear({"weight": weight})
    linear(x)
    gs.tune([4])
    assert torch.equal(linear(x), product(x, weight))
    assert gs.counters() == (1, 1, 0)


def test_tuning_covers_token_counts_that_have_not_run(device, tmp_path):
    gs.configure(cache=tmp_path / "tactics.json")
    linear = gs.Linear({"weight": integers(16, 64, device=device)})
    gs.tune([100])
    linear(integers(100, 64, device=device))
    assert gs.counters() == (1, 0, 0)


def test_a_planned_call_is_checked_again_when_any_layout_changes(device):
    weight, x = integers(64, 128, device=device), integers(4, 128, device=device)
    linear = gs.Linear({"weight": weight})
    linear(x)
    linear.weight.data = weight[:32]
    with pytest.raises(ValueError, match=r'"weights" has shape \(32, 128\)'):
        linear(x)
    linear.weight.data = weight.half()
    with pytest.raises(TypeError, match='"weights" has dtype float16'):
        linear(x)
    wide = integers(64, 256, device=device)
    linear.weight.data = wide[:, 128:]
    assert torch.equal(linear(x), product(x, wide[:, 128:]))


def test_threads_share_modules_at_more_token_counts_than_plans_are_kept(device):
    weight, x = integers(8, 64, device=device), integers(600, 64, device=device)
    linear, expected = gs.Linear({"weight": weight}), product(x, weight)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda m: torch.equal(linear(x[:m]), expected[:m]), range(600)))


def test_experts_take_inputs_at_any_strides(device):
    moe, x = Block(device).moe, integers(2, 3, 256, device=device)[..., ::2]
    logits = torch.randn(3, 2, 8, device=device).bfloat16().transpose(0, 1)
    expected = moe(x.reshape(6, 128).contiguous(), logits.reshape(6, 8)).view(2, 3, 128)
    assert torch.equal(moe(x, logits), expected) and torch.equal(moe(x, logits.float()), expected)
