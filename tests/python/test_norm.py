"""The norm: as a module, in a swapped model, and in one call with the product after it."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from gemmsmith.torch._norm import norm_problem, replacement_for  # noqa: E402
from small_checkpoints import checkpoint, on  # noqa: E402
from small_models import count, small_model  # noqa: E402

HALVES = [torch.bfloat16, torch.float16]


def reference(x, weight, epsilon=1e-6):
    x = x.double()
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight.double()


def with_outliers(*shape, dtype, device):
    x = torch.randn(*shape)
    x[..., 3::97] *= 1000
    return x.to(device, dtype)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("unit_offset", [False, True])
@pytest.mark.parametrize("shape", [(576,), (0, 64), (3, 1001), (2, 70, 4096)])
def test_it_is_rounded_once_even_with_outliers(device, dtype, unit_offset, shape):
    x, residual = (with_outliers(*shape, dtype=dtype, device=device) for _ in range(2))
    weight = torch.randn(shape[-1], device=device).to(dtype)
    norm, factor = gs.RMSNorm(weight, 1e-5, unit_offset=unit_offset), weight.double() + unit_offset
    out, total = norm(x, residual)
    assert torch.equal(total, (x.float() + residual.float()).to(dtype))
    bounds = {"rtol": 0.51 * torch.finfo(dtype).eps, "atol": 2**-25}
    torch.testing.assert_close(out.double(), reference(x.double() + residual.double(), factor, 1e-5), **bounds)
    torch.testing.assert_close(norm(x).double(), reference(x, factor, 1e-5), **bounds)


def test_any_strides_and_mixed_dtypes(device):
    norm = gs.RMSNorm(torch.rand(64, device=device).bfloat16())
    x = torch.randn(64, 4, 6, device=device).bfloat16().permute(2, 1, 0)
    torch.testing.assert_close(norm(x, x), norm(x.contiguous(), x.contiguous()), rtol=0, atol=0)
    torch.testing.assert_close(norm(x.float()), reference(x, norm.weight).float())
    assert torch.equal(pickle.loads(pickle.dumps(norm)).half()(x.half()), gs.RMSNorm(norm.weight.half())(x.half()))


def test_bad_input_is_named():
    norm, x = gs.RMSNorm(torch.ones(64).bfloat16()), torch.ones(2, 64).bfloat16()
    with pytest.raises(ValueError, match="last extent must be 64"):
        norm(x[:, :32])
    with pytest.raises(ValueError, match='"residual" has shape'):
        norm(x, x[:1])
    with pytest.raises(ValueError, match='"epsilon" is 0'):
        gs.RMSNorm(norm.weight, 0)
    with pytest.raises(TypeError, match="16-bit vector"):
        gs.RMSNorm(torch.ones(64))
    with pytest.raises(NotImplementedError, match="for inference"):
        norm(x.requires_grad_()).sum().backward()


def fused(x, residual, norm_weight, linear):
    problem = norm_problem(len(norm_weight), x.dtype, 1e-6, unit_offset=False, residual=residual is not None)
    arguments = (x, residual, norm_weight, problem, *linear.operands(), linear.width, linear.problem)
    return torch.ops.gemmsmith.norm_linear(*arguments)


@pytest.mark.parametrize("kind", ["fp8_row", "fp8_block", "mxfp4"])
@pytest.mark.parametrize("m", [1, 5, 300])
def test_it_writes_the_codes_of_the_next_product(device, kind, m):
    tensors, weights, _ = checkpoint(kind, 256, 384)
    linear, weight = gs.Linear(on(device, tensors), fp8_activations=True), torch.rand(384, device=device).bfloat16()
    x, residual = torch.randn(2, m, 384, device=device).bfloat16()
    calls = sum(gs.counters())
    out, total = fused(x, residual, weight, linear)
    assert sum(gs.counters()) == calls + 2
    expected = reference(x.double() + residual.double(), weight).cpu() @ weights.double().T
    assert torch.equal(total, x + residual) and (out.cpu() - expected).norm() < 2**-4 * expected.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("kind", ["fp8_row", "fp8_block", "gptq"])
@torch.no_grad()
def test_a_captured_step_repeats_beside_a_busy_stream_and_keeps_nan_rows_apart(kind):
    gs.configure(strict=True)
    torch.manual_seed(0)
    (up, _, config), down = checkpoint(kind, 4096, 1024), checkpoint(kind, 1024, 2048)[0]
    gate_up = gs.Linear(on("cuda", up), config=config, nonlinearity="swiglu", dtype=torch.bfloat16)
    down = gs.Linear(on("cuda", down), config=config, dtype=torch.bfloat16)
    x, weight = torch.randn(8, 1024, device="cuda").bfloat16(), torch.rand(1024, device="cuda").bfloat16()

    def step():
        hidden, residual = x, x
        for _ in range(4):
            hidden, residual = fused(hidden, residual, weight, gate_up)
            hidden = down(hidden)
        return hidden

    expected, graph = step(), torch.cuda.CUDAGraph()
    x[6:] = torch.nan
    with torch.cuda.graph(graph):
        out = step()
    busy, square = torch.cuda.Stream(), torch.randn(4096, 4096, device="cuda").bfloat16()
    for _ in range(100):
        with torch.cuda.stream(busy):
            torch.mm(square, square)
        out.zero_()
        graph.replay()
        assert torch.equal(out[:6], expected[:6]) and out[6:].isnan().all()


@pytest.mark.parametrize(("family", "norms"), [("Llama", 5), ("Gemma3", 9), ("Qwen3Moe", 5), ("StableLm", 0)])
def test_swap_layers_takes_the_norms_of_the_residual_stream(family, norms):
    pytest.importorskip("transformers", minversion="5")
    model = small_model(family, "cpu")
    names, unfused = {name for name in model.state_dict() if "norm" in name}, copy.deepcopy(model)
    gs.swap_layers(model)
    gs.swap_layers(unfused, fuse=False)
    assert (count(model, gs.RMSNorm), count(unfused, gs.RMSNorm)) == (norms, 0)
    assert names <= set(model.state_dict())
    assert all(each.unit_offset == (family == "Gemma3") for each in model.modules() if isinstance(each, gs.RMSNorm))


@pytest.mark.parametrize(
    ("function", "is_taken"),
    [
        (lambda x, eps: x * (x.square().mean(-1, keepdim=True) + eps).rsqrt(), True),
        (lambda x, eps: x / (x.square().mean(-1, keepdim=True).sqrt() + eps), False),
        (lambda x, eps: torch.nn.functional.layer_norm(x, x.shape[-1:], eps=eps), False),
        (lambda x, eps: torch.nn.functional.rms_norm(x.unflatten(-1, (2, -1)), (32,), eps=eps).flatten(-2), False),
    ],
)
def test_a_name_is_not_enough(function, is_taken):
    class OwnRMSNorm(torch.nn.Module):
        eps = 1e-6

        def forward(self, x):
            return function(x, self.eps) * self.weight

    module = OwnRMSNorm()
    module.weight = torch.nn.Parameter(torch.ones(64).bfloat16())
    assert (replacement_for(module) is not None) == is_taken
