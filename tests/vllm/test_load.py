"""gemmsmith.torch.load needs no vLLM, but the packages that write checkpoints are installed beside it."""

import gemmsmith.torch as gs
import pytest
import torch
from checkpoints import FORMATS, auto_rounder, tolerance
from gemmsmith.torch._problems import problem_of
from models import distance, random_model, reference_logits, tensors_in

TOKENS = list(range(3, 35))
DENSE = [name for name, (_, weights) in FORMATS.items() if weights and name != "mxfp4"]
EXPERTS = ["bf16", "fp8_block", "gptq", "awq", "modelopt_nvfp4", "ct_int4_zeros", "ct_fp8_channel"]
EXPERTS += ["gptq_act_order", "gptq_8", "ct_w8a8", "ct_mxfp8", "ct_int4_fp8", "ct_weights_only"]


@pytest.fixture(autouse=True)
def no_fallback():
    gs.configure(strict=True)
    with torch.no_grad():
        yield
    gs.configure()


@pytest.mark.parametrize(
    ("architecture", "format_"),
    [
        *(("llama", name) for name in DENSE),
        *(("qwen3_moe", name) for name in EXPERTS),
        ("glm4_moe", "ct_nvfp4"),
        ("nemotron_h", "modelopt_nvfp4"),
        ("gpt_oss", "mxfp4"),
    ],
)
def test_logits_are_those_of_the_checkpoint_in_fp32(checkpoint, architecture, format_):
    folder = checkpoint(architecture, format_)
    model = gs.load(folder)
    layers = [each for each in model.modules() if isinstance(each, gs.Linear | gs.MoE)]
    assert FORMATS[format_][1] in {problem_of(each.problem).weights for each in layers}
    logits = model(torch.tensor([TOKENS], device=model.device)).logits[0].cpu()
    assert distance(logits, reference_logits(folder, TOKENS)) < tolerance(format_)


def assert_holds(folder, expected):
    """To the model's precision: INT4's scales may be rounded to it, and then each weight is."""
    model = gs.load(folder, fuse=False)
    assert len(expected) == 7
    for name, weights in expected.items():
        layer = model.get_submodule(name)
        seen = layer(torch.eye(layer.in_features, dtype=model.dtype, device=model.device)).T.cpu()
        assert layer.is_quantised
        torch.testing.assert_close(seen.float(), weights, rtol=torch.finfo(model.dtype).eps, atol=0)


@pytest.mark.parametrize("format_", [name for name in FORMATS if name.startswith("by_modelopt")])
def test_weights_are_those_that_modelopt_dequantises(checkpoint, format_):
    qtensor = pytest.importorskip("modelopt.torch.quantization.qtensor")
    folder = checkpoint("llama", format_)
    saved, expected = tensors_in(folder), {}
    for name in [name.removesuffix(".weight_scale") for name in saved if name.endswith(".weight_scale")]:
        codes, scale = saved[f"{name}.weight"], saved[f"{name}.weight_scale"]
        if format_.endswith("nvfp4"):
            tensor = qtensor.NVFP4QTensor(torch.Size([256, 256]), torch.float32, codes)
            scales = {"scale": scale, "double_scale": saved[f"{name}.weight_scale_2"], "block_sizes": {-1: 16}}
        else:
            tensor = qtensor.FP8QTensor(codes.shape, torch.float32, codes)
            blocks = {"scale": scale.squeeze(), "block_sizes": {-1: 128, -2: 128}}
            scales = blocks if format_.endswith("block") else {"scale": scale.reshape(-1, 1)}
        expected[name] = tensor.dequantize(**scales)
    assert_holds(folder, expected)


@pytest.mark.parametrize("layout", ["auto_gptq", "auto_awq", "auto_round"])
def test_weights_are_those_that_auto_round_dequantises(tmp_path, layout):
    rounded, _ = auto_rounder(layout, random_model("llama")).quantize()
    _, folder = auto_rounder(layout, random_model("llama")).quantize_and_save(str(tmp_path), format=layout)
    assert_holds(folder, {name: each.weight for name, each in rounded.named_modules() if name.endswith("_proj")})
