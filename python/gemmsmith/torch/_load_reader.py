"""Reads one module's tensors onto the device, and holds them to the module's sizes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gemmsmith._formats import FORMATS, round_up
from gemmsmith.torch import _checkpoint as checkpoint
from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch._config import Config
from gemmsmith.torch._experts import Experts, read_experts
from gemmsmith.torch._linear import Linear
from gemmsmith.torch._load_folder import Folder
from gemmsmith.torch._load_placement import Group
from gemmsmith.torch._stored import Stored
from gemmsmith.torch._weights import is_exact_in


class Reader:
    def __init__(self, folder: Folder, config: Config | None, device: torch.device, dtype: torch.dtype) -> None:
        self.folder, self.config, self.device, self.dtype = folder, config, device, dtype
        self.rounded_scales: torch.dtype | None = None

    def _in_dtype(self, stored: Stored) -> Stored:
        """The kernels take INT4's scales in FP16 or the model's dtype. Others follow it, as all its tensors do."""
        if stored.format != "int4" or stored.scales is None or stored.scales.dtype == torch.float16:
            return stored
        if not is_exact_in(stored.scales, self.dtype):
            self.rounded_scales = stored.scales.dtype
        return replace(stored, scales=stored.scales.to(self.dtype))

    def matrix(self, group: Group) -> Stored:
        return self._in_dtype(checkpoint.read(self.folder.read(group.names, self.device), self.config))

    def linear(self, group: Group, module: Any) -> Stored:
        stored = self.matrix(group)
        n, k = (module.weight.mT if patterns.is_conv1d(module) else module.weight).shape
        if (stored.n, stored.k) != (n, k):
            raise ValueError(f"its weights are {stored.n} x {stored.k}, but config.json makes it {n} x {k}")
        if stored.bias is None and module.bias is not None:
            raise ValueError('"bias" is missing')
        # AutoGPTQ saves zeros for a layer that has none.
        if stored.bias is not None and module.bias is None and not stored.bias.any():
            return replace(stored, bias=None)
        return stored

    def experts(self, group: Group, module: Any) -> Experts:
        w1, w2, first_id = read_experts(self.folder.read(group.names, self.device), self.config)
        count, n, k = (module.down_proj.mT if module.is_transposed else module.down_proj).shape
        widths = (k, round_up(k, FORMATS[w2.format].block)) if w2.format == "fp8_block" else (k,)
        if first_id or (len(w2.values), w2.n) != (count, n) or w2.k not in widths:
            raise ValueError(
                f"it has {len(w2.values)} experts of {w2.n} x {w2.k} from number {first_id or 0}, but config.json "
                f"makes them {count} of {n} x {k}"
            )
        if w2.bias is None and hasattr(module, "down_proj_bias") and module.down_proj_bias is not None:
            raise ValueError('"down_proj_bias" is missing')
        return Experts(self._in_dtype(w1), self._in_dtype(w2), first_id)

    def dequantised(self, group: Group) -> Tensor:
        layer = Linear(replace(self.matrix(group), inputs="bf16"), dtype=self.dtype)
        return layer(torch.eye(layer.in_features, dtype=self.dtype, device=self.device)).T.contiguous()

    def fill(self, group: Group, module: Any) -> None:
        """Puts unquantised tensors in the place of the module's stand-ins."""
        tensors = self.folder.read(group.names, torch.device("cpu"))
        held = dict(module.named_parameters())
        if tensors.keys() != held.keys():  # experts that are stored apart
            w1, w2, _ = read_experts({leaf: tensor.to(self.dtype) for leaf, tensor in tensors.items()}, None)
            stacked = {name: (w2 if name == "down_proj" else w1).values for name in held}
            tensors = {name: each.mT if module.is_transposed else each for name, each in stacked.items()}
        for name, parameter in held.items():
            if (shape := tuple(tensors[name].shape)) != parameter.shape:
                raise ValueError(f'"{name}" has shape {shape}, but config.json makes it {tuple(parameter.shape)}')
            parameter.data = tensors[name].to(self.device, parameter.dtype)
