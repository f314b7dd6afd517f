"""Small random models, and what any checkpoint of them computes in FP32. Nothing here uses gemmsmith or vLLM."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

VOCABULARY = 320
PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 256}
ARCHITECTURES = {
    "llama": ("llama", {}),
    "biased": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "qwen3": ("qwen3", {"tie_word_embeddings": True}),
    "gemma3": ("gemma3_text", {"tie_word_embeddings": True, "query_pre_attn_scalar": 64}),
    "qwen3_moe": ("qwen3_moe", {**_EXPERTS, "num_experts": 4, "norm_topk_prob": True}),
    "qwen2_moe": ("qwen2_moe", {**_EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 256}),
    # DeepSeek-V3's router and shared experts, with ordinary attention.
    "glm4_moe": (
        "glm4_moe",
        {**_EXPERTS, "n_routed_experts": 8, "n_group": 2, "first_k_dense_replace": 0, "routed_scaling_factor": 2.5},
    ),
    "minimax_m2": (
        "minimax_m2",
        {
            "num_experts_per_tok": 2,
            "num_local_experts": 4,
            "rotary_dim": 64,
            "scoring_func": "sigmoid",
            "use_routing_bias": True,
        },
    ),
    # Its routing weight goes on the experts' input.
    "llama4": ("llama4_text", {"num_local_experts": 4, "intermediate_size_mlp": 256}),
    # Its experts have no gate.
    "nemotron_h": (
        "nemotron_h",
        {
            **_EXPERTS,
            "n_routed_experts": 4,
            "moe_shared_expert_intermediate_size": 256,
            "layers_block_type": ["attention", "moe"],
        },
    ),
    "gpt_oss": (
        "gpt_oss",
        {"num_experts_per_tok": 2, "num_local_experts": 4, "hidden_size": 320, "intermediate_size": 160},
    ),
}


def random_model(architecture, seed=0, dtype=torch.bfloat16):
    """The layers, not the embedding, decide its logits, and every matrix has a size of its own."""
    kind, sizes = ARCHITECTURES[architecture]
    config = transformers.AutoConfig.for_model(kind, **_SIZES | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.config.architectures = [type(model).__name__]
    torch.manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if name.endswith("sinks"):
            tensor.fill_(-100)  # as if there were none
        elif name.endswith("bias"):
            tensor.normal_(0, 0.2)
        elif tensor.dim() > 1:
            tensor.normal_(0, (0.5 + torch.rand(()).item()) / 16)
    return model.eval()


def pretrained_model(layers=2, vocabulary=1024):
    """The start of SmolLM2-135M, small enough to carry to a machine with no network."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        PRETRAINED, dtype=torch.bfloat16, num_hidden_layers=layers
    )
    model.resize_token_embeddings(vocabulary)
    return model


def edit_config(folder, **changes):
    path = Path(folder, "config.json")
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))


def tensors_in(folder):
    return {name: t for path in sorted(Path(folder).glob("*.safetensors")) for name, t in load_file(path).items()}


def save_tensors(folder, tensors):
    save_file(
        {name: t.contiguous() for name, t in tensors.items()}, Path(folder, "model.safetensors"), {"format": "pt"}
    )


E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)


def _fields(words, bits=4, order=None):
    """Unpacks along the last axis."""
    places = order or range(8 * words.element_size() // bits)
    return torch.stack([(words.long() >> (bits * place)) & (2**bits - 1) for place in places], -1).flatten(-2)


def _spread(scales, shape):
    """One scale for each weight."""
    scales = scales.float().reshape(1, 1) if scales.numel() == 1 else scales.float()
    scales = scales.squeeze(3).squeeze(1) if scales.dim() == 4 else scales.reshape(len(scales), -1)
    return scales.repeat_interleave(shape[0] // len(scales), 0).repeat_interleave(shape[1] // scales.shape[1], 1)


def _decode(parts):
    if "qweight" in parts:
        if parts["qweight"].shape[1] == parts["scales"].shape[1]:  # GPTQ
            bits = 32 * len(parts["qweight"]) // len(parts["g_idx"]) if "g_idx" in parts else 4
            codes, zeros = _fields(parts["qweight"].T, bits), _fields(parts["qzeros"], bits).T + 1
            if "g_idx" in parts:
                return (codes - zeros[:, parts["g_idx"]]) * parts["scales"].T[:, parts["g_idx"]].float()
        else:
            codes, zeros = (_fields(parts[name], order=AWQ_ORDER).T for name in ("qweight", "qzeros"))
        return (codes - _spread(zeros, codes.shape)) * _spread(parts["scales"].T, codes.shape)
    values = parts.get("weight", parts.get("weight_packed"))
    scales = parts.get("weight_scale", parts.get("weight_scale_inv"))
    if values.dtype == torch.int32:
        bits = 32 * values.shape[1] // int(parts["weight_shape"][1])
        codes = _fields(values, bits)
        zeros = (
            _spread(_fields(parts["weight_zero_point"].T).T, codes.shape)
            if "weight_zero_point" in parts
            else 2 ** (bits - 1)
        )
        values = codes - zeros
    elif values.dtype == torch.uint8:
        values = E2M1[_fields(values)] * parts.get("weight_scale_2", 1) / parts.get("weight_global_scale", 1)
    scales = torch.exp2(scales.float() - 127) if scales.dtype == torch.uint8 else scales
    return values.float() * _spread(scales, values.shape)


def dequantised(tensors):
    modules, plain = defaultdict(dict), {}
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        modules[module][leaf] = tensor
    for module, parts in modules.items():
        if parts.keys() & {"scales", "weight_scale", "weight_scale_inv"}:
            parts = {"weight": _decode(parts)} | {leaf: parts[leaf] for leaf in parts.keys() & {"bias"}}
        for matrix in [leaf.removesuffix("_blocks") for leaf in parts if leaf.endswith("_blocks")]:
            blocks, scales = parts.pop(f"{matrix}_blocks"), parts.pop(f"{matrix}_scales")
            parts[matrix] = (E2M1[_fields(blocks)] * torch.exp2(scales.float() - 127)[..., None]).flatten(-2).mT
        plain |= {f"{module}.{leaf}": tensor.float() for leaf, tensor in parts.items()}
    return plain


def reference_logits(folder, tokens, added=None):
    """[tokens, vocabulary]. `added` holds what an adapter adds to weights."""
    weights = dequantised(tensors_in(folder))
    for name, delta in (added or {}).items():
        weights[name] = weights[name] + delta
    with tempfile.TemporaryDirectory() as plain, torch.no_grad():
        Path(plain, "config.json").write_text(Path(folder, "config.json").read_text())
        edit_config(plain, quantization_config=None)
        save_tensors(plain, weights)
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            plain, dtype=torch.float32, output_loading_info=True
        )
        assert not loading["missing_keys"]
        return model(torch.tensor([tokens])).logits[0]


def distance(logits, reference):
    """Relative, for a typical token: rounding may tip a router for a few."""
    errors = (logits.float() - reference).norm(dim=-1) / reference.norm(dim=-1)
    return errors.quantile(0.8).item()
