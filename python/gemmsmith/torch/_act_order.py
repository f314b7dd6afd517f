"""Act-order INT4 (GPTQ's desc_act), whose groups are scattered along K.

Sorting K by group makes it ordinary INT4. The product is the same if the activations are sorted likewise.
"""

import torch
from torch import Tensor


def input_order(name: str, group_index: Tensor | None, group_size: int) -> Tensor | None:
    """The input that each place along the sorted K takes, or None if the groups are in order already."""
    if group_index is None or (group_index == -1).all():
        return None
    k = len(group_index)
    in_order = torch.arange(k, device=group_index.device) // (group_size if group_size > 0 else k)
    if (group_index == in_order).all():
        return None
    groups, order = group_index.sort(stable=True)
    if not (groups == in_order).all():
        raise ValueError(f'"{name}" does not divide the {k} inputs into groups of {group_size}')
    return order.int()


def sorted_words(words: Tensor, order: Tensor | None, axis: int) -> Tensor:
    """Each int32 of the matrix holds eight weights that follow one another along `axis`."""
    if order is None:
        return words
    padding = torch.arange(len(order), 8 * words.shape[axis], dtype=order.dtype, device=order.device)
    sources, result = torch.cat([order, padding]).view(-1, 8), torch.zeros_like(words)
    for place, source in enumerate(sources.T):
        nibbles = words.index_select(axis, source // 8)
        nibbles >>= (4 * (source % 8)).unsqueeze(1 - axis)
        result |= nibbles.bitwise_and_(15).bitwise_left_shift_(4 * place)
    return result


def is_same(first: Tensor | None, second: Tensor | None) -> bool:
    return first is second if first is None or second is None else torch.equal(first, second)
