"""A runner for each device, and the operations prepared on it."""

import dataclasses
import inspect
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch

from gemmsmith import Runner
from gemmsmith._runner import Counters, token_counts
from gemmsmith.torch._capture import outside_capture
from gemmsmith.torch._problems import problem_of

_PATH_OPTIONS = ("cache", "registry", "misses")
_FIRST_WITH_FP8 = 89

_lock = threading.RLock()
_options: dict[str, Any] = {}
_runners: dict[torch.device, Runner] = {}
_prepared: dict[tuple[str, torch.device, int, bool], Any] = {}

launchers: dict[object, Callable[..., Any]] = {}
"""Each problem's `Launcher.launch`. Its plans hold prepared operations, so they are dropped with those."""


def runner_on(device: torch.device) -> Runner:
    with _lock:
        if device not in _runners:
            if device.type not in ("cpu", "cuda"):
                raise NotImplementedError(f"the tensors are on {device}, but must be on the CPU or a CUDA device")
            _runners[device] = Runner("host" if device.type == "cpu" else str(device), **_options)
        return _runners[device]


def has_fp8(device: torch.device) -> bool:
    major, minor = torch.cuda.get_device_capability(device)
    limit = (_options.get("limits") or {}).get("compute_capability", _FIRST_WITH_FP8)
    return bool(min(10 * major + minor, limit) >= _FIRST_WITH_FP8)


def _max_m_for(m: int) -> int:
    """Workspaces grow with max_m, so a problem is prepared again when M outgrows it."""
    max_m = 64
    while max_m < m:
        max_m *= 4 if max_m < 1024 else 2
    return max_m


def prepare(text: str, device: torch.device, m: int, constant_weights: bool = False) -> Any:
    """The operation that runs a problem for up to `m` tokens."""
    max_m = _max_m_for(m)
    key = (text, device, max_m, constant_weights)
    if (op := _prepared.get(key)) is not None:  # tuning holds the lock for long
        return op
    with _lock:
        if key not in _prepared:
            fields: dict[str, Any] = {"constant_weights": True} if constant_weights else {}
            with outside_capture(device):
                _prepared[key] = runner_on(device).prepare(dataclasses.replace(problem_of(text), max_m=max_m, **fields))
        return _prepared[key]


def stream_on(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else 0


def _drop_operations() -> None:
    launchers.clear()
    _prepared.clear()


def configure(**options: Any) -> None:
    """Sets the keyword options of gemmsmith.Runner, such as `cache`, for all modules. Counters start again."""
    inspect.signature(Runner).bind(**options, device="")
    # Runners are made at first use, perhaps in another working directory.
    options.update({name: os.path.abspath(options[name]) for name in _PATH_OPTIONS if options.get(name)})
    with _lock:
        for device in _runners:
            if device.type == "cuda":
                torch.cuda.synchronize(device)  # the old runner unloads its kernels
        _options.clear()
        _options.update(options)
        _drop_operations()
        _runners.clear()


def tune(m: Iterable[int] = (), *, budget_seconds: float | None = None) -> None:
    """Tunes the problems that modules have made or run since `configure(cache=...)`, and serves from the result."""
    sizes = token_counts(m)
    with _lock:
        if not _prepared:
            raise ValueError("there is nothing to tune: call configure(cache=...), then make or run the modules")
        for text, device, max_m, _ in list(_prepared):
            # Tactics are timed as a graph runs them.
            as_in_graph = device.type == "cuda" and hasattr(problem_of(text), "constant_weights")
            prepare(text, device, max([max_m, *sizes]), as_in_graph)
        try:
            for runner in _runners.values():
                runner.tune(sizes, budget_seconds=budget_seconds)
        finally:
            keys = list(_prepared)
            _drop_operations()
            for key in keys:
                prepare(*key)


def counters() -> Counters:
    """Calls that were hits, misses and fallbacks, over all devices. A graph's replays are no calls."""
    with _lock:
        each = [runner.counters() for runner in _runners.values()]
    return Counters(*(sum(counts) for counts in zip((0, 0, 0), *each, strict=True)))
