"""The mixture-of-experts layer. gemmsmith/moe.h says what each field means."""

from typing import Any

from gemmsmith import _formats as formats
from gemmsmith._arrays import Array, Operand, rows_of
from gemmsmith._formats import BYTES, FLOAT, FORMATS, GATED, INT32, ONE_FLOAT
from gemmsmith._problem import Problem
from gemmsmith._runner import Op, Runner, Spec
from gemmsmith._weight_matrix import WeightMatrix, check_packed, has_packed_weights, packed_buffer

MATRICES = ("w1", "w2")
"""In the order of gemmsmith_expert_matrix."""


class MoE(Problem["MoEOp"], op="moe"):
    """Routing, two grouped products and a weighted sum, for any M up to `max_m`."""

    weights = "bf16"
    bias = False
    nonlinearity = "swiglu"
    logit_format = "fp32"

    def _prepare(self, runner: Runner) -> "MoEOp":
        if self.nonlinearity in ("none", None):
            raise ValueError(f'"nonlinearity" is {self.nonlinearity!r}, but an MoE layer always has one')
        return MoEOp(runner, self)


def matrix_shapes(spec: Spec) -> dict[str, tuple[int, int, int]]:
    experts, hidden, intermediate = spec["experts"], spec["hidden"], spec["intermediate"]
    rows = intermediate * (2 if spec["nonlinearity"] in GATED else 1)
    return {"w1": (experts, rows, hidden), "w2": (experts, hidden, intermediate)}


def logit_count(spec: Spec) -> int:
    total: int = spec["total_experts"] or spec["experts"]
    return total - (0 if spec.get("shared_gates") else spec.get("shared_experts") or 0)


def _packed_bytes(spec: Spec, handle: Any) -> dict[str, int]:
    if not has_packed_weights(spec):
        return {}
    return {name: handle.experts_packed_bytes(number) for number, name in enumerate(MATRICES)}


class MoEOp(Op[MoE]):
    def __init__(self, runner: Runner, problem: MoE) -> None:
        super().__init__(runner, problem)
        self.packed_bytes = _packed_bytes(self._spec, self._handle)

    @staticmethod
    def _operands(spec: Spec, handle: Any, m: int) -> dict[str, Operand]:
        tokens, slots, logits = (m, spec["hidden"]), (m, spec["top_k"]), logit_count(spec)
        per_expert, half = Operand(FLOAT, (spec["experts"],)), formats.half_of(spec["activations"])
        operands: dict[str, Operand | None] = {
            "x": formats.values(half, tokens, "x_stride"),
            "out": formats.values(half, tokens, "out_stride", is_written=True),
            "ids": Operand(INT32, slots),
            "routing_weights": Operand(FLOAT, slots),
            "logits": formats.values(spec.get("logit_format", "fp32"), (m, logits), "logit_stride"),
            "router_weights": formats.values(half, (logits, spec["hidden"])),
            "logit_bias": Operand(FORMATS[half].dtypes, (logits,)),
            "router_bias": Operand(FLOAT, (spec["total_experts"] - spec.get("shared_experts", 0),)),
            "chosen_ids": Operand(INT32, slots, is_written=True),
            "chosen_weights": Operand(FLOAT, slots, is_written=True),
            "w1_gate_scales": per_expert,
            "status": Operand(("uint32", "int32"), (1,), is_written=True, is_flat=True),
        }
        packed_bytes = _packed_bytes(spec, handle)
        bias_dtypes = FORMATS[spec.get("bias_format", half)].dtypes
        for name, shape in matrix_shapes(spec).items():
            values, scales, _ = WeightMatrix.of(spec, shape).plain()
            if packed_bytes:
                values, scales = Operand(BYTES, (packed_bytes[name],)), None
            operands[name] = values
            operands[f"{name}_scales"] = per_expert if scales == ONE_FLOAT else scales
            operands[f"{name}_alpha"] = per_expert
            operands[f"{name}_bias"] = Operand(bias_dtypes, shape[:-1])
            if spec.get("act_order"):
                operands[f"{name}_input_order"] = Operand(INT32, (shape[0], shape[-1]))
        return formats.present(**operands)

    def run(
        self,
        x: Array,
        w1: Array,
        w2: Array,
        out: Array | None = None,
        *,
        first_expert: int = 0,
        workspace: Array | None = None,
        stream: int = 0,
        **arrays: Array | None,
    ) -> Array:
        """Returns `out`. `arrays` are the other pointers of gemmsmith_moe_args, such as `ids` or `logits`."""
        m = rows_of("x", x, 2)
        if out is None:
            out = self._new_array("out", m)
        self._run(m, {"x": x, "w1": w1, "w2": w2, "out": out, **arrays}, workspace, stream, first_expert=first_expert)
        return out

    def pack(
        self,
        matrix: str,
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
        """As GemmOp.pack, for the matrix "w1" or "w2" of all experts."""
        arrays = {"codes": codes, "scales": scales, "zeros": zeros, "group_index": group_index}
        arrays["input_order"] = input_order
        fields = self._packed_matrix(matrix).pack_fields(arrays, source, self.device)
        out, address = packed_buffer(out, self.packed_bytes[matrix], self.device)
        self._handle.pack_experts(MATRICES.index(matrix), fields, address, stream)
        return out

    def unpack(self, matrix: str, packed: Array, out: Array | None = None, *, stream: int = 0) -> Array:
        """As GemmOp.unpack, for the matrix "w1" or "w2" of all experts."""
        stack = self._packed_matrix(matrix)
        out, address, fields = stack.unpack_fields(packed, self.packed_bytes[matrix], out, self.device)
        self._handle.unpack_experts(MATRICES.index(matrix), address, fields, stream)
        return out

    def _packed_matrix(self, matrix: str) -> WeightMatrix:
        check_packed(self._spec)
        if matrix not in MATRICES:
            raise ValueError(f'"matrix" is {matrix!r}, but must be w1 or w2')
        return WeightMatrix.of(self._spec, matrix_shapes(self._spec)[matrix])
