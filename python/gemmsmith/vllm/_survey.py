"""Lists a model's layers, and says which of them vLLM's settings and the model's code allow us to take."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from torch import nn
from vllm import envs
from vllm.distributed import get_pp_group
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead, VocabParallelEmbedding
from vllm.platforms import current_platform

from gemmsmith.torch._lossless import LOSSLESS
from gemmsmith.vllm._claim import Claim
from gemmsmith.vllm._dense import DenseClaim
from gemmsmith.vllm._experts import ExpertsClaim
from gemmsmith.vllm._gating import gating_of
from gemmsmith.vllm._matrices import scheme_of
from gemmsmith.vllm._model_code import opened_layers, opens_itself
from gemmsmith.vllm._options import Options
from gemmsmith.vllm._report import Left
from gemmsmith.vllm._routers import own_gate_of

_MOE_RUNNERS = ("MoERunner", "TransformersMoERunner")
_PACKED_ROWS = 64
_PROMPT_LOGPROB_ROWS = 1024  # that the head gets at a time, in vLLM's warm-up too


def layers_of(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    modules = dict(model.named_modules())
    for name, module in modules.items():
        weight = getattr(module, "weight", None)
        is_convolution = weight is not None and weight.dim() > 2  # Mamba keeps its own in linear layers
        if isinstance(module, RoutedExperts | ParallelLMHead) or (
            isinstance(module, LinearBase) and not is_convolution
        ):
            yield name, module

    def has(kind: type) -> bool:
        return any(isinstance(module, kind) for module in modules.values())

    # Some models with a tied head give their embedding to the logits processor.
    embeddings = [item for item in modules.items() if isinstance(item[1], VocabParallelEmbedding)]
    if embeddings and has(LogitsProcessor) and not has(ParallelLMHead) and get_pp_group().is_last_rank:
        yield embeddings[0]


def _refuse_first(*cases: tuple[object, str]) -> None:
    for holds, reason in cases:
        if holds:
            raise Left(reason)


class Survey:
    def __init__(self, model: nn.Module, config: Any, options: Options) -> None:
        self.model, self.config, self.options = model, config, options
        self.opened = opened_layers(model)
        self.gates = [own_gate_of(each) for each in model.modules() if type(each).__name__ in _MOE_RUNNERS]
        self.holders = Counter(
            each.data_ptr() for module in model.modules() for each in module.parameters(recurse=False)
        )

    def claim(self, name: str, layer: Any) -> Claim:
        """Raises Left for a layer that must stay vLLM's."""
        self._check_engine()
        if any(fnmatchcase(name, pattern) for pattern in self.options.leave):
            raise Left('the option "leave" names it')
        parent_name, _, attribute = name.rpartition(".")
        parent = self.model.get_submodule(parent_name)
        is_quantised = not type(scheme_of(layer, layer.quant_method)).__name__.startswith("Unquantized")
        is_opened = attribute in self.opened or opens_itself(layer)
        # 16-bit matrices stay as they are, but vLLM lays out all others for its own kernels.
        if is_opened and (is_quantised or isinstance(layer, RoutedExperts)):
            raise Left("the model's code reads its weights in vLLM's layout")
        if isinstance(layer, RoutedExperts):
            claim = self._claim_experts(name, layer, parent)
        else:
            claim = self._claim_dense(name, layer, parent, may_fuse=not is_opened)
        if self.options.lossless and not is_quantised and not is_opened and self._gains_from_packing(layer):
            claim.quantize = LOSSLESS
        claim.fp8_activations = self.options.fp8_activations
        return claim

    def _gains_from_packing(self, layer: Any) -> bool:
        """Not if the plain weights stay in memory for another reader, or are padded to more than they were."""
        if isinstance(layer, RoutedExperts):
            return True
        if isinstance(layer, VocabParallelEmbedding):
            # A draft model may take the head's weights for its own.
            is_own = isinstance(layer, ParallelLMHead) and self.config.speculative_config is None
            return is_own and self.holders[layer.weight.data_ptr()] == 1
        if layer in self.gates:  # the experts may read it
            return False
        return bool(self.holders[layer.weight.data_ptr()] == 1 and len(layer.weight) >= _PACKED_ROWS)

    def _check_engine(self) -> None:
        config, offload = self.config, self.config.offload_config
        _refuse_first(
            (not current_platform.is_cuda() and not current_platform.is_cpu(), "the device is no NVIDIA GPU"),
            (current_platform.is_cpu() and not self.options.force, "vLLM's kernels for the CPU are faster"),
            (envs.VLLM_BATCH_INVARIANT, "VLLM_BATCH_INVARIANT asks for vLLM's own order of summation"),
            (offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size, "weights are offloaded"),
            (config.load_config.device is not None, "weights are loaded on another device"),
            (getattr(config.kernel_config, "monokernel", False), "the model has a decode kernel of its own"),
            (not isinstance(config.additional_config, dict), "additional_config is no dictionary"),
        )

    def _check_backend(self, flag: str) -> None:
        if not self.options.force and getattr(self.config.kernel_config, flag) != "auto":
            raise Left(f"--{flag.replace('_', '-')} names another kernel")

    def _claim_dense(self, name: str, layer: Any, parent: nn.Module, may_fuse: bool) -> Claim:
        config, max_m = self.config, self.config.scheduler_config.max_num_batched_tokens
        self._check_backend("linear_backend")
        if isinstance(layer, VocabParallelEmbedding):
            drafts = config.speculative_config.num_speculative_tokens if config.speculative_config else 0
            max_m = min(max_m, max(config.scheduler_config.max_num_seqs * (1 + drafts), _PROMPT_LOGPROB_ROWS))
        elif getattr(config.compilation_config.pass_config, "fuse_gemm_comms", False) and layer.tp_size > 1:
            raise Left("fuse_gemm_comms overlaps vLLM's own products with communication")
        # LoRA adds its term before the activation.
        may_fuse = may_fuse and self.options.fuse and config.lora_config is None
        gating = gating_of(layer, parent) if may_fuse else None
        return DenseClaim(name, layer, max_m, gating, self.options.vllm_quantizer)

    def _claim_experts(self, name: str, layer: Any, runner: nn.Module) -> Claim:
        config, parallel = self.config, layer.moe_config.moe_parallel_config
        self._check_backend("moe_backend")
        is_dispatched = parallel.dp_size > 1 or parallel.pcp_size > 1 or layer.moe_config.is_sequence_parallel
        _refuse_first(
            (config.lora_config is not None, "LoRA on experts needs vLLM's kernels"),
            (parallel.enable_eplb, "the load balancer moves experts in vLLM's layout"),
            (is_dispatched, "vLLM's kernels send its tokens between ranks"),
            (type(runner).__name__ not in _MOE_RUNNERS, f"the model runs it through {type(runner).__name__}"),
            (type(layer).__name__ == "SubstitutedRoutedExperts", "some of its experts are substituted"),
        )
        outputs = getattr(config, "aux_output_config", config.model_config)
        may_fuse = self.options.fuse and not outputs.enable_return_routed_experts
        return ExpertsClaim(name, layer, runner, config.scheduler_config.max_num_batched_tokens, may_fuse)
