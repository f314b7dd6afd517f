"""Loads and runs a model with vLLM's own loaders, layers and model code, without a GPU.

PyPI's vLLM has no kernels for the CPU. Attention is therefore PyTorch's, and where vLLM would choose a kernel for
quantised weights it gets one that cannot run. So a quantised layer that gives a result is ours.
"""

import gc
import sys
import tempfile
from contextlib import contextmanager
from unittest import mock

import torch
import vllm.platforms
import vllm.utils.torch_utils
from vllm.platforms.cpu import CpuPlatform


class KernelFreePlatform(CpuPlatform):
    supported_quantization = ()

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def check_and_update_config(cls, vllm_config):
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "vllm.v1.worker.cpu_worker.CPUWorker"

    @classmethod
    def get_punica_wrapper(cls):
        return "vllm.lora.punica_wrapper.punica_cpu.PunicaWrapperCPU"


vllm.platforms.current_platform = KernelFreePlatform()
vllm.utils.torch_utils.PIN_MEMORY = False

import gemmsmith.vllm  # noqa: E402
from vllm.config import set_current_vllm_config  # noqa: E402
from vllm.distributed import parallel_state  # noqa: E402
from vllm.engine.arg_utils import EngineArgs  # noqa: E402
from vllm.forward_context import set_forward_context  # noqa: E402
from vllm.model_executor import model_loader  # noqa: E402
from vllm.model_executor.layers.attention import Attention  # noqa: E402
from vllm.model_executor.layers.fused_moe.router import fused_topk_router, router_factory  # noqa: E402
from vllm.model_executor.model_loader import reload  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402

TOKENS = [(7 * index * index + 3) % 317 + 3 for index in range(24)]


class NoKernel:
    """Takes the place of vLLM's kernels for quantised weights."""

    def __init__(self, *args, **kwargs):
        self.config, self.w_zp_name = (*args, None)[0], None

    def input_quant_key(self):
        return None

    def process_weights_after_loading(self, layer):
        pass

    @staticmethod
    def is_monolithic():
        return False


def _attention(self, query, key, value, *rest, **more):
    heads = [tensor.reshape(len(query), -1, self.head_size).transpose(0, 1).float() for tensor in (query, key, value)]
    out = torch.nn.functional.scaled_dot_product_attention(
        *heads, is_causal=True, scale=self.impl.scale, enable_gqa=True
    )
    return out.transpose(0, 1).flatten(1).to(query.dtype)


def _top_k(hidden_states, gating_output, topk, renormalize, **rest):
    weights, ids = gating_output.float().softmax(-1).topk(topk)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int(), None


def _stand_in_for_kernels():
    from vllm.model_executor.layers.fused_moe.oracle import fp8, int8, int_wna16, mxfp4, nvfp4, unquantized
    from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod
    from vllm.model_executor.layers.quantization import get_quantization_config
    from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors

    choosers = {
        "choose_mp_linear_kernel": lambda *_, **__: NoKernel,
        "select_linear_kernel": NoKernel,
        **{f"init_{name}_linear_kernel": NoKernel for name in ("fp8", "nvfp4", "mxfp4", "int8", "mxfp8", "wfp8_a16")},
        "select_int8_moe_backend": lambda *_, **__: (int8.Int8MoeBackend.TRITON, NoKernel),
        "select_mxfp8_moe_backend": lambda *_, **__: (fp8.Fp8MoeBackend.MARLIN, NoKernel),
        "select_w4a8_moe_backend": lambda *_, **__: (None, NoKernel),
        "select_fp8_moe_backend": lambda *_, **__: (fp8.Fp8MoeBackend.TRITON, NoKernel),
        "select_nvfp4_moe_backend": lambda *_, **__: (nvfp4.NvFp4MoeBackend.MARLIN, NoKernel),
        "select_mxfp4_moe_backend": lambda *_, **__: (mxfp4.Mxfp4MoeBackend.MARLIN, NoKernel),
        "select_wna16_moe_backend": lambda *_, **__: (int_wna16.WNA16MoEBackend.MARLIN, NoKernel),
        "select_unquantized_moe_backend": lambda *_, **__: (unquantized.UnquantizedMoeBackend.TRITON, NoKernel),
        "verify_marlin_supported": lambda *_, **__: None,
        "marlin_make_workspace_new": lambda *_, **__: None,
    }
    get_quantization_config("fp8")  # imports them all
    for name, module in list(sys.modules.items()):
        if name.startswith(("vllm.model_executor.layers.quantization.", "vllm.model_executor.layers.fused_moe.")):
            vars(module).update({chooser: choosers[chooser] for chooser in choosers.keys() & vars(module)})
    compressed_tensors.CompressedTensorsConfig._check_scheme_supported = staticmethod(lambda *_, **__: True)
    fused_topk_router.fused_topk = _top_k
    router_factory.current_platform = mock.Mock(is_cpu=lambda: False)  # the routers that a GPU gets
    for name in ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"):  # looked up, but not called
        setattr(torch.ops._C, name, None)
    UnquantizedFusedMoEMethod.process_weights_after_loading = NoKernel.process_weights_after_loading
    Attention.forward = _attention
    torch.accelerator.empty_cache = lambda: None
    registry._run_in_subprocess = lambda function: function()  # spares importing vLLM again for each architecture


_stand_in_for_kernels()
gc.freeze()  # vLLM collects garbage after each load


def logits_of(model, config, tokens, forward=None):
    with set_current_vllm_config(config), torch.no_grad(), set_forward_context(None, config):
        hidden = (forward or model)(input_ids=torch.tensor(tokens), positions=torch.arange(len(tokens)))
        return model.compute_logits(hidden)


class Engine:
    """`options` are the plugin's, and `arguments` those of vllm.LLM."""

    def __init__(self, folder, options=None, rank=0, store=None, **arguments):
        ours = {"force": True, "strict": True, "tune_seconds": 0} | (options or {})
        defaults = {
            "skip_tokenizer_init": True,
            "enforce_eager": True,
            "max_model_len": 32,
            "max_num_batched_tokens": 32,
            "max_num_seqs": 32,
            "distributed_executor_backend": "mp",
            "compilation_config": {"mode": 0, "custom_ops": ["none"]},
            "additional_config": {"gemmsmith": {name: value for name, value in ours.items() if value is not None}},
        }
        self.config = EngineArgs(model=str(folder), **defaults | arguments).create_engine_config()
        with self.context():
            ranks = self.config.parallel_config.tensor_parallel_size
            if not torch.distributed.is_initialized():
                store = store or f"{tempfile.mkdtemp()}/store"
                parallel_state.init_distributed_environment(ranks, rank, f"file://{store}", rank, "gloo")
            parallel_state.destroy_model_parallel()  # only a model with experts has their group
            parallel_state.initialize_model_parallel(ranks)
            self.model = model_loader.get_model(vllm_config=self.config)
        self.report = gemmsmith.vllm.report(self.model)

    @contextmanager
    def context(self):
        with set_current_vllm_config(self.config), torch.no_grad():
            yield

    def logits(self, tokens=TOKENS, forward=None):
        return logits_of(self.model, self.config, tokens, forward)

    def reload(self, folder):
        """As the worker's `reload_weights` does."""
        with self.context(), mock.patch.object(self.config.model_config, "model", str(folder)):
            weights = model_loader.get_model_loader(self.config.load_config).get_all_weights(
                self.config.model_config, self.model
            )
            if hasattr(reload, "reload_weights_from_iterator") or hasattr(reload, "start_reload"):
                from vllm.model_executor.model_loader.reload.inplace import reload_weights_from_iterator

                reload_weights_from_iterator(self.config, self.model, weights, True)
            else:
                reload.initialize_layerwise_reload(self.model)
                self.model.load_weights(weights)
                reload.finalize_layerwise_reload(self.model, self.config.model_config)
