"""Tells which of our epilogues computes the activation of a transformers module."""

import math
from itertools import product
from typing import Any

import torch
from torch import Tensor

GATED_FORMS = {
    "SiLU": "swiglu",
    "SiLUActivation": "swiglu",
    "GELUActivation": "geglu",
    "GELUTanh": "geglu_tanh",
    "NewGELUActivation": "geglu_tanh",
    "PytorchGELUTanh": "geglu_tanh",
}
_PLAIN_FORMS = {"ReLUSquaredActivation": "relu2", "ReLU": "relu", "SiLU": "silu", "SiLUActivation": "silu"}


def _choices(module: Any, name: str) -> list[float | None]:
    """Without the setting, and with it if the module has one."""
    values = (getattr(module, each, None) for each in (name, f"swiglu_{name}"))
    found = [float(each) for each in values if isinstance(each, int | float) and 0 < each < math.inf]
    return [None, *found[:1]]


def _gated(module: Any, gate: Tensor, up: Tensor, options: dict[str, Any]) -> Tensor:
    limit = options.get("limit", math.inf)
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit) + options.get("gate_beta", 0)
    if options["nonlinearity"] != "swiglu":
        return module.act_fn(gate) * up
    return gate * (gate * options.get("gate_alpha", 1)).sigmoid() * up


def _computes(module: Any, options: dict[str, Any]) -> bool:
    """Tried on values large enough to meet any clamp."""
    gates = torch.linspace(-10, 10, 401, dtype=torch.float32, device="cpu").sinh()
    gate, up = torch.cartesian_prod(gates, gates[::25] + 0.5).T[:, None]
    both = torch.cat([gate, up], -1) if module.is_concatenated else torch.stack([gate, up], -1).flatten(-2)
    try:
        return bool(torch.allclose(module._apply_gate(both), _gated(module, gate, up, options), rtol=1e-6, atol=1e-30))
    except Exception:  # a gate with parameters of its own does not take these
        return False


def experts_options(module: Any) -> dict[str, Any]:
    """Those of MoE that describe its activation. Its attributes suggest some, and a trial decides."""
    activation = type(getattr(module, "act_fn", None)).__name__
    if not module.has_gate and activation in _PLAIN_FORMS:
        return {"nonlinearity": _PLAIN_FORMS[activation]}
    form = {"nonlinearity": GATED_FORMS.get(activation, "swiglu")}
    if not module.is_concatenated:
        form["gate_order"] = "interleaved"
    for limit, alpha, beta in product(_choices(module, "limit"), _choices(module, "alpha"), (None, 1.0)):
        settings = {"limit": limit, "gate_alpha": alpha, "gate_beta": beta}
        options = form | {name: value for name, value in settings.items() if value is not None}
        if module.has_gate and _computes(module, options):
            return options
    raise NotImplementedError("its activation is not a SwiGLU, GeGLU, SiLU, ReLU or squared ReLU that we compute")
