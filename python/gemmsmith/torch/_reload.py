"""Loads new weights into a swapped model, in place."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn

from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch._config import Config
from gemmsmith.torch._experts import are_apart, transposed
from gemmsmith.torch._linear import Linear
from gemmsmith.torch._module import copy_in_place
from gemmsmith.torch._moe import MoE


class _Part(NamedTuple):
    """One module of the original model, and the layer that holds it now."""

    layer_name: str
    layer: Linear | MoE
    position: int


def _parts_by_prefix(model: nn.Module) -> dict[str, _Part]:
    parts = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, Linear) and layer.part_names:
            parent = name[: name.rfind(".") + 1]
            parts.update({f"{parent}{part}.": _Part(name, layer, i) for i, part in enumerate(layer.part_names)})
        elif isinstance(layer, Linear | MoE):
            parts[name and f"{name}."] = _Part(name, layer, 0)
    return parts


@contextmanager
def naming(layer_name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        raise type(error)(f"{layer_name or 'the layer'}: {error}") from None


def _whole_parts(layer: Linear | MoE, given: dict[int, dict[str, Tensor]]) -> list[dict[str, Tensor]]:
    """A lossless layer still has the tensors that are not given."""
    if isinstance(layer, MoE):
        new = transposed(given[0]) if layer.source_is_transposed else given[0]
        has_both = sum(name.endswith("_proj") for name in new) == 2
        if not layer.is_lossless or has_both or are_apart(new):
            return [new]
        return [{name: each for name, each in layer.original_parts()[0].items() if name.endswith("_proj")} | new]
    missing = [name for position, name in enumerate(layer.part_names) if position not in given]
    if not missing:
        return [given[position] for position in sorted(given)]
    if not layer.is_lossless:
        raise ValueError(f"it is quantised as a whole, so {' and '.join(missing)} must come in the same call")
    return [given.get(position) or {"weight": old["weight"]} for position, old in enumerate(layer.original_parts())]


class _Update:
    """Sorts and checks all new tensors before any is written."""

    def __init__(self, model: nn.Module, config: Config | None) -> None:
        self._config = config
        self._held = model.state_dict(keep_vars=True)
        self._parts = _parts_by_prefix(model)
        self._copies: list[tuple[Tensor, Tensor]] = []
        self._to_convert: dict[tuple[str, Any], dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))

    def _copy(self, name: str, held: Tensor, new: Tensor) -> None:
        if new.shape != held.shape:
            raise ValueError(f'"{name}" has shape {tuple(new.shape)}, but the model needs {tuple(held.shape)}')
        if new.dtype != held.dtype and not (patterns.holds_values(new) and patterns.holds_values(held)):
            raise ValueError(f'"{name}" is {new.dtype}, but the model holds {held.dtype}')
        self._copies.append((held, new))

    def add(self, name: str, new: Tensor) -> None:
        if not isinstance(new, Tensor):
            raise TypeError(f'"{name}" is a {type(new).__name__}, but must be a tensor')
        if name in self._held:
            self._copy(name, self._held[name], new)
            return
        prefixes = (name[:end] for end in range(len(name), -1, -1))
        prefix = next((each for each in prefixes if each in self._parts), None)
        if prefix is None:
            raise ValueError(f'"{name}" is not the name of a tensor of this model, before or after the swap')
        (layer_name, layer, position), rest = self._parts[prefix], name.removeprefix(prefix)
        if isinstance(layer, Linear) and rest in ("weight", "bias") and rest in layer.operand_names:
            if getattr(layer, rest) is None:
                raise ValueError(f'"{name}" is given, but the layer has no {rest}')
            self._copy(name, getattr(layer, rest).detach()[layer.rows_of_part(position)], new)
        else:
            self._to_convert[layer_name, layer][position][rest] = new

    def follow_ties(self) -> None:
        """A quantised head follows the embedding that it was tied to, whose name alone a trainer may send."""
        new_by_id = {id(held): new for held, new in self._copies}
        for layer_name, layer, _ in self._parts.values():
            for shared in getattr(layer, "rounded_from", ()):
                if id(shared) in new_by_id:
                    self._to_convert[layer_name, layer][0].setdefault("weight", new_by_id[id(shared)])

    def _checked_conversion(self, layer: Linear | MoE, given: dict[int, dict[str, Tensor]]) -> Callable[[], None]:
        layer.check_weights(*_whole_parts(layer, given), config=self._config)
        return lambda: layer.load_weights(*_whole_parts(layer, given), config=self._config)

    def write(self) -> None:
        conversions = {}
        for (layer_name, layer), given in self._to_convert.items():
            with naming(layer_name):
                conversions[layer_name] = self._checked_conversion(layer, given)
        for layer_name, convert in conversions.items():
            with naming(layer_name):
                convert()
        copy_in_place(self._copies)

    def check_own_tensors(self, model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
        """Codes under a layer's own names are held to the rules of load_state_dict."""
        for layer_name, layer in model.named_modules(remove_duplicate=False):
            if isinstance(layer, Linear | MoE):
                prefix = layer_name and f"{layer_name}."
                names = [prefix + name for name in (*layer._parameters, *layer._buffers)]
                layer.check_state(
                    {name: tensors[name] for name in names if name in tensors and name in self._held}, prefix
                )


def load_weights(model: nn.Module, tensors: Mapping[str, Tensor], *, config: Config | None = None) -> None:
    """Writes `tensors`, under the names that they had before `swap_layers`, into the model's present memory.

    They are fused, rounded and packed as the model's were, so CUDA graphs and compiled code stay valid. Any subset may
    be given, but the weights of a rounded layer come together. `config` is by default the model's
    quantization_config.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f'"tensors" is a {type(tensors).__name__}, but must be a mapping of names to tensors')
    update = _Update(model, config or patterns.quantization_config_of(model))
    for name, tensor in tensors.items():
        update.add(name, tensor)
    update.check_own_tensors(model, tensors)
    update.follow_ties()
    update.write()
