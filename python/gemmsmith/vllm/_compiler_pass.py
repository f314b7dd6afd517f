"""A pass of vLLM's compiler: our norms add the residual, and they and gated products write the next one's codes."""

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from vllm.compilation.passes.inductor_pass import InductorPass
from vllm.platforms import current_platform

from gemmsmith.torch._problems import with_fields
from gemmsmith.torch._rounding import block_writer, quantizer_for

_LINEAR_ARGUMENTS = 6  # without an input order


def _results_of(norm: fx.Node) -> dict[int, fx.Node] | None:
    picks: dict[Any, fx.Node] = {user.args[1]: user for user in norm.users if user.target is operator.getitem}
    return picks if len(picks) == len(norm.users) else None


def _views_after(out: Any) -> list[Any]:
    """Those that keep the rows whole, as long as each is the only use of the one before."""
    if out is None or len(out.users) != 1:
        return []
    (view,) = out.users
    is_view = view.target in (torch.ops.aten.view.default, torch.ops.aten.reshape.default)
    keeps_rows = is_view and statically_known_true(view.meta["val"].shape[-1] == out.meta["val"].shape[-1])
    return [view, *_views_after(view)] if keeps_rows else []


def _only_reader(out: fx.Node | None) -> fx.Node | None:
    if out is None or len(out.users) != 1:
        return None
    (reader,) = out.users
    if reader.target is not torch.ops.gemmsmith.linear.default or len(reader.args) != _LINEAR_ARGUMENTS:
        return None
    # The product moves up to the norm, where only the graph's inputs are sure to exist.
    is_ready = all(each.op == "placeholder" for each in reader.args[1:] if isinstance(each, fx.Node))
    return reader if is_ready and reader.args[0] is out and quantizer_for(str(reader.args[-1])) else None


def _is_plain_sum(node: Any) -> bool:
    if node.target is not torch.ops.aten.add.Tensor or node.kwargs:
        return False
    values = [each.meta.get("val") if isinstance(each, fx.Node) else None for each in (node, *node.args)]
    if not all(isinstance(each, torch.Tensor) for each in values):
        return False
    first, *others = (value for value in values if value is not None)
    return all(each.dtype == first.dtype and statically_known_true(sym_eq(each.shape, first.shape)) for each in others)


def _take_sum(graph: fx.Graph, norm: Any) -> None:
    """For models that add the residual themselves. Inductor would have put that into its own norm."""
    total, residual, weight, problem = norm.args
    if residual is not None or not _is_plain_sum(total) or any(user < norm for user in total.users):
        return
    if not total.meta["val"].is_contiguous():  # as ours is
        return
    norm.args = (*total.args, weight, with_fields(problem, residual=True))
    with graph.inserting_after(norm):
        ours = graph.call_function(operator.getitem, (norm, 1))
    ours.meta = dict(total.meta)
    norm.meta["val"] = (norm.meta["val"][0], total.meta["val"])
    total.replace_all_uses_with(ours)
    graph.erase_node(total)


def _take_product(graph: fx.Graph, norm: fx.Node, target: Any) -> bool:
    """Makes the node the `target`, which also computes the product that reads its output."""
    out = (_results_of(norm) or {}).get(0)
    views = _views_after(out)
    view = views.pop() if views else None
    product = _only_reader(view or out)
    if out is None or product is None or product.kwargs:
        return False
    norm.target, norm.args = target, (*norm.args, *product.args[1:])
    result = product.meta["val"]
    out.meta["val"] = result.new_empty((*out.meta["val"].shape[:-1], result.shape[-1]))
    out.meta.pop("tensor_meta", None)
    norm.meta["val"] = (out.meta["val"], norm.meta["val"][1])
    if view is not None:
        view.args, view.meta = (out, [*view.args[1][:-1], result.shape[-1]]), dict(product.meta)
    product.replace_all_uses_with(view or out)
    for node in (product, *reversed(views)):
        graph.erase_node(node)
    return True


class FuseNorms(InductorPass):
    def __call__(self, graph: fx.Graph) -> None:
        for norm in graph.find_nodes(op="call_function", target=torch.ops.gemmsmith.norm.default):
            if not norm.kwargs:
                norm.meta.pop("eager_input_vals", None)  # it describes the old arguments
                _take_sum(graph, norm)
                if _take_product(graph, norm, torch.ops.gemmsmith.norm_linear.default) and block_writer(
                    str(norm.args[-1])
                ):
                    _take_product(graph, norm, torch.ops.gemmsmith.mlp.default)

    def uuid(self) -> str:
        return str(self.hash_source(self, _take_sum, _take_product, _is_plain_sum, _views_after, _only_reader))


def add_pass(config: Any) -> None:
    """Before the model is made. There is one place for a pass, and a user's own keeps it."""
    config.compilation_config.inductor_compile_config.setdefault(current_platform.pass_key, FuseNorms())
