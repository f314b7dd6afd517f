"""The dense product. gemmsmith/gemm.h says what each field means."""

from typing import Any

from gemmsmith import _formats as formats
from gemmsmith._arrays import Array, Operand, rows_of
from gemmsmith._formats import BYTES, FLOAT, FORMATS, GATED, INT32, ONE_FLOAT
from gemmsmith._problem import Problem
from gemmsmith._runner import Op, Runner, Spec
from gemmsmith._weight_matrix import WeightMatrix, check_packed, packed_buffer


class Gemm(Problem["GemmOp"], op="gemm"):
    """out[M,N] = epilogue(x[M,K] @ weights[N,K].T), for any M up to `max_m`."""

    batch = 1
    weights = "bf16"

    def _prepare(self, runner: Runner) -> "GemmOp":
        return GemmOp(runner, self)


def out_width(n: int, nonlinearity: str) -> int:
    return n // 2 if nonlinearity in GATED else n


def _batch_of(spec: Spec) -> tuple[int, ...]:
    return (spec["batch"],) if spec["batch"] > 1 else ()


def _matrix_of(spec: Spec) -> WeightMatrix:
    return WeightMatrix.of(spec, (*_batch_of(spec), spec["n"], spec["k"]))


def _bias_of(spec: Spec, m: int) -> Operand | None:
    if spec["bias"] == "none":
        return None
    extents = {"channel": (spec["n"],), "token": (m,), "element": (m, spec["n"])}[spec["bias"]]
    stride_fields = ("bias_stride",) if spec["bias"] == "element" else ()
    return Operand(FORMATS[spec["bias_format"]].dtypes, (*_batch_of(spec), *extents), stride_fields)


class GemmOp(Op[Gemm]):
    def __init__(self, runner: Runner, problem: Gemm) -> None:
        super().__init__(runner, problem)
        self.packed_bytes: int = self._handle.packed_bytes() if self._spec["layout"] == "packed" else 0

    @staticmethod
    def _operands(spec: Spec, handle: Any, m: int) -> dict[str, Operand]:
        batch, activations, output = _batch_of(spec), spec["activations"], spec["output"]
        x_shape, out_shape = (*batch, m, spec["k"]), (*batch, m, out_width(spec["n"], spec["nonlinearity"]))
        weights, scales, zeros = _matrix_of(spec).plain("weight_stride", "weight_batch_stride", "weight_scale_stride")
        if spec["layout"] == "packed":
            weights, scales, zeros = Operand(BYTES, (handle.packed_bytes(),)), None, None
        out_scales = None
        if "out_scale_layout" in spec:
            out_scales = formats.written(formats.scales(output, spec["out_scale_layout"], out_shape))
        elif output == "fp8_block":
            out_scales = formats.written(formats.scales(output, "linear", out_shape, "out_scale_stride"))
        return formats.present(
            x=formats.values(activations, x_shape, "x_stride", "x_batch_stride"),
            weights=weights,
            out=formats.values(output, out_shape, "out_stride", "out_batch_stride", is_written=True),
            bias=_bias_of(spec, m),
            x_scales=formats.scales(activations, spec.get("x_scale_layout", "linear"), x_shape, "x_scale_stride"),
            weight_scales=scales,
            weight_zeros=zeros,
            alpha=ONE_FLOAT,
            beta=ONE_FLOAT,
            channel_scales=Operand(FLOAT, (*batch, spec["n"])),
            token_scales=Operand(FLOAT, (*batch, m)),
            out_scale=ONE_FLOAT,
            out_scales=out_scales,
            input_order=Operand(INT32, (*batch, spec["k"])) if spec.get("act_order") else None,
        )

    def run(
        self,
        x: Array,
        weights: Array,
        out: Array | None = None,
        *,
        workspace: Array | None = None,
        stream: int = 0,
        **arrays: Array | None,
    ) -> Array:
        """Returns `out`. `arrays` are the other pointers of gemmsmith_gemm_args, such as `bias`."""
        m = rows_of("x", x, 2 + len(_batch_of(self._spec)))
        if out is None:
            out = self._new_array("out", m)
        self._run(m, {"x": x, "weights": weights, "out": out, **arrays}, workspace, stream)
        return out

    def pack(
        self,
        codes: Array,
        scales: Array | None = None,
        out: Array | None = None,
        *,
        zeros: Array | None = None,
        group_index: Array | None = None,
        input_order: Array | None = None,
        source: str = "plain",
        stream: int = 0,
    ) -> Array:
        """Packs 4-bit or BF16 weights into `out` and waits. What cannot be taken exactly is an error.

        With `act_order`, the columns are sorted by `group_index`, and `input_order` receives what `run` needs.
        """
        check_packed(self._spec)
        arrays = {"codes": codes, "scales": scales, "zeros": zeros, "group_index": group_index}
        arrays["input_order"] = input_order
        fields = _matrix_of(self._spec).pack_fields(arrays, source, self.device)
        out, address = packed_buffer(out, self.packed_bytes, self.device)
        self._handle.pack(fields, address, stream)
        return out

    def unpack(self, packed: Array, out: Array | None = None, *, stream: int = 0) -> Array:
        """Returns `out`, with every bit of the BF16 weights that were packed."""
        check_packed(self._spec)
        out, address, fields = _matrix_of(self._spec).unpack_fields(packed, self.packed_bytes, out, self.device)
        self._handle.unpack(address, fields, stream)
        return out
