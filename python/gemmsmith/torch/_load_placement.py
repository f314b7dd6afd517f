"""Finds the module of a transformers model that each of a checkpoint's tensors belongs to, from the headers alone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from torch import nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key

from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch._experts import ONE_EXPERT, are_apart
from gemmsmith.torch._load_folder import Entry

_WITHIN_EXPERTS = re.compile(r"(.*\.experts)\.(.+)")
_KV_CACHE_SCALES = re.compile(r".*\.([qkv]|kv|prob)_(scale|zero_point)")


class Group(NamedTuple):
    """The tensors of one module."""

    stem: str  # the module's name in the checkpoint
    module: str  # and in the model
    names: dict[str, str]  # their names within the module, and in the checkpoint
    is_quantised: bool


class Placement(NamedTuple):
    layers: list[Group]  # linear layers and experts, which are read as they are swapped
    to_dequantise: list[Group]  # quantised matrices that the model needs in 16 bits, such as a router's
    rest: list[str]


class _Placer:
    def __init__(self, model: Any, entries: Mapping[str, Entry]) -> None:
        self.model, self.entries, self.state = model, entries, model.state_dict()
        self.tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        rules = get_model_conversion_mapping(model)
        self.renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        self.converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
        # In transformers' order, for some rules apply only once another name has been seen.
        self.targets = {name: self.target(name)[0] for name in sorted(entries, key=dot_natural_key)}
        stems = {match[1] for name in entries if (match := _WITHIN_EXPERTS.fullmatch(name))}
        self.experts = {stem for stem in stems if patterns.is_experts(self.owner(f"{stem}.down_proj")[1])}

    def target(self, name: str) -> tuple[str | None, bool]:
        """The model's tensor that transformers loads this one into, and whether it rearranges it on the way."""
        for rules in ((self.renamings, self.converters), ([], [])):
            renamed, converter = rename_source_key(name, *rules, self.model.base_model_prefix, self.state)
            if renamed in self.state:
                return renamed, converter is not None
        return None, False

    def owner(self, name: str) -> tuple[str, nn.Module | None, bool]:
        target, is_rearranged = self.target(name)
        module = (target or "").rpartition(".")[0]
        return module, None if target is None else self.model.get_submodule(module), is_rearranged

    def by_module(self) -> dict[str, dict[str, str]]:
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for name in self.entries:
            if _KV_CACHE_SCALES.fullmatch(name) and self.targets[name] is None:
                continue
            stem, _, leaf = name.rpartition(".")
            if (match := _WITHIN_EXPERTS.fullmatch(name)) and match[1] in self.experts:
                stem, leaf = match.groups()
            groups[stem][leaf] = name
        # A tensor below a matrix, such as a rotation of its input, changes what the matrix computes.
        for stem in sorted(groups, key=len, reverse=True):
            parent, _, child = stem.rpartition(".")
            if parent in groups and isinstance(self.owner(f"{parent}.weight")[1], nn.Linear):
                unknown = [leaf for leaf, name in groups[stem].items() if self.targets[name] is None]
                groups[parent] |= {f"{child}.{leaf}": groups[stem].pop(leaf) for leaf in unknown}
        return groups

    def fits_as_it_is(self, module: Any, names: Mapping[str, str]) -> bool:
        """Whether these 16-bit tensors are all that the module needs. transformers loads or refuses any others."""
        shapes = {leaf: self.entries[name].shape for leaf, name in names.items()}
        return shapes == {leaf: tuple(tensor.shape) for leaf, tensor in module.state_dict().items()}

    def has_every_expert(self, module: Any, names: Mapping[str, str]) -> bool:
        """Stored apart, as weights alone."""
        matches = [ONE_EXPERT.fullmatch(leaf) for leaf in names]
        ids = {int(match[1]) for match in matches if match}
        is_plain = all(match and match[3] == "weight" for match in matches) and len(module.state_dict()) == 2
        return is_plain and module.is_concatenated and ids == set(range(len(module.down_proj)))

    def holds_codes(self, names: Iterable[str]) -> bool:
        entries = (self.entries[name] for name in names)
        return any(len(entry.shape) >= 2 and not entry.holds_values and entry.dtype != "BOOL" for entry in entries)

    def place_experts(self, stem: str, names: dict[str, str], into: Placement) -> None:
        module_name, module, is_rearranged = self.owner(f"{stem}.down_proj")
        # Such as a router's bias, which some checkpoints keep here.
        others = [name for name in names.values() if not (self.targets[name] or module_name).startswith(module_name)]
        into.rest.extend(others)
        names = {leaf: name for leaf, name in names.items() if name not in others}
        if self.holds_codes(names.values()):
            if is_rearranged and not are_apart(names):
                raise NotImplementedError(f"{stem}: transformers rearranges these experts, which needs them in 16 bits")
            into.layers.append(Group(stem, module_name, names, is_quantised=True))
        elif f"{module_name}.down_proj" not in self.tied and (
            self.has_every_expert(module, names) or (not is_rearranged and self.fits_as_it_is(module, names))
        ):
            into.layers.append(Group(stem, module_name, names, is_quantised=False))
        else:
            into.rest.extend(names.values())

    def place_matrix(self, stem: str, names: dict[str, str], into: Placement) -> None:
        module_name, module, is_rearranged = self.owner(f"{stem}.weight")
        is_layer = not is_rearranged and (patterns.is_linear(module) or patterns.is_conv1d(module))
        is_layer = is_layer and self.target(f"{stem}.weight")[0] == f"{module_name}.weight"
        unknown = {leaf: name for leaf, name in names.items() if leaf == "weight" or self.targets[name] is None}
        if module is not None and (
            self.holds_codes(unknown.values()) or (is_layer and unknown.keys() - {"weight", "bias"})
        ):
            parent, _, child = module_name.rpartition(".")
            if is_layer and not patterns.reads_weight_of(self.model.get_submodule(parent), (child,)):
                into.layers.append(Group(stem, module_name, names, is_quantised=True))
            else:
                unknown.pop("bias", None)
                into.to_dequantise.append(Group(stem, module_name, unknown, is_quantised=True))
                into.rest.extend(name for leaf, name in names.items() if leaf not in unknown)
        elif is_layer and f"{module_name}.weight" not in self.tied and self.fits_as_it_is(module, names):
            into.layers.append(Group(stem, module_name, names, is_quantised=False))
        else:
            into.rest.extend(names.values())

    def check_no_codes_become_values(self, names: list[str]) -> None:
        for name in names:
            target = self.targets[name]
            if target is not None and self.holds_codes([name]) and self.state[target].is_floating_point():
                raise NotImplementedError(f'"{name}" is quantised, in a kind of layer that we do not know')


def place(model: nn.Module, entries: Mapping[str, Entry]) -> Placement:
    """`model` may be on the meta device."""
    placer, placement = _Placer(model, entries), Placement([], [], [])
    for stem, names in placer.by_module().items():
        if stem in placer.experts:
            placer.place_experts(stem, names, placement)
        else:
            placer.place_matrix(stem, names, placement)
    placer.check_no_codes_become_values(placement.rest)
    return placement
