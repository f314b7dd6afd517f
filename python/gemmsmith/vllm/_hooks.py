"""Attaches to vLLM by registering a subclass of each model loader.

A loader sees the whole model at the one moment when every layer holds its checkpoint's tensors, sharded but not yet
repacked. The hooks for single layers miss subclasses, and show neither a layer's neighbours nor the end of loading.
"""

import inspect
import logging
import os
import pkgutil
from typing import Any

from gemmsmith.vllm._report import logger

_OLDEST, _NEWEST = (0, 26), (0, 36)

_LAYERS = "vllm.model_executor.layers"
_LOADERS = "vllm.model_executor.model_loader"
_MOE_METHOD = f"{_LAYERS}.fused_moe.fused_moe_method_base:FusedMoEMethodBase"
# What we override or call, with the parameters that we know.
_HOOKS = {
    f"{_LOADERS}:register_model_loader": ("load_format",),
    f"{_LOADERS}:BaseModelLoader.load_model": ("self", "vllm_config", "model_config", "prefix"),
    f"{_LOADERS}:BaseModelLoader.load_weights": ("self", "model", "model_config"),
    f"{_LAYERS}.linear:LinearMethodBase.apply": ("self", "layer", "x", "bias"),
    f"{_LAYERS}.linear:LinearMethodBase.process_weights_after_loading": ("self", "layer"),
    f"{_MOE_METHOD}.apply": (
        "self",
        "layer",
        "x",
        "topk_weights",
        "topk_ids",
        "shared_experts",
        "shared_experts_input",
    ),
    f"{_MOE_METHOD}.apply_monolithic": ("self", "layer", "x", "router_logits", "input_ids"),
}
# These load weights that vLLM has already repacked for its own kernels, or share them with another process.
_REPACKED_FORMATS = (
    "sharded_state",
    "runai_streamer_sharded",
    "tensorizer",
    "ipc_cache",
    "model_share",
    "modelexpress",
)


def _difference(version: tuple[Any, ...]) -> str | None:
    """How this vLLM differs from those that we know, if it does."""
    if not _OLDEST <= version[:2] <= _NEWEST:
        return "it supports vLLM {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
    try:
        for name, expected in _HOOKS.items():
            found = tuple(inspect.signature(pkgutil.resolve_name(name)).parameters)
            if found != expected:
                return f"{name} takes ({', '.join(found)}), not ({', '.join(expected)})"
        pkgutil.resolve_name(f"{_LOADERS}:_LOAD_FORMAT_TO_MODEL_LOADER")
        pkgutil.resolve_name("gemmsmith.vllm._takeover:Takeover")
    except (ImportError, AttributeError) as error:
        return str(error)
    return None


def _with_takeover(loader: Any, load_format: str) -> type:
    from gemmsmith.vllm._takeover import Takeover

    class Loader(loader):
        takeover: Takeover | None = None

        def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
            self.takeover = takeover = Takeover(vllm_config, model_config.model)
            if load_format in _REPACKED_FORMATS:
                self.takeover = None
            try:
                model = super().load_model(vllm_config, model_config, prefix)
            finally:
                self.takeover = None
            takeover.finish(model, f"the load format {load_format} does not give us a checkpoint's own tensors")
            return model

        def load_weights(self, model: Any, model_config: Any) -> None:
            super().load_weights(model, model_config)
            if self.takeover is not None:
                self.takeover.begin(model)

    Loader.__name__ = Loader.__qualname__ = loader.__name__
    return Loader


def attach() -> None:
    import vllm

    if difference := _difference(vllm.__version_tuple__):
        logger.warning("gemmsmith stands aside, and vLLM %s runs its own kernels: %s.", vllm.__version__, difference)
        return

    from vllm.model_executor import model_loader

    # vLLM would log two lines for each format.
    chatter = logging.getLogger(model_loader.__name__)
    was_disabled, chatter.disabled = chatter.disabled, True
    try:
        for load_format, loader in list(model_loader._LOAD_FORMAT_TO_MODEL_LOADER.items()):
            if not hasattr(loader, "takeover"):
                model_loader.register_model_loader(load_format)(_with_takeover(loader, load_format))
    finally:
        chatter.disabled = was_disabled

    # Ray's workers get only the variables that vLLM knows of.
    name = "VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY"
    if "GEMMSMITH_" not in (prefixes := os.environ.get(name, "")):
        os.environ[name] = f"{prefixes},GEMMSMITH_".lstrip(",")
