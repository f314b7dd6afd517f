"""Work that a layer takes over from its neighbours: the router's product, shared experts, and quantising."""

import pytest

torch = pytest.importorskip("torch")


import gemmsmith.torch as gs  # noqa: E402
from gemmsmith.torch._swap import GatedMLP  # noqa: E402
from small_checkpoints import checkpoint, on  # noqa: E402
from small_models import integers  # noqa: E402

HIDDEN = 64


def experts_on(device, count):
    return {
        "gate_up_proj": integers(count, 64, HIDDEN, device=device) / 8,
        "down_proj": integers(count, HIDDEN, 32, device=device) / 8,
    }


@pytest.mark.parametrize("m", [0, 1, 9, 64, 200])
@pytest.mark.parametrize("logit_format", ["bf16", "fp32"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_the_routers_product_gives_what_its_logits_do(device, m, logit_format, has_bias):
    experts, options = experts_on(device, 20), {"top_k": 3, "router": "softmax", "logit_format": logit_format}
    router, x = integers(20, HIDDEN, device=device) / 16, integers(m, HIDDEN, device=device)
    bias = integers(20, device=device) if has_bias else None
    logits = x.double() @ router.double().T + (bias.double() if has_bias else 0)
    expected = gs.MoE(experts, **options)(x, logits.to(torch.bfloat16 if logit_format == "bf16" else torch.float32))
    assert torch.equal(gs.MoE(experts, router_weights=router, logit_bias=bias, **options)(x), expected)


@pytest.mark.parametrize("has_gates", [False, True])
def test_shared_experts_take_every_token_outside_the_routed_scale(device, has_gates):
    experts, x = experts_on(device, 7), integers(5, HIDDEN, device=device)
    logits = torch.randn(5, 7 if has_gates else 5, device=device)
    chosen, ids = logits[:, :5].topk(2)
    ids = torch.cat([ids, torch.tensor([5, 6], device=device).expand(5, 2)], 1)
    shared = logits[:, 5:].sigmoid() if has_gates else torch.ones(5, 2, device=device)
    expected = gs.MoE(experts, top_k=4)(x, ids, torch.cat([2.5 * chosen.softmax(1), shared], 1)).float()
    layer = gs.MoE(experts, top_k=4, router="renormalize", routed_scale=2.5, shared_experts=2, shared_gates=has_gates)
    assert (layer(x, logits) - expected).norm() < 2**-9 * expected.norm()


def test_a_layer_with_its_router_compiles_moves_and_reloads(device):
    router, x = integers(6, HIDDEN, device=device) / 16, integers(3, HIDDEN, device=device)
    options = {"top_k": 2, "router": "renormalize", "router_weights": router}
    layer, others = gs.MoE(experts_on(device, 6), **options), experts_on(device, 6)
    assert torch.equal(torch.compile(layer, backend="aot_eager", fullgraph=True)(x), layer(x))
    layer.load_weights(others)
    expected = gs.MoE(others, **options)(x)
    assert torch.equal(layer(x), expected)
    assert (layer.half()(x.half()) - expected).norm() < 2**-6 * expected.float().norm()


def test_wrong_routing_is_named():
    experts, router, x = experts_on("cpu", 4), integers(4, HIDDEN), integers(2, HIDDEN)
    with pytest.raises(ValueError, match=r'"router_weights" is .* but must be .*\(4, 64\)'):
        gs.MoE(experts, top_k=2, router="softmax", router_weights=router[:3])
    with pytest.raises(ValueError, match=r"router_product.*a layer with a router"):
        gs.MoE(experts, top_k=2, router_weights=router)
    with pytest.raises(ValueError, match='"shared_experts" is 2, but "top_k" counts them'):
        gs.MoE(experts, top_k=2, router="softmax", shared_experts=2)
    with pytest.raises(TypeError, match='"routing" is given'):
        gs.MoE(experts, top_k=2, router="softmax", router_weights=router)(x, x[:, :4].contiguous())
    with pytest.raises(TypeError, match='"routing" is missing'):
        gs.MoE(experts, top_k=2, router="softmax")(x)


def block_mlp(device, dtype=torch.bfloat16, **options):
    up, down = (on(device, checkpoint("fp8_block", *shape)[0]) for shape in ((1024, 384), (384, 512)))
    return GatedMLP(
        gs.Linear(up, nonlinearity="swiglu", dtype=dtype, **options), gs.Linear(down, dtype=dtype, **options)
    )


@pytest.mark.parametrize(("m", "runs"), [(0, [0]), (1, [2, 3, 4]), (5, [2, 3, 4]), (128, [4]), (129, [3]), (300, [3])])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_gated_product_writes_the_blocks_of_the_next_for_many_tokens(device, m, runs, dtype):
    mlp, x = block_mlp(device, dtype), torch.randn(m, 384, device=device).to(dtype) / 8
    expected = mlp[1](mlp[0](x)).float()
    calls = sum(gs.counters())
    out = mlp(x)
    assert sum(gs.counters()) - calls in runs
    # In FP16, h is rounded to other bits before FP8.
    assert (out - expected).norm() <= (2**-8 if dtype == torch.bfloat16 else 2**-5) * expected.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_batch_invariant_one_writes_them_for_few_tokens_too(device, dtype):
    mlp, x = block_mlp(device, dtype, batch_invariant=True), torch.randn(200, 384, device=device).to(dtype) / 8
    assert torch.equal(mlp(x[:5]), mlp(x)[:5])


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_its_rows_spoil_only_themselves(device, value):
    mlp, x = block_mlp(device), torch.randn(5000 if device == "cuda" else 129, 384, device=device).bfloat16() / 8
    expected = mlp(x)
    x[7, 3] = value
    out = mlp(x)
    assert out[7].isnan().all()
    out[7] = expected[7]
    assert torch.equal(out, expected)


def test_a_hook_still_sees_the_gated_product():
    mlp, seen = block_mlp("cpu"), []
    mlp[0].register_forward_hook(lambda module, given, out: seen.append(out.shape))
    with torch.no_grad():
        mlp(torch.randn(2, 384).bfloat16())
    assert seen == [(2, 512)]
