"""BF16 in 12 bits: arrays, modules and whole models get every bit back."""

import copy
import io

import gemmsmith
import numpy as np
import pytest
from ml_dtypes import bfloat16

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from small_models import count, integers, is_close, product, small_model, tied_model  # noqa: E402
from torch import nn  # noqa: E402


def hard_weights(*shape, device="cpu"):
    """Heavy tails, with zeros of both signs, a subnormal and an outlier."""
    weights = (torch.randn(shape) / torch.randn(shape) / 50).bfloat16()
    weights.view(-1)[[3, 70, 200, 333]] = torch.tensor([0.0, -0.0, 1e-40, 2.0**30]).bfloat16()
    return weights.to(device)


def random_bits(*shape, device="cpu"):
    return torch.randint(0, 0x7F80, shape, dtype=torch.int16, device=device).view(torch.bfloat16)


def have_same_bits(ours, theirs):
    return ours.keys() == theirs.keys() and all(
        torch.equal(ours[name].cpu().view(torch.int16), theirs[name].cpu().view(torch.int16)) for name in ours
    )


def as_numpy(tensor):
    return tensor.view(torch.int16).numpy().view(bfloat16)


def test_arrays_are_packed_and_unpacked(runner):
    weights = as_numpy(hard_weights(3, 72, 136))
    op = runner.prepare(gemmsmith.Gemm(n=72, k=136, batch=3, max_m=1, layout="packed"))
    wide = np.zeros((3, 72, 140), bfloat16)
    op.unpack(op.pack(weights), wide[..., 1:137])
    assert wide[..., 1:137].tobytes() == weights.tobytes() and not wide[..., [0, 137]].any()

    layer = runner.prepare(gemmsmith.MoE(experts=3, top_k=1, hidden=136, intermediate=36, max_m=1, layout="packed"))
    assert layer.unpack("w1", layer.pack("w1", weights)).tobytes() == weights.tobytes()
    with pytest.raises(NotImplementedError, match="NaN or infinite"):
        op.pack(np.full_like(weights, np.nan))
    with pytest.raises(ValueError, match=r'"packed" has shape \(16,\)'):
        op.unpack(np.zeros(16, np.uint8))
    with pytest.raises(NotImplementedError, match="only bf16"):
        runner.prepare(gemmsmith.Gemm(n=64, k=64, max_m=1, weights="nvfp4")).unpack(np.zeros(2304, np.uint8))


def test_a_layer_times_the_identity_is_its_weights(device):
    weights = hard_weights(320, 640, device=device)
    layer = gs.Linear({"weight": weights}, quantize="lossless")
    assert 8 * layer.codes.nbytes <= 12.5 * weights.numel() and not hasattr(layer, "weight")
    assert torch.equal(layer(torch.eye(640, dtype=torch.bfloat16, device=device)).T, weights)
    assert have_same_bits(gs.original_weights(layer), {"weight": weights})


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda weights: random_bits(*weights.shape, device=weights.device), "too many exponents"),
        (lambda weights: weights.index_fill(-1, torch.tensor(5, device=weights.device), torch.nan), "NaN"),
        (lambda weights: weights.half(), "fp16"),
    ],
)
def test_weights_that_cannot_be_packed_stay_plain_with_a_warning(device, caplog, spoil, reason):
    good = integers(2, 256, 128, device=device)
    layer = gs.Linear({"weight": spoil(good[0])}, quantize="lossless", name="down")
    assert not layer.is_lossless and layer.weight.shape == (256, 128)
    second = spoil(good[:, :128])
    experts = gs.MoE({"gate_up_proj": good.to(second.dtype), "down_proj": second}, top_k=1, quantize="lossless")
    assert not experts.is_lossless
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert len(warnings) == 2 and all(reason in text for text in warnings)
    assert warnings[0].startswith("down keeps its weights plain")


def test_a_layer_survives_saving_and_converting(device):
    weights, x = integers(64, 128, device=device), integers(3, 128, device=device)
    layer = gs.Linear({"weight": weights}, quantize="lossless")
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=False)(x), product(x, weights))
    assert torch.equal(copy.deepcopy(layer).half()(x.half()), product(x, weights).half())

    other = gs.Linear({"weight": -weights}, quantize="lossless")
    other.load_state_dict(layer.state_dict())
    assert torch.equal(other(x), layer(x))
    with pytest.raises(ValueError, match="packed for"):
        gs.Linear({"weight": weights}, quantize="lossless", nonlinearity="swiglu").load_state_dict(layer.state_dict())
    with pytest.raises(ValueError, match="is 2, but this release reads 1"):
        other.load_state_dict(layer.state_dict() | {"packed_layout_version": torch.tensor([2])})


@pytest.mark.parametrize("family", ["Qwen2", "Qwen3Moe", "GptOss"])
def test_a_swapped_model_computes_and_saves_as_the_original(device, family, tmp_path):
    stock = small_model(family, device)
    ours, plain = copy.deepcopy(stock), copy.deepcopy(stock)
    assert gs.swap_layers(ours, quantize="lossless") == gs.swap_layers(plain) == {}
    layers = [each for each in ours.modules() if isinstance(each, gs.Linear | gs.MoE)]
    assert count(ours, nn.Linear) == 0 and ours.lm_head in layers and all(each.is_lossless for each in layers)
    ids = torch.randint(1, 128, (2, 9), device=device)
    assert is_close(ours(ids).logits, plain(ids).logits, 0.02)

    assert have_same_bits(gs.original_weights(ours), stock.state_dict())
    assert have_same_bits(gs.original_weights(plain), stock.state_dict())
    ours = copy.deepcopy(ours)
    ours.save_pretrained(tmp_path)
    assert have_same_bits(type(stock).from_pretrained(tmp_path, dtype=torch.bfloat16).state_dict(), stock.state_dict())


def test_a_tied_head_stays_plain_and_tied(device):
    model = tied_model().to(device)
    before = copy.deepcopy(model.state_dict())
    assert gs.swap_layers(model, quantize="lossless") == {}
    assert model.lm_head.weight is model.embed.weight and model.mlp.down_proj.is_lossless
    assert have_same_bits(gs.original_weights(model), before)


def test_what_has_no_lossless_form_is_refused():
    with pytest.raises(ValueError, match="for BF16 weights, but the model has none"):
        gs.swap_layers(tied_model().half(), quantize="lossless")
    model = tied_model()
    gs.swap_layers(model, quantize="fp8_row")
    with pytest.raises(NotImplementedError, match="does not have its original weights"):
        gs.original_weights(model)


@pytest.mark.parametrize("family", ["Qwen2", "GptOss"])
def test_new_weights_are_loaded_in_place_one_at_a_time_or_not_at_all(device, family):
    model, new = small_model(family, device), small_model(family, device).state_dict()
    gs.swap_layers(model, quantize="lossless")
    addresses = [each.data_ptr() for each in model.parameters()]
    old = copy.deepcopy(gs.original_weights(model))
    with pytest.raises(NotImplementedError, match=r"lm_head: .*too many exponents"):
        gs.load_weights(model, {**new, "lm_head.weight": random_bits(128, 128, device=device)})
    assert have_same_bits(gs.original_weights(model), old)

    for name, tensor in new.items():
        gs.load_weights(model, {name: tensor.float()})
    assert have_same_bits(gs.original_weights(model), new)
    assert [each.data_ptr() for each in model.parameters()] == addresses


def test_a_pretrained_model_packs_whole(device):
    transformers = pytest.importorskip("transformers", minversion="5")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(device)
    except OSError:
        pytest.skip(f"{name} cannot be fetched")
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.clone())  # untied, so that it is packed too
    before = model.state_dict()
    assert gs.swap_layers(model, quantize="lossless") == {}
    layers = [each for each in model.modules() if isinstance(each, gs.Linear)]
    assert len(layers) == 121
    assert all(8 * each.codes.nbytes <= 12.5 * sum(each.part_rows) * each.in_features for each in layers)
    assert have_same_bits(gs.original_weights(model), before)
