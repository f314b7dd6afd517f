"""What a model's quantization_config says that its tensors do not."""

from collections.abc import Mapping
from typing import Any

from gemmsmith._formats import FORMATS

Config = Mapping[str, Any]
"""The `quantization_config` of a model's config.json."""

# The method and layout of each "packing_format" of AutoRound.
_AUTO_ROUND = {
    "auto_round": ("gptq", "gptq_v2"),
    "auto_round:gptqmodel": ("gptq", "gptq_v2"),
    "auto_round:auto_gptq": ("gptq", "gptq"),
    "auto_round:auto_awq": ("awq", "gemm"),
}
_UNROUNDED = "bf16"


def _word(value: Any) -> str:
    return str(getattr(value, "value", value)).lower()


def as_mapping(config: Any) -> Config:
    """transformers turns the configs of the methods that it knows into objects."""
    mapping: Config | None = config.to_dict() if hasattr(config, "to_dict") else config
    return mapping or {}


def gptq_or_awq(config: Config) -> tuple[str, int]:
    """The source and the bits of "qweight"."""

    def word(*keys: str, default: str) -> str:
        return _word(next((config[key] for key in keys if config.get(key) is not None), default))

    method = word("quant_method", default="")
    if method not in ("gptq", "awq", "auto-round") or "group_size" not in config:
        raise ValueError(
            '"qweight" does not show its layout: pass the model\'s quantization_config as "config", '
            'with its "quant_method" (gptq, awq or auto-round) and "group_size"'
        )
    if method == "auto-round":
        packing = word("packing_format", "backend", default="none")
        method, layout = _AUTO_ROUND.get(packing, (method, packing))
    elif method == "gptq":
        layout = word("checkpoint_format", "format", default="gptq")
    else:
        layout = word("version", "format", default="gemm")
    bits = config.get("bits", 4)
    for key, value in {"bits": bits, "group_size": config["group_size"]}.items():
        if not isinstance(value, int | float) or value % 1 != 0:
            raise ValueError(f'the "{key}" of "config" is {value!r}, but must be a whole number')
    widths, layouts = ((4, 8), ("gptq", "gptq_v2")) if method == "gptq" else ((4,), ("gemm",))
    if bits not in widths or layout not in layouts:
        raise NotImplementedError(
            f'"config" describes {bits}-bit {method} in the layout {layout}, but only gptq and gptq_v2 with 4 or 8 '
            "bits, and AWQ's gemm with 4, are supported"
        )
    return layout if method == "gptq" else "awq", int(bits)


def has_exceptions(config: Config) -> bool:
    """Whether single modules may have another group size or symmetry."""
    return bool(config.get("dynamic") or config.get("extra_config"))


def _rounding_of(inputs: Config | None) -> str:
    if not inputs or inputs.get("num_bits") != 8:
        return _UNROUNDED
    if _word(inputs.get("type")) == "float":
        return "fp8_row" if inputs.get("group_size") is None else "fp8_block"
    # Our symmetric codes could round further than those with a zero point.
    return "int8" if inputs.get("symmetric", True) else _UNROUNDED


def inputs_for(config: Config, weights: str) -> str | None:
    """What compressed-tensors rounds the activations of such weights to. If its groups disagree, nothing."""
    traits = FORMATS[weights]
    kind = (traits.bits, "int" if "int" in traits.element else "float")
    groups = [group for group in (config.get("config_groups") or {}).values() if isinstance(group, Mapping)]
    found = {
        _rounding_of(group.get("input_activations"))
        for group in groups
        if (each := group.get("weights")) and (each.get("num_bits"), _word(each.get("type", "int"))) == kind
    }
    if not found or _word(config.get("quant_method", "compressed-tensors")) != "compressed-tensors":
        return None
    return found.pop() if len(found) == 1 else _UNROUNDED
