"""The vLLM plugin. vLLM calls `register` in each of its processes, so nothing heavy is imported until it is on."""

import os

from gemmsmith.vllm._report import Report, report

__all__ = ["Report", "register", "report"]

_SWITCH = {"1": True, "true": True, "on": True, "": False, "0": False, "false": False, "off": False}


def register() -> None:
    """The entry point in `vllm.general_plugins`."""
    value = os.environ.get("GEMMSMITH_VLLM", "")
    is_on = _SWITCH.get(value.strip().lower())
    if is_on is None:
        raise ValueError(f"GEMMSMITH_VLLM is {value!r}, but must be 1 or 0")
    if is_on:
        from gemmsmith.vllm._hooks import attach

        attach()
