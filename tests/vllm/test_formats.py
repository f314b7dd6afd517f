"""Every format, through vLLM's loaders and models, against the same checkpoint in FP32."""

import pytest
import torch
from checkpoints import FORMATS, tolerance
from cpu_engine import TOKENS, Engine
from models import ARCHITECTURES, distance, reference_logits, tensors_in

# vLLM 0.36 itself refuses act-order, and experts with weight-only FP8.
DENSE = [name for name in FORMATS if name not in ("mxfp4", "ct_int6", "gptq_act_order")]
ROUTED = [name for name in DENSE if not name.startswith("by_") and name != "ct_weights_only"]
CASES = [
    ("smollm2", "bf16"),
    *(("llama", name) for name in DENSE),
    *(("qwen3_moe", name) for name in ROUTED),
    *((name, "bf16") for name in ARCHITECTURES if name not in ("llama", "qwen3_moe")),
    *[("biased", "awq"), ("biased", "fp8_tensor"), ("gemma3", "ct_nvfp4"), ("glm4_moe", "fp8_block")],
    *[("qwen2_moe", "gptq"), ("gpt_oss", "mxfp4")],
]


def addresses(model):
    return {name: parameter.data_ptr() for name, parameter in model.named_parameters() if parameter.numel()}


def held_bytes(model):
    storages = [parameter.untyped_storage() for parameter in model.parameters()]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.parametrize(("architecture", "format_"), CASES)
def test_a_checkpoint_gives_its_logits(checkpoint, architecture, format_):
    folder = checkpoint(architecture, format_)
    engine = Engine(folder)

    assert set(engine.report.left.values()) <= {"its weights are torch.float32"}  # as some routers' are
    kinds = engine.report.taken.values()
    assert any(kind.startswith(FORMATS[format_][1]) for kind in kinds)
    assert any(kind.endswith("head") for kind in kinds)
    fusing = ("gate_up_proj",) if architecture == "llama4" else ("gate_up_proj", "routed_experts")
    assert all("with" in kind for name, kind in engine.report.taken.items() if name.endswith(fusing))
    assert distance(engine.logits(), reference_logits(folder, TOKENS)) < tolerance(format_)


@pytest.mark.parametrize("format_", ["gptq", "awq"])
def test_experts_of_a_shape_that_marlin_refuses(checkpoint, monkeypatch, format_):
    check = f"vllm.model_executor.layers.quantization.auto_{format_}.check_moe_marlin_supports_layer"
    monkeypatch.setattr(check, lambda *_, **__: False)
    monkeypatch.setattr("vllm.model_executor.layers.quantization.auto_awq.AutoAWQConfig.get_min_capability", lambda: -1)
    folder = checkpoint("qwen2_moe", format_)
    engine = Engine(folder)
    assert engine.report.left == {}
    assert "MoeWNA16Method" in {
        type(getattr(module, "quant_method", None)).__name__ for module in engine.model.modules()
    }
    assert distance(engine.logits(), reference_logits(folder, TOKENS)) < tolerance(format_)


@pytest.mark.parametrize("architecture", ["llama", "qwen3_moe"])
@pytest.mark.parametrize(
    "format_", ["bf16", "ct_fp8_channel", "fp8_block", "ct_int4", "awq", "modelopt_nvfp4", "ct_int8"]
)
def test_no_weight_is_held_twice(checkpoint, architecture, format_):
    folder = checkpoint(architecture, format_)
    stored = sum(tensor.nbytes for tensor in tensors_in(folder).values())
    assert held_bytes(Engine(folder).model) < 1.05 * stored


RELOADED = [
    *[("qwen3", "bf16"), ("biased", "awq"), ("llama", "fp8_tensor"), ("llama", "ct_nvfp4"), ("llama", "gptq")],
    *(("qwen3_moe", name) for name in ("ct_fp8_channel", "modelopt_nvfp4", "ct_int4_zeros")),
    *[("glm4_moe", "fp8_block"), ("glm4_moe", "bf16"), ("gpt_oss", "mxfp4")],
    *[("llama", "gptq_8"), ("llama", "ct_w8a8"), ("qwen3_moe", "ct_int8")],
]


@pytest.mark.parametrize(
    ("architecture", "format_", "mode"),
    [*((*case, mode) for case in RELOADED for mode in ("auto", "layerwise")), ("qwen3_moe", "modelopt_fp8", "direct")],
)
def test_reloaded_weights_take_the_old_ones_place(checkpoint, monkeypatch, architecture, format_, mode):
    if mode != "auto":
        pytest.importorskip("vllm.model_executor.model_loader.reload.direct", reason="this vLLM has one way to reload")
    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    folders = [checkpoint(architecture, format_, seed=seed) for seed in (0, 1)]
    expected = [Engine(folder).logits() for folder in folders]
    engine = Engine(folders[0])
    before, size = addresses(engine.model), held_bytes(engine.model)

    for index in (1, 0):
        for parameter in engine.model.parameters():
            parameter.untyped_storage().fill_(0)  # as the deeper sleep leaves them
        engine.reload(folders[index])
        assert torch.equal(engine.logits(), expected[index])
        assert (addresses(engine.model), held_bytes(engine.model)) == (before, size)


@pytest.mark.parametrize("architecture", ["llama", "qwen3_moe"])
@pytest.mark.parametrize("format_", ["modelopt_fp8", "modelopt_nvfp4"])
def test_a_scale_that_arrives_outside_a_reload_is_not_ignored(checkpoint, architecture, format_):
    """vLLM's own reload by layers delivers the last scale of FP8 experts so."""
    folder = checkpoint(architecture, format_)
    engine = Engine(folder)
    name, scale = max((name, t) for name, t in tensors_in(folder).items() if "up_proj.weight_scale" in name)
    with engine.context(), pytest.raises((IndexError, AssertionError, RuntimeError)):
        engine.model.load_weights([(name, 2 * scale)])
