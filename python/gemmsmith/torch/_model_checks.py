"""What `swap_layers` checks of a whole model before it changes anything."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch._config import Config

_E4M3_MAX = torch.finfo(torch.float8_e4m3fn).max
_ADVICE = (
    "from_pretrained drops the scales of a format that it does not know; make the layers from the checkpoint's tensors"
)


def check_globs(model: nn.Module, globs: Iterable[str]) -> None:
    names = [name for name, _ in model.named_modules(remove_duplicate=False) if name]
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            wider = [each for each in (f"*.{glob}", f"*{glob}*") if any(fnmatchcase(name, each) for name in names)]
            hint = f'; a glob covers the whole name, as "{wider[0]}" does' if wider else ""
            raise ValueError(f'"unquantized" holds "{glob}", which matches no module of the model{hint}')


def _named_quantisation(model: nn.Module, config: Config | None) -> str | None:
    """The method, if the config says that weights are quantised and transformers has not taken charge of them."""
    if not config or any(getattr(module, "hf_quantizer", None) is not None for module in model.modules()):
        return None
    config = config.get("quantization", config)
    if config.get("dequantize") or any(key in config and not config[key] for key in ("quant_algo", "config_groups")):
        return None  # at most its KV cache is quantised
    method = config.get("quant_algo") or config.get("quant_method")
    return None if method is None else str(getattr(method, "value", method))


def _holds_fp8_codes(weight: Tensor) -> bool:
    """Quantising takes a tensor's peak to the largest code, and no trained weight is as large."""
    if weight.dim() < 2 or weight.numel() == 0 or weight.is_meta or not weight.is_floating_point():
        return False
    if not patterns.holds_values(weight):
        return False
    low, high = weight.aminmax()
    return bool(max(-low, high) == _E4M3_MAX) and torch.equal(weight.to(torch.float8_e4m3fn).to(weight.dtype), weight)


def check_scales_were_loaded(model: nn.Module, config: Config | None) -> None:
    has_quantised_layer = False
    for name, module in model.named_modules():
        is_layer = isinstance(module, nn.Linear) or patterns.is_experts(module)
        tensors = dict((*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)))
        if any("scale" in key for key in tensors) and not all(map(patterns.holds_values, tensors.values())):
            has_quantised_layer = True
        elif is_layer and any(not tensor.is_floating_point() for tensor in tensors.values()):
            has_quantised_layer = True  # in a format whose scales have another name
        elif is_layer and any(_holds_fp8_codes(tensor.detach()) for tensor in tensors.values()):
            raise ValueError(f"the weights of {name} are quantised FP8 codes without their scales: {_ADVICE}")
    method = _named_quantisation(model, config)
    if method is not None and not has_quantised_layer:
        raise ValueError(
            f'the model\'s "quantization_config" names {method}, but no layer holds quantised weights with their '
            f"scales: {_ADVICE}"
        )
