"""What a model's own code does with its layers, beyond calling them."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType

from torch import nn

_WEIGHTS = re.compile(r"q?weight|weight_(packed|scale.*|global_scale|zero_point)|scales|qzeros|w13_.*|w2_.*")
_KERNELS = ("kernel", "fp8_linear", "moe_kernel")
_PLAIN_LAYERS = (".layers.linear", ".layers.vocab_parallel_embedding", ".fused_moe.routed_experts")
# These run before we take a layer, or once it has the checkpoint's tensors again.
_SETUP = re.compile(r"__init__|_?init_weights|_?load_.*|.*weight_loader.*")


def _attributes(node: ast.AST, parent: ast.AST | None = None) -> Iterator[ast.Attribute]:
    if isinstance(node, ast.FunctionDef) and _SETUP.fullmatch(node.name):
        return
    if isinstance(node, ast.Attribute) and not (isinstance(parent, ast.Attribute) and parent.attr == "device"):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _attributes(child, node)


def _name_of(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return _name_of(node.value) if node.attr in ("quant_method", "_quant_method") else node.attr
    return node.id if isinstance(node, ast.Name) else None


@cache
def _opened_in(module: ModuleType) -> frozenset[str]:
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError):  # it has no source
        return frozenset()
    names = set()
    for node in _attributes(tree):
        if node.attr == "moe_kernel":
            names.add("routed_experts")
        elif (_WEIGHTS.fullmatch(node.attr) or node.attr in _KERNELS) and (name := _name_of(node.value)):
            names.add(name)
    return frozenset(names)


def _is_framework(module: str) -> bool:
    """Code that knows that a layer's tensors are its method's business."""
    layers = ("linear", "vocab_parallel_embedding", "logits_processor", "fused_moe", "quantization")
    prefixes = ("torch.", "vllm.model_executor.custom_op", *(f"vllm.model_executor.layers.{name}" for name in layers))
    return module.startswith(prefixes)


def opened_layers(model: nn.Module) -> set[str]:
    """The attribute names of layers whose tensors or kernels the model uses itself, as in `self.kv_b_proj.weight`."""
    names = {base.__module__ for kind in {type(module) for module in model.modules()} for base in kind.__mro__}
    # A model with a package of its own has such code in any of its files.
    packages = tuple(match[0] for name in names if (match := re.match(r"vllm\.models\.\w+\.", name)))
    names |= {name for name in list(sys.modules) if name.startswith(packages)}
    modules = (sys.modules[name] for name in names if name in sys.modules and not _is_framework(name))
    return {name for module in modules for name in _opened_in(module)}


def opens_itself(layer: nn.Module) -> bool:
    """Whether a subclass of a layer uses its own tensors, as some do for a kernel of their own."""
    if type(layer).__name__ == "DeepSeekV2FusedQkvAProjLinear":  # it does only if they are BF16
        return False
    subclasses = (base for base in type(layer).__mro__ if not base.__module__.endswith(_PLAIN_LAYERS))
    functions = (f for base in subclasses for f in vars(base).values() if inspect.isfunction(f))
    names = (name for f in functions if not _SETUP.fullmatch(f.__name__) for name in f.__code__.co_names)
    return any(_WEIGHTS.fullmatch(name) or name in _KERNELS for name in names)
