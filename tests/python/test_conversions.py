"""Autocast, conversions of dtype, derivatives and tracers."""

import copy
import gc
import io
import weakref

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from small_models import Block, integers, is_close, small_model, tied_model  # noqa: E402
from torch import nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

HALVES = [torch.bfloat16, torch.float16]
QUANTIZE = [None, "nvfp4", "fp8_row"]


@pytest.mark.parametrize("x_dtype", [torch.float32, *HALVES])
@pytest.mark.parametrize("autocast_dtype", HALVES)
@pytest.mark.parametrize("dtype", HALVES)
def test_autocast_does_what_it_does_to_nn_linear(device, dtype, autocast_dtype, x_dtype):
    stock = nn.Linear(64, 32, device=device, dtype=dtype)
    stock.weight.copy_(integers(32, 64))
    stock.bias.copy_(integers(32))
    x = integers(3, 64, device=device, dtype=x_dtype)
    with torch.autocast(device, autocast_dtype):
        ours, expected = gs.Linear(stock)(x), stock(x)
    assert ours.dtype == autocast_dtype and torch.equal(ours, expected)


@pytest.mark.parametrize("autocast_dtype", HALVES)
@pytest.mark.parametrize("quantize", QUANTIZE)
def test_autocast_reaches_every_kind_of_module(device, quantize, autocast_dtype):
    # With enough tokens that FP8 layers round their activations in either dtype.
    block, x = Block(device, quantize), integers(65, 128, device=device)
    logits = torch.randn(65, 8, device=device)
    expected = block.first(x), block.moe(x, logits)

    def both(x):
        return block.first(x), block.moe(x, logits)

    with torch.autocast(device, autocast_dtype):
        eager, compiled = both(x.float()), torch.compile(both, fullgraph=True, backend="aot_eager")(x.float())
    for ours, traced, want in zip(eager, compiled, expected, strict=True):
        assert ours.dtype == autocast_dtype and torch.equal(traced, ours) and is_close(ours, want, 2**-6)


@pytest.mark.parametrize("quantize", QUANTIZE)
@pytest.mark.parametrize("family", ["Qwen2", "Qwen3Moe", "GptOss"])
def test_a_swapped_model_converts_between_16_bit_dtypes(device, family, quantize):
    model = small_model(family, device, tie_word_embeddings=True)
    gs.swap_layers(model, quantize=quantize)
    ids = torch.randint(1, 128, (2, 9), device=device)
    expected = model(ids).logits
    for dtype in (torch.float16, torch.bfloat16):
        out = model.to(dtype)(ids).logits
        # FP8 rounds the activations, which now differ in their last bits, to three.
        assert out.dtype == dtype and is_close(out, expected, 0.15 if quantize == "fp8_row" else 0.04)


def test_converting_before_or_after_the_swap_gives_the_same(device):
    early = tied_model().to(device)
    late, ids = copy.deepcopy(early), torch.arange(5, device=device)
    gs.swap_layers(early.half())
    gs.swap_layers(late)
    assert torch.equal(late.half()(ids), early(ids))


@pytest.mark.parametrize("quantize", QUANTIZE)
def test_converting_leaves_codes_and_scales_as_they_are(device, quantize):
    block, x = Block(device, quantize), integers(3, 128, device=device)
    expected, before = block.first(x), copy.deepcopy(block.state_dict())
    for name, tensor in block.half().state_dict().items():
        assert torch.equal(tensor, before[name].half() if before[name].dtype == torch.bfloat16 else before[name])
    assert is_close(block.first(x.half()), expected, 2**-7)


@pytest.mark.parametrize("convert", [nn.Module.float, nn.Module.double, lambda module: module.type(torch.float16)])
def test_a_refused_conversion_changes_nothing(device, convert):
    model = small_model("Qwen3Moe", device)
    gs.swap_layers(model)
    saved = io.BytesIO()
    torch.save(model, saved)
    ids = torch.randint(1, 128, (2, 9), device=device)
    expected = model(ids).logits
    for each in (model, copy.deepcopy(model), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)):
        for part in (each, each.model, each.model.layers[0].mlp):
            with pytest.raises(TypeError, match=r"torch\.float16"):
                convert(part)
        assert torch.equal(each(ids).logits, expected)


def test_a_swapped_model_is_freed_without_a_garbage_collection():
    model = tied_model()
    gs.swap_layers(model)
    model(torch.arange(5))
    gc.collect()
    weight = weakref.ref(model.mlp.down_proj.weight)
    del model
    assert weight() is None


def with_dual(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, x))


def with_jvp(function, x):
    return torch.func.jvp(function, (x,), (x,))


DERIVATIVES = {
    "jvp": with_jvp,
    "dual": with_dual,
    "jacfwd": lambda function, x: torch.func.jacfwd(function)(x[:1]),
    "grad": lambda function, x: torch.func.grad(lambda x: function(x).sum())(x),
    "jvp_of_vmap": lambda function, x: with_jvp(torch.vmap(function), x[None]),
    "compiled_jvp": lambda function, x: torch.compile(with_jvp, backend="aot_eager")(function, x),
}


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("through", ["linear", "experts", "routing"])
def test_a_derivative_is_refused_rather_than_zero(device, through, derivative):
    block, x = Block(device), integers(3, 128, device=device)
    function = {
        "linear": block.first,
        "experts": lambda given: block.moe(given, x[: len(given), :8]),
        "routing": lambda given: block.moe(x[: len(given)], given[:, :8]),
    }[through]
    with torch.enable_grad(), pytest.raises(NotImplementedError, match="for inference"):
        DERIVATIVES[derivative](function, x)


def test_a_derivative_that_passes_our_layers_by_is_taken(device):
    block, x = Block(device), integers(3, 128, device=device)
    factor = torch.ones((), device=device, dtype=torch.bfloat16)
    assert torch.equal(with_jvp(lambda factor: block(x) * factor, factor)[1], block(x))


def test_a_gradient_for_unfrozen_weights_is_refused(device):
    linear = gs.Linear({"weight": integers(8, 64, device=device)}).requires_grad_()
    with torch.enable_grad(), pytest.raises(NotImplementedError, match="no backward pass"):
        linear(integers(3, 64, device=device)).sum().backward()


TRACERS = {
    "make_fx": lambda module, x: make_fx(module)(x),
    "pre_dispatch": lambda module, x: make_fx(module, pre_dispatch=True)(x),
    "jit": lambda module, x: torch.jit.trace(module, x),
    "vmap": lambda module, x: lambda x: torch.vmap(module)(x[None])[0],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_tracers_see_the_calls(device, tracer):
    block, x = Block(device), integers(3, 128, device=device)
    assert torch.equal(TRACERS[tracer](block, x)(-x), block(-x))


def test_meta_tensors_give_the_shape():
    out = Block("cpu").to("meta")(torch.empty(5, 128, dtype=torch.bfloat16, device="meta"))
    assert (out.shape, out.device.type) == ((5, 128), "meta")


def test_a_graph_break_beside_a_call_does_no_harm(device):
    block, x = Block(device, "fp8_row"), integers(3, 128, device=device)

    def broken(x):
        for _ in range(2):  # a break within a loop leaves this frame to Python, but not those that it calls
            torch._dynamo.graph_break()
            x = block(x)
        return x

    assert torch.equal(torch.compile(broken, backend="aot_eager")(x), block(block(x)))
