"""Integer weights whose groups are scattered along K."""

import copy

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from small_checkpoints import GPTQ, checkpoint, int8_checkpoint, on, powers_of_two, weights_seen, words  # noqa: E402


def scattered(k):
    return (torch.arange(k).int() // 64)[torch.randperm(k)]


def act_order(n, groups, layout="gptq"):
    """Random tensors, and the weights that they stand for."""
    k, count = len(groups), int(groups.max()) + 1
    codes, zeros, scales = torch.randint(16, (k, n)), torch.randint(1, 16, (count, n)), powers_of_two(count, n).half()
    weights = ((codes - zeros[groups]) * scales[groups]).T
    if layout == "gptq":
        return {"qweight": words(codes, 0), "qzeros": words(zeros - 1, 1), "scales": scales, "g_idx": groups}, weights
    tensors = {"weight_packed": words(codes.T, 1), "weight_zero_point": words(zeros.T, 0), "weight_scale": scales.T}
    return {**tensors, "weight_g_idx": groups, "weight_shape": torch.tensor([n, k])}, weights


def layer_of(device, *parts):
    return gs.Linear(*(on(device, part) for part in parts), config=GPTQ)


@pytest.mark.parametrize(("layout", "k"), [("gptq", 256), ("gptq", 160), ("compressed_tensors", 192)])
def test_the_weights_are_exact(device, layout, k):
    tensors, weights = act_order(40, scattered(k), layout)
    layer = layer_of(device, tensors)
    assert torch.equal(weights_seen(layer), weights)
    assert torch.equal(weights_seen(copy.deepcopy(layer).bfloat16()), weights.bfloat16())


def test_parts_are_fused_only_in_the_same_order(device):
    groups = scattered(128)
    (first, upper), (second, lower) = act_order(16, groups), act_order(24, groups)
    assert torch.equal(weights_seen(layer_of(device, first, second)), torch.cat([upper, lower]))
    for other in (act_order(16, scattered(128))[0], checkpoint("gptq", 16, 128)[0]):
        with pytest.raises(NotImplementedError, match="same order"):
            layer_of(device, first, other)


def test_it_compiles_whole_and_refuses_a_wider_input(device):
    layer, x = layer_of(device, act_order(16, scattered(128))[0]), torch.randn(2, 3, 128, device=device).half()
    assert torch.equal(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))
    with pytest.raises(ValueError, match="128"):
        layer(torch.cat([x, x], -1))


def test_new_weights_bring_their_order(device):
    layer = layer_of(device, act_order(16, scattered(128))[0])
    for tensors, weights in (act_order(16, scattered(128)), checkpoint("gptq", 16, 128)[:2]):
        layer.load_weights(tensors, config=GPTQ)
        assert torch.equal(weights_seen(layer).float(), weights.float())
    tensors, weights = act_order(16, scattered(128))
    layer.load_state_dict(layer_of(device, tensors).state_dict())
    assert torch.equal(weights_seen(layer), weights)


def test_codes_never_load_without_their_order():
    tensors = act_order(16, scattered(128))[0]
    ordinary, sorting = layer_of("cpu", checkpoint("gptq", 16, 128)[0]), layer_of("cpu", tensors)
    with pytest.raises(ValueError, match="act-order"):
        ordinary.load_weights(tensors, config=GPTQ)
    with pytest.raises(ValueError, match="act-order"):
        ordinary.load_state_dict(sorting.state_dict(), strict=False)
    with pytest.raises(ValueError, match='"input_order" is missing'):
        sorting.load_state_dict(ordinary.state_dict(), strict=False)
    with pytest.raises(ValueError, match='"input_order" is missing'):
        gs.load_weights(sorting, ordinary.state_dict())


@pytest.mark.parametrize("kind", ["int8_gptq", "int8_packed"])
def test_8_bit_weights_are_exact(device, kind):
    tensors, weights, config = int8_checkpoint(kind, 40, scattered(192))
    assert torch.equal(weights_seen(gs.Linear(on(device, tensors), config=config)).float(), weights)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("m", [1, 70])
def test_each_expert_has_its_own_order(device, bits, m):
    tensors, dense = {}, {}
    for expert in range(3):
        first, second = (scattered(k) if expert else torch.arange(k).int() // 64 for k in (256, 128))
        for name, n, groups in (("gate_proj", 128, first), ("up_proj", 128, first), ("down_proj", 256, second)):
            part, dense[expert, name], *_ = (
                act_order(n, groups) if bits == 4 else int8_checkpoint("int8_gptq", n, groups)
            )
            tensors |= {f"{expert}.{name}.{leaf}": tensor for leaf, tensor in part.items()}
    moe = gs.MoE(on(device, tensors), top_k=2, config={**GPTQ, "bits": bits}, dtype=torch.float16)
    x, ids, shares = torch.randn(m, 256).half(), torch.rand(m, 3).argsort()[:, :2], torch.rand(m, 2)

    def through(expert, row):
        gate, up, down = (dense[expert, name].float() for name in ("gate_proj", "up_proj", "down_proj"))
        return down @ (torch.nn.functional.silu(gate @ row) * (up @ row))

    expected = torch.stack(
        [
            sum(share * through(e, row) for e, share in zip(*each, strict=True))
            for row, *each in zip(x.float(), ids.tolist(), shares, strict=True)
        ]
    )
    compiled = torch.compile(moe, fullgraph=True, backend="aot_eager")
    for run in (moe, compiled):
        out = run(x.to(device), ids.to(device), shares.to(device)).float().cpu()
        assert (out - expected).norm() < 2**-9 * expected.norm()
