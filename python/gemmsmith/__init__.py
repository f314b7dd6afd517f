"""Tuned and verified GEMM and MoE kernels for LLM inference. PyTorch's modules are in `gemmsmith.torch`."""

from gemmsmith import _core
from gemmsmith._gemm import Gemm, GemmOp
from gemmsmith._moe import MoE, MoEOp
from gemmsmith._norm import Norm, NormOp
from gemmsmith._quantize import Quantize, QuantizeOp
from gemmsmith._runner import Runner

__all__ = [
    "LOSSLESS_LAYOUT_VERSION",
    "PACKED_LAYOUT_VERSION",
    "Gemm",
    "GemmOp",
    "MoE",
    "MoEOp",
    "Norm",
    "NormOp",
    "Quantize",
    "QuantizeOp",
    "Runner",
]
__version__: str = _core.version()

PACKED_LAYOUT_VERSION: int = _core.packed_layout_version()
LOSSLESS_LAYOUT_VERSION: int = _core.lossless_layout_version()
