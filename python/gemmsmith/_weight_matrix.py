"""The arrays that hold one weight matrix, or a stack of them, plain and in checkpoints' layouts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmsmith import _formats as formats
from gemmsmith._arrays import Array, Operand, fields_of, new_array
from gemmsmith._formats import BYTES, FORMATS, FOUR_BIT, INT32, ceil_div
from gemmsmith._runner import Spec

_SOURCES = ("plain", "compressed_tensors", "gptq", "gptq_v2", "awq")  # in the order of gemmsmith_pack_source


class WeightMatrix(NamedTuple):
    format: str
    shape: tuple[int, ...]  # (..., N, K)
    scale_format: str  # of groups
    group_size: int | None
    scale_layout: str

    @classmethod
    def of(cls, spec: Spec, shape: tuple[int, ...]) -> "WeightMatrix":
        layout = spec.get("weight_scale_layout", "linear")
        scale_format = spec.get("scale_format", formats.half_of(spec["activations"]))
        if spec["weights"] not in FOUR_BIT:
            scale_format = "fp32"
        return cls(spec["weights"], shape, scale_format, spec.get("group_size"), layout)

    @property
    def has_groups(self) -> bool:
        return FORMATS[self.format].scaling == "group"

    @property
    def groups(self) -> int:
        return 1 if self.group_size is None or self.group_size == -1 else ceil_div(self.shape[-1], self.group_size)

    def plain(self, *stride_fields: str) -> tuple[Operand, Operand | None, Operand | None]:
        """The values, scales and zero points, given the fields for the row, batch and scale strides, if any."""
        values = formats.values(self.format, self.shape, *stride_fields[:2])
        if self.has_groups:
            # One stride would have to serve both the scales and the zero points, so both are taken dense.
            groups = (*self.shape[:-1], self.groups)
            return values, Operand(FORMATS[self.scale_format].dtypes, groups), Operand(BYTES, groups)
        scales = formats.scales(self.format, self.scale_layout, self.shape, *stride_fields[2:], of_weights=True)
        return values, scales, None

    def _int4_source(self, source: str) -> tuple[Operand, Operand, Operand]:
        *batch, n, k = self.shape
        if source == "compressed_tensors":
            codes, scales, zeros = (n, k // 8), (n, self.groups), (ceil_div(n, 8), self.groups)
        else:
            codes, scales, zeros = (
                (k, n // 8) if source == "awq" else (k // 8, n),
                (self.groups, n),
                (self.groups, n // 8),
            )
        return (
            Operand(INT32, (*batch, *codes)),
            Operand(FORMATS[self.scale_format].dtypes, (*batch, *scales)),
            Operand(INT32, (*batch, *zeros)),
        )

    def pack_fields(self, arrays: Mapping[str, Array | None], source: str, device: str) -> dict[str, Any]:
        if source not in _SOURCES:
            raise ValueError(f'"source" is {source!r}, but must be one of {", ".join(_SOURCES)}')
        codes, scales, zeros = (
            self._int4_source(source)
            if self.has_groups and source != "plain"
            else self.plain("code_stride", "code_batch_stride", "scale_stride")
        )
        columns = Operand(INT32, (*self.shape[:-2], self.shape[-1]))
        operands = formats.present(
            codes=codes,
            scales=scales,
            zeros=zeros,
            group_index=columns,
            input_order=formats.written(columns),
        )
        fields = fields_of(arrays, operands, device)
        scale_format = FORMATS[self.scale_format].value if self.has_groups else None
        return {**fields, "source": _SOURCES.index(source), "scale_format": scale_format}

    def unpack_fields(self, packed: Array, size: int, out: Array | None, device: str) -> tuple[Array, int, Any]:
        """`out`, or a new array in its place; the address of `packed`; and the C fields."""
        if self.format != "bf16":
            raise NotImplementedError(f"only bf16 weights can be unpacked, and these are {self.format}")
        plain = formats.values(self.format, self.shape, "weight_stride", "weight_batch_stride", is_written=True)
        if out is None:
            out = new_array("out", plain, device)
        fields = fields_of({"packed": packed, "out": out}, {"packed": Operand(BYTES, (size,)), "out": plain}, device)
        fields["weights"] = fields.pop("out")
        return out, fields.pop("packed", 0), fields


def has_packed_weights(spec: Spec) -> bool:
    """An MoE layer names its layout only where it has the choice."""
    return bool(spec.get("layout", "packed" if spec["weights"] in FOUR_BIT else "plain") == "packed")


def check_packed(spec: Spec) -> None:
    if not has_packed_weights(spec):
        raise ValueError(f"there is nothing to pack: this problem reads its {spec['weights']} weights plain")


def packed_buffer(out: Array | None, size: int, device: str) -> tuple[Array, int]:
    """`out`, or a new array in its place, and its address."""
    operand = Operand(BYTES, (size,), is_written=True)
    if out is None:
        out = new_array("out", operand, device)
    return out, fields_of({"out": out}, {"out": operand}, device)["out"]
