"""Recognises the modules of a transformers model that we can compute, without importing transformers."""

import inspect
import operator
import re
from contextlib import suppress
from functools import cache
from typing import Any

from torch import Tensor, fx, nn

from gemmsmith.torch._activations import GATED_FORMS
from gemmsmith.torch._config import Config, as_mapping

QKV = ("q_proj", "k_proj", "v_proj")

# Their forward uses `hidden_states` only for its leading extents and as the input of the three projections.
FUSABLE_ATTENTION = frozenset(
    f"{family}Attention"
    for family in (
        *("Cohere", "Cohere2", "Gemma", "Gemma2", "Gemma3", "Glm4", "Glm4Moe", "GptOss", "Granite", "Llama"),
        *("Mistral", "Mixtral", "Olmo2", "Olmoe", "Qwen2", "Qwen2Moe", "Qwen3", "Qwen3Moe", "SmolLM3"),
    )
)

# The children of peft's modules that belong to the model that it wraps.
_WRAPPED_BY_PEFT = ("base_model", "model", "base_layer", "original_module")


def holds_values(tensor: Tensor) -> bool:
    """As opposed to codes, which need scales."""
    return bool(tensor.is_floating_point() and tensor.element_size() > 1)


def quantization_config_of(model: nn.Module) -> Config | None:
    """That of the outermost module with one, since the model may be wrapped, or be a part of a multimodal one."""
    configs = (getattr(getattr(module, "config", None), "quantization_config", None) for module in model.modules())
    return next((as_mapping(config) for config in configs if config is not None), None)


def is_from_peft(module: nn.Module) -> bool:
    return type(module).__module__.startswith("peft.")


def is_adapter(parent: nn.Module, name: str) -> bool:
    return name not in _WRAPPED_BY_PEFT if is_from_peft(parent) else name.startswith("lora_")


def check_wrapper(parent: nn.Module) -> None:
    """peft's LoRA layer calls the layer that it wraps. Others look at its type or put their own weights into it."""
    kind = type(parent)
    if is_from_peft(parent) and (kind.__module__, kind.__name__) != ("peft.tuners.lora.layer", "Linear"):
        raise NotImplementedError(f"peft's {kind.__name__} wraps it")


def is_altered(module: nn.Module) -> bool:
    """Whether replacing the module would lose a hook or a patch. compressed-tensors patches only to quantise."""
    is_compressed = getattr(module, "quantization_status", None) == "compressed"
    is_patched = "forward" in vars(module) and (not is_compressed or hasattr(module, "_hf_hook"))
    return is_patched or bool(module._forward_hooks or module._forward_pre_hooks)


def is_linear(module: object) -> bool:
    """Other subclasses of nn.Linear compute something of their own."""
    return type(module) is nn.Linear or (isinstance(module, nn.Linear) and type(module).__name__ == "FP8Linear")


def is_conv1d(module: object) -> bool:
    """GPT-2's linear layer, whose weight is K x N."""
    return (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")


def has_linears(module: nn.Module, names: tuple[str, ...]) -> bool:
    children = [getattr(module, name, None) for name in names]
    return all(child is not None and is_linear(child) and not is_altered(child) for child in children)


def has_fusable_qkv(module: nn.Module) -> bool:
    kind = type(module)
    is_known = kind.__name__ in FUSABLE_ATTENTION and kind.__module__.startswith("transformers.models.")
    return is_known and not is_altered(module) and has_linears(module, QKV)


class _ShallowTracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True


def _expression(node: Any) -> Any:
    if not isinstance(node, fx.Node):
        return node
    if node.op == "placeholder":
        return "x"
    return (node.target, *map(_expression, node.args), *node.kwargs)


def gated_nonlinearity(module: nn.Module) -> str | None:
    """Our name for the activation, if forward(x) is down_proj(activation(gate_proj(x)) * up_proj(x)) and no more."""
    if is_altered(module) or not has_linears(module, ("gate_proj", "up_proj", "down_proj")):
        return None
    tracer = _ShallowTracer()
    try:
        nodes = list(tracer.trace(module).nodes)
    except Exception:  # any forward that cannot be traced is not this one
        return None
    finally:
        tracer.__dict__.clear()  # it is in a cycle, which would keep the old weights until the next collection
    for name, child in module.named_children():
        gate, up = (name, ("gate_proj", "x")), ("up_proj", "x")
        forms = [("output", ("down_proj", (operator.mul, *pair))) for pair in ((gate, up), (up, gate))]
        if len(nodes) == 7 and _expression(nodes[-1]) in forms and not is_altered(child):
            return GATED_FORMS.get(type(child).__name__)
    return None


def is_experts(module: object) -> bool:
    """transformers 5 marks the modules that take (hidden_states, ids, weights) with these attributes."""
    return all(hasattr(module, name) for name in ("has_gate", "is_transposed", "is_concatenated", "config"))


def is_unknown_product(module: nn.Module) -> bool:
    """A model's own Conv1D, and experts of a form of their own, as in Llama 4."""
    name = type(module).__name__
    return (name == "Conv1D" or name.endswith("Experts")) and next(module.parameters(recurse=False), None) is not None


def check_replaceable(module: nn.Module) -> None:
    """For a linear layer or experts: their tensors must say all that they compute."""
    if is_altered(module):
        hint = "; swap a compressed model before its first call" if hasattr(module, "quantization_status") else ""
        raise NotImplementedError(f"it has hooks or a patched forward{hint}")
    if isinstance(module, nn.Linear) and not is_linear(module):
        raise NotImplementedError(f"{type(module).__name__} is a subclass of nn.Linear that we do not know")


@cache
def _children_whose_weight_is_read(kind: type) -> frozenset[str]:
    """As far as the source of its methods shows, apart from those that only initialise."""
    names: set[str] = set()
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if "init" not in name and "weight" in inspect.unwrap(method).__code__.co_names:
            with suppress(OSError, TypeError):
                names.update(re.findall(r"self\.(\w+)\.weight\b", inspect.getsource(method)))
    return frozenset(names)


def reads_weight_of(parent: nn.Module, children: tuple[str, ...]) -> bool:
    if is_from_peft(parent):
        return bool(getattr(parent, "lora_variant", None))  # such as DoRA
    kind: type = type(parent)
    return not _children_whose_weight_is_read(kind).isdisjoint(children)


def top_k_of(experts: Any) -> int:
    settings = (getattr(experts.config, name, None) for name in ("num_experts_per_tok", "top_k_experts", "moe_topk"))
    top_k = next((each for each in settings if isinstance(each, int)), None)
    if top_k is None:
        raise NotImplementedError('its config has no "num_experts_per_tok"')
    return top_k
