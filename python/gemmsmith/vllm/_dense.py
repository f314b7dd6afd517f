"""Linear layers and LM heads."""

from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.linear import LinearMethodBase, RowParallelLinear, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.input_quant_fp8 import QuantFP8
from vllm.model_executor.layers.quantization.utils import quant_utils
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod, VocabParallelEmbedding

from gemmsmith.torch import Linear
from gemmsmith.torch._operators import linear, linear_fp8
from gemmsmith.torch._problems import FORMAT_OF, problem_of, with_fields
from gemmsmith.torch._stored import Stored
from gemmsmith.vllm._claim import Claim
from gemmsmith.vllm._gating import Gating
from gemmsmith.vllm._matrices import read_matrix
from gemmsmith.vllm._parameters import hold, hold_weights

_QUANT_KEYS = {"fp8_row": quant_utils.kFp8DynamicTokenSym, "fp8_block": quant_utils.kFp8Dynamic128Sym}


class DenseMethod(LinearMethodBase):
    """`apply` is traced by torch.compile, so all that it reads are plain attributes."""

    supports_pre_processed_weights = False
    problem: str
    biased_problem: str
    width: int
    weight_name: str
    scales_name: str
    order_name: str | None = None
    quantizer: Any = None

    def __init__(self, claim: "DenseClaim") -> None:
        self.claim = claim

    def create_weights(self, layer: nn.Module, *args: Any, **kwargs: Any) -> None:
        self.claim.stock.create_weights(layer, *args, **kwargs)

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        self.claim.process()

    def apply(self, layer: nn.Module, x: Any, bias: Tensor | None = None) -> Tensor:
        weight, scales = getattr(layer, self.weight_name), getattr(layer, self.scales_name)
        problem = self.problem if bias is None else self.biased_problem
        if not isinstance(x, Tensor):  # a QuantizedActivation, from a kernel that the model has fused by hand
            return linear_fp8(x.data, x.scale, weight, scales, bias, self.width, problem)
        if self.order_name is not None:
            return linear(x, weight, scales, bias, self.width, problem, getattr(layer, self.order_name))
        if self.quantizer is None or not torch.compiler.is_compiling():
            return linear(x, weight, scales, bias, self.width, problem)
        codes, x_scales = self.quantizer(x.reshape(-1, x.shape[-1]))
        return linear_fp8(codes, x_scales, weight, scales, bias, self.width, problem).view(*x.shape[:-1], self.width)


# Models ask for these two classes before they read 16-bit weights themselves, which stay as they were.
class SixteenBitMethod(DenseMethod, UnquantizedLinearMethod):
    pass


class SixteenBitHeadMethod(DenseMethod, UnquantizedEmbeddingMethod):
    embedding = UnquantizedEmbeddingMethod.embedding


class DenseClaim(Claim):
    def __init__(self, name: str, layer: Any, max_m: int, gating: Gating | None, vllm_quantizer: bool) -> None:
        super().__init__(name, layer, max_m)
        self.gating, self.uses_vllm_quantizer = gating, vllm_quantizer
        self.fusion = {} if gating is None else gating.epilogue
        self.is_head = isinstance(layer, VocabParallelEmbedding)
        self.dtype: torch.dtype = layer.params_dtype
        if self.is_head:
            self.widths, self.k = [layer.num_embeddings_per_partition], layer.embedding_dim
        else:
            self.widths = layer.output_partition_sizes
            self.k = getattr(layer, "input_size_per_partition", layer.input_size)

    def _read(self) -> Stored:
        return read_matrix(self.layer, self.stock, self.widths, self.k)

    def build(self) -> Linear:
        options = {"quantize": self.quantize, "fp8_activations": self.fp8_activations, **self.fusion}
        return Linear(self._read(), dtype=self.dtype, name=self.name, **options)

    def _biased(self) -> str:
        return with_fields(self.problem, bias="channel", bias_format=FORMAT_OF[self.dtype])

    def _adds_bias(self) -> bool:
        layer: Any = self.layer
        is_added_elsewhere = getattr(layer, "skip_bias_add", False) or (
            isinstance(layer, RowParallelLinear) and layer.tp_rank > 0
        )
        return getattr(layer, "bias", None) is not None and not is_added_elsewhere

    def kind(self) -> str:
        return super().kind() + repr((self.widths, self.dtype))

    def served_problem(self) -> str:
        return self._biased() if self._adds_bias() else self.problem

    def describe(self) -> str:
        what = f"{self.format} {'head' if self.is_head else 'linear'}"
        return f"{what} with {self.fusion['nonlinearity']}" if self.fusion else what

    def method(self) -> DenseMethod:
        if self.quantize is not None:
            return DenseMethod(self)
        if isinstance(self.stock, UnquantizedEmbeddingMethod):
            return SixteenBitHeadMethod(self)
        return (SixteenBitMethod if isinstance(self.stock, UnquantizedLinearMethod) else DenseMethod)(self)

    def adopt(self, module: Linear) -> None:
        layer, method, stored = self.layer, self.layer.quant_method, self._read()
        weight, scales, _, *order = module.operands()
        assert isinstance(method, DenseMethod) and weight is not None
        method.weight_name = hold_weights(layer, "weight", weight, stored)
        method.scales_name = hold(layer, "scales", scales)
        method.order_name = hold(layer, "input_order", *order) if order else None
        if self.is_processed:
            return
        method.problem, method.biased_problem, method.width = self.problem, self._biased(), module.width
        if self.fusion and self.gating is not None:
            self.gating.remove_activation()
        activations = problem_of(self.problem).activations
        method.quantizer = self._quantizer(activations)
        # The layer tells hand-fused kernels which codes it takes, in place of 16-bit values.
        for attribute in ("input_quant_key", "_input_quant_key"):
            if attribute in vars(layer) and vars(layer)[attribute] != _QUANT_KEYS.get(activations):
                delattr(layer, attribute)

    def _quantizer(self, activations: str) -> Any:
        """vLLM's own, which its compiler can fuse into a norm or an activation. Ours lets the product start early."""
        if not self.uses_vllm_quantizer or activations not in _QUANT_KEYS:
            return None
        if activations == "fp8_row":
            return QuantFP8(static=False, group_shape=quant_utils.GroupShape.PER_TOKEN)
        if self.k % 128 != 0:
            return None
        group = quant_utils.GroupShape(1, 128)
        return QuantFP8(False, group, column_major_scales=True, tma_aligned_scales=True, use_ue8m0=False)
