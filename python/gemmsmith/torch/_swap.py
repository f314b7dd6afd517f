"""Replaces a model's layers with ours. Saved models name the classes and functions that it leaves in them."""

import logging
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch._activations import experts_options
from gemmsmith.torch._linear import Linear
from gemmsmith.torch._lossless import LOSSLESS
from gemmsmith.torch._model_checks import check_globs, check_scales_were_loaded
from gemmsmith.torch._module import WeightModule
from gemmsmith.torch._moe import MoE
from gemmsmith.torch._norm import swap_norms
from gemmsmith.torch._operators import mlp
from gemmsmith.torch._problems import HALVES
from gemmsmith.torch._routed_block import swap_routers
from gemmsmith.torch._saving import SaveOriginal
from gemmsmith.torch._weights import check_quantize

# What quantised checkpoints leave in 16 bits: the head and the routers.
_ROUTERS = ("*.gate", "*.router", "*.shared_expert_gate")
UNQUANTIZED = ("lm_head", "*.lm_head", *_ROUTERS)

# A checkpoint in a format that we do not know has tensors of the wrong shapes.
_REFUSALS = (NotImplementedError, ValueError)


def _refuse_to_save(*args: Any, **kwargs: Any) -> None:
    raise NotImplementedError(
        "swap_layers has renamed or quantised this model's tensors, so from_pretrained could not read them; "
        "keep the original checkpoint, or use torch.save"
    )


class CheckedApply:
    """Stands in for `_apply` in the modules above ours. nn.Module converts one child after another, so a layer that
    refused in its turn would leave the model half converted."""

    def __init__(self, module: nn.Module) -> None:
        self._module = weakref.ref(module)  # a cycle would keep the weights until the next collection

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckedApply, (self._module(),)

    def __call__(self, convert: Callable[[Tensor], Tensor], *rest: Any, **named: Any) -> Any:
        module: Any = self._module()
        if module is None:
            raise ReferenceError("a shallow copy of a swapped model cannot be converted without it; use copy.deepcopy")
        layer = next((each for each in module.modules() if isinstance(each, WeightModule)), None)
        if layer is not None:
            layer.dtype_after(convert)
        return type(module)._apply(module, convert, *rest, **named)


def _refuse_fused_parts(state: Mapping[str, Tensor], prefixes: tuple[str, ...], errors: list[str]) -> None:
    """load_state_dict(strict=False) would skip them, and leave the old weights in place."""
    errors.extend(
        f'"{name}" is now a part of a fused layer; gemmsmith.torch.load_weights loads it'
        for name in state
        if name.startswith(prefixes)
    )


def _is_plain_on_blocks(layer: Any) -> TypeGuard[Linear]:
    """Whether it multiplies FP8 blocks, and nothing else needs to see it called."""
    is_ours = type(layer) is Linear and layer.reads_fp8_blocks and layer.width == layer.out_features
    return is_ours and not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in layer.__dict__)


class GatedMLP(nn.Sequential):
    """`gate_up_proj`, with the activation in its epilogue, and `down_proj`."""

    def forward(self, x: Tensor) -> Tensor:
        first, second = self._modules.values()
        if not (_is_plain_on_blocks(first) and _is_plain_on_blocks(second)) or torch._C._is_any_autocast_enabled():
            return super().forward(x)
        return mlp(x, *first.operands(), first.width, first.problem, *second.operands(), second.width, second.problem)

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *rest: Any) -> None:
        _refuse_fused_parts(state, (f"{prefix}gate_proj.", f"{prefix}up_proj."), errors=rest[-1])
        super()._load_from_state_dict(state, prefix, *rest)


class Columns(nn.Module):
    """Stands in for q_proj, k_proj or v_proj, whose input is now the fused product."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, fused: Tensor) -> Tensor:
        return fused[..., self.start : self.stop]

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *rest: Any) -> None:
        _refuse_fused_parts(state, (prefix,), errors=rest[-1])

    def extra_repr(self) -> str:
        return f"{self.start}:{self.stop}"


def _project_first(
    attention: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if args:
        return (attention.qkv_proj(args[0]), *args[1:]), kwargs
    return args, {**kwargs, "hidden_states": attention.qkv_proj(kwargs["hidden_states"])}


class _Sharing:
    """What a model holds in several places, and must go on sharing."""

    def __init__(self, model: nn.Module) -> None:
        modules = Counter(module for _, module in model.named_modules(remove_duplicate=False))
        self._modules = {module for module, count in modules.items() if count > 1}
        self._replacements: dict[nn.Module, nn.Module] = {}
        owned = [(module, each) for module in modules for each in module.parameters(recurse=False)]
        self._tied = {key for key, count in Counter(id(each) for _, each in owned).items() if count > 1}
        self._kept = self._tied & {id(each) for module, each in owned if not isinstance(module, nn.Linear)}

    def is_tied(self, module: nn.Module) -> bool:
        return any(id(each) in self._tied for each in module.parameters(recurse=False))

    def replacement_of(self, old: nn.Module) -> nn.Module | None:
        return self._replacements.get(old)

    def carry_over(self, old: nn.Module, new: nn.Module) -> None:
        if old in self._modules:
            self._replacements[old] = new
        for name, parameter in old.named_parameters(recurse=False):
            if id(parameter) not in self._tied or not isinstance(new, WeightModule):
                continue
            ours = getattr(new, name, None)
            if ours is not None and ours.is_set_to(parameter):
                # Moving a model keeps a tie only where both hold the same object.
                setattr(new, name, parameter.requires_grad_(False))
            elif name == "weight" and isinstance(new, Linear) and id(parameter) in self._kept:
                new.rounded_from = (parameter,)


def _unquantized_globs(model: nn.Module, quantize: str | None, unquantized: Iterable[str]) -> tuple[str, ...]:
    if unquantized is UNQUANTIZED:
        return _ROUTERS if quantize == LOSSLESS else UNQUANTIZED
    globs = (unquantized,) if isinstance(unquantized, str) else tuple(unquantized)
    check_globs(model, globs)
    return globs


class Swapper:
    def __init__(
        self, model: nn.Module, quantize: str | None, unquantized: Iterable[str], fuse: bool, **settings: Any
    ) -> None:
        check_quantize(quantize)
        if quantize == LOSSLESS and not any(each.dtype == torch.bfloat16 for each in model.parameters()):
            raise ValueError('"quantize" is lossless, which is for BF16 weights, but the model has none')
        self.quantize, self.fuse, self.settings = quantize, fuse, settings
        self.unquantized = _unquantized_globs(model, quantize, unquantized)
        self.dtype: torch.dtype | None = getattr(model, "dtype", None)
        self.sharing = _Sharing(model)
        self.swapped = 0
        self.left: dict[str, str] = {}

    def is_unquantized(self, name: str) -> bool:
        """A glob also covers what lies within the modules that it matches."""
        return any(fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*") for glob in self.unquantized)

    def options(self, *names: str) -> dict[str, Any]:
        kept = set(map(self.is_unquantized, names))
        if self.quantize is not None and len(kept) > 1:
            raise NotImplementedError("only some of its parts are quantised")
        return {"quantize": None if kept.pop() else self.quantize, "name": " and ".join(names), **self.settings}

    def dtype_for(self, layer: nn.Module) -> torch.dtype | None:
        """The model's, for quantised weights, which do not show it."""
        is_quantised = not all(map(patterns.holds_values, layer.state_dict().values()))
        return self.dtype if is_quantised and self.dtype in HALVES else None

    def source_of(self, module: nn.Module) -> Any:
        """What has the weights of a linear layer or of experts."""
        return module

    def leave(self, name: str, module: nn.Module, reason: Exception) -> None:
        self.left[name] = str(reason)

    def linear(self, parent: nn.Module, prefix: str, *names: str, **more: Any) -> Linear:
        patterns.check_wrapper(parent)
        parts = [parent.get_submodule(name) for name in names]
        options = self.options(*(prefix + name for name in names))
        # Another holder needs the plain weights anyway, and a plain layer computes the same.
        if options["quantize"] == LOSSLESS and (
            any(map(self.sharing.is_tied, parts)) or patterns.reads_weight_of(parent, names)
        ):
            options["quantize"] = None
        if options["quantize"] and patterns.reads_weight_of(parent, names):
            raise NotImplementedError(f"{type(parent).__name__} reads its weight, so it cannot be quantised")
        layer = Linear(*map(self.source_of, parts), dtype=self.dtype_for(parts[0]), **options, **more)
        if len(names) > 1:
            layer.part_names = names
        layer.source_is_transposed = patterns.is_conv1d(parts[0])
        return layer

    def experts(self, name: str, module: Any) -> MoE:
        top_k, source = patterns.top_k_of(module), self.source_of(module)
        activation = {} if source is module else experts_options(module)  # MoE asks a module itself
        layer = MoE(source, top_k=top_k, dtype=self.dtype_for(module), **activation, **self.options(name))
        layer.source_is_transposed = bool(module.is_transposed)
        return layer

    def fuse_qkv(self, attention: nn.Module, prefix: str) -> None:
        ends = list(accumulate(getattr(attention, name).out_features for name in patterns.QKV))
        attention.add_module("qkv_proj", self.linear(attention, prefix, *patterns.QKV))
        for name, start, stop in zip(patterns.QKV, [0, *ends], ends, strict=False):
            attention.add_module(name, Columns(start, stop))
        attention.register_forward_pre_hook(_project_first, with_kwargs=True)
        self.swapped += 1

    def replacement(self, parent: nn.Module, prefix: str, name: str, module: nn.Module) -> nn.Module | None:
        if patterns.is_experts(module):
            patterns.check_wrapper(parent)
            return self.experts(prefix + name, module)
        if isinstance(module, nn.Linear) or patterns.is_conv1d(module):
            return self.linear(parent, prefix, name)
        if patterns.is_unknown_product(module):
            raise NotImplementedError(f"{type(module).__name__} is a kind of layer that we do not know")

        # Parts that cannot be fused are swapped one by one.
        inner = f"{prefix}{name}."
        with suppress(*_REFUSALS):
            if self.fuse and patterns.has_fusable_qkv(module):
                self.fuse_qkv(module, inner)
            elif self.fuse and (nonlinearity := patterns.gated_nonlinearity(module)):
                gate_up = self.linear(module, inner, "gate_proj", "up_proj", nonlinearity=nonlinearity)
                down = self.linear(module, inner, "down_proj")
                self.sharing.carry_over(module.down_proj, down)
                return GatedMLP(OrderedDict(gate_up_proj=gate_up, down_proj=down))
        self.visit(module, inner)
        return None

    def visit(self, parent: nn.Module, prefix: str) -> None:
        # By name, so that each old layer's memory is free before the next is converted.
        for name in [name for name, child in parent._modules.items() if child is not None]:
            if patterns.is_adapter(parent, name):
                continue
            old = parent.get_submodule(name)
            try:
                new = self.sharing.replacement_of(old) or self.replacement(parent, prefix, name, old)
            except _REFUSALS as reason:
                self.leave(prefix + name, old, reason)
                continue
            if new is not None:
                self.sharing.carry_over(old, new)
                parent.add_module(name, new.eval())
                self.swapped += 1

    def swap(self, model: nn.Module) -> None:
        names = set(model.state_dict())
        self.visit(model, "")
        if self.fuse and self.swapped:
            swap_norms(model)
            swap_routers(model)
        _guard(model, is_renamed=set(model.state_dict()) != names, is_lossless=self.quantize == LOSSLESS)
        if self.swapped == 0 and not self.left:
            raise ValueError('"model" holds no nn.Linear and no experts; was it swapped already?')
        if self.left:
            name, reason = next(iter(self.left.items()))
            if self.swapped == 0:
                raise NotImplementedError(f"no layer could be swapped; for {name}: {reason}")
            logging.getLogger("gemmsmith").warning(
                "%d layers were not swapped; for %s: %s", len(self.left), name, reason
            )


def _guard(model: nn.Module, is_renamed: bool, is_lossless: bool) -> None:
    for module in model.modules():
        if isinstance(module, WeightModule) or not any(isinstance(each, WeightModule) for each in module.modules()):
            continue
        vars(module)["_apply"] = CheckedApply(module)
        # peft saves the adapters alone.
        if is_renamed and hasattr(module, "save_pretrained") and not patterns.is_from_peft(module):
            vars(module)["save_pretrained"] = SaveOriginal(module) if is_lossless else _refuse_to_save


def swap_layers(
    model: nn.Module,
    *,
    quantize: str | None = None,
    unquantized: Iterable[str] = UNQUANTIZED,
    fuse: bool = True,
    batch_invariant: bool = False,
    fp8_activations: bool = False,
) -> dict[str, str]:
    """Replaces a model's linear layers and experts in place, fusing q/k/v and gate/up where that is the same function.

    `quantize` rounds 16-bit weights to "nvfp4" or "fp8_row", except within modules whose names match a glob of
    `unquantized`. With "lossless" it packs BF16 into 12 bits, and by default the head too, unless that is tied. Without
    `fuse`, plain 16-bit layers keep their parameters' names, and norms and routers stay the model's own.
    `fp8_activations` is Linear's. Adapters stay as they are. Returns the other layers that were left, with the reasons.
    """
    config = patterns.quantization_config_of(model)
    settings = {"config": config, "batch_invariant": batch_invariant, "fp8_activations": fp8_activations}
    swapper = Swapper(model, quantize, unquantized, fuse, **settings)
    check_scales_were_loaded(model, config)
    swapper.swap(model)
    return swapper.left
