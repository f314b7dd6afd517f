"""FP8 layers: inputs that are quantised already, and inputs that are not finite."""

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from small_checkpoints import checkpoint, experts_checkpoint, on, powers_of_two  # noqa: E402
from small_models import integers  # noqa: E402

E4M3 = torch.float8_e4m3fn


def exact_layer(device, scale_shape, k=384):
    """A layer in which every sum is exact, and its weights."""
    codes, scales = integers(256, k).float(), powers_of_two(*scale_shape)
    each = scales.repeat_interleave(256 // len(scales), 0).repeat_interleave(k // scales.shape[1], 1)
    return gs.Linear(on(device, {"weight": codes.to(E4M3), "weight_scale": scales})), (codes * each).to(device)


def expected_of(codes, scales, weights):
    return ((codes.double() * scales.double()) @ weights.double().T).bfloat16()


@pytest.mark.parametrize("rows", [(), (0,), (1,), (5,), (2, 3), (70,)])
@pytest.mark.parametrize("scaling", ["token", "token_vector", "strided", "tensor", "tensor_vector"])
def test_codes_with_a_scale_for_each_token_or_for_all(device, rows, scaling):
    linear, weights = exact_layer(device, (256, 1))
    codes = integers(*rows, 384, device=device).to(E4M3)
    scales = (
        powers_of_two(*rows, 2).to(device)[..., :1] if scaling[:6] != "tensor" else torch.tensor([4.0], device=device)
    )
    given = {"token": scales.contiguous(), "token_vector": scales[..., 0], "tensor": scales.squeeze()}.get(
        scaling, scales
    )
    assert torch.equal(linear(codes, given), expected_of(codes, scales, weights))


@pytest.mark.parametrize("m", [0, 1, 4, 5, 70])
@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("order", ["rows", "columns", "padded_columns"])
def test_codes_with_block_scales_in_any_order(device, m, blocks, order):
    linear, weights = exact_layer(device, (2, blocks), k=128 * blocks)
    codes = integers(m, 128 * blocks, device=device).to(E4M3)
    padded = powers_of_two(blocks, 72).to(device)[:, :m]
    scales = {"rows": padded.T.contiguous(), "columns": padded.contiguous().T, "padded_columns": padded.T}[order]
    assert torch.equal(linear(codes, scales), expected_of(codes, scales.repeat_interleave(128, 1), weights))


def test_the_operator_for_codes_compiles_and_keeps_its_contract(device):
    linear, weights = exact_layer(device, (256, 1))
    codes, scales = integers(2, 3, 384, device=device).to(E4M3), powers_of_two(2, 3, 1).to(device)
    compiled = torch.compile(linear, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    assert torch.equal(compiled(codes, scales), expected_of(codes, scales, weights))
    arguments = (codes, scales, *linear.operands(), linear.width, linear.problem)
    torch.library.opcheck(torch.ops.gemmsmith.linear_fp8, arguments, test_utils="test_faketensor")


def test_wrong_codes_or_scales_are_named(device):
    linear, _ = exact_layer(device, (256, 1))
    x, scales = integers(3, 384, device=device), torch.ones(3, 1, device=device)
    with pytest.raises(TypeError, match='"x" has dtype bfloat16, but must have float8_e4m3fn'):
        linear(x, scales)
    with pytest.raises(TypeError, match='"x" has dtype float8_e4m3fn, but must have bfloat16'):
        linear(x.to(E4M3))
    with pytest.raises(ValueError, match=r'"x_scales" has shape \(2, 1\), but must have \(3, 1\)'):
        linear(x.to(E4M3), scales[:2])
    with pytest.raises(TypeError, match='"x_scales" has dtype bfloat16'):
        linear(x.to(E4M3), scales.bfloat16())
    with pytest.raises(TypeError, match='"x_scales" is for FP8 codes'):
        gs.Linear({"weight": x})(x, scales)


@pytest.mark.parametrize("value", [torch.inf, -torch.inf, torch.nan])
@pytest.mark.parametrize("layer", ["linear", "gated", "moe"])
@pytest.mark.parametrize("kind", ["fp8", "fp8_row", "fp8_block"])
def test_a_value_that_is_not_finite_spoils_its_row_alone(device, kind, layer, value):
    x, more = torch.randn(3, 256, device=device).bfloat16(), []
    if layer == "moe":
        module = gs.MoE(on(device, experts_checkpoint(kind, 2, 256, 128)[0]), top_k=1)
        more = [torch.tensor([[0], [0], [1]], device=device)]
    else:
        module = gs.Linear(
            on(device, checkpoint(kind, 256, 256)[0]), nonlinearity="swiglu" if layer == "gated" else "none"
        )
    expected = module(x, *more)
    x[1, 7] = value
    out = module(x, *more)
    assert not out[1].isfinite().any() and torch.equal(out[::2], expected[::2])


@pytest.mark.parametrize("quantize", ["fp8_row", "nvfp4"])
def test_weights_that_are_not_finite_are_not_quantised(quantize):
    weight = integers(8, 64)
    weight[3, 3] = torch.inf
    with pytest.raises(ValueError, match="NaN or an infinity"):
        gs.Linear({"weight": weight}, quantize=quantize)
