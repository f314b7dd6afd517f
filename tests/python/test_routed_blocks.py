"""swap_layers moves a block's router into our layer, where that computes the same."""

import copy
import io

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.27")

import gemmsmith.torch as gs  # noqa: E402
from gemmsmith.torch._routed_block import RoutedBlock  # noqa: E402
from small_models import count, integers, is_close, small_model  # noqa: E402

SPARSE = {"num_experts": 16, "num_local_experts": 16, "n_routed_experts": 16, "num_experts_per_tok": 3}
GROUPED = {"first_k_dense_replace": 0, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}
FAMILIES = {
    "renormalize": ("Mixtral", {}),
    "softmax": ("Qwen3Moe", {"norm_topk_prob": False}),
    "beside a shared expert": ("Qwen2Moe", {"norm_topk_prob": True}),
    "sigmoid": ("Glm4Moe", GROUPED),
}


def model_of(case, device):
    family, settings = FAMILIES[case]
    model = small_model(family, device, **SPARSE, **settings).requires_grad_(False)
    for layer in model.model.layers:
        router = layer.mlp.gate
        # On small integers the logits are exact in BF16, and the first column keeps them from tying.
        router.weight.zero_()[:, 1:3] = integers(16, 2, device=device) / 4
        router.weight[:, 0] = torch.arange(16) / 64
        if hasattr(router, "e_score_correction_bias"):
            router.e_score_correction_bias.normal_(std=0.2)
    return model


def blocks_of(case, device, **options):
    """The block with the model's own router before our experts, and the one that routes in our layer."""
    model = model_of(case, device)
    gs.swap_layers(model, **options)
    ours = model.model.layers[0].mlp
    apart = copy.deepcopy(ours)
    apart.__class__ = ours.stock_class
    return apart, ours


def tokens(m, device, dtype=torch.bfloat16):
    x = integers(1, m, 128, device=device, dtype=dtype)
    x[..., 0] = 1
    return x


@pytest.mark.parametrize("m", [1, 9, 100])
@pytest.mark.parametrize("case", FAMILIES)
def test_the_layer_routes_as_the_model_did(device, case, m, monkeypatch):
    apart, ours = blocks_of(case, device)
    x = tokens(m, device)
    expected = apart(x)
    monkeypatch.delattr(type(ours.gate), "forward")
    assert is_close(ours(x), expected, 2**-7)


def test_a_router_in_fp32_keeps_its_precision(device, monkeypatch):
    apart, ours = blocks_of("sigmoid", device)
    for block in (apart, ours):
        block.gate.weight.data = block.gate.weight.float() + 64  # which BF16 could not hold
        block.gate.weight[:, 3:] = 0
    x = tokens(9, device)
    x[..., 2] = -x[..., 0] - x[..., 1]
    expected = apart(x)
    monkeypatch.delattr(type(ours.gate), "forward")
    assert is_close(ours(x), expected, 2**-7)


@pytest.mark.parametrize("quantize", [None, "fp8_row", "nvfp4", "lossless"])
def test_it_is_saved_converted_and_compiled(device, quantize):
    apart, ours = blocks_of("beside a shared expert", device, quantize=quantize)
    x, file = tokens(5, device), io.BytesIO()
    torch.save(ours, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    assert isinstance(loaded, RoutedBlock) and isinstance(loaded, type(apart))
    assert torch.equal(loaded(x), ours(x))
    assert torch.equal(torch.compile(ours, backend="aot_eager", fullgraph=True)(x), ours(x))
    assert is_close(ours.half()(x.half()), apart.half()(x.half()), 2**-7)


def test_later_changes_to_the_router_count(device):
    apart, ours = blocks_of("softmax", device)
    x = tokens(9, device)
    for change in (lambda gate: gate.weight.neg_(), lambda gate: setattr(gate, "norm_topk_prob", True)):
        before = ours(x)
        change(apart.gate), change(ours.gate)
        assert is_close(ours(x), apart(x), 2**-7) and not is_close(ours(x), before, 2**-3)


def test_the_router_still_gives_its_logits(device):
    model = model_of("renormalize", device)
    gs.swap_layers(model)
    ids = torch.randint(1, 128, (1, 5), device=device)
    assert model.model.layers[0].mlp.gate(tokens(5, device))[2].shape == (5, 3)
    assert [each.shape for each in model(ids, output_router_logits=True).router_logits] == [(5, 16)] * 2


def test_other_routing_stays_the_models(monkeypatch):
    def routed(model, **options):
        gs.swap_layers(model, **options)
        return count(model, RoutedBlock)

    assert routed(model_of("softmax", "cpu")) == 2
    assert routed(model_of("softmax", "cpu"), fuse=False) == 0
    assert routed(small_model("GptOss", "cpu", **SPARSE)) == 0  # its block returns the routing weights
    assert routed(small_model("Glm4Moe", "cpu", **SPARSE, **GROUPED, norm_topk_prob=False)) == 0

    block = model_of("softmax", "cpu").model.layers[0].mlp
    route = type(block.gate).forward
    with monkeypatch.context() as patch:
        patch.setattr(type(block.gate), "forward", lambda self, x: route(self, x.clamp(-50, 50)))
        assert routed(model_of("softmax", "cpu")) == 0

    def with_other_input(self, x):
        _, weights, ids = self.gate(x)
        return self.experts(2 * x.flatten(0, 1), ids, weights).view(x.shape)

    monkeypatch.setattr(type(block), "forward", with_other_input)
    assert routed(model_of("softmax", "cpu")) == 0
