"""The base of the problems, whose fields come from the library's table."""

import dataclasses
import json
import math
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from gemmsmith._formats import TABLES

if TYPE_CHECKING:
    from gemmsmith._runner import Runner

OpT = TypeVar("OpT", covariant=True)

_TYPES = {"flag": bool, "integer": int, "number": float, "word": str}
_NO_LIMIT = ("limit", math.inf)
_NEVER_ZERO = ("gate_alpha", "routed_scale", "epsilon")  # in C, where 0 means their default


def _zero_of(row: dict[str, Any]) -> Any:
    """What a zeroed C struct says. None leaves the choice to the library."""
    if row["type"] == "word":
        return row["words"][0] or None
    return False if row["type"] == "flag" else None


def checked_integer(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or not -(2**63) <= int(value) < 2**63:
        raise TypeError(f'"{name}" is {value!r}, but must be an integer of 64 bits')
    return int(value)


def _checked(name: str, value: Any, row: dict[str, Any], is_flag: bool) -> Any:
    if is_flag:
        return bool(value) if isinstance(value, np.bool_) else checked_integer(name, value) != 0
    if row["type"] == "integer":
        return checked_integer(name, value)
    if row["type"] == "number":
        if not isinstance(value, Real):
            raise TypeError(f'"{name}" is {value!r}, but must be a number')
        return float(value)
    words = [word for word in row["words"] if word]
    if value not in words:
        raise ValueError(f'"{name}" is {value!r}, but must be one of {", ".join(words)}')
    return value


class Problem(Generic[OpT]):
    """`class P(Problem, op=NAME)` is a frozen dataclass with that operation's fields and `max_m`.

    A class attribute gives a field another default than its zero.
    """

    op: ClassVar[str]

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

        def __init__(self, *, max_m: int, **fields: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls, op: str | None = None) -> None:
        super().__init_subclass__()
        if op is None:
            return
        cls.op = op
        rows = TABLES["operations"][op]
        cls.__annotations__ = {**{name: _TYPES[row["type"]] for name, row in rows.items()}, "max_m": int}
        for name, row in rows.items():
            if not row["required"] and name not in vars(cls):
                setattr(cls, name, _zero_of(row))
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def _prepare(self, runner: "Runner") -> OpT:
        raise NotImplementedError

    def _given(self) -> dict[str, Any]:
        """The fields that are off their defaults, as plain values."""
        given = {}
        for name, row in TABLES["operations"][self.op].items():
            value, default = getattr(self, name), self.__dataclass_fields__[name].default
            if value is default:
                continue
            if value is None:
                raise TypeError(f'"{name}" is None; give a value, or leave it out')
            value = _checked(name, value, row, is_flag=isinstance(default, bool) or row["type"] == "flag")
            # As in C, a count of 0 is the default, and so is no limit.
            is_unset = default is None and (value == 0 if row["type"] == "integer" else (name, value) == _NO_LIMIT)
            if value != default and not is_unset:
                given[name] = value
        return given

    def _json(self) -> str:
        given = self._given()
        for name, value in given.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f'"{name}" is {value}, but must be finite')
            if value == 0 and name in _NEVER_ZERO:
                raise ValueError(f'"{name}" is 0, which is not supported; leave it out for the default')
        return json.dumps({"op": self.op, **given})
