"""What a layer rounds its activations to, and that it never rounds its scales."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from gemmsmith import Gemm, Runner  # noqa: E402
from gemmsmith.torch._problems import problem_of, text_of  # noqa: E402
from gemmsmith.torch._rounding import block_writer, is_faster, quantizer_for, unrounded  # noqa: E402
from small_checkpoints import GPTQ, checkpoint, experts_checkpoint, fp4_codes, on, words  # noqa: E402
from small_models import integers  # noqa: E402

FP8_TOKENS = {"num_bits": 8, "type": "float", "strategy": "token"}
INT8_TOKENS = {"num_bits": 8, "type": "int", "strategy": "token", "symmetric": True}


def compressed(weights, *inputs):
    groups = {f"group_{i}": {"weights": weights, "input_activations": each} for i, each in enumerate(inputs)}
    return {"quant_method": "compressed-tensors", "config_groups": groups}


def error(out, expected):
    return float((out.float().cpu() - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    ("kind", "config", "rounding", "bound"),
    [
        ("fp8_row", None, "fp8_row", 2**-4),
        ("fp8_row", compressed(FP8_TOKENS, None), "bf16", 2**-8),
        ("fp8_block", compressed(FP8_TOKENS, None), "bf16", 2**-8),
        ("fp8_row", compressed(FP8_TOKENS, FP8_TOKENS, None), "bf16", 2**-8),
        ("int8_row", None, "bf16", 2**-8),
        ("int8_row", compressed(INT8_TOKENS, INT8_TOKENS), "int8", 2**-6),
        ("int8_row", compressed(INT8_TOKENS, INT8_TOKENS | {"symmetric": False}), "bf16", 2**-8),
        ("mxfp4", compressed({"num_bits": 4, "type": "float"}, FP8_TOKENS), "fp8_row", 2**-4),
    ],
)
@pytest.mark.parametrize("m", [1, 300])
def test_activations_are_rounded_only_where_the_checkpoint_says(device, kind, config, rounding, bound, m):
    tensors, weights, _ = checkpoint(kind, 256, 384)
    linear, x = gs.Linear(on(device, tensors), config=config), torch.randn(m, 384).bfloat16()
    assert problem_of(linear.problem).activations == rounding
    assert error(linear(x.to(device)), x.float() @ weights.T) < bound

    tensors, dense, _ = experts_checkpoint(kind, 1, 384, 128)
    moe = gs.MoE(on(device, tensors), top_k=1, config=config)
    gate, up = (x.float() @ dense[0, name].T for name in ("gate_proj", "up_proj"))
    expected = (torch.nn.functional.silu(gate) * up) @ dense[0, "down_proj"].T
    assert error(moe(x.to(device), torch.zeros(m, 1, dtype=torch.int32, device=device)), expected) < 2 * bound


def int4_in_groups_of_128(scales):
    """Symmetric, and with the weights in FP64."""
    codes = torch.randint(16, (128 * len(scales), scales.shape[1]))
    tensors = {"qweight": words(codes, 0), "qzeros": words(torch.full(scales.shape, 7), 1), "scales": scales}
    return tensors, ((codes - 8) * scales.double().repeat_interleave(128, 0)).T, {**GPTQ, "group_size": 128}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("m", [3, 300])
def test_4_bit_weights_meet_fp8_on_request_and_are_packed_the_same(device, dtype, m):
    tensors, weights, config = int4_in_groups_of_128((torch.rand(2, 128) / 64).to(dtype))
    plain, rounding = (gs.Linear(on(device, tensors), config=config, fp8_activations=flag) for flag in (False, True))
    assert [problem_of(each.problem).activations == "fp8_row" for each in (plain, rounding)] == [False, True]
    torch.testing.assert_close(plain.state_dict(), rounding.state_dict(), rtol=0, atol=0)
    x = torch.randn(m, 256).to(dtype)
    assert error(rounding(x.to(device)), x.double() @ weights.T) < 2**-4


@pytest.mark.parametrize("m", [1, 32, 512])
def test_mxfp4_stays_exact_under_fp8_however_far_apart_its_scales_are(device, m):
    (codes, values), scales = fp4_codes(192, 512), torch.randint(100, 128, (192, 16), dtype=torch.uint8)
    scales[:64] = torch.randint(120, 128, (64, 16))  # these rows alone fit E4M3's range
    weights = values * 2 ** (scales - 127.0).repeat_interleave(32, 1)
    linear = gs.Linear(on(device, {"weight": codes, "weight_scale": scales}), fp8_activations=True)
    columns = torch.randperm(512)[:m]
    x = torch.eye(512)[columns].to(device, torch.float8_e4m3fn)
    assert torch.equal(linear(x, torch.ones(m, 1, device=device)).cpu().float(), weights.T[columns])


@pytest.mark.parametrize("kind", ["fp8_row", "fp8_block", "mxfp8"])
@pytest.mark.parametrize("m", [1, 200])
def test_a_nan_among_widened_weights_spoils_its_column_alone(device, kind, m):
    tensors = checkpoint(kind, 128, 256)[0]
    tensors["weight"].view(torch.uint8)[5, 77] = 0x7F
    linear = gs.Linear(on(device, tensors), config=compressed(FP8_TOKENS, None))
    spoilt = linear(torch.randn(m, 256, device=device).bfloat16()).isnan().cpu()
    assert torch.equal(spoilt, (torch.arange(128) == 5).expand(m, 128))


def test_the_request_spares_weights_that_would_gain_nothing():
    for kind in ("modelopt", "gptq"):  # NVFP4, and groups of 64
        tensors, _, config = checkpoint(kind, 16, 128)
        assert "fp8" not in gs.Linear(tensors, config=config, fp8_activations=True).problem


@pytest.mark.parametrize("m", [1, 256])
def test_fp16_scales_are_not_rounded_under_bf16(device, m):
    scales = torch.rand(2, 64).half()
    tensors, weights, config = int4_in_groups_of_128(scales)
    linear = gs.Linear(on(device, tensors), config=config, dtype=torch.bfloat16)
    rounded = gs.Linear(on(device, {**tensors, "scales": scales.bfloat16()}), config=config)
    x = torch.eye(m, 256, dtype=torch.bfloat16, device=device)
    assert torch.equal(linear(x).cpu(), weights.T[:m].bfloat16()) and not torch.equal(linear(x), rounded(x))
    with pytest.raises(ValueError, match="scales fp16"):
        rounded.load_state_dict(linear.state_dict())


def test_int8_codes_with_their_scales(device):
    tensors, weights, _ = checkpoint("int8_row", 64, 256)
    linear = gs.Linear(on(device, tensors), config=compressed(INT8_TOKENS, INT8_TOKENS))
    codes, scales = integers(5, 256).to(torch.int8), 2.0 ** torch.arange(5)[:, None]
    expected = ((codes * scales).double() @ weights.double().T).bfloat16()
    assert torch.equal(linear(codes.to(device), scales.to(device)).cpu(), expected)


def test_only_a_gpu_may_skip_the_rounding_and_only_for_few_tokens(device):
    tensors = on(device, checkpoint("fp8_row", 64, 256)[0])
    usual, invariant = (gs.Linear(tensors, batch_invariant=flag) for flag in (False, True))
    where = usual.codes.device
    assert (unrounded(usual.problem, where, 1) is not None) == (device == "cuda")
    assert unrounded(invariant.problem, where, 1) is None
    if device == "cuda" and torch.cuda.get_device_capability() >= (8, 9):
        assert unrounded(usual.problem, where, 4096) is None
        gs.configure(limits={"compute_capability": 86})
        assert problem_of(unrounded(usual.problem, where, 4096)).activations == "bf16"


class Timed:
    def __init__(self, tuned, estimate):
        self.tuned, self.estimate = tuned, estimate

    def times(self, m):
        return self


@pytest.mark.parametrize(
    ("own", "product", "quantizer", "wins"),
    [
        ((9, 99), (8, 1), (2, 1), True),
        ((11, 1), (8, 99), (2, 1), False),
        ((9, 99), (8, 1), (0, 2), True),
        ((0, 1), (8, 99), (2, 99), False),
        ((99, 99), (0, 1), (0, 1), True),
        ((0, 9), (0, 8), (99, 0.5), False),
    ],
)
def test_measured_times_go_before_estimates(own, product, quantizer, wins):
    assert is_faster(Timed(*own), [Timed(*product), Timed(*quantizer)], 1) == wins


@pytest.mark.parametrize(
    ("weights", "activations"),
    [("fp8_row", "fp8_row"), ("fp8_block", "fp8_block"), ("int8", "int8"), ("int4", "fp8_row")],
)
def test_tuning_a_model_covers_what_a_gpu_may_run_instead(weights, activations, tmp_path, monkeypatch):
    """The program and the package each derive these problems, and only a GPU would show that they disagree."""
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 1, "num_hidden_layers": 1}
    config, cache = tmp_path / "config.json", tmp_path / "tactics.json"
    config.write_text(json.dumps({"model_type": "llama", "vocab_size": 64, **sizes}))
    flags = ["--weights", weights, "--activations", activations, "--where", "name=gate_up", "--effort", "quick"]
    command = [sys.executable, "-m", "gemmsmith", "tune", config, *flags, "--m", "64,256,257", "--device", "host"]
    subprocess.run([*command, "-o", cache], check=True)

    monkeypatch.setattr("gemmsmith.torch._rounding.has_fp8", lambda device: True)
    runner, formats = Runner("host", cache=cache), {"weights": weights, "activations": activations, "output": "bf16"}
    gate_up = text_of(Gemm(n=256, k=128, max_m=0, nonlinearity="swiglu", **formats))

    def is_tuned(text, m):
        return runner.prepare(replace(problem_of(text), max_m=m)).choice(m).source == "cache"

    twin = unrounded(gate_up, torch.device("cuda"), 1)
    for m in (64, 256, 257):
        assert is_tuned(twin, m) == (unrounded(gate_up, torch.device("cuda"), m) is not None)
    assert is_tuned(quantizer_for(gate_up), 257) and is_tuned(block_writer(gate_up) or gate_up, 257)
