"""The dense product. gemmsmith/gemm.h says what each field means."""

from dataclasses import dataclass

from gemmsmith import _formats as formats
from gemmsmith._arrays import Array, Operand, rows_of
from gemmsmith._formats import BYTES, DTYPES, FLOAT, FOUR_BIT, GATED, ONE_FLOAT, SIXTEEN_BIT
from gemmsmith._runner import Op, Runner
from gemmsmith._weight_matrix import WeightMatrix, packed_buffer


@dataclass(frozen=True, kw_only=True)
class Gemm:
    """out[M,N] = epilogue(x[M,K] @ weights[N,K].T), for any M up to `max_m`."""

    n: int
    k: int
    max_m: int
    batch: int = 1
    weights: str = "bf16"
    activations: str | None = None
    output: str | None = None
    layout: str | None = None
    group_size: int | None = None
    zero_points: bool = False
    weight_scale_layout: str = "linear"
    x_scale_layout: str = "linear"
    out_scale_layout: str = "linear"
    bias: str = "none"
    bias_format: str | None = None
    nonlinearity: str = "none"
    gate_order: str = "first"
    gate_alpha: float = 1.0
    gate_beta: float = 0.0
    limit: float | None = None
    batch_invariant: bool = False
    constant_weights: bool = False

    def _prepare(self, runner: Runner) -> "GemmOp":
        return GemmOp(runner, self)

    @property
    def _batch(self) -> tuple[int, ...]:
        return (self.batch,) if self.batch > 1 else ()

    @property
    def _activations(self) -> str:
        return self.activations or ("bf16" if self.weights in FOUR_BIT else self.weights)

    @property
    def _out_width(self) -> int:
        return self.n // 2 if self.nonlinearity in GATED else self.n

    @property
    def _matrix(self) -> WeightMatrix:
        shape = (*self._batch, self.n, self.k)
        return WeightMatrix(self.weights, shape, self._activations, self.group_size, self.weight_scale_layout)


def _run_operands(problem: Gemm, m: int, packed_bytes: int) -> dict[str, Operand]:
    batch, n = problem._batch, problem.n
    output = problem.output or ("fp16" if problem._activations == "fp16" else "bf16")
    x_shape = (*batch, m, problem.k)
    out_shape = (*batch, m, problem._out_width)
    weights, scales, zeros = problem._matrix.plain("weight_stride", "weight_batch_stride", "weight_scale_stride")
    if _is_packed(problem):
        weights, scales, zeros = Operand(BYTES, (packed_bytes,)), None, None
    bias_dtypes = DTYPES[problem.bias_format or (output if output in SIXTEEN_BIT else "fp32")]
    biases = {
        "channel": Operand(bias_dtypes, (*batch, n)),
        "token": Operand(bias_dtypes, (*batch, m)),
        "element": Operand(bias_dtypes, (*batch, m, n), ("bias_stride",)),
    }
    out_scales = formats.fp4_scales("nvfp4", problem.out_scale_layout, out_shape)._replace(is_written=True)
    return formats.present(
        x=formats.values(problem._activations, x_shape, "x_stride", "x_batch_stride"),
        weights=weights,
        out=formats.values(output, out_shape, "out_stride", "out_batch_stride", is_written=True),
        bias=biases.get(problem.bias),
        x_scales=formats.activation_scales(problem._activations, problem.x_scale_layout, x_shape, "x_scale_stride"),
        weight_scales=scales,
        weight_zeros=zeros,
        alpha=ONE_FLOAT,
        beta=ONE_FLOAT,
        channel_scales=Operand(FLOAT, (*batch, n)),
        token_scales=Operand(FLOAT, (*batch, m)),
        out_scale=ONE_FLOAT,
        out_scales=out_scales if output == "nvfp4" else None,
    )


def _is_packed(problem: Gemm) -> bool:
    return problem.weights in FOUR_BIT and problem.layout != "plain"


class GemmOp(Op[Gemm]):
    def __init__(self, runner: Runner, problem: Gemm) -> None:
        super().__init__(runner, "gemm", problem, lambda problem, m: _run_operands(problem, m, packed_bytes))
        packed_bytes: int = self._handle.packed_bytes() if _is_packed(problem) else 0
        self.packed_bytes = packed_bytes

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
        m = rows_of("x", x, 2 + len(self.problem._batch))
        if out is None:
            out = self._new_array("out", m)
        self._run(m, {"x": x, "weights": weights, "out": out, **arrays}, workspace, stream)
        return out

    def pack(
        self,
        codes: Array,
        scales: Array,
        out: Array | None = None,
        *,
        zeros: Array | None = None,
        group_index: Array | None = None,
        source: str = "plain",
        stream: int = 0,
    ) -> Array:
        """Packs a checkpoint's 4-bit weights into `out` and waits. What cannot be taken exactly is an error."""
        if not _is_packed(self.problem):
            raise ValueError(f"there is nothing to pack: this problem reads its {self.problem.weights} weights plain")
        arrays = {"codes": codes, "scales": scales, "zeros": zeros, "group_index": group_index}
        fields = self.problem._matrix.pack_fields(arrays, source, self.device)
        out, address = packed_buffer(out, self.packed_bytes, self.device)
        self._handle.pack(fields, address, stream)
        return out
