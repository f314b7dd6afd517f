"""Tunes the engine's own problems at its first start.

Ranks, and engines that start together, share the work through locks on single bytes of a file beside the cache. They
need no collective, so their problems may differ, and one that finds all of its own in the cache touches no lock.
"""

import fcntl
import logging
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import torch

from gemmsmith import Runner
from gemmsmith._formats import ceil_div
from gemmsmith.vllm._claim import Demand
from gemmsmith.vllm._report import logger

# The tuner overruns its budget by its own start and the bucket in hand.
_BUDGET_SHARE = 0.85
_LEAST_SECONDS = 1
_POLL_SECONDS = 0.1


def sample_counts(max_m: int) -> list[int]:
    """A token count in every bucket up to `max_m`, since the tuner makes at most four to an octave."""
    quarters = {2**power * quarter // 4 for power in range(max_m.bit_length()) for quarter in range(4, 8)}
    return [*sorted(m for m in quarters if m < max_m), max_m]


def runner_for(device: torch.device, cache: Path) -> Runner:
    return Runner("host" if device.type == "cpu" else str(device), cache=cache)


@contextmanager
def quietly() -> Iterator[None]:
    """Trying problems makes the library warn of a cache that is not there yet, and of fallbacks that will never run."""

    def demote(record: logging.LogRecord) -> bool:
        logger.debug("%s", record.getMessage())
        return False

    library = logging.getLogger("gemmsmith")
    library.addFilter(demote)
    try:
        yield
    finally:
        library.removeFilter(demote)


def untuned(demands: Sequence[Demand], device: torch.device, cache: Path) -> list[Demand]:
    runner = runner_for(device, cache)

    def is_tuned(demand: Demand) -> bool:
        op = demand.prepare(runner)
        return all(op.choice(m).source == "cache" for m in sample_counts(demand.max_m))

    return [demand for demand in demands if not is_tuned(demand)]


def _try_lock(locks: IO[bytes], name: str, held: ExitStack) -> bool:
    offset = zlib.crc32(name.encode())
    try:
        fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return False
    held.callback(fcntl.lockf, locks, fcntl.LOCK_UN, 1, offset)
    return True


def _run_tuner(demands: Sequence[Demand], device: torch.device, cache: Path, seconds: float) -> None:
    runner = runner_for(device, cache)
    _ops = [demand.prepare(runner) for demand in demands]  # the runner tunes the operations that are alive
    runner.tune(budget_seconds=seconds)


def tune(demands: Sequence[Demand], device: torch.device, cache: Path, seconds: float, ranks: int) -> None:
    """Returns when `demands` are tuned, here or by another process, or when the time is up."""
    deadline = time.monotonic() + seconds * _BUDGET_SHARE
    properties = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    kind, identity = ("cpu", "cpu") if properties is None else (properties.name, str(properties.uuid))
    pending, share = list(demands), ceil_div(len(demands), ranks)
    cache.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{cache}.claims", "ab") as locks:
        while pending and deadline - time.monotonic() > _LEAST_SECONDS:
            mine: list[Demand] = []
            with ExitStack() as held:
                # Two tuners on one GPU would spoil each other's timings.
                if _try_lock(locks, identity, held):
                    for demand in pending:
                        if len(mine) < share and _try_lock(locks, kind + demand.problem, held):
                            mine.append(demand)
                if mine and (missing := untuned(mine, device, cache)):
                    _run_tuner(missing, device, cache, max(deadline - time.monotonic(), _LEAST_SECONDS))
            pending = [demand for demand in pending if demand not in mine]
            time.sleep(_POLL_SECONDS)
