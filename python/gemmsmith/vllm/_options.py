"""The options under "gemmsmith" in vLLM's `additional_config`."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

_DEFAULT_TUNE_SECONDS = 60


@dataclass(frozen=True)
class Options:
    cache: Path
    tune_seconds: float
    leave: tuple[str, ...] = ()
    fuse: bool = True
    vllm_quantizer: bool = False
    lossless: bool = False
    fp8_activations: bool = False
    force: bool = False
    strict: bool = False


def _default_cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (folder if folder.is_absolute() else Path.home() / ".cache") / "gemmsmith" / "tactics.json"


def _wrong(name: str, value: object, rule: str) -> ValueError:
    return ValueError(f'gemmsmith\'s option "{name}" is {value!r}, but must be {rule}')


def read_options(given: Any) -> Options:
    if not isinstance(given, Mapping):
        raise ValueError(f'"gemmsmith" in additional_config is {given!r}, but must be a dictionary of options')
    known = {field.name: field for field in fields(Options)}
    for name, value in given.items():
        if name not in known:
            raise ValueError(f'"{name}" is not an option of gemmsmith; there are {", ".join(known)}')
        if known[name].type is bool and not isinstance(value, bool):
            raise _wrong(name, value, "true or false")

    cache = given.get("cache")
    if cache is not None and (not isinstance(cache, str) or not cache):
        raise _wrong("cache", cache, "the path of a file")
    seconds = given.get("tune_seconds", _DEFAULT_TUNE_SECONDS if cache is None else 0)
    if type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
        raise _wrong("tune_seconds", seconds, "a number, 0 or more")
    leave = given.get("leave", ())
    if not isinstance(leave, list | tuple) or not all(isinstance(pattern, str) for pattern in leave):
        raise _wrong("leave", leave, 'a list of patterns, such as ["*.o_proj"]')

    path = _default_cache() if cache is None else Path(cache).expanduser().absolute()
    return Options(**{**given, "cache": path, "tune_seconds": seconds, "leave": tuple(leave)})
