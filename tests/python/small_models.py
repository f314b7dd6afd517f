"""Modules and models that several test files use."""

from collections import OrderedDict

import gemmsmith.torch as gs
import pytest
import torch
from torch import nn

SIZES = {
    **{"vocab_size": 128, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "pad_token_id": 0},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "initializer_range": 0.06},
    # Every token takes every expert, so that rounding cannot change the routing.
    **{"num_experts": 4, "num_local_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 4},
    **{"moe_intermediate_size": 64, "shared_expert_intermediate_size": 64},
}


def integers(*shape, device="cpu", dtype=torch.bfloat16):
    """Small enough that every sum is exact."""
    return torch.randint(-2, 3, shape, device=device).to(dtype)


def product(x, weight, bias=0):
    return (x.double() @ weight.double().T + bias).to(x.dtype)


class Block(nn.Module):
    """Both operators, with PyTorch's own between them."""

    def __init__(self, device, quantize=None):
        super().__init__()

        def normal(*shape):
            return (torch.randn(shape, device=device) / 8).bfloat16()

        self.first = gs.Linear(
            {"weight": normal(256, 128), "bias": normal(256)}, nonlinearity="swiglu", quantize=quantize
        )
        self.router = gs.Linear({"weight": normal(8, 128)})
        experts = {"gate_up_proj": normal(8, 128, 128), "down_proj": normal(8, 128, 64)}
        self.moe = gs.MoE(experts, top_k=2, router="renormalize", quantize=quantize)

    def forward(self, x):
        hidden = self.first(x) * 2
        return self.moe(hidden, self.router(hidden))


def small_model(family, device, **sizes):
    transformers = pytest.importorskip("transformers", minversion="5")
    config = getattr(transformers, f"{family}{'Text' * (family == 'Gemma3')}Config")(**{**SIZES, **sizes})
    model = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
    return model.bfloat16()


def count(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


class Attention(nn.Module):
    """Uses its input as the attention modules that we fuse do."""

    def __init__(self):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(32, 32) for _ in range(3))

    def forward(self, hidden_states):
        return self.q_proj(hidden_states) * self.k_proj(hidden_states) + self.v_proj(hidden_states)


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = (nn.Linear(32, 32, bias=False) for _ in range(3))
        self.act_fn = nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def tied_model():
    """A language model that needs no transformers, and whose head shares the embedding's weight."""
    layers = {
        "embed": nn.Embedding(16, 32),
        "attention": Attention(),
        "mlp": MLP(),
        "lm_head": nn.Linear(32, 16, False),
    }
    layers["lm_head"].weight = layers["embed"].weight
    return nn.Sequential(OrderedDict(layers)).bfloat16()


def is_close(ours, expected, share):
    return (ours.double() - expected.double()).norm() <= share * expected.double().norm()
