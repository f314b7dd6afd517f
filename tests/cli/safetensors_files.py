"""Writes checkpoints. A tensor is (dtype, shape), or (dtype, shape, bytes to repeat)."""

import json
import math
import struct

BITS = {"BF16": 16, "F16": 16, "F32": 32, "I32": 32, "I64": 64, "U8": 8, "I8": 8, "F8_E4M3": 8, "F8_E8M0": 8}


def with_length(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def write_tensors(path, tensors):
    """A tensor without bytes is a hole in the file."""
    header, end = {}, 0
    for name, (dtype, shape, *_) in tensors.items():
        start, end = end, end + math.prod(shape) * BITS[dtype] // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    with path.open("wb") as file:
        base = file.write(with_length(header | {"__metadata__": {"format": "pt"}}))
        for name, (_, _, *pattern) in tensors.items():
            start, stop = header[name]["data_offsets"]
            if pattern:
                file.seek(base + start)
                file.write((pattern[0] * ((stop - start) // len(pattern[0]) + 1))[: stop - start])
        file.truncate(base + end)


def write_checkpoint(folder, tensors, config=None):
    write_tensors(folder / "model.safetensors", tensors)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def compressed(weights, inputs=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"all": group}, "ignore": ["lm_head"]}


FP8 = {"type": "float", "num_bits": 8}
FP4 = {"type": "float", "num_bits": 4}
INT4 = {"type": "int", "num_bits": 4, "group_size": 64}

# The "quantization_config" of each way to store a layer.
SCHEMES = {
    "bf16": None,
    "fp16": None,
    "static_fp8": {"quant_method": "fp8", "activation_scheme": "static"},
    "channel_fp8": compressed(FP8 | {"strategy": "channel"}, FP8 | {"strategy": "token"}),
    "block_fp8": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "modelopt_nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"]},
    "compressed_nvfp4": compressed(FP4 | {"group_size": 16}, FP4 | {"group_size": 16}),
    "compressed_mxfp4": compressed(FP4 | {"group_size": 32}),
    "compressed_int4": compressed(INT4 | {"symmetric": False}),
    "gptq": {"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True},
}

# Finite and small in every format: none has the top bit of an exponent set.
VALUES = bytes((37 * i) % 251 & 0xAB for i in range(502))
SMALL = struct.pack("<f", 1 / 64)
SMALL_BF16, SMALL_FP16 = SMALL[2:], struct.pack("<e", 1 / 64)


def half_of(scheme):
    return "F16" if scheme in ("fp16", "gptq", "awq") else "BF16"


def stored_layer(scheme, n, k):
    fp8, fp4 = ("F8_E4M3", [n, k], VALUES), ("U8", [n, k // 2], VALUES)
    fp4_scales = ("F8_E4M3", [n, k // 16], b"\x30\x38")
    zeros, scales = ("I32", [k // 64, n // 8], b"\x77"), ("F16", [k // 64, n], SMALL_FP16)
    return {
        "static_fp8": {"weight": fp8, "weight_scale": ("F32", [], SMALL), "input_scale": ("F32", [], SMALL)},
        "channel_fp8": {"weight": fp8, "weight_scale": ("BF16", [n, 1], SMALL_BF16)},
        "block_fp8": {"weight": fp8, "weight_scale_inv": ("F32", [-(-n // 128), -(-k // 128)], SMALL)},
        "modelopt_nvfp4": {"weight": fp4, "weight_scale": fp4_scales, "weight_scale_2": ("F32", [], SMALL)},
        "compressed_nvfp4": {
            "weight_packed": fp4,
            "weight_scale": fp4_scales,
            "weight_global_scale": ("F32", [1], struct.pack("<f", 64)),
        },
        "compressed_mxfp4": {"weight_packed": fp4, "weight_scale": ("U8", [n, k // 32], b"\x78\x79")},
        "compressed_int4": {
            "weight_packed": ("I32", [n, k // 8], VALUES),
            "weight_scale": ("BF16", [n, k // 64], SMALL_BF16),
            "weight_zero_point": ("I32", [n // 8, k // 64], b"\x67"),
            "weight_shape": ("I64", [2], struct.pack("<qq", n, k)),
        },
        "gptq": {"qweight": ("I32", [k // 8, n], VALUES), "qzeros": zeros, "scales": scales},
        "awq": {"qweight": ("I32", [k, n // 8], VALUES), "qzeros": zeros, "scales": scales},
    }.get(scheme, {"weight": (half_of(scheme), [n, k], VALUES)})


def stored_layers(scheme, sizes):
    """`sizes` gives N and K by the module's path."""
    return {f"{path}.{name}": one for path, size in sizes.items() for name, one in stored_layer(scheme, *size).items()}


def small_llama(scheme, experts=0):
    """The tensors and the config of two layers, with a tied head. With experts it is a Mixtral."""
    block = {"self_attn.q_proj": (256, 256), "self_attn.k_proj": (128, 256), "self_attn.v_proj": (128, 256)}
    block["self_attn.o_proj"] = (256, 256)
    if not experts:
        block |= {"mlp.gate_proj": (512, 256), "mlp.up_proj": (512, 256), "mlp.down_proj": (256, 512)}
    for expert in range(experts):
        path = f"block_sparse_moe.experts.{expert}"
        block |= {f"{path}.w1": (512, 256), f"{path}.w3": (512, 256), f"{path}.w2": (256, 512)}
    half = half_of(scheme)
    tensors = {"model.embed_tokens.weight": (half, [1000, 256], VALUES)}
    for layer in ("model.layers.0", "model.layers.1"):
        tensors |= stored_layers(scheme, {f"{layer}.{path}": size for path, size in block.items()})
        tensors[f"{layer}.input_layernorm.weight"] = (half, [256], VALUES)
        if experts:
            tensors[f"{layer}.block_sparse_moe.gate.weight"] = (half, [experts, 256], VALUES)
    config = {
        "model_type": "mixtral" if experts else "llama",
        "dtype": "float16" if half == "F16" else "bfloat16",
        **{"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000},
        **{"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True},
        **({"num_local_experts": experts, "num_experts_per_tok": 2} if experts else {}),
        "quantization_config": SCHEMES[scheme],
    }
    return tensors, config
