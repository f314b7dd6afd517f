"""New weights for a swapped model, as a trainer sends them."""

import copy

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from small_checkpoints import KINDS, checkpoint, experts_checkpoint, on, weights_seen  # noqa: E402
from small_models import small_model, tied_model  # noqa: E402
from torch import nn  # noqa: E402

FAMILIES = ["Qwen2", "Qwen3Moe", "GptOss"]


def swapped(model, **options):
    model = copy.deepcopy(model)
    assert gs.swap_layers(model, **options) == {}
    return model


def logits(model):
    return model(torch.arange(1, 8, device=model.device)[None]).logits


def addresses(model):
    return [each.data_ptr() for each in model.parameters()]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_loop_over_parameters_updates_an_unfused_model(device, family, tied):
    old, new = (small_model(family, device, tie_word_embeddings=tied) for _ in range(2))
    model, weights = swapped(old, fuse=False), dict(new.named_parameters())
    assert dict(model.named_parameters()).keys() == weights.keys()
    for name, parameter in model.named_parameters():
        parameter.data.copy_(weights[name])
    assert torch.equal(logits(model), logits(swapped(new, fuse=False)))
    ours = [module for module in model.modules() if isinstance(module, gs.Linear | gs.MoE)]
    assert not any(parameter.requires_grad for module in ours for parameter in module.parameters())


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_unfused_model_loads_the_stock_state_dict(family, assign):
    model, new = swapped(small_model(family, "cpu"), fuse=False), small_model(family, "cpu")
    model.load_state_dict(new.state_dict(), assign=assign)
    assert torch.equal(logits(model), logits(swapped(new, fuse=False)))


@pytest.mark.parametrize("options", [{}, {"fuse": False, "quantize": "nvfp4"}, {"fuse": False, "quantize": "fp8_row"}])
def test_fused_or_packed_weights_are_never_skipped_in_silence(options):
    stock = small_model("Qwen3Moe", "cpu", mlp_only_layers=[0])
    model, weights = swapped(stock, **options), stock.state_dict()
    with pytest.raises(KeyError):
        [weights[name] for name, _ in model.named_parameters()]
    renamed = weights.keys() - model.state_dict().keys()
    assert {"model.layers.0.self_attn.k_proj.weight", "model.layers.0.mlp.up_proj.weight"} <= renamed
    for name in renamed:
        with pytest.raises((RuntimeError, ValueError), match="load_weights"):
            model.load_state_dict({name: weights[name]}, strict=False)


@pytest.mark.parametrize("quantize", [None, "nvfp4", "fp8_row"])
@pytest.mark.parametrize("family", FAMILIES)
def test_loading_gives_the_model_that_swapping_would(device, family, quantize):
    old, new = (small_model(family, device, tie_word_embeddings=True) for _ in range(2))
    options = {"quantize": quantize, "unquantized": ()}
    with torch.inference_mode():
        model = swapped(old, **options)
    before = addresses(model)
    gs.load_weights(model, {name: tensor.float().cpu() for name, tensor in new.named_parameters()})
    assert addresses(model) == before
    assert torch.equal(logits(model), logits(swapped(new, **options)))


def test_16_bit_weights_may_come_one_at_a_time(device):
    old, new = (small_model("Qwen2", device) for _ in range(2))
    model = swapped(old)
    for name, tensor in new.named_parameters():
        gs.load_weights(model, {name: tensor})
    assert torch.equal(logits(model), logits(swapped(new)))


def test_a_swapped_models_own_state_loads_too():
    model, other = (swapped(small_model("Qwen3Moe", "cpu"), quantize="nvfp4") for _ in range(2))
    gs.load_weights(model, other.state_dict())
    assert torch.equal(logits(model), logits(other))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.nrom.weight": torch.ones(128)}, '"model.nrom.weight" is not the name'),
        ({"model.norm.weight": torch.ones(1)}, r"has shape \(1,\)"),
        ({"lm_head.weight": torch.ones(128, 128).to(torch.float8_e4m3fn)}, "is torch.float8_e4m3fn"),
        ({"model.layers.1.self_attn.k_proj.weight": None}, r"layers\.1\.self_attn\.qkv_proj: .*k_proj must come"),
        ({"model.layers.1.self_attn.o_proj.bias": torch.ones(128)}, "has no bias"),
        ({"model.layers.1.mlp.down_proj.weight": torch.ones(128, 128)}, r"down_proj: .*128 x 128, but .* 128 x 256"),
        ({"model.layers.1.mlp.down_proj.weight": torch.full((128, 256), torch.inf)}, "infinity"),
        ({"model.layers.1.mlp.down_proj.scales": torch.ones(128)}, "load only whole"),
    ],
)
def test_a_refused_update_changes_nothing(change, message):
    model = swapped(small_model("Qwen2", "cpu"), quantize="nvfp4")
    before, new = logits(model), {**small_model("Qwen2", "cpu").state_dict(), **change}
    with pytest.raises(ValueError, match=message):
        gs.load_weights(model, {name: tensor for name, tensor in new.items() if tensor is not None})
    assert torch.equal(logits(model), before)


@pytest.mark.parametrize("kind", KINDS)
def test_a_linear_layer_takes_another_checkpoint(device, kind):
    old, new = ([checkpoint(kind, n, 256) for n in (128, 64)] for _ in range(2))
    config = old[0][2]
    linear = gs.Linear(*(on(device, part) for part, _, _ in old), config=config)
    before = addresses(linear)
    linear.load_weights(*(part for part, _, _ in new), config=config)
    assert addresses(linear) == before
    assert torch.equal(weights_seen(linear).float(), torch.cat([weights for _, weights, _ in new]))


@pytest.mark.parametrize("kind", KINDS)
def test_experts_take_another_checkpoint(device, kind):
    (old, _, config), (new, _, _) = (experts_checkpoint(kind, 2, 256, 192) for _ in range(2))
    moe, expected = (gs.MoE(on(device, each), top_k=1, config=config) for each in (old, new))
    moe.load_weights(new, config=config)
    x, ids = torch.randn(2, 256, device=device).to(moe.dtype), torch.tensor([[0], [1]], device=device)
    assert torch.equal(moe(x, ids), expected(x, ids))


def test_weights_of_another_kind_are_refused():
    tensors, _, config = checkpoint("gptq_symmetric", 64, 64)
    linear = gs.Linear(tensors, config=config)
    with pytest.raises(ValueError, match="have zero points"):
        linear.load_weights(checkpoint("gptq", 64, 64)[0], config=config)
    with pytest.raises(ValueError, match="are mxfp4, but the layer holds int4"):
        linear.load_weights(checkpoint("mxfp4", 64, 64)[0])
    tensors = experts_checkpoint("mxfp4", 2, 64, 64)[0]
    with pytest.raises(ValueError, match="1 experts, but the layer has 2"):
        gs.MoE(tensors, top_k=1).load_weights(experts_checkpoint("mxfp4", 1, 64, 64)[0])


@pytest.mark.parametrize("quantize", [None, "nvfp4"])
def test_a_tied_head_stays_tied_when_the_model_moves(device, quantize):
    model = swapped(tied_model(), quantize=quantize)
    expected = model(torch.arange(5))
    # Two conversions copy as a move does, and need no second device.
    moved = copy.deepcopy(model).half().bfloat16().to(device)
    assert moved.lm_head.weight is moved.embed.weight and moved.embed.weight.device.type == device
    torch.testing.assert_close(moved(torch.arange(5, device=device)).cpu(), expected, rtol=2**-5, atol=2**-5)


def test_shared_layers_and_biases_stay_shared():
    mlp, head = tied_model().mlp, nn.Linear(32, 32).bfloat16()
    model = nn.ModuleDict({"first": mlp, "second": mlp, "head": head, "other": nn.ParameterList([head.bias])})
    gs.swap_layers(model, quantize="fp8_row")
    assert model.first is model.second and isinstance(model.first.down_proj, gs.Linear)
    assert model.head.bias is model.other[0]


@pytest.mark.parametrize("family", ["Qwen3Moe", "GptOss"])
def test_unfused_experts_are_saved_as_transformers_reads_them(family, tmp_path):
    stock = small_model(family, "cpu")
    swapped(stock, fuse=False).save_pretrained(tmp_path)
    loaded = type(stock).from_pretrained(tmp_path).state_dict()
    assert all(torch.equal(loaded[name], tensor) for name, tensor in stock.state_dict().items())
