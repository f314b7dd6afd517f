"""Makes a swapped transformers model from a checkpoint's folder.

transformers builds the model and loads what is no linear layer or expert. For those it gets stand-ins, which take no
memory. Their tensors are read as each is swapped, so the 16-bit model never exists.
"""

import copy
import ctypes
import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch._config import Config
from gemmsmith.torch._load_folder import Folder, json_object, owned
from gemmsmith.torch._load_placement import Group, Placement, place
from gemmsmith.torch._load_reader import Reader
from gemmsmith.torch._problems import HALVES
from gemmsmith.torch._reload import naming
from gemmsmith.torch._swap import Swapper

_log = logging.getLogger("gemmsmith")
_libc = ctypes.CDLL(None)


def _check_no_rotations(quantisation: Config) -> None:
    """compressed-tensors can rotate activations at run time, by matrices that it need not save."""
    for name, group in ((quantisation.get("transform_config") or {}).get("config_groups") or {}).items():
        if any(rule.get("location") in ("input", "output") for rule in group.get("apply", ())):
            raise NotImplementedError(f'"transform_config" rotates activations with {name}, which is not supported')


def _configs_of(folder: Folder) -> tuple[Any, Config | None]:
    """The model's config as if it were not quantised, and its quantization_config."""
    settings = json_object(folder.path / "config.json")
    if (model_type := str(settings.get("model_type"))) not in transformers.CONFIG_MAPPING:
        raise NotImplementedError(
            f'the "model_type" of {folder.path} is {model_type}, which transformers {transformers.__version__} does '
            "not have; a checkpoint's own code is never run"
        )
    config = transformers.AutoConfig.from_pretrained(folder.path, trust_remote_code=False)
    found = [vars(each).pop("quantization_config", None) for each in (config, config.get_text_config())]
    quantisation = next(filter(None, found), None) or folder.own_quantization_config()
    _check_no_rotations(quantisation or {})
    return config, quantisation


def _class_for(config: Any) -> Any:
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    kinds = [kind for kind in named if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)]
    if kinds:
        return kinds[0]
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ValueError(f'"architectures" is {config.architectures}, but must name a model class of transformers')
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def _default_dtype(config: Any, folder: Folder) -> torch.dtype:
    if config.dtype in HALVES:
        return config.dtype
    return torch.float16 if any(entry.dtype == "F16" for entry in folder.entries.values()) else torch.bfloat16


def _own_parameters(module: nn.Module) -> None:
    for parameter in module.parameters():
        parameter.data = owned(parameter.data)


class _ReadingSwapper(Swapper):
    def __init__(self, model: nn.Module, layers: list[Group], reader: Reader, **options: Any) -> None:
        super().__init__(model, **options)
        self._reader = reader
        self._unread = {model.get_submodule(group.module): group for group in layers}

    def source_of(self, module: nn.Module) -> Any:
        group = self._unread.get(module)
        if group is None:
            return module
        if group.is_quantised:
            patterns.check_replaceable(module)
            return (self._reader.experts if patterns.is_experts(module) else self._reader.linear)(group, module)
        self._reader.fill(group, module)
        del self._unread[module]
        return module

    def dtype_for(self, layer: nn.Module) -> torch.dtype | None:
        return self._reader.dtype

    def replacement(self, parent: nn.Module, prefix: str, name: str, module: nn.Module) -> nn.Module | None:
        """Copying only what stays as it was read leaves fewer holes in the heap."""
        new = super().replacement(parent, prefix, name, module)
        _own_parameters(module if new is None else new)
        if new is not None and self._reader.device.type == "cpu":
            _libc.malloc_trim(0)  # glibc keeps freed temporaries that lie between the weights
        return new

    def leave(self, name: str, module: nn.Module, reason: Exception) -> None:
        if module in self._unread and self._unread[module].is_quantised:
            raise type(reason)(f"{self._unread[module].stem}: {reason}") from None
        if any(each in self._unread and self._unread[each].is_quantised for each in module.modules()):
            raise reason
        super().leave(name, module, reason)

    def read_what_was_left(self, model: nn.Module) -> None:
        for module in model.modules():
            if (group := self._unread.get(module)) is not None:
                with naming(group.stem):
                    if group.is_quantised:
                        raise NotImplementedError("it is quantised, in a place where no layer is swapped")
                    self._reader.fill(group, module)
        _own_parameters(model)


def _without_layers(kind: Any, config: Any, reader: Reader) -> tuple[Any, Placement]:
    """The model on its device, with stand-ins for the tensors of the placement's layers."""
    folder = reader.folder
    try:
        with torch.device("meta"):
            skeleton = kind(copy.deepcopy(config))
    except KeyError as key:
        raise ValueError(f"{folder.path / 'config.json'} names {key}, which {kind.__name__} does not know") from None
    placement = place(skeleton, folder.entries)
    state, zeros = folder.mapped(placement.rest), torch.zeros(len(placement.layers), dtype=reader.dtype, device="cpu")
    module_of = {zero.data_ptr(): group.module for zero, group in zip(zeros, placement.layers, strict=True)}
    for zero, group in zip(zeros, placement.layers, strict=True):
        own = skeleton.get_submodule(group.module).state_dict()
        state |= {f"{group.stem}.{leaf}": zero.expand(tensor.shape) for leaf, tensor in own.items()}
    for group in placement.to_dequantise:
        with naming(group.stem):
            state[f"{group.stem}.weight"] = reader.dequantised(group).cpu()
    model, report = kind.from_pretrained(
        None, config=config, state_dict=state, dtype=reader.dtype, use_kernels=False, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f'{folder.path} lacks {len(missing)} of the model\'s tensors, such as "{missing[0]}"')
    # Saving undoes the conversions that loading used, and stand-ins skip some. Without this list it undoes all.
    vars(model).pop("_weight_conversions", None)
    for name, tensor in model.state_dict().items():
        expected = module_of.get(tensor.data_ptr())
        if expected is not None and model.get_submodule(expected) is not model.get_submodule(name.rpartition(".")[0]):
            raise NotImplementedError(f'transformers takes "{name}" from the tensors that seemed to be {expected}\'s')
    model._apply(lambda each: each if each.data_ptr() in module_of else owned(each.to(reader.device)))
    return model, placement


def swapped_model(path: Path, device: torch.device, dtype: torch.dtype | None, **options: Any) -> Any:
    folder = Folder(path)
    config, quantisation = _configs_of(folder)
    reader = Reader(folder, quantisation, device, dtype or _default_dtype(config, folder))
    model, placement = _without_layers(_class_for(config), config, reader)
    model.name_or_path = model.config.name_or_path = str(path)
    if model.can_generate() and (path / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(path)
    swapper = _ReadingSwapper(model, placement.layers, reader, **options)
    swapper.swap(model)
    swapper.read_what_was_left(model)
    if quantisation is not None and (placement.to_dequantise or any(each.is_quantised for each in placement.layers)):
        model.config.quantization_config = quantisation
    if placement.to_dequantise:
        count, first = len(placement.to_dequantise), placement.to_dequantise[0].stem
        _log.warning("%d quantised matrices are held in 16 bits, since the model reads them itself: %s", count, first)
    if reader.rounded_scales is not None:
        _log.warning("INT4 scales were rounded from %s to the model's %s", reader.rounded_scales, reader.dtype)
    return model
