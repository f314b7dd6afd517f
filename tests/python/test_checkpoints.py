"""An identity matrix as the input shows exactly which weights a module holds."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from gemmsmith.torch import Linear, MoE, configure, counters, swap_layers  # noqa: E402
from small_checkpoints import GPTQ, KINDS, checkpoint, compress, experts_checkpoint, on, weights_seen, words  # noqa: E402
from small_models import is_close  # noqa: E402


@pytest.mark.parametrize("kind", KINDS)
def test_fused_parts_keep_their_own_scales(device, kind):
    parts, weights, configs = zip(*(checkpoint(kind, n, 256) for n in (256, 128, 72)), strict=True)
    linear = Linear(*(on(device, part) for part in parts), config=configs[0])
    assert torch.equal(weights_seen(linear).float(), torch.cat(weights))


@pytest.mark.parametrize("intermediate", [128, 192])
@pytest.mark.parametrize("kind", KINDS)
def test_experts_stored_apart(device, kind, intermediate):
    tensors, dense, config = experts_checkpoint(kind, 3, 256, intermediate)
    moe = MoE(on(device, tensors), top_k=1, config=config)
    x, ids = torch.randn(6, 256).to(moe.dtype), torch.tensor([2, 0, 1, 1, 0, 2])
    out = moe(x.to(device), ids[:, None].to(device)).float().cpu()
    for row, expert in enumerate(ids.tolist()):
        gate, up = (dense[expert, name] @ x[row].float() for name in ("gate_proj", "up_proj"))
        expected = dense[expert, "down_proj"] @ (torch.nn.functional.silu(gate) * up)
        # In FP8, x enters twice and the intermediate once, each with three mantissa bits.
        assert (out[row] - expected).norm() < (0.1 if kind.startswith("fp8") else 2**-7) * expected.norm()


def test_a_rank_s_experts_keep_their_numbers_and_their_gate():
    shapes = {"gate_proj": (32, 64), "up_proj": (32, 64), "down_proj": (64, 32)}
    every = {f"{e}.{name}.weight": torch.randn(shape).bfloat16() for e in range(4) for name, shape in shapes.items()}
    upper = {name: tensor for name, tensor in every.items() if name[0] in "23"}
    x, ids = torch.randn(2, 64).bfloat16(), torch.tensor([[2], [3]])
    assert torch.equal(MoE(upper, top_k=1, total_experts=4)(x, ids), MoE(every, top_k=1)(x, ids))
    with pytest.raises(ValueError, match="start at 2"):
        MoE(upper, top_k=1, total_experts=4, first_expert=0)
    with pytest.raises(ValueError, match='"gate_order" is for stacked'):
        MoE(every, top_k=1, gate_order="last")


def test_gpt_oss_experts(device):
    tensors, dense = {}, {}
    for name, (n, k) in {"gate_up_proj": (192, 64), "down_proj": (64, 96)}.items():
        part, weights, _ = checkpoint("mxfp4", 2 * n, k)
        dense[name] = weights.view(2, n, k)
        tensors[f"{name}_blocks"] = part["weight"].view(2, n, k // 32, 16)
        tensors[f"{name}_scales"] = part["weight_scale"].view(2, n, k // 32)
        tensors[f"{name}_bias"] = torch.randn(2, n).bfloat16()
    x = (8 * torch.randn(1, 64)).bfloat16()
    sums = dense["gate_up_proj"][1] @ x[0].float() + tensors["gate_up_proj_bias"][1]
    assert sums.max() > 7
    gate, up = sums[::2].clamp(max=7), sums[1::2].clamp(-7, 7)
    expected = dense["down_proj"][1] @ (gate * (1.702 * gate).sigmoid() * (up + 1)) + tensors["down_proj_bias"][1]
    moe = MoE(on(device, tensors), top_k=1, router="renormalize")
    out = moe(x.to(device), torch.tensor([[0.0, 1.0]], device=device).bfloat16()).cpu()
    assert (out[0] - expected).norm() < 2**-7 * expected.norm()


@pytest.mark.parametrize(
    ("kind", "change", "options", "error", "message"),
    [
        ("gptq", {"g_idx": torch.arange(128).int() % 3}, {}, ValueError, '"g_idx" does not divide.*groups of 64'),
        ("awq", {"g_idx": torch.arange(128).int() % 2}, {}, ValueError, '"g_idx" is out of order'),
        ("gptq", {}, {"config": {**GPTQ, "bits": "4"}}, ValueError, "'4', but must be a whole number"),
        ("gptq", {}, {"config": None}, ValueError, '"config"'),
        ("gptq", {}, {"config": {**GPTQ, "bits": 3}}, NotImplementedError, "3-bit"),
        ("int8_gptq", {"qzeros": torch.ones(2, 4).int()}, {}, NotImplementedError, "other than 128"),
        ("int8_row", {"weight_zero_point": torch.ones(16, 1).char()}, {}, NotImplementedError, "with zero points"),
        ("int8_row", {"weight_scale": None, "SCB": torch.ones(16)}, {}, NotImplementedError, '"weight" is int8'),
        ("int8_row", {"weight_scale": torch.ones(16, 3)}, {}, ValueError, "equal groups"),
        ("gptq", {}, {"config": {**GPTQ, "checkpoint_format": "marlin"}}, NotImplementedError, "marlin"),
        ("gptq", {"scales": torch.full((2, 16), 0.3)}, {"dtype": torch.bfloat16}, NotImplementedError, "round"),
        ("awq", {}, {"config": {**GPTQ, "quant_method": "awq", "version": "gemv"}}, NotImplementedError, "gemv"),
        ("modelopt", {"pre_quant_scale": torch.ones(128)}, {}, NotImplementedError, '"pre_quant_scale"'),
        ("modelopt", {"weight_scale_2": None}, {}, ValueError, '"weight_scale_2" is missing'),
        ("modelopt", {"weight_scale": torch.ones(16, 8)}, {}, ValueError, '"weight_scale" is float32'),
        ("nvfp4", {"weight_global_scale": torch.zeros(1)}, {}, ValueError, '"weight_global_scale".*not finite'),
        ("fp8_block", {"weight_scale_inv": torch.ones(1, 2)}, {}, ValueError, '"weight_scale_inv".*shape'),
        ("fp8", {"weight": torch.ones(16, 128)}, {}, NotImplementedError, '"weight" is float32'),
        ("fp8", {"bias": torch.ones(15)}, {}, ValueError, '"bias".*shape'),
    ],
)
def test_what_cannot_be_taken_exactly_is_refused(kind, change, options, error, message):
    tensors, _, config = checkpoint(kind, 16, 128)
    tensors = {name: tensor for name, tensor in {**tensors, **change}.items() if tensor is not None}
    with pytest.raises(error, match=message):
        Linear(tensors, **{"config": config, **options})


def gptq_with_stored_zeros(word):
    """Every code is 11 and every scale 1, so a weight is 11 less its zero point."""
    codes = words(torch.full((64, 8), 11), 0)
    return {"qweight": codes, "qzeros": torch.tensor([[word]]).int(), "scales": torch.ones(1, 8).half()}


def test_gptq_zero_points_of_0_borrow_from_their_neighbours(device):
    zeros = torch.tensor([[5, 5, 0, 5, 0, 0, 15, 0]])
    word = int(words(zeros, 1)) - 0x11111111
    linear = Linear(on(device, gptq_with_stored_zeros(word)), config={**GPTQ, "sym": False})
    assert torch.equal(weights_seen(linear), (11 - zeros.T).half().expand(8, 64))


@pytest.mark.parametrize("layout", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("word", [0x77777777, 0x88888888])
def test_symmetric_gptq_has_zero_points_of_8_whichever_format_its_config_names(device, layout, word):
    tensors, config = on(device, gptq_with_stored_zeros(word)), {**GPTQ, "checkpoint_format": layout, "sym": True}
    assert (weights_seen(Linear(tensors, config=config)) == 3).all()


@pytest.mark.parametrize(
    ("kind", "packing"),
    [
        ("gptq", "auto_round:auto_gptq"),
        ("gptq_v2", "auto_round"),
        ("gptq_v2", "auto_round:gptqmodel"),
        ("awq", "auto_round:auto_awq"),
    ],
)
def test_auto_round_names_its_layout_and_may_give_a_module_other_groups(device, kind, packing):
    tensors, weights, _ = checkpoint(kind, 16, 256)
    config = {"quant_method": "auto-round", "packing_format": packing, "group_size": 128, "sym": False}
    with pytest.raises(ValueError, match=r'"scales".*must have shape \(2, 16\)'):
        Linear(tensors, config=config)
    layer = Linear(on(device, tensors), config=config | {"extra_config": {"down_proj": {"group_size": 64}}})
    assert torch.equal(weights_seen(layer).float(), weights)


def test_symmetric_gptq_experts_may_name_the_wrong_format(device):
    tensors, _, config = experts_checkpoint("gptq_symmetric", 2, 64, 64)
    as_v2 = {name: tensor + 0x11111111 if name.endswith("qzeros") else tensor for name, tensor in tensors.items()}
    right, mislabelled = (MoE(on(device, each), top_k=1, config={**config, "sym": True}) for each in (tensors, as_v2))
    x, ids = torch.randn(2, 64, device=device).half(), torch.tensor([[0], [1]], device=device)
    assert torch.equal(mislabelled(x, ids), right(x, ids))


def test_gptq_zero_points_that_contradict_the_config_are_refused():
    with pytest.raises(ValueError, match=r'"qzeros" holds zero points other than 8.*"sym"'):
        Linear(gptq_with_stored_zeros(0x77777677), config={**GPTQ, "sym": True})
    with pytest.raises(ValueError, match=r'zero points of gptq_v2.*"checkpoint_format"'):
        Linear(gptq_with_stored_zeros(0x88888888), config=GPTQ)
    assert (weights_seen(Linear(gptq_with_stored_zeros(0x88888888), config={**GPTQ, "sym": False})) == 2).all()


@pytest.mark.parametrize(("n", "k"), [(256, 384), (128, 128), (200, 160)])
def test_modelopt_block_scales(device, n, k):
    tensors, weights, _ = checkpoint("fp8_block", n, k)
    modelopt = {"weight": tensors["weight"], "weight_scale": tensors["weight_scale_inv"][:, None, :, None]}
    assert torch.equal(weights_seen(Linear(on(device, modelopt))).float(), weights)


def test_modelopt_block_scales_of_experts(device):
    tensors, _, _ = experts_checkpoint("fp8_block", 2, 256, 128)
    modelopt = {
        name.removesuffix("_inv"): tensor[:, None, :, None] if name.endswith("_inv") else tensor
        for name, tensor in tensors.items()
    }
    x, ids = torch.randn(2, 256, device=device).bfloat16(), torch.tensor([[0], [1]], device=device)
    assert torch.equal(MoE(on(device, modelopt), top_k=1)(x, ids), MoE(on(device, tensors), top_k=1)(x, ids))


def test_a_gate_and_an_up_part_may_end_within_a_block(device):
    (gate, gate_weights, _), (up, up_weights, _) = (checkpoint("fp8_block", 192, 256) for _ in range(2))
    gate["bias"], up["bias"] = torch.randn(2, 192).bfloat16()
    linear = Linear(on(device, gate), on(device, up), nonlinearity="swiglu")
    expected = torch.nn.functional.silu(gate_weights + gate["bias"][:, None]) * (up_weights + up["bias"][:, None])
    assert linear.out_features == 192 and is_close(weights_seen(linear), expected, 2**-8)


def test_parts_that_cannot_be_fused_are_refused():
    with pytest.raises(NotImplementedError, match="multiple of 128"):
        Linear(checkpoint("fp8_block", 200, 256)[0], checkpoint("fp8_block", 256, 256)[0])
    with pytest.raises(NotImplementedError, match=r"part 0 has format nvfp4.*part 1 format mxfp4"):
        Linear(checkpoint("nvfp4", 16, 64)[0], checkpoint("mxfp4", 16, 64)[0])


@pytest.mark.parametrize("scheme", ["NVFP4A16", "MXFP4A16", "W4A16", "W4A16_ASYM", "FP8", "FP8_DYNAMIC", "FP8_BLOCK"])
def test_compressed_tensors_gives_its_own_dequantised_weights(device, scheme):
    model = torch.nn.Sequential(torch.nn.Linear(384, 256, bias=False, dtype=torch.bfloat16))
    compressor = compress(model, scheme)
    ours = Linear(on(device, model[0].state_dict()))
    assert ours.codes.element_size() == 1
    compressor.decompress_model(model)
    # Each side rounds an FP32 product to BF16. The factors meet in another order, so the two can be neighbours.
    torch.testing.assert_close(weights_seen(ours), model[0].weight, rtol=torch.finfo(torch.bfloat16).eps, atol=0)


def test_compressed_experts_may_be_one_group_wide():
    shapes = {"gate_proj": (256, 128), "up_proj": (256, 128), "down_proj": (128, 256)}
    expert = torch.nn.ModuleDict({name: torch.nn.Linear(*shape, bias=False) for name, shape in shapes.items()})
    experts = torch.nn.ModuleList([expert]).bfloat16()
    with torch.no_grad():
        compressor = compress(experts, "W4A16")
        moe = MoE(experts.state_dict(), top_k=1)
        compressor.decompress_model(experts)
    gate, up, down = (expert[name].weight.float() for name in shapes)
    x = torch.randn(256).bfloat16()
    expected = down @ (torch.nn.functional.silu(gate @ x.float()) * (up @ x.float()))
    assert (moe(x, torch.tensor([0])) - expected).norm() < 2**-7 * expected.norm()


def test_a_layer_in_an_unknown_format_is_left_and_named():
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128, dtype=torch.bfloat16) for _ in range(3)))
    model[1].weight = torch.nn.Parameter(model[1].weight.to(torch.float8_e4m3fn), requires_grad=False)
    model[1].register_buffer("weight_scale", torch.ones(2, 2))
    assert list(swap_layers(model)) == ["1"] and isinstance(model[2], Linear)


@torch.no_grad()
def save_compressed_model(folder, scheme):
    """Returns a function that loads it."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes)).bfloat16()
    compressor = compress(model, scheme)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return lambda: transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize("scheme", ["NVFP4A16", "W4A16_ASYM"])
def test_a_compressed_model_is_swapped_as_it_was_loaded(tmp_path, scheme):
    load = save_compressed_model(tmp_path, scheme)
    stock, ours = load(), load()
    assert swap_layers(ours) == {}
    assert ours.model.layers[0].self_attn.qkv_proj.codes.dtype == torch.uint8
    with torch.no_grad():
        expected, logits = (each(torch.arange(12)[None]).logits.float() for each in (stock, ours))
    assert (logits - expected).norm() < 2**-6 * expected.norm()


@pytest.mark.parametrize("scheme", ["NVFP4", "MXFP4A16", "W4A16", "W4A16_ASYM", "FP8", "FP8_DYNAMIC", "FP8_BLOCK"])
def test_tuning_a_checkpoint_leaves_its_swapped_model_no_miss(tmp_path, scheme):
    model, cache = save_compressed_model(tmp_path, scheme)(), tmp_path / "tactics.json"
    flags = ["--m", "8", "--effort", "quick", "--device", "host"]
    subprocess.run([sys.executable, "-m", "gemmsmith", "tune", tmp_path, *flags, "-o", cache], check=True)
    configure(cache=cache, strict=True)
    assert swap_layers(model) == {}
    with torch.no_grad():
        model(torch.arange(5)[None])
    hits, misses, fallbacks = counters()
    assert hits >= 5 and (misses, fallbacks) == (0, 0)
