"""The residual add, RMSNorm and quantising in one launch. gemmsmith/norm.h says what each field means."""

from typing import Any

from gemmsmith import _formats as formats
from gemmsmith._arrays import Array, Operand, rows_of
from gemmsmith._formats import ONE_FLOAT
from gemmsmith._problem import Problem
from gemmsmith._runner import Op, Runner, Spec


class Norm(Problem["NormOp"], op="norm"):
    """out[M,K] = rms_norm(x + residual) * weight, in 16 bits or as codes and scales."""

    input = "bf16"

    def _prepare(self, runner: Runner) -> "NormOp":
        return NormOp(runner, self)


class NormOp(Op[Norm]):
    @staticmethod
    def _operands(spec: Spec, handle: Any, m: int) -> dict[str, Operand]:
        shape, half = (m, spec["k"]), spec["input"]
        scales = formats.scales(spec["output"], spec.get("scale_layout", "linear"), shape, "scale_stride")
        has_residual = spec.get("residual", False)
        return formats.present(
            x=formats.values(half, shape, "x_stride"),
            weight=formats.values(half, shape[1:]),
            out=formats.values(spec["output"], shape, "out_stride", is_written=True),
            residual=formats.values(half, shape, "residual_stride") if has_residual else None,
            residual_out=formats.values(half, shape, "residual_out_stride", is_written=True) if has_residual else None,
            scales=None if scales == ONE_FLOAT else formats.written(scales),
            tensor_scale=ONE_FLOAT,
        )

    def run(
        self, x: Array, weight: Array, out: Array | None = None, *, stream: int = 0, **arrays: Array | None
    ) -> Array:
        """Returns `out`. `arrays` are the other pointers of gemmsmith_norm_args, such as `residual_out` or `scales`."""
        m = rows_of("x", x, 2)
        if out is None:
            out = self._new_array("out", m)
        self._run(m, {"x": x, "weight": weight, "out": out, **arrays}, None, stream)
        return out
