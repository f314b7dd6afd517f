import json
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5")

import gemmsmith.torch as gs  # noqa: E402
from gemmsmith.torch._problems import problem_of  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from small_checkpoints import GPTQ, KINDS, checkpoint, compress, weights_seen  # noqa: E402
from small_models import SIZES, count, is_close, small_model  # noqa: E402

IDS = torch.arange(1, 13).view(2, 6)
LAYER = "model.layers.1."
SAVES_EXPERTS_APART = "5.27"


def logits(model):
    with torch.no_grad():
        return model(IDS.to(model.device)).logits.float().cpu()


def stock_from(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def edit(folder, tensors=(), **settings):
    """None removes a tensor or a setting."""

    def changed(old, new):
        return {name: value for name, value in (old | dict(new)).items() if value is not None}

    file, config = folder / "model.safetensors", folder / "config.json"
    save_file({name: each.clone().contiguous() for name, each in changed(load_file(file), tensors).items()}, file)
    config.write_text(json.dumps(changed(json.loads(config.read_text()), settings)))


def save_quantised(folder, kind, model=None, suffixes=("_proj.weight", "w1.weight", "w2.weight", "w3.weight")):
    """Saves a model with random weights of that kind, and returns what they stand for, in FP32."""
    model = model or small_model("Llama", "cpu")
    model.save_pretrained(folder)
    model.save_pretrained(folder / "plain")
    codes, values = {}, {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        if name.endswith(suffixes):
            tensors, values[name], config = checkpoint(kind, *tensor.shape)
            codes |= {name: None} | {name.removesuffix("weight") + leaf: each for leaf, each in tensors.items()}
    edit(folder, codes, quantization_config=config or {"quant_method": "modelopt"})
    edit(folder / "plain", values)
    return stock_from(folder / "plain", dtype=torch.float32)


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"quantize": "nvfp4"}, {"quantize": "lossless"}])
@pytest.mark.parametrize("family", ["Llama", "Gemma3", "Mixtral", "Qwen2Moe", "GptOss"])
def test_it_gives_what_loading_and_swapping_give(device, tmp_path, family, options):
    small_model(family, "cpu").save_pretrained(tmp_path, max_shard_size="200KB")
    ours, swapped = gs.load(tmp_path, device=device, **options), stock_from(tmp_path).to(device)
    gs.swap_layers(swapped, **options)
    assert str(ours) == str(swapped) and not ours.training
    assert dict(ours.named_parameters()).keys() == dict(swapped.named_parameters()).keys()
    assert torch.equal(logits(ours), logits(swapped))


@pytest.mark.parametrize("family", ["Qwen2", "Mixtral"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_layout_of_a_quantised_checkpoint(device, tmp_path, kind, family):
    exact = save_quantised(tmp_path, kind, small_model(family, "cpu"))
    ours = gs.load(tmp_path, device=device)
    assert count(ours, torch.nn.Linear) == 0 and ours.dtype == torch.bfloat16
    assert ours.model.layers[0].self_attn.o_proj.is_quantised
    # FP8 activations keep 3 bits, and BF16 ones 7.
    assert is_close(logits(ours), logits(exact), 0.12 if "fp8" in kind else 0.03)


@pytest.mark.parametrize(
    ("scheme", "formats"),
    [
        *[("NVFP4A16", "nvfp4 bf16"), ("MXFP4A16", "mxfp4 bf16"), ("W4A16", "int4 bf16"), ("W4A16_ASYM", "int4 bf16")],
        *[("FP8", "fp8_row fp8_row"), ("FP8_DYNAMIC", "fp8_row fp8_row"), ("FP8_BLOCK", "fp8_block fp8_block")],
        *[("W8A16", "int8_group bf16"), ("W8A8", "int8 int8"), ("MXFP8", "mxfp8 bf16"), ("W4AFP8", "int4 fp8_row")],
    ],
)
def test_compressed_tensors_gives_its_own_dequantised_weights(device, tmp_path, scheme, formats):
    if scheme in ("FP8_BLOCK", "W4AFP8"):
        pytest.importorskip("compressed_tensors", minversion="0.21")
    model = small_model("Llama", "cpu", num_key_value_heads=4)
    compressor = compress(model, scheme)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    compressor.decompress_model(model)
    layers = {
        name: each for name, each in gs.load(tmp_path, device=device, fuse=False).named_modules() if "_proj" in name
    }
    assert len(layers) == 14
    problem = problem_of(layers[LAYER + "mlp.down_proj"].problem)
    assert f"{problem.weights} {problem.activations}" == formats
    for name, layer in layers.items():
        seen = weights_seen(layer)
        torch.testing.assert_close(seen, model.get_submodule(name).weight, rtol=torch.finfo(seen.dtype).eps, atol=0)


@pytest.mark.parametrize("kind", ["W8A8", "W8A16", "W4AFP8", "MXFP8", "FP8_BLOCK", "int8_gptq", "act_order"])
def test_tuning_a_quantised_checkpoint_leaves_its_loaded_model_no_miss(tmp_path, kind):
    if kind.isupper():
        model = small_model("Llama", "cpu", num_key_value_heads=4)
        compressor = compress(model, kind)
        model.save_pretrained(tmp_path)
        compressor.update_config(tmp_path)
    else:
        save_quantised(tmp_path, "int8_gptq" if kind == "int8_gptq" else "gptq_symmetric")
    if kind == "act_order":  # with FP16 scales that BF16 would round
        saved = load_file(tmp_path / "model.safetensors")
        orders = {name: each.flip(0) for name, each in saved.items() if name.endswith("g_idx")}
        scales = {name: each * 1.001 for name, each in saved.items() if name.endswith("scales")}
        edit(tmp_path, orders | scales, quantization_config=GPTQ | {"sym": True, "desc_act": True})
    flags = ["--m", "12", "--effort", "quick", "--device", "host", "-o", tmp_path / "tactics.json"]
    subprocess.run([sys.executable, "-m", "gemmsmith", "tune", tmp_path, *flags], check=True)
    gs.configure(cache=tmp_path / "tactics.json", strict=True)
    logits(gs.load(tmp_path, device="cpu"))
    assert gs.counters().hits > 0 == gs.counters().misses


def test_an_fp32_gpt2_without_its_prefix_is_loaded_in_bf16(device, tmp_path):
    config = transformers.GPT2Config(vocab_size=128, n_embd=64, n_layer=2, n_head=2, initializer_range=0.1)
    stock = transformers.GPT2LMHeadModel(config).eval()
    stock.transformer.save_pretrained(tmp_path)
    edit(tmp_path, architectures=None)
    ours = gs.load(tmp_path, device=device)
    assert count(ours, gs.Linear) == 9 and ours.lm_head.weight is ours.transformer.wte.weight
    assert ours.dtype == torch.bfloat16 and is_close(logits(ours), logits(stock), 0.02)


def test_a_multimodal_model_is_found_under_its_old_names(tmp_path):
    vision = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        text_config={**SIZES}, vision_config=vision | {"image_size": 32, "patch_size": 16}
    )
    transformers.LlavaForConditionalGeneration(config).bfloat16().save_pretrained(tmp_path)
    stem = "language_model.model.layers.0.mlp.down_proj."
    assert stem + "weight" in load_file(tmp_path / "model.safetensors")
    tensors, weights, _ = checkpoint("modelopt", 128, 256)
    edit(tmp_path, {stem + leaf: each for leaf, each in tensors.items()})
    layer = gs.load(tmp_path, device="cpu").model.language_model.layers[0].mlp.down_proj
    assert torch.equal(weights_seen(layer).float(), weights)


def test_a_router_s_bias_may_be_stored_among_the_experts(tmp_path):
    pytest.importorskip("transformers", minversion=SAVES_EXPERTS_APART)
    model = small_model("Laguna", "cpu")
    exact = save_quantised(tmp_path, "mxfp4", model)
    assert LAYER + "mlp.experts.e_score_correction_bias" in load_file(tmp_path / "model.safetensors")
    biases = [
        each.model.layers[1].mlp.gate.e_score_correction_bias for each in (gs.load(tmp_path, device="cpu"), exact)
    ]
    assert biases[1].any() and torch.equal(biases[0].float(), biases[1])


def test_a_quantised_router_is_held_in_16_bits(tmp_path, caplog):
    model = small_model("Qwen3Moe", "cpu", num_experts=8, num_local_experts=8, num_experts_per_tok=8)
    exact = save_quantised(tmp_path, "gptq", model, suffixes=("_proj.weight", "gate.weight"))
    routers = [each.model.layers[1].mlp.gate.weight for each in (gs.load(tmp_path, device="cpu"), exact)]
    assert torch.equal(routers[0].float(), routers[1])
    assert "2 quantised matrices are held in 16 bits" in caplog.text


def test_a_layer_that_cannot_be_swapped_gets_its_weights(tmp_path, caplog):
    stock = small_model("Mixtral", "cpu", hidden_act="tanh")
    stock.save_pretrained(tmp_path)
    experts = [each.model.layers[1].mlp.experts for each in (gs.load(tmp_path, device="cpu"), stock)]
    assert type(experts[0]) is type(experts[1]) and "2 layers were not swapped" in caplog.text
    torch.testing.assert_close(experts[0].state_dict(), experts[1].state_dict(), rtol=0, atol=0)


def test_autogptq_s_own_files_and_biases(tmp_path):
    save_quantised(tmp_path, "gptq")
    expected = logits(gs.load(tmp_path, device="cpu"))
    edit(tmp_path, {LAYER + "mlp.up_proj.bias": torch.zeros(256).half()}, quantization_config=None)
    (tmp_path / "quantize_config.json").write_text('{"bits": 4, "group_size": 64}', encoding="utf-8-sig")
    (tmp_path / "model.safetensors").rename(tmp_path / "gptq_model-4bit-64g.safetensors")
    ours = gs.load(tmp_path, device="cpu")
    assert torch.equal(logits(ours), expected) and hasattr(ours.model.layers[1].mlp, "gate_up_proj")


def test_int4_scales_are_rounded_only_from_fp32_and_audibly(tmp_path, caplog):
    save_quantised(tmp_path, "awq")
    edit(tmp_path, {LAYER + "mlp.down_proj.scales": torch.full((4, 128), 0.003).half()})
    exact = logits(gs.load(tmp_path, device="cpu", dtype=torch.float16))
    assert is_close(logits(gs.load(tmp_path, device="cpu")), exact, 0.03)
    assert "rounded" not in caplog.text
    edit(tmp_path, {LAYER + "mlp.down_proj.scales": torch.full((4, 128), 0.003)})
    assert is_close(logits(gs.load(tmp_path, device="cpu")), exact, 0.03)
    assert "rounded from torch.float32 to the model's torch.bfloat16" in caplog.text


@pytest.mark.parametrize("family", ["Llama", "Mixtral", "GptOss"])
def test_the_model_generates_as_configured_and_does_not_depend_on_the_files(tmp_path, family):
    stock = small_model(family, "cpu")
    stock.generation_config.update(max_new_tokens=3, eos_token_id=[126, 127])
    stock.save_pretrained(tmp_path)
    ours = gs.load(str(tmp_path), device="cpu")
    before, file = logits(ours), tmp_path / "model.safetensors"
    file.write_bytes(bytes(file.stat().st_size))
    assert torch.equal(logits(ours), before) and str(file) not in Path("/proc/self/maps").read_text()
    assert ours.generate(IDS).shape == (2, 9) and ours.generation_config.eos_token_id == [126, 127]


def test_a_loaded_model_takes_new_weights_and_is_not_saved_as_a_checkpoint(tmp_path):
    for name in ("old", "new"):
        save_quantised(tmp_path / name, "gptq")
    ours = gs.load(tmp_path / "old", device="cpu")
    gs.load_weights(ours, load_file(tmp_path / "new" / "model.safetensors"))
    assert torch.equal(logits(ours), logits(gs.load(tmp_path / "new", device="cpu")))
    with pytest.raises(NotImplementedError, match="from_pretrained could not read"):
        ours.save_pretrained(tmp_path)


@pytest.mark.parametrize("options", [{"fuse": False}, {"quantize": "lossless"}])
def test_a_16_bit_model_is_saved_as_it_was(tmp_path, options):
    pytest.importorskip("transformers", minversion=SAVES_EXPERTS_APART)
    small_model("Mixtral", "cpu").save_pretrained(tmp_path / "old")
    model = gs.load(tmp_path / "old", device="cpu", **options)
    model.save_pretrained(tmp_path / "new")
    old, new = (load_file(tmp_path / name / "model.safetensors") for name in ("old", "new"))
    torch.testing.assert_close(new, old, rtol=0, atol=0)


@pytest.mark.parametrize("family", ["Qwen2", "Mixtral"])
def test_fp16_biases_in_a_bf16_model(device, tmp_path, family):
    """AutoGPTQ gives each quantised layer one."""
    exact = save_quantised(tmp_path, "gptq", small_model(family, "cpu"))
    saved, biases = load_file(tmp_path / "model.safetensors"), {}
    for name in [name.removesuffix("scales") + "bias" for name in saved if name.endswith("scales")]:
        biases[name] = saved.get(name, torch.zeros(saved[name.removesuffix("bias") + "scales"].shape[1])).half()
    edit(tmp_path, biases)
    with torch.inference_mode():
        assert is_close(logits(gs.load(tmp_path, device=device)), logits(exact), 0.03)


ROTATED = {"transform_config": {"config_groups": {"R4": {"apply": [{"location": "input"}]}}}}
DOWN = LAYER + "mlp.down_proj."


@pytest.mark.parametrize(
    ("tensors", "settings", "error", "message"),
    [
        ({DOWN + "weight_scale": None}, {}, ValueError, r'layers\.1\.mlp\.down_proj: "weight_scale" is missing'),
        ({DOWN + "weight": None}, {}, ValueError, r'down_proj: "weight" is missing'),
        ({DOWN + "weight": torch.ones(128, 256).short()}, {}, NotImplementedError, 'down_proj: "weight" is int16'),
        ({DOWN + "rotation.weight": torch.ones(8, 8)}, {}, NotImplementedError, '"rotation.weight" has no place'),
        ({LAYER + "input_layernorm.weight": None}, {}, ValueError, "lacks 1 of.*input_layernorm"),
        ({"lm_head.weight": None}, {}, ValueError, "lacks 1 of.*lm_head"),
        ({}, {"intermediate_size": 512}, ValueError, "256 x 128, but config.json makes it 512 x 128"),
        ({}, {"hidden_act": "SILU"}, ValueError, "config.json names 'SILU'"),
        ({}, {"mlp_bias": True}, ValueError, '"bias" is missing'),
        ({}, {"quantization_config": ROTATED}, NotImplementedError, "rotates activations with R4"),
        ({}, {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, NotImplementedError, "never run"),
    ],
)
def test_what_would_give_another_model_is_refused(tmp_path, tensors, settings, error, message):
    save_quantised(tmp_path, "fp8_row")
    edit(tmp_path, tensors, **settings)
    with pytest.raises(error, match=message):
        gs.load(tmp_path, device="cpu")


def test_missing_experts_are_refused(tmp_path):
    pytest.importorskip("transformers", minversion=SAVES_EXPERTS_APART)
    save_quantised(tmp_path, "mxfp4", small_model("Qwen3Moe", "cpu"))
    edit(tmp_path, {name: None for name in load_file(tmp_path / "model.safetensors") if "experts.3." in name})
    with pytest.raises(ValueError, match=r"experts: it has 3 experts.*makes them 4"):
        gs.load(tmp_path, device="cpu")


def test_a_folder_that_is_not_whole_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="snapshot_download"):
        gs.load(tmp_path / "organisation" / "model")
    small_model("Llama", "cpu").save_pretrained(tmp_path, max_shard_size="200KB")
    shard = sorted(tmp_path.glob("*.safetensors"))[1]
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ValueError, match=f"{shard.name} is not a whole safetensors file"):
        gs.load(tmp_path)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=shard.name):
        gs.load(tmp_path)


# In a process of its own, after a small model has paid for the imports. The peak is reset through clear_refs.
MEASURE = """
import re, sys, torch, gemmsmith.torch as gs
from pathlib import Path

def memory(name):
    if device == "cuda":
        # The allocator rounds a block up by as much as 1 MB, which is the size of these layers.
        return torch.cuda.memory_stats()["requested_bytes.all." + ("peak" if name == "VmHWM" else "current")]
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

_, small, large, device = sys.argv
gs.load(small, device=device)
Path("/proc/self/clear_refs").write_text("5")
before = memory("VmRSS")
model = gs.load(large, device=device)
print((memory("VmHWM") - before) / sum(each.nbytes for each in model.parameters()))
assert not {"compressed_tensors", "modelopt"} & sys.modules.keys()
"""


@pytest.mark.parametrize(("family", "kind"), [("Llama", None), ("Llama", "gptq"), ("Qwen3Moe", "modelopt")])
def test_the_peak_memory_is_close_to_the_loaded_model_s(device, tmp_path, family, kind):
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "moe_intermediate_size": 512, "num_hidden_layers": 24}
    small, large = tmp_path / "small", tmp_path / "large"
    small_model(family, "cpu").save_pretrained(small)
    config = small_model(family, "cpu").config
    config.update(sizes | {"layer_types": None})
    with torch.device("meta"):
        shapes = transformers.AutoModelForCausalLM.from_config(config)
    tensors, parts = {}, {}
    for name, tensor in transformers.core_model_loading.revert_weight_conversion(shapes, shapes.state_dict()).items():
        if kind and name.endswith("_proj.weight"):
            if tensor.shape not in parts:
                parts[tensor.shape] = checkpoint(kind, *tensor.shape)
            part, _, config.quantization_config = parts[tensor.shape]
            tensors |= {name.removesuffix("weight") + leaf: each.contiguous().clone() for leaf, each in part.items()}
        else:
            tensors[name] = torch.ones(tensor.shape, dtype=torch.bfloat16)
    config.save_pretrained(large)
    save_file(tensors, large / "model.safetensors")
    result = subprocess.run([sys.executable, "-c", MEASURE, small, large, device], check=True, stdout=subprocess.PIPE)
    assert 1 <= float(result.stdout) < 1.2
