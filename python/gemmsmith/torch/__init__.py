"""Inference modules for PyTorch. They run on the current stream, under torch.compile and in CUDA graphs."""

from gemmsmith.torch._linear import Linear
from gemmsmith.torch._load import load
from gemmsmith.torch._moe import MoE
from gemmsmith.torch._norm import RMSNorm
from gemmsmith.torch._reload import load_weights
from gemmsmith.torch._runners import configure, counters, tune
from gemmsmith.torch._saving import original_weights
from gemmsmith.torch._swap import swap_layers

__all__ = [
    "Linear",
    "MoE",
    "RMSNorm",
    "configure",
    "counters",
    "load",
    "load_weights",
    "original_weights",
    "swap_layers",
    "tune",
]
