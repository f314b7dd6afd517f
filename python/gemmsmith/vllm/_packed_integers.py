"""Reads integer weights that are packed into words: GPTQ's, AWQ's and those of compressed-tensors."""

from dataclasses import replace

import torch

from gemmsmith._formats import ceil_div
from gemmsmith.torch._act_order import scattered_groups
from gemmsmith.torch._stored import Stored
from gemmsmith.vllm._report import Left
from gemmsmith.vllm._tensors import Tensors

_EIGHTS = 0x88888888 - 2**32  # an int32 of symmetric zero points


def _group_size(tensors: Tensors, groups: int) -> int:
    """A rank's share of a row may be one group long, which is not the problem that has a scale for each row."""
    holder = tensors.method if hasattr(tensors.method, "group_size") else tensors.method.quant_config
    return -1 if holder.group_size in (None, -1) and groups == 1 else tensors.k // groups


def _check_bits(bits: int, *known: int) -> None:
    if bits not in known:
        raise Left(f"its weights have {bits} bits")


def _integers(tensors: Tensors, bits: int, source: str, names: tuple[str, str, str], has_zeros: bool) -> Stored:
    _check_bits(bits, 4, 8)
    if bits == 8 and has_zeros:
        raise Left("its 8-bit weights have zero points")
    n, k, per_word = tensors.n, tensors.k, 32 // bits
    is_transposed = source != "compressed_tensors"
    groups = tensors.peek(names[1]).shape[-2 if is_transposed else -1]
    shapes = {
        "compressed_tensors": ((n, k // per_word), (n, groups), (ceil_div(n, 8), groups)),
        "gptq_v2": ((k // per_word, n), (groups, n), (groups, n // 8)),
        "awq": ((k, n // 8), (groups, n), (groups, n // 8)),
    }[source]
    codes, scales = tensors.take(names[0], shapes[0], dtype=torch.int32), tensors.take(names[1], shapes[1])
    zeros = tensors.take(names[2], shapes[2], dtype=torch.int32) if has_zeros else None
    tensors.unread.pop(names[2], None)
    group_size = _group_size(tensors, groups)
    if bits == 8 and group_size == -1:
        return Stored("int8", n, k, codes, scales, source=source)
    if bits == 4 and zeros is None and is_transposed:  # these layouts always have them
        zeros = codes.new_full((*tensors.experts, *shapes[2]), _EIGHTS)
    return Stored(
        "int4" if bits == 4 else "int8_group", n, k, codes, scales, zeros, source=source, group_size=group_size
    )


def _in_act_order(tensors: Tensors, stored: Stored, name: str) -> Stored:
    """A rank's share of K that cuts through groups is refused."""
    index = scattered_groups(name, tensors.take(name, (tensors.k,)), stored.group_size or -1)
    return replace(stored, group_index=index)


def compressed(tensors: Tensors) -> Stored:
    scheme = tensors.method
    # Transposed, as some releases load experts, the layout is GPTQ's.
    is_transposed = getattr(getattr(tensors.layer, f"{tensors.prefix}weight_packed"), "is_transposed", False)
    source, names = (
        "gptq_v2" if is_transposed else "compressed_tensors",
        ("weight_packed", "weight_scale", "weight_zero_point"),
    )
    bits = scheme.num_bits if hasattr(scheme, "num_bits") else scheme.quant_type.size_bits
    stored = _integers(tensors, bits, source, names, names[2] in tensors.unread)
    is_act_order = "weight_g_idx" in tensors.unread and getattr(scheme, "actorder", "group") == "group"
    return _in_act_order(tensors, stored, "weight_g_idx") if is_act_order else stored


def compressed_with_fp8(tensors: Tensors) -> Stored:
    return replace(compressed(tensors), inputs="fp8_row")


def gptq(tensors: Tensors) -> Stored:
    config = tensors.method.quant_config
    if not config.is_sym:
        raise Left("it is GPTQ with zero points")
    # As vLLM does, trust `sym` over the stored zero points: writers disagree on their offset.
    stored = _integers(tensors, config.weight_bits, "gptq_v2", ("qweight", "scales", "qzeros"), has_zeros=False)
    return _in_act_order(tensors, stored, "g_idx") if config.desc_act else stored


def awq(tensors: Tensors) -> Stored:
    _check_bits(tensors.method.quant_config.weight_bits, 4)
    return _integers(tensors, 4, "awq", ("qweight", "scales", "qzeros"), tensors.method.quant_config.zero_point)


def int4_in_bytes(tensors: Tensors) -> Stored:
    """What vLLM makes of GPTQ and AWQ experts whose shapes Marlin refuses."""
    config, n, k = tensors.method.quant_config, tensors.n, tensors.k
    _check_bits(config.weight_bits, 4)
    groups = k // tensors.layer.group_size
    codes, scales = tensors.take("qweight", (n, k // 2), dtype=torch.uint8), tensors.take("scales", (n, groups))
    zeros = None
    if config.has_zp:
        pairs = tensors.take("qzeros", (n // 2, groups), dtype=torch.uint8)
        zeros = torch.stack([pairs & 15, pairs >> 4], -2).flatten(-3, -2)
    tensors.unread.pop("qzeros", None)
    return Stored("int4", n, k, codes, scales, zeros, group_size=_group_size(tensors, groups))
