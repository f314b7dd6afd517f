"""Saves a small model in each format: by the format's own package, or else as its readers define it."""

import json
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from models import AWQ_ORDER, VOCABULARY, edit_config, pretrained_model, random_model, save_tensors, tensors_in
from torch import nn

_MATRIX = re.compile(r"(.*_proj)\.weight")
_FP8_WEIGHTS = {"weights": {"num_bits": 8, "type": "float", "strategy": "channel"}}
_INT6_WEIGHTS = {"weights": {"num_bits": 6, "type": "int", "strategy": "group", "group_size": 128}}


def _unquantised(tensors):
    return ["lm_head", *(name.removesuffix(".weight") for name in tensors if name.endswith("gate.weight"))]


def _plain(model, folder):
    model.save_pretrained(folder)


def _encoded(encode, config, exceptions, model, folder):
    """`encode` turns one matrix into its module's tensors. `exceptions` is the config's key for the other layers."""
    model.save_pretrained(folder)
    tensors = {}
    for name, tensor in tensors_in(folder).items():
        if match := _MATRIX.fullmatch(name):
            # Parts that vLLM fuses must not share a scale by chance.
            encoded = encode(tensor.float() * (0.6 + 0.8 * torch.rand(())))
            tensors |= {f"{match[1]}.{leaf}": part for leaf, part in encoded.items()}
        else:
            tensors[name] = tensor
    save_tensors(folder, tensors)
    edit_config(folder, quantization_config=config | {exceptions: _unquantised(tensors)})


def _fp8_tensor(weight):
    scale = weight.abs().max() / 448
    return {
        "weight": (weight / scale).to(torch.float8_e4m3fn),
        "weight_scale": scale,
        "input_scale": torch.tensor(0.05),
    }


def _fp8_block(weight):
    blocks = weight.unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    scales *= 1 + torch.rand_like(scales)
    return {"weight": (blocks / scales).view_as(weight).to(torch.float8_e4m3fn), "weight_scale_inv": scales[:, 0, :, 0]}


def _nvfp4(weight):
    n, k = weight.shape
    return {
        "weight": torch.randint(256, (n, k // 2), dtype=torch.uint8),
        "weight_scale": (64 + 128 * torch.rand(n, k // 16)).to(torch.float8_e4m3fn),
        "weight_scale_2": weight.std() / 3 / 128,
        "input_scale": torch.tensor(0.01),
    }


def _words(codes, order):
    return sum(codes[..., index::8] << (4 * place) for index, place in enumerate(order)).int()


def _awq(group_size, weight):
    n, k = weight.shape
    codes, scales = torch.randint(1, 16, (k, n)), (0.5 + torch.rand(k // group_size, n)) * weight.std() / 4.5
    zeros = torch.randint(6, 11, scales.shape)
    return {"qweight": _words(codes, AWQ_ORDER), "qzeros": _words(zeros, AWQ_ORDER), "scales": scales.bfloat16().half()}


def _gptq(bits, is_act_order, weight):
    """Symmetric, in groups of 64. Parts that share an input share its order, as they do in GPTQ."""
    n, k = weight.shape
    per_word, zero = 32 // bits, 2 ** (bits - 1)
    codes, scales = torch.randint(1, 2 * zero, (k, n)), (0.5 + torch.rand(k // 64, n)) * weight.std() / (0.56 * zero)
    groups = torch.arange(k, dtype=torch.int32) // 64
    if is_act_order:
        groups = groups[torch.randperm(k, generator=torch.Generator().manual_seed(k))]

    def words(fields):
        return sum(fields[..., index::per_word] << (bits * index) for index in range(per_word)).int()

    zeros = words(torch.full(scales.shape, zero - 1))
    return {"qweight": words(codes.T).T, "qzeros": zeros, "scales": scales.bfloat16().half(), "g_idx": groups}


def _gpt_oss(model, folder):
    model.save_pretrained(folder)
    tensors = tensors_in(folder)
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, k, n = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, n, k // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(120, 123, (experts, n, k // 32), dtype=torch.uint8)
    save_tensors(folder, tensors)
    kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    edit_config(folder, quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": kept})


def _calibrate(layer):
    """Round to nearest, as llm-compressor's min-max observer does."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args, weight = layer.quantization_scheme.weights, layer.weight.data
    factor = None
    if hasattr(layer, "weight_global_scale"):
        factor = layer.weight_global_scale.data.copy_(generate_gparam(weight.min().float(), weight.max().float()))
    rows, columns = (*layer.weight_scale.shape, 1)[:2]
    blocks = weight.unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
    scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, global_scale=factor)
    for name, value in {"weight_scale": scales, "weight_zero_point": zeros}.items():
        if hasattr(layer, name):
            getattr(layer, name).data.copy_(value.view_as(getattr(layer, name)))
    for name, value in {"input_scale": 0.05, "input_global_scale": 100}.items():
        if hasattr(layer, name):
            getattr(layer, name).data.fill_(value)


def _compressed_tensors(preset, model, folder):
    from compressed_tensors import ModelCompressor, QuantizationConfig
    from compressed_tensors.quantization import apply_quantization_config

    # transformers stacks experts in memory, but the package takes them as they are saved: each a linear layer.
    model.save_pretrained(folder)
    tensors, tree, layers = tensors_in(folder), nn.Module(), []
    for name in list(tensors):
        if match := _MATRIX.fullmatch(name):
            *path, leaf = match[1].split(".")
            parent = tree
            for step in path:
                if not hasattr(parent, step):
                    parent.add_module(step, nn.Module())
                parent = getattr(parent, step)
            layers.append(nn.Linear(*reversed(tensors[name].shape), bias=False))
            layers[-1].weight.data = tensors.pop(name) * (0.6 + 0.8 * torch.rand(()).item())
            parent.add_module(leaf, layers[-1])
    groups = {preset: ["Linear"]} if isinstance(preset, str) else {"group_0": preset | {"targets": ["Linear"]}}
    apply_quantization_config(tree, QuantizationConfig(config_groups=groups))
    for layer in layers:
        _calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(tree, "pack-quantized" if preset == "W4AFP8" else None)
    compressor.compress_model(tree)
    compressor.quantization_config.ignore = _unquantised(tensors)
    compressor.update_config(folder)
    save_tensors(folder, tensors | tree.state_dict())


def _modelopt(preset, model, folder):
    quantization = pytest.importorskip("modelopt.torch.quantization")
    export = pytest.importorskip("modelopt.torch.export")
    quantization.quantize(model, getattr(quantization, preset), lambda net: net(torch.randint(VOCABULARY, (4, 64))))
    export.export_hf_checkpoint(model, export_dir=folder)


def auto_rounder(layout, model):
    auto_round = pytest.importorskip("auto_round")
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = models.WordLevel({str(index): index for index in range(VOCABULARY)}, "0")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words))
    options = {
        "scheme": "W4A16",
        "sym": layout != "auto_awq",
        "iters": 0,
        "disable_opt_rtn": True,
        "device_map": "cpu",
        "amp": False,  # or it rounds its results to BF16, on processors that have that
    }
    return auto_round.AutoRound(model, tokenizer, **options)


def _auto_round(layout, model, folder):
    with tempfile.TemporaryDirectory() as scratch:
        _, saved = auto_rounder(layout, model).quantize_and_save(scratch, format=layout)
        shutil.copytree(saved, folder, dirs_exist_ok=True)


def _as_modelopt(encode, algorithm):
    return partial(_encoded, encode, {"quant_method": "modelopt", "quant_algo": algorithm, "group_size": 16}, "ignore")


def _as_fp8(encode, **config):
    return partial(_encoded, encode, {"quant_method": "fp8", **config}, "ignored_layers")


def _as_awq(group_size):
    config = {"quant_method": "awq", "bits": 4, "group_size": group_size, "zero_point": True, "version": "gemm"}
    return partial(_encoded, partial(_awq, group_size), config, "modules_to_not_convert")


def _as_gptq(bits, is_act_order):
    config = {"quant_method": "gptq", "bits": bits, "group_size": 64, "sym": True, "desc_act": is_act_order}
    return partial(_encoded, partial(_gptq, bits, is_act_order), config, "modules_to_not_convert")


# Each format's writer, and the weights that gemmsmith should make of it.
FORMATS = {
    "bf16": (_plain, "bf16"),
    "fp16": (_plain, "fp16"),
    "fp8_tensor": (_as_fp8(_fp8_tensor, activation_scheme="static"), "fp8_row"),
    "fp8_block": (_as_fp8(_fp8_block, activation_scheme="dynamic", weight_block_size=[128, 128]), "fp8_block"),
    "gptq": (_as_gptq(4, is_act_order=False), "int4"),
    "gptq_act_order": (_as_gptq(4, is_act_order=True), "int4"),
    "gptq_8": (_as_gptq(8, is_act_order=False), "int8_group"),
    "awq": (_as_awq(128), "int4"),
    "modelopt_fp8": (_as_modelopt(_fp8_tensor, "FP8"), "fp8_row"),
    "modelopt_nvfp4": (_as_modelopt(_nvfp4, "NVFP4"), "nvfp4"),
    "mxfp4": (_gpt_oss, "mxfp4"),
    "ct_fp8_tensor": (partial(_compressed_tensors, "FP8"), "fp8_row"),
    "ct_fp8_channel": (partial(_compressed_tensors, "FP8_DYNAMIC"), "fp8_row"),
    "ct_fp8_block": (partial(_compressed_tensors, "FP8_BLOCK"), "fp8_block"),
    "ct_int4": (partial(_compressed_tensors, "W4A16"), "int4"),
    "ct_int4_zeros": (partial(_compressed_tensors, "W4A16_ASYM"), "int4"),
    "ct_nvfp4": (partial(_compressed_tensors, "NVFP4"), "nvfp4"),
    "ct_nvfp4_a16": (partial(_compressed_tensors, "NVFP4A16"), "nvfp4"),
    "ct_mxfp4": (partial(_compressed_tensors, "MXFP4A16"), "mxfp4"),
    "ct_int8": (partial(_compressed_tensors, "W8A16"), "int8_group"),
    "ct_w8a8": (partial(_compressed_tensors, "W8A8"), "int8"),
    "ct_mxfp8": (partial(_compressed_tensors, "MXFP8"), "mxfp8"),
    "ct_int4_fp8": (partial(_compressed_tensors, "W4AFP8"), "int4"),
    "ct_weights_only": (partial(_compressed_tensors, _FP8_WEIGHTS), "fp8_row"),
    "ct_int6": (partial(_compressed_tensors, _INT6_WEIGHTS), None),
    "by_modelopt_fp8": (partial(_modelopt, "FP8_DEFAULT_CFG"), "fp8_row"),
    "by_modelopt_fp8_channel": (partial(_modelopt, "FP8_PER_CHANNEL_PER_TOKEN_CFG"), "fp8_row"),
    "by_modelopt_fp8_block": (partial(_modelopt, "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG"), "fp8_block"),
    "by_modelopt_nvfp4": (partial(_modelopt, "NVFP4_DEFAULT_CFG"), "nvfp4"),
    "by_auto_round_gptq": (partial(_auto_round, "auto_gptq"), "int4"),
    "by_auto_round_awq": (partial(_auto_round, "auto_awq"), "int4"),
}


def tolerance(format_):
    """Of `models.distance`. FP8 activations keep 3 bits, BF16 ones 7, and about eight roundings add up."""
    if format_ == "ct_w8a8":
        return 0.04  # a token's peak is about four deviations, which leaves INT8 five bits
    return 0.12 if "fp8" in format_ and format_ != "ct_mxfp8" else 0.02


def save(root, architecture, format_, seed=0):
    """Returns the checkpoint's folder, which is made only once."""
    folder = Path(root, f"{architecture}-{format_}-{seed}")
    with FileLock(f"{folder}.lock"), torch.no_grad():
        if not (folder / "complete").exists():
            dtype = torch.float16 if format_ == "fp16" else torch.bfloat16
            model = pretrained_model() if architecture == "smollm2" else random_model(architecture, seed, dtype)
            FORMATS[format_][0](model, folder)
            (folder / "complete").touch()
    return folder


def with_outliers(source, folder):
    """A copy in which a third of the tokens bring a few channels that are 1,000 times the others."""
    shutil.copytree(source, folder)
    tensors = tensors_in(folder)
    tensors["model.embed_tokens.weight"][::3, 5::64] *= 1000
    save_tensors(folder, tensors)
    return folder


def save_adapter(folder, checkpoint_shapes, rank=8):
    """A LoRA adapter in peft's layout, for the matrices of these names and shapes. Returns what it adds to each."""
    torch.manual_seed(1)
    tensors, added = {}, {}
    for name, (n, k) in checkpoint_shapes.items():
        down, up = (torch.randn(rank, k) / 16).bfloat16(), (torch.randn(n, rank) / 4).bfloat16()
        stem = "base_model.model." + name.removesuffix(".weight")
        tensors |= {f"{stem}.lora_A.weight": down, f"{stem}.lora_B.weight": up}
        added[name] = up.float() @ down.float()
    Path(folder).mkdir(exist_ok=True)
    save_tensors(folder, tensors)
    Path(folder, "model.safetensors").rename(Path(folder, "adapter_model.safetensors"))
    targets = sorted({name.split(".")[-2] for name in checkpoint_shapes})
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets, "bias": "none"}
    Path(folder, "adapter_config.json").write_text(json.dumps(config))
    return added
