"""Where the logits of a layer with its router's weights are computed."""

import torch

from gemmsmith import Gemm
from gemmsmith._moe import logit_count
from gemmsmith.torch._problems import problem_of, text_of

# Up to these, Hopper's one launch for logits and choice is faster than a tuned product and a launch for the choice.
MOST_TOKENS = 64
_MOST_WEIGHTS = 2**18


def routes_in_layer(text: str, device: torch.device, m: int) -> bool:
    problem = problem_of(text)
    has_one_launch = device.type == "cpu" or torch.cuda.get_device_capability(device) == (9, 0)
    is_small = m <= MOST_TOKENS and logit_count(vars(problem)) * problem.hidden <= _MOST_WEIGHTS
    return bool(problem.batch_invariant or (has_one_launch and is_small))


def router_product(text: str, has_bias: bool) -> str:
    """The dense product that gives the layer's logits."""
    layer = problem_of(text)
    half = layer.activations
    bias = {"bias": "channel", "bias_format": half} if has_bias else {}
    sizes = {"n": logit_count(vars(layer)), "k": layer.hidden, "max_m": 0}
    return text_of(Gemm(**sizes, weights=half, activations=half, output=layer.logit_format, **bias))
