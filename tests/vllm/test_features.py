"""vLLM's features with our layers, and the layers that stay vLLM's."""

import logging
import re
import subprocess
import sys

import gemmsmith.vllm
import pytest
import torch
from checkpoints import save_adapter, tolerance, with_outliers
from cpu_engine import TOKENS, Engine
from gemmsmith.vllm import _hooks, _survey
from gemmsmith.vllm._gating import gating_of
from huggingface_hub import snapshot_download
from models import PRETRAINED, dequantised, distance, reference_logits, save_tensors, tensors_in
from torch import nn
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import activation
from vllm.model_executor.layers.linear import LinearMethodBase, MergedColumnParallelLinear, RowParallelLinear


def module_named(engine, leaf):
    return next(module for name, module in engine.model.named_modules() if name.endswith(leaf))


def compiled(engine, graphs):
    def backend(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return graph

    torch.compiler.reset()
    return torch.compile(engine.model.forward, backend=backend, fullgraph=True, dynamic=True)


@pytest.mark.parametrize(
    ("format_", "vllm_quantizer"),
    [("bf16", False), ("awq", False), ("fp8_block", False), ("ct_fp8_channel", True), ("fp8_block", True)],
)
def test_one_compiled_graph_serves_every_token_count(checkpoint, format_, vllm_quantizer):
    folder, graphs = checkpoint("qwen3", format_), []
    engine = Engine(folder, {"vllm_quantizer": vllm_quantizer})
    forward, expected = compiled(engine, graphs), reference_logits(folder, TOKENS)
    for count in (len(TOKENS), 7):
        assert distance(engine.logits(TOKENS[:count], forward), expected[:count]) < tolerance(format_)

    (graph,) = graphs
    products = [sum(name.startswith(f"gemmsmith.{op}.") for name in graph) for op in ("linear", "linear_fp8")]
    assert products == ([0, 4] if vllm_quantizer else [4, 0])


@pytest.mark.parametrize(("format_", "fused"), [("bf16", 0), ("ct_fp8_channel", 2), ("fp8_block", 2), ("ct_w8a8", 2)])
@pytest.mark.parametrize("implementation", ["auto", "transformers"])
def test_the_compiler_gives_norms_the_sum_before_and_the_codes_after(checkpoint, implementation, format_, fused):
    from torch._dynamo.backends.common import aot_autograd
    from vllm.platforms import current_platform

    folder, targets, residuals = checkpoint("qwen3", format_), [], []
    engine = Engine(folder, model_impl=implementation)

    def compiler(module, inputs):
        engine.config.compilation_config.inductor_compile_config[current_platform.pass_key](module.graph)
        module.graph.lint()
        module.recompile()
        targets.extend(str(node.target) for node in module.graph.nodes)
        residuals.extend(
            node.args[1] is not None
            for node in module.graph.nodes
            if re.match("gemmsmith.(norm|mlp)", str(node.target))
        )
        return module

    torch.compiler.reset()
    forward = torch.compile(engine.model.forward, backend=aot_autograd(fw_compiler=compiler), fullgraph=True)
    assert distance(engine.logits(TOKENS, forward), reference_logits(folder, TOKENS)) < tolerance(format_)
    counts = [targets.count(f"gemmsmith.{op}.default") for op in ("mlp", "norm_linear", "norm", "linear")]
    whole = int(format_ == "fp8_block")
    assert counts == [whole, fused - whole, 3 - fused, 4 - fused - whole] and residuals == [False, True, True]


@pytest.mark.parametrize(
    ("architecture", "options", "count"),
    [
        ("qwen3", {}, 3),
        ("gemma3", {}, 5),
        ("qwen3", {"leave": ["model.norm"]}, 2),
        ("qwen3", {"fuse": False}, 0),
        ("qwen3", {"vllm_quantizer": True}, 0),
    ],
)
def test_the_norms_of_the_residual_stream_are_taken(checkpoint, architecture, options, count):
    assert len(Engine(checkpoint(architecture, "bf16"), options).report.norms) == count


@pytest.mark.parametrize(("options", "calls"), [({}, 0), ({"lossless": True}, 0), ({"fuse": False}, 1)])
def test_the_experts_compute_the_logits_of_few_tokens(checkpoint, options, calls):
    folder, seen = checkpoint("qwen3_moe", "bf16"), []
    engine = Engine(folder, options)
    module_named(engine, "mlp.gate").register_forward_hook(lambda *_: seen.append(1))
    assert distance(engine.logits(), reference_logits(folder, TOKENS)) < tolerance("bf16")
    assert len(seen) == calls
    many = TOKENS * (64 // len(TOKENS) + 1)
    assert distance(engine.logits(many), reference_logits(folder, many)) < tolerance("bf16")
    assert len(seen) == calls + 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_whole_pretrained_model_is_as_near_to_fp32_with_fusion_as_without(dtype):
    folder = snapshot_download(PRETRAINED, allow_patterns=["config.json", "model.safetensors"])
    expected = reference_logits(folder, TOKENS)
    ours = Engine(folder, dtype=dtype)
    stock = Engine(folder, {"force": False}, dtype=dtype)
    assert len(ours.report.norms) == 61 and not stock.report.taken
    assert distance(ours.logits(), expected) < 1.1 * distance(stock.logits(), expected)


@pytest.mark.parametrize("format_", ["bf16", "fp16"])
def test_fused_norms_keep_outliers_as_near_to_fp32_as_stock(checkpoint, tmp_path, format_):
    folder = with_outliers(checkpoint("qwen3", format_), tmp_path / "outliers")
    expected = reference_logits(folder, TOKENS)
    ours, stock = (distance(Engine(folder, {"force": flag}).logits(), expected) for flag in (True, False))
    assert ours < 1.25 * stock < tolerance(format_)


@pytest.mark.parametrize(("architecture", "format_"), [("llama", "ct_int4"), ("gpt_oss", "mxfp4")])
def test_4_bit_weights_meet_fp8_only_on_request(checkpoint, architecture, format_):
    folder = checkpoint(architecture, format_)
    expected = reference_logits(folder, TOKENS)
    usual, asked = (distance(Engine(folder, {"fp8_activations": flag}).logits(), expected) for flag in (False, True))
    assert usual < tolerance(format_) and 1.5 * usual < asked < tolerance("fp8")


def test_compiled_graphs_are_cached_apart_for_each_way_to_run(checkpoint):
    def key(options):
        config = Engine(checkpoint("llama", "bf16"), options).config
        config.additional_config.pop("gemmsmith")
        return str(config.compile_factors() if hasattr(config, "compile_factors") else config.compute_hash())

    stock, fused, unfused = key({"force": False}), key({}), key({"fuse": False})
    assert len({stock, fused, unfused}) == 3
    assert key({}) == fused


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(("architecture", "format_"), [("llama", "fp8_block"), ("qwen3_moe", "ct_fp8_channel")])
def test_padding_rows_of_nan_spoil_no_others(checkpoint, architecture, format_, fuse):
    engine = Engine(checkpoint(architecture, format_), {"fuse": fuse})
    mlp, x = module_named(engine, "mlp"), torch.randn(8, 256, dtype=torch.bfloat16)
    padded = torch.cat([x[:5], torch.full_like(x[5:], torch.nan)])
    with engine.context(), set_forward_context(None, engine.config):
        assert torch.equal(mlp(padded)[:5], mlp(x)[:5])
    assert any("with" in kind for kind in engine.report.taken.values()) == fuse


def test_a_hand_fused_kernel_may_pass_codes_and_scales(checkpoint):
    from vllm.model_executor.layers.fusion.quant_activation import QuantizedActivation
    from vllm.model_executor.layers.quantization.utils.quant_utils import kFp8DynamicTokenSym

    layer = module_named(Engine(checkpoint("qwen3", "ct_fp8_channel")), "down_proj")
    codes, scales = torch.randn(3, 256).to(torch.float8_e4m3fn), torch.tensor([[0.5], [1], [2]])
    out, _ = layer(QuantizedActivation(codes, scales, torch.bfloat16, codes.shape, kFp8DynamicTokenSym))
    assert distance(out, (codes.float() * scales) @ (layer.weight.float() * layer.weight_scale).T) < 0.004


@pytest.mark.parametrize(
    ("format_", "lossless"), [("bf16", False), ("bf16", True), ("ct_int4", False), ("ct_fp8_channel", False)]
)
def test_a_lora_adapter_adds_its_term(checkpoint, tmp_path, format_, lossless):
    from vllm.lora.layers import LoRAMapping
    from vllm.lora.request import LoRARequest
    from vllm.lora.worker_manager import LRUCacheWorkerLoRAManager

    folder = checkpoint("qwen3", format_)
    shapes = {name: weight.shape for name, weight in dequantised(tensors_in(folder)).items() if "_proj" in name}
    added = save_adapter(tmp_path / "adapter", shapes)
    engine = Engine(folder, {"lossless": lossless}, enable_lora=True, max_lora_rank=8)
    with engine.context():
        manager = LRUCacheWorkerLoRAManager(engine.config, torch.device("cpu"), engine.model.embedding_modules)
        engine.model = manager.create_lora_manager(engine.model, engine.config)
        every_token = (1,) * len(TOKENS)
        request = LoRARequest("adapter", 1, str(tmp_path / "adapter"))
        manager.set_active_adapters({request}, LoRAMapping(every_token, every_token, is_prefill=True))

    assert engine.report.left == {}
    expected = reference_logits(folder, TOKENS, added)
    assert distance(reference_logits(folder, TOKENS), expected) > 0.3
    assert distance(engine.logits(), expected) < 1.5 * tolerance(format_)


@pytest.mark.parametrize(
    ("architecture", "format_", "options", "arguments", "layer", "reason"),
    [
        ("llama", "bf16", {"force": False}, {}, "lm_head", "kernels for the CPU are faster"),
        ("llama", "bf16", {"leave": ["*.gate_up_proj"]}, {}, "gate_up_proj", '"leave" names it'),
        ("llama", "bf16", {}, {"cpu_offload_gb": 1}, "lm_head", "offloaded"),
        ("llama", "ct_int6", {}, {}, "o_proj", "6 bits"),
        ("qwen3_moe", "bf16", {}, {"enable_lora": True}, "routed_experts", "LoRA"),
    ],
)
def test_a_layer_that_we_cannot_serve_stays_vllms(checkpoint, architecture, format_, options, arguments, layer, reason):
    engine = Engine(checkpoint(architecture, format_), options, **arguments)

    (name,) = (name for name in engine.report.left if name.endswith(layer))
    assert reason in engine.report.left[name]
    assert reason in str(engine.report)
    assert type(engine.model.get_submodule(name).quant_method).__module__.startswith("vllm.")


def test_a_layer_that_is_left_keeps_its_activation(checkpoint):
    folder = checkpoint("llama", "bf16")
    engine = Engine(folder, {"leave": ["*.gate_up_proj"]})
    assert distance(engine.logits(), reference_logits(folder, TOKENS)) < tolerance("bf16")


def test_a_library_that_cannot_start_leaves_the_model_to_vllm(checkpoint, monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("the driver is too old")

    monkeypatch.setattr("gemmsmith.vllm._tuning.runner_for", refuse)
    folder = checkpoint("llama", "bf16")
    engine = Engine(folder)
    assert set(engine.report.left.values()) == {"gemmsmith could not start (the driver is too old)"}
    assert distance(engine.logits(), reference_logits(folder, TOKENS)) < tolerance("bf16")


def with_nan_scale(folder, copy):
    copy.mkdir()
    (copy / "config.json").write_text((folder / "config.json").read_text())
    tensors = tensors_in(folder)
    tensors["model.layers.0.mlp.up_proj.weight_scale"][3, 0] = torch.nan
    save_tensors(copy, tensors)
    return copy


def test_weights_that_packing_refuses_are_left_whole_and_never_reloaded(checkpoint, tmp_path):
    good = checkpoint("qwen3", "ct_int4")
    bad = with_nan_scale(good, tmp_path / "bad")
    engine = Engine(bad)
    assert list(engine.report.left) == ["model.layers.0.mlp.gate_up_proj"]
    assert module_named(engine, "gate_up_proj").weight_packed.shape == (512, 32)
    assert isinstance(module_named(engine, "act_fn"), activation.SiluAndMul)

    with pytest.raises(ValueError, match=r"cannot take the new weights of model\.layers\.0\.mlp\.gate_up_proj"):
        Engine(good).reload(bad)


class ReadsItsWeights(nn.Module):
    def forward(self, x):
        return x @ self.o_proj.weight


def test_quantised_weights_that_the_model_reads_itself_stay_in_vllms_layout(checkpoint, monkeypatch):
    opened_layers = _survey.opened_layers
    monkeypatch.setattr(_survey, "opened_layers", lambda model: opened_layers(nn.Sequential(model, ReadsItsWeights())))
    assert "model.layers.0.self_attn.o_proj" in Engine(checkpoint("qwen3", "ct_fp8_channel")).report.left
    assert Engine(checkpoint("qwen3", "bf16")).report.left == {}


@pytest.mark.parametrize(
    ("forward", "is_fused"),
    [
        (lambda mlp, x: mlp.down(mlp.act(mlp.up(x)[0]))[0], True),
        (lambda mlp, x: mlp.down(2 * mlp.act(mlp.up(x)[0]))[0] + x, True),
        (lambda mlp, x: mlp.down(mlp.act(2 * mlp.up(x)[0]))[0], False),
        (lambda mlp, x: mlp.down(mlp.act(both := mlp.up(x)[0]) + both[:, :64])[0], False),
        (lambda mlp, x: mlp.down(mlp.act(mlp.up(x)[0]) if len(x) > 16 else mlp.up(x)[0][:, :64])[0], False),
    ],
)
def test_an_activation_is_fused_only_if_it_alone_gets_the_product(checkpoint, forward, is_fused):
    with Engine(checkpoint("llama", "bf16")).context():
        mlp = type("MLP", (nn.Module,), {"forward": forward})()
        mlp.up, mlp.act = MergedColumnParallelLinear(32, [64, 64]), activation.SiluAndMul()
        mlp.down = RowParallelLinear(64, 32)
    assert (gating_of(mlp.up, mlp) is not None) == is_fused


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cahce": "x"}, '"cahce" is not an option of gemmsmith; there are cache'),
        ({"fuse": "false"}, "\"fuse\" is 'false', but must be true or false"),
        ({"tune_seconds": -1}, '"tune_seconds" is -1'),
        ({"cache": ""}, "the path of a file"),
        ({"leave": "*.o_proj"}, "a list of patterns"),
        ({"leave": ["o_proj"]}, '"o_proj" in gemmsmith\'s "leave" matches no layer'),
    ],
)
def test_a_bad_option_is_named(checkpoint, options, message):
    with pytest.raises(ValueError, match=message):
        Engine(checkpoint("llama", "bf16"), options)


@pytest.fixture
def log():
    """vLLM's logger does not propagate to pytest's."""
    records, logger = [], logging.getLogger("vllm.gemmsmith")
    logger.addFilter(records.append)
    yield records
    logger.removeFilter(records.append)


def test_one_log_entry_says_what_was_taken_and_left(checkpoint, log):
    Engine(checkpoint("qwen3", "ct_int4"), {"leave": ["*.o_proj"]})
    (entry,) = (record.getMessage() for record in log if record.levelno >= logging.INFO)
    assert "took 4 of 5 layers: " in entry and "2 int4 linear, 1 int4 linear with swiglu" in entry
    assert entry.endswith('Left 1 to vLLM (o_proj): the option "leave" names it.')


@pytest.mark.parametrize(
    ("target", "name", "value", "message"),
    [
        (sys.modules["vllm"], "__version_tuple__", (0, 99, 0), "it supports vLLM 0.26 to 0.36"),
        (
            LinearMethodBase,
            "apply",
            lambda self, layer, x, bias, residual: None,
            "takes (self, layer, x, bias, residual)",
        ),
    ],
)
def test_it_stands_aside_where_the_hooks_differ(monkeypatch, log, target, name, value, message):
    monkeypatch.setattr(target, name, value)
    monkeypatch.setattr(_hooks, "_with_takeover", pytest.fail)
    monkeypatch.setitem(sys.modules["vllm.model_executor.model_loader"]._LOAD_FORMAT_TO_MODEL_LOADER, "new", object)
    gemmsmith.vllm.register()
    (entry,) = (record.getMessage() for record in log)
    assert "stands aside" in entry and message in entry


@pytest.mark.parametrize("value", [None, "0"])
def test_turned_off_it_touches_nothing(monkeypatch, value):
    monkeypatch.delenv("GEMMSMITH_VLLM")
    if value is not None:
        monkeypatch.setenv("GEMMSMITH_VLLM", value)
    program = """
import os, sys
from importlib.metadata import entry_points
before = dict(os.environ)
entry_points(group="vllm.general_plugins")["gemmsmith"].load()()
assert not {"vllm", "torch"} & set(sys.modules) and os.environ == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_switch_that_is_neither_on_nor_off_is_refused(monkeypatch):
    monkeypatch.setenv("GEMMSMITH_VLLM", "maybe")
    with pytest.raises(ValueError, match="GEMMSMITH_VLLM is 'maybe'"):
        gemmsmith.vllm.register()
