"""Random weights in the layouts of real checkpoints."""

import pytest
import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64}


def on(device, tensors):
    return {name: tensor.to(device) for name, tensor in tensors.items()}


def weights_seen(linear):
    return linear(torch.eye(linear.in_features, dtype=linear.dtype, device=linear.codes.device)).T.cpu()


def powers_of_two(*shape):
    return 2.0 ** torch.randint(-9, -5, shape)


def fp4_codes(n, k):
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8)
    return codes, E2M1[torch.stack([codes & 15, codes >> 4], -1).long()].flatten(1)


def words(nibbles, axis, order=range(8)):
    grouped = nibbles.movedim(axis, -1).unflatten(-1, (-1, 8))[..., list(order)]
    return (grouped << 4 * torch.arange(8)).sum(-1).int().movedim(-1, axis)


def int8_checkpoint(kind, n, groups):
    """`groups` has each column's."""
    k = len(groups)
    codes, scales = torch.randint(-128, 128, (n, k)), powers_of_two(n, int(groups.max()) + 1) / 16
    weights, packed = codes * scales[:, groups], (codes + 128).to(torch.uint8).view(torch.int32)
    if kind == "int8_row":
        return {"weight": codes.to(torch.int8), "weight_scale": scales}, weights, None
    if kind == "int8_packed":
        tensors = {"weight_packed": packed, "weight_scale": scales.bfloat16(), "weight_shape": torch.tensor([n, k])}
        return {**tensors, "weight_g_idx": groups}, weights, None
    zeros = torch.full((scales.shape[1], n // 4), 0x7F7F7F7F, dtype=torch.int32)
    tensors = {"qweight": packed.T, "qzeros": zeros, "scales": scales.T.half(), "g_idx": groups}
    return tensors, weights, {**GPTQ, "bits": 8}


def checkpoint(kind, n, k):
    """Random tensors in one layout, the weights that they stand for, and the model's quantization_config."""
    if kind in ("modelopt", "nvfp4"):
        (codes, values), factor = fp4_codes(n, k), powers_of_two()
        scales = (torch.rand(n, k // 16) * 4).to(torch.float8_e4m3fn)
        tensors = {"weight": codes, "weight_scale_2": factor, "input_scale": torch.tensor(3.0)}
        if kind == "nvfp4":
            tensors = {"weight_packed": codes, "weight_global_scale": 1 / factor.view(1)}
        return {**tensors, "weight_scale": scales}, values * scales.float().repeat_interleave(16, 1) * factor, None
    if kind == "mxfp4":
        (codes, values), scales = fp4_codes(n, k), torch.randint(118, 124, (n, k // 32), dtype=torch.uint8)
        return {"weight": codes, "weight_scale": scales}, values * 2 ** (scales - 127.0).repeat_interleave(32, 1), None
    if kind == "mxfp8":
        values = (torch.randn(n, k) * 4).to(torch.float8_e4m3fn)
        scales = torch.randint(117, 122, (n, k // 32), dtype=torch.uint8)
        weights = values.float() * 2 ** (scales - 127.0).repeat_interleave(32, 1)
        return {"weight": values, "weight_scale": scales}, weights, None
    if kind.startswith("int8"):
        return int8_checkpoint(kind, n, torch.arange(k).int() // (k if kind == "int8_row" else 64))
    if kind.startswith("fp8"):
        values = (torch.randn(n, k) * 4).to(torch.float8_e4m3fn)
        scales = powers_of_two(*{"fp8": (), "fp8_row": (n, 1), "fp8_block": (-(-n // 128), -(-k // 128))}[kind])
        name, each = "weight_scale", scales
        if kind == "fp8_block":
            name, each = "weight_scale_inv", scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]
        return {"weight": values, name: scales}, values.float() * each, None
    codes, scales = torch.randint(16, (k, n)), powers_of_two(k // 64, n)
    zeros = torch.full((k // 64, n), 8) if kind == "gptq_symmetric" else torch.randint(1, 16, (k // 64, n))
    weights = ((codes - zeros.repeat_interleave(64, 0)) * scales.repeat_interleave(64, 0)).T
    if kind == "awq":
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        tensors = {"qweight": words(codes, 1, order), "qzeros": words(zeros, 1, order), "scales": scales.half()}
        return tensors, weights, {**GPTQ, "quant_method": "awq", "version": "GEMM"}
    tensors = {"qweight": words(codes, 0), "qzeros": words(zeros - int(kind != "gptq_v2"), 1), "scales": scales.half()}
    layout = "gptq_v2" if kind == "gptq_v2" else "gptq"
    return {**tensors, "g_idx": torch.arange(k).int() // 64}, weights, {**GPTQ, "checkpoint_format": layout}


KINDS = [
    *("modelopt", "nvfp4", "mxfp4", "fp8", "fp8_row", "fp8_block", "gptq", "gptq_symmetric", "gptq_v2", "awq"),
    *("mxfp8", "int8_row", "int8_packed", "int8_gptq"),
]


def experts_checkpoint(kind, count, hidden, intermediate):
    """As `checkpoint`, for gated experts stored apart. The weights are by expert and projection."""
    shapes = {
        "gate_proj": (intermediate, hidden),
        "up_proj": (intermediate, hidden),
        "down_proj": (hidden, intermediate),
    }
    tensors, dense = {}, {}
    for expert in range(count):
        for name, shape in shapes.items():
            part, dense[expert, name], config = checkpoint(kind, *shape)
            tensors.update({f"{expert}.{name}.{suffix}": tensor for suffix, tensor in part.items()})
    return tensors, dense, config


def compress(model, scheme):
    """Quantises and packs every linear layer but the head, all with the compressed-tensors package."""
    package = pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    apply_quantization_config(model, QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"]))
    for layer in model.modules():
        if not hasattr(layer, "weight_scale"):
            continue
        weight, (rows, columns) = layer.weight, torch.atleast_2d(layer.weight_scale).shape
        blocks = weight.view(rows, len(weight) // rows, columns, -1)
        factor = None
        if hasattr(layer, "weight_global_scale"):
            factor = layer.weight_global_scale.copy_(generate_gparam(weight.min(), weight.max()))
        ranges = blocks.amin((1, 3)), blocks.amax((1, 3))
        scales, zeros = calculate_qparams(*ranges, layer.quantization_scheme.weights, factor)
        layer.weight_scale.copy_(scales.view_as(layer.weight_scale))
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.copy_(zeros.view_as(layer.weight_zero_point))
    compressor = package.ModelCompressor.from_pretrained_model(model, "pack-quantized" if scheme == "W4AFP8" else None)
    compressor.compress_model(model)
    return compressor
