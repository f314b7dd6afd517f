"""The library's number formats, and the dtypes and shapes in which arrays hold them."""

import json
from typing import Any, NamedTuple

from gemmsmith import _core
from gemmsmith._arrays import Operand

TABLES: dict[str, Any] = json.loads(_core.tables())
"""gemmsmith/problem.h says what they hold."""

FLOAT = ("float32",)
INT32 = ("int32",)
BYTES = ("uint8",)
ONE_FLOAT = Operand(FLOAT, (1,), is_flat=True)

_E4M3 = ("float8_e4m3fn",)
_ELEMENT_DTYPES = {
    "bf16": ("bfloat16",),
    "fp16": ("float16",),
    "fp32": FLOAT,
    "e4m3": _E4M3,
    "e2m1": (*BYTES, "float4_e2m1fn_x2"),
    "int8": ("int8",),
    "uint4": BYTES,
}
# The MX standard has an E8M0 scale per 32 values, and NVFP4 an E4M3 per 16.
_MICRO_SCALE_DTYPES = {16: _E4M3 + BYTES, 32: (*BYTES, "float8_e8m0fnu")}


class Format(NamedTuple):
    value: int  # of gemmsmith_format
    element: str
    bits: int
    scaling: str
    block: int
    most_unrounded_tokens: int  # for which such weights may be faster on 16-bit activations than on 8-bit ones

    @property
    def dtypes(self) -> tuple[str, ...]:
        return _ELEMENT_DTYPES[self.element]

    @property
    def values_per_element(self) -> int:
        return max(8 // self.bits, 1)


FORMATS = {name: Format(*(row[trait] for trait in Format._fields)) for name, row in TABLES["formats"].items()}
SIXTEEN_BIT = tuple(name for name, traits in FORMATS.items() if traits.bits == 16)
FOUR_BIT = tuple(name for name, traits in FORMATS.items() if traits.bits == 4)
GATED = tuple(word for word in TABLES["operations"]["gemm"]["nonlinearity"]["words"] if "glu" in word)


def formats_for_checkpoint(stored: str, dtype: str, inputs: str | None = None) -> tuple[str, str]:
    """The `weights` and `activations` of the product that serves these weights. See gemmsmith/checkpoint.h."""
    names = {traits.value: name for name, traits in FORMATS.items()}
    layer = {"weights": stored, "dtype": dtype, "inputs": inputs}
    weights, activations = _core.checkpoint_formats({key: FORMATS[name].value for key, name in layer.items() if name})
    return names[weights], names[activations]


def half_of(activations: str) -> str:
    """The 16-bit format that goes with these activations by default."""
    return activations if activations in SIXTEEN_BIT else "bf16"


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def values(format_: str, shape: tuple[int, ...], *stride_fields: str, is_written: bool = False) -> Operand:
    traits = FORMATS[format_]
    stored = (*shape[:-1], ceil_div(shape[-1], traits.values_per_element))
    return Operand(traits.dtypes, stored, stride_fields, traits.values_per_element, is_written)


def _micro_block_scales(block: int, layout: str, shape: tuple[int, ...], stride_fields: tuple[str, ...]) -> Operand:
    dtypes = _MICRO_SCALE_DTYPES[block]
    *batch, rows, columns = (*shape[:-1], ceil_div(shape[-1], block))
    if layout == "linear":
        return Operand(dtypes, (*batch, rows, columns), stride_fields)
    tile_rows, tile_columns = map(int, layout.split("x"))
    count = round_up(rows, tile_rows) * round_up(columns, tile_columns)
    return Operand(dtypes, (count * (batch[0] if batch else 1),), is_flat=True)


def scales(
    format_: str, layout: str, shape: tuple[int, ...], *stride_fields: str, of_weights: bool = False
) -> Operand | None:
    """Those of a matrix of this shape, unless the format has none, or has groups that the problem sets."""
    traits = FORMATS[format_]
    *batch, rows, k = shape
    match traits.scaling:
        case "tensor":
            return ONE_FLOAT
        case "row":
            return Operand(FLOAT, (*batch, rows))
        case "block":
            blocks = ceil_div(k, traits.block)
            extents = (ceil_div(rows, traits.block), blocks) if of_weights else (blocks, rows)
            return Operand(FLOAT, (*batch, *extents), stride_fields)
        case "micro_block":
            return _micro_block_scales(traits.block, layout, shape, stride_fields)
    return None


def written(operand: Operand | None) -> Operand | None:
    return None if operand is None else operand._replace(is_written=True)


def present(**operands: Operand | None) -> dict[str, Operand]:
    return {name: operand for name, operand in operands.items() if operand is not None}
