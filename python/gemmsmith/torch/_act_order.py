"""Act-order weights (GPTQ's desc_act), whose groups are scattered along K. Packing sorts them by group."""

import torch
from torch import Tensor


def in_order(k: int, group_size: int | None, like: Tensor) -> Tensor:
    """The group index of ordinary weights."""
    size = group_size if group_size is not None and group_size > 0 else k
    return torch.arange(k, dtype=torch.int32, device=like.device) // size


def scattered_groups(name: str, group_index: Tensor | None, group_size: int) -> Tensor | None:
    """The checked index, or None if the groups are in order. Its last dimension is K."""
    if group_index is None or (group_index == -1).all():
        return None
    k = group_index.shape[-1]
    ordinary = in_order(k, group_size, group_index)
    if (group_index == ordinary).all():
        return None
    if not (group_index.sort().values == ordinary).all():
        raise ValueError(f'"{name}" does not divide the {k} inputs into groups of {group_size}')
    return group_index.int()


def is_same(first: Tensor | None, second: Tensor | None) -> bool:
    return first is second if first is None or second is None else torch.equal(first, second)
