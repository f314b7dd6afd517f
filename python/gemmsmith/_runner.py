"""The runner and what every prepared operation has. gemmsmith/runner.h says what the options mean."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from numbers import Integral
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from gemmsmith import _core
from gemmsmith._arrays import Array, Checker, Operand, new_array, view_of
from gemmsmith._cublaslt import prefer_own_cublaslt
from gemmsmith._problem import Problem, checked_integer

Path = str | os.PathLike[str]
Spec = Mapping[str, Any]
"""Every field that applies to a prepared problem, with the library's defaults filled in."""

ProblemT = TypeVar("ProblemT", bound=Problem[Any])
OpT = TypeVar("OpT")


class Counters(NamedTuple):
    hits: int
    misses: int
    fallbacks: int


class Choice(NamedTuple):
    tactic: str
    backend: str
    source: str  # "cache", "model" or "fallback"


class Times(NamedTuple):
    """In microseconds, as gemmsmith_choice has them."""

    tuned: float  # 0 without a cache entry
    estimate: float


def _text_of(path: Path | None) -> str | None:
    return None if path is None else os.fspath(path)


def token_counts(m: Iterable[int]) -> list[int]:
    sizes = list(m)
    if not all(isinstance(size, Integral) for size in sizes):
        raise TypeError(f'"m" is {sizes}, but must hold integers')
    return sizes


class Runner:
    """Prepares problems for one device: "cuda:N" or "host". Messages go to the logger "gemmsmith"."""

    def __init__(
        self,
        device: str = "cuda:0",
        *,
        cache: Path | None = None,
        registry: Path | None = None,
        misses: Path | None = None,
        backend: str | None = None,
        limits: Mapping[str, int] | None = None,
        strict: bool = False,
        overlap: bool = True,
    ) -> None:
        # Arrays are checked against the device, so it needs its number.
        if device in ("cuda", "", None):
            raise ValueError(f'"device" is {device!r}, but must be "host" or a numbered GPU, such as "cuda:0"')
        if device != "host":
            prefer_own_cublaslt()
        self.device = device
        self._handle = _core.Runner(
            {
                "device": device,
                "cache": _text_of(cache),
                "registry": _text_of(registry),
                "misses": _text_of(misses),
                "backend": backend,
                "limits": ",".join(f"{name}={value}" for name, value in (limits or {}).items()),
                "strict": strict,
                "no_overlap": not overlap,
            }
        )

    def prepare(self, problem: Problem[OpT]) -> OpT:
        """Chooses and loads tactics for every M up to `problem.max_m`."""
        if not isinstance(problem, Problem):
            raise TypeError(f'"problem" is a {type(problem).__name__}, but must be a Gemm, MoE, Norm or Quantize')
        return problem._prepare(self)

    def tune(self, m: Iterable[int] = (), *, budget_seconds: float | None = None) -> None:
        """Tunes the living operations' problems into the cache. Prepare them again to use the result."""
        self._handle.tune(token_counts(m), budget_seconds or 0)

    def counters(self) -> Counters:
        return Counters(*self._handle.counters())

    def save_misses(self) -> None:
        self._handle.save_misses()


class Op(Generic[ProblemT]):
    """A prepared problem."""

    def __init__(self, runner: Runner, problem: ProblemT) -> None:
        self.problem = problem
        self.device = runner.device
        self._handle = runner._handle.prepare(problem._json(), checked_integer("max_m", problem.max_m))
        self.workspace_bytes: int = self._handle.workspace_bytes()
        self._spec: Spec = json.loads(self._handle.problem())
        self._launch = getattr(self._handle, f"run_{problem.op}")
        self._step = getattr(self._handle, f"step_{problem.op}")
        # It must not refer to this object, whose kernels and misses would then wait for a garbage collection.
        operands, device = partial(self._operands, self._spec, self._handle), self.device
        self._checker = lru_cache(maxsize=256)(lambda m: Checker(operands(m), device))

    @staticmethod
    def _operands(spec: Spec, handle: Any, m: int) -> Mapping[str, Operand]:
        """What each array of a call must be."""
        raise NotImplementedError

    def choice(self, m: int) -> Choice:
        """What serves this M, given dense, aligned arrays."""
        return Choice(*self._handle.choice(m))

    def times(self, m: int) -> Times:
        """Of `choice(m)`, to choose between operations that do the same work."""
        return Times(*self._handle.times(m))

    def _new_array(self, name: str, m: int) -> Array | None:
        operand = self._checker(m).operands.get(name)
        return None if operand is None else new_array(name, operand, self.device)

    def _run(
        self, m: int, arrays: Mapping[str, Array | None], workspace: Array | None, stream: int, **numbers: int
    ) -> None:
        if not isinstance(stream, int):
            raise TypeError(f'"stream" is {stream!r}, but must be an integer handle, or 0 for the default stream')
        fields = self._checker(m).fields_of(arrays)
        fields.update(numbers, m=m)
        if workspace is None and self.workspace_bytes == 0:
            self._launch(fields, 0, 0, stream)
            return
        if workspace is None and self.device != "host":
            raise TypeError(f'"workspace" is needed on {self.device}: pass uint8 of shape ({self.workspace_bytes},)')
        if workspace is None:
            workspace = np.empty(self.workspace_bytes, np.uint8)
        view = view_of("workspace", workspace, is_written=True)
        if (view.dtype, len(view.shape), view.device) != ("uint8", 1, self.device) or (
            view.shape[0] > 1 and view.strides[0] != 1
        ):
            raise ValueError(f'"workspace" must be a contiguous uint8 vector on {self.device}')
        self._launch(fields, view.address, view.shape[0], stream)
