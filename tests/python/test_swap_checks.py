"""Models that swap_layers must refuse, or take only in part."""

import copy
import json

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5")

import gemmsmith.torch as gs  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from small_models import count, is_close, small_model  # noqa: E402
from torch import nn  # noqa: E402

IDS = torch.arange(1, 8)[None]


@pytest.mark.parametrize("globs", [["down_proj"], "down_proj", ["lm_head", "down_proj"]])
def test_a_glob_that_matches_nothing_is_refused(globs):
    model = small_model("Llama", "cpu")
    with pytest.raises(ValueError, match=r'"down_proj", which matches no module.*"\*\.down_proj"'):
        gs.swap_layers(model, quantize="nvfp4", unquantized=globs)
    assert count(model, gs.Linear) == 0


def test_a_glob_covers_all_within_the_modules_that_it_matches():
    model = small_model("Llama", "cpu")
    gs.swap_layers(model, quantize="nvfp4", unquantized=["lm_head", "model.layers.0", "*.down_proj"])
    quantised = [name for name, module in model.named_modules() if hasattr(module, "codes")]
    assert sorted(quantised) == [
        f"model.layers.1.{name}" for name in ("mlp.gate_up_proj", "self_attn.o_proj", "self_attn.qkv_proj")
    ]


def save_as_modelopt_fp8(model, folder, config_file):
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        scale = tensors[name].float().abs().max() / 448
        tensors |= {name: (tensors[name].float() / scale).to(torch.float8_e4m3fn), f"{name}_scale": scale}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    quantization = {"quant_method": "modelopt", "quant_algo": "FP8"}
    if config_file == "config.json":
        config = {**json.loads((folder / config_file).read_text()), "quantization_config": quantization}
    else:
        config = {"quantization": quantization}
    (folder / config_file).write_text(json.dumps(config))


@pytest.mark.parametrize("config_file", ["config.json", "hf_quant_config.json"])
@pytest.mark.parametrize("family", ["Llama", "Qwen3Moe"])
def test_a_checkpoint_that_lost_its_scales_on_loading_is_refused(family, config_file, tmp_path):
    save_as_modelopt_fp8(small_model(family, "cpu"), tmp_path, config_file)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="drops the scales"):
        gs.swap_layers(model)
    assert count(model, gs.Linear) == 0


@pytest.mark.parametrize(
    "config", [{"quant_method": "modelopt", "quant_algo": "NVFP4"}, {"quant_method": "gptq"}, {"quant_method": "fp8"}]
)
def test_a_config_may_not_name_a_quantisation_that_the_tensors_lack(config):
    model = small_model("Llama", "cpu")
    model.config.quantization_config = config
    with pytest.raises(ValueError, match=r'"quantization_config" names (NVFP4|gptq|fp8)'):
        gs.swap_layers(nn.Sequential(model))


def test_a_config_that_quantises_only_the_kv_cache_is_taken():
    model = small_model("Llama", "cpu")
    model.config.quantization_config = {"quant_method": "modelopt", "quant_algo": None, "kv_cache_quant_algo": "FP8"}
    assert gs.swap_layers(model) == {}


def with_adapters(kind="LoraConfig", **options):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    config = getattr(peft, kind)(target_modules=["q_proj", "down_proj"], **options)
    model = peft.get_peft_model(small_model("Llama", "cpu"), config, autocast_adapter_dtype=False).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.normal_(std=0.6)
    return model


@pytest.mark.parametrize(("quantize", "error"), [(None, 0.03), ("fp8_row", 0.2), ("nvfp4", 0.5)])
def test_adapters_are_left_alone(quantize, error, tmp_path):
    model = with_adapters(r=16, lora_alpha=16, modules_to_save=["lm_head"])
    stock = copy.deepcopy(model)
    adapters = {name: each for name, each in model.named_parameters() if each.requires_grad}
    gs.swap_layers(model, quantize=quantize)
    q_proj = model.base_model.model.model.layers[0].self_attn.q_proj
    assert type(q_proj.lora_A.default) is nn.Linear and hasattr(q_proj.base_layer, "codes" if quantize else "weight")
    assert all(model.get_parameter(name) is each and each.requires_grad for name, each in adapters.items())
    with torch.no_grad():
        expected = stock(IDS).logits
        assert is_close(model(IDS).logits, expected, error)
        with model.disable_adapter():
            assert not is_close(model(IDS).logits, expected, 0.5)
    model.save_pretrained(tmp_path)
    assert len(load_file(tmp_path / "adapter_model.safetensors")) >= len(adapters)


@pytest.mark.parametrize("options", [{"use_dora": True}, {"kind": "IA3Config", "feedforward_modules": ["down_proj"]}])
def test_a_layer_that_its_adapter_looks_into_is_not_quantised(options):
    model = with_adapters(**options)
    with torch.no_grad():
        expected = model(IDS).logits
        left = gs.swap_layers(model, quantize="fp8_row")
        assert len(left) == 4 and all(name.endswith("base_layer") for name in left)
        assert is_close(model(IDS).logits, expected, 0.2)
