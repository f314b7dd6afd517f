"""Finds the experts' two matrices among a checkpoint's tensors."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from gemmsmith.torch._checkpoint import read
from gemmsmith.torch._config import Config
from gemmsmith.torch._stored import Stored, fuse, stack, with_whole_column_blocks, with_whole_row_blocks

GPT_OSS_OPTIONS: dict[str, Any] = {"gate_order": "interleaved", "gate_alpha": 1.702, "gate_beta": 1.0, "limit": 7.0}

_ROLES = {"gate_proj": "gate", "up_proj": "up", "down_proj": "down", "w1": "gate", "w3": "up", "w2": "down"}
ONE_EXPERT = re.compile(rf"(\d+)\.({'|'.join(_ROLES)})\.(\w+)")
_STACKED_NAMES = {
    "": "weight",
    "_bias": "bias",
    "_scale_inv": "weight_scale_inv",
    "_blocks": "weight",
    "_scales": "weight_scale",
}
_STACKED = re.compile(rf"(gate_up|up|down)_proj({'|'.join(_STACKED_NAMES)})")


class Experts(NamedTuple):
    w1: Stored
    w2: Stored
    first_id: int | None  # of experts that were stored apart; their gate rows now come first


def transposed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Turns stacked matrices between N x K and the K x N that transformers has for some models."""
    return {name: tensor.mT if name.endswith("_proj") else tensor for name, tensor in tensors.items()}


def _match(pattern: re.Pattern[str], name: str) -> tuple[str, ...]:
    found = pattern.fullmatch(name)
    if found is None:
        raise NotImplementedError(
            f'"{name}" is no name that we know: experts are all stacked, as "gate_up_proj" and "down_proj", or all '
            'apart, as "0.gate_proj.weight" or "0.w1.weight"'
        )
    return found.groups()


def _read_stacked(tensors: Mapping[str, Tensor], config: Config | None) -> Experts:
    matrices: dict[bool, dict[str, Tensor]] = {False: {}, True: {}}
    for name, tensor in tensors.items():
        role, suffix = _match(_STACKED, name)
        matrices[role == "down"][_STACKED_NAMES[suffix]] = tensor.flatten(-2) if suffix == "_blocks" else tensor
    if not all(matrices.values()):
        raise ValueError(f'"gate_up_proj" or "down_proj" is missing; the tensors are {", ".join(tensors) or "none"}')
    return Experts(read(matrices[False], config, rank=3), read(matrices[True], config, rank=3), None)


def _read_apart(tensors: Mapping[str, Tensor], config: Config | None) -> Experts:
    modules: dict[tuple[int, str], dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        expert, projection, suffix = _match(ONE_EXPERT, name)
        modules[int(expert), _ROLES[projection]][suffix] = tensor

    def matrix(expert: int, role: str) -> Stored:
        if (expert, role) not in modules:
            raise ValueError(f"expert {expert} has no {role} projection")
        return read(modules[expert, role], config)

    def gate_and_up(expert: int) -> Stored:
        gate, up = matrix(expert, "gate"), matrix(expert, "up")
        if not gate.n == up.n == down.k:
            raise ValueError(
                f"expert {expert} has {gate.n} gate rows, {up.n} up rows and {down.k} down columns, which must be equal"
            )
        return fuse([with_whole_row_blocks(gate), with_whole_row_blocks(up)])

    ids = range(min(modules)[0], max(modules)[0] + 1)
    down = stack(partial(matrix, role="down"), ids)
    if all(role != "gate" for _, role in modules):
        return Experts(stack(partial(matrix, role="up"), ids), down, ids.start)
    return Experts(stack(gate_and_up, ids), with_whole_column_blocks(down), ids.start)


def _with_groups_of(other: Stored, matrix: Stored) -> Stored:
    """A row that is one group long was read as having no groups."""
    if other.group_size != matrix.k or (matrix.format, matrix.group_size) not in (("int4", -1), ("int8", None)):
        return matrix
    return replace(matrix, format=other.format, group_size=matrix.k)


def are_apart(names: Iterable[str]) -> bool:
    """As opposed to stacked: the names start with an expert's number."""
    return any(name[:1].isdigit() for name in names)


def read_experts(tensors: Mapping[str, Tensor], config: Config | None) -> Experts:
    w1, w2, first_id = (_read_apart if are_apart(tensors) else _read_stacked)(tensors, config)
    return Experts(_with_groups_of(w2, w1), _with_groups_of(w1, w2), first_id)
