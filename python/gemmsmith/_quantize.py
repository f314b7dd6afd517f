"""Quantises activations. gemmsmith/quantize.h says what each field means."""

from typing import Any

from gemmsmith import _formats as formats
from gemmsmith._arrays import Array, Operand, rows_of
from gemmsmith._formats import ONE_FLOAT
from gemmsmith._problem import Problem
from gemmsmith._runner import Op, Runner, Spec


class Quantize(Problem["QuantizeOp"], op="quantize"):
    """Turns x[M,K] into the codes and scales that a product with FP8 or FP4 weights reads."""

    input = "bf16"
    output = "fp8_row"

    def _prepare(self, runner: Runner) -> "QuantizeOp":
        return QuantizeOp(runner, self)


class QuantizeOp(Op[Quantize]):
    @staticmethod
    def _operands(spec: Spec, handle: Any, m: int) -> dict[str, Operand]:
        shape = (m, spec["k"])
        scales = formats.scales(spec["output"], spec.get("scale_layout", "linear"), shape, "scale_stride")
        return formats.present(
            x=formats.values(spec["input"], shape, "x_stride"),
            out=formats.values(spec["output"], shape, "out_stride", is_written=True),
            scales=None if scales == ONE_FLOAT else formats.written(scales),
            tensor_scale=ONE_FLOAT._replace(is_written=spec.get("dynamic", False)),
        )

    def run(
        self,
        x: Array,
        out: Array | None = None,
        scales: Array | None = None,
        *,
        tensor_scale: Array | None = None,
        workspace: Array | None = None,
        stream: int = 0,
    ) -> tuple[Array, Array | None]:
        """Returns `out` and `scales`. The format "fp8" has `tensor_scale` alone."""
        m = rows_of("x", x, 2)
        if out is None:
            out = self._new_array("out", m)
        if scales is None:
            scales = self._new_array("scales", m)
        self._run(m, {"x": x, "out": out, "scales": scales, "tensor_scale": tensor_scale}, workspace, stream)
        return out, scales
