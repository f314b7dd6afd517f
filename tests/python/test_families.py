"""Each built-in model family against the layers that transformers builds from the same config."""

import importlib
import json
import re
import struct
import subprocess
from collections import Counter
from pathlib import Path

import gemmsmith
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.27")

from transformers.core_model_loading import revert_weight_conversion  # noqa: E402
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as LANGUAGE_MODELS  # noqa: E402


def described_types():
    folder = Path(__file__).parents[2] / "configs" / "families"
    texts = (re.sub(r"(?m)^ *//.*", "", (folder / f"{name}.json").read_text()) for name in ("dense", "moe", "hybrid"))
    names = (name for text in texts for name in json.loads(text))
    configs = (transformers.CONFIG_MAPPING[name] for name in names if name in transformers.CONFIG_MAPPING)
    return {
        (own := config.sub_configs.get("text_config", config)).model_type: own
        for config in configs
        if has_one_decoder(config)
    }


def has_one_decoder(config):
    """The others have towers that only a checkpoint shows, or wrap a model of any type."""
    return (
        "omni" not in config.model_type
        and config.model_type != "phi4_multimodal"
        and (config.sub_configs.get("text_config") is not transformers.AutoConfig)
    )


CONFIGS = described_types()
PROGRAM = Path(gemmsmith.__file__).parent / "bin" / "gemmsmith"

# What their classes need and do not default.
ROUTED = {"num_experts_per_tok": 2}
NEEDED = {
    "deepseek_v2": ROUTED,
    "dots1": ROUTED | {"n_routed_experts": 8, "n_shared_experts": 1, "first_k_dense_replace": 1},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 4},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"], "num_hidden_layers": 4},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "qwen4_exp_text": {
        "indexer_n_heads": 4,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 64,
        "indexer_compress_ratio": 4,
    },
}

# Tables and FP32 parameters that other kernels apply.
NO_PRODUCT = re.compile(r"A_log|_bias$|_hc\.|hc_head|index_kpool")

FUSED = {"SiLUActivation": "swiglu", "SiLU": "swiglu", "GELUActivation": "geglu", "GELUTanh": "geglu_tanh"}


def perturbed(values):
    """Parts sizes that agree by chance, and turns the biases and gates the other way."""
    changed = dict(values)
    for index, (key, value) in enumerate(sorted(values.items())):
        if isinstance(value, bool) and re.search("bias|gat(e|ing)", key) and not re.search("conv|rout|sink", key):
            changed[key] = not value
        elif type(value) is int and value >= 256 and re.search("intermediate|ffn|inner|expert_dim|lora_rank", key):
            changed[key] = value + 64 * (index % 7 + 1)
        elif key == "num_key_value_heads" and type(value) is int and value % 2 == 0 and "kv_lora_rank" not in values:
            changed[key] = value // 2
        elif key.endswith("_shared_experts") and value and values["model_type"] != "deepseek_v4":
            changed[key] = value + 1
    return changed


def build(model_type, change):
    config_class = CONFIGS[model_type]
    values = config_class(**NEEDED.get(model_type, {})).to_dict()
    values |= {
        key: 32
        for key, value in values.items()
        if re.fullmatch(r"\w+_experts", key) and type(value) is int and value > 32
    }
    config = config_class.from_dict(change(values))
    with torch.device("meta"):
        if model_type in LANGUAGE_MODELS:
            return transformers.AutoModelForCausalLM.from_config(config)
        modeling = importlib.import_module(config_class.__module__.replace("configuration_", "modeling_"))
        return getattr(modeling, config_class.__name__.replace("Config", "Model"))(config)


def our_problems(model, folder):
    config = json.loads(model.config.to_json_string(use_diff=False)) | {"architectures": [type(model).__name__]}
    (folder / "config.json").write_text(json.dumps(config))
    result = subprocess.run([PROGRAM, "shapes", folder, "--json"], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["problems"]


def their_matrices(model):
    """The name, the shape and whether there is a bias."""
    for path, module in model.named_modules():
        kind = type(module).__name__
        if isinstance(module, torch.nn.Embedding | torch.nn.Conv1d):
            continue
        for name, tensor in module.named_parameters(recurse=False):
            if tensor.dim() >= 2 and not NO_PRODUCT.search(f"{path}.{name}"):
                shape = tensor.shape[::-1] if kind == "Conv1D" else tensor.shape
                yield f"{path}.{name}", tuple(shape), getattr(module, "bias", None) is not None


def forms_of(problem):
    """Its own fields and its variants', each with all rows of a batch."""
    forms = [problem, *(problem | variant for variant in problem.get("variants", ()))]
    return [form | {"n": form["n"] * form.get("batch", 1)} for form in forms]


def assert_same_matrices(model, problems):
    weights, linears, nonlinearities = Counter(), set(), set()
    for problem in problems:
        count = problem.get("count", 1)
        if problem["op"] == "moe":
            matrices = 2 if problem["nonlinearity"] == "relu2" else 3
            weights["experts"] += count * matrices * problem["experts"] * problem["hidden"] * problem["intermediate"]
            continue
        forms = forms_of(problem)
        rows = forms[-1]["n"] if problem["name"] == "lm_head" else forms[0]["n"]
        # vLLM pads these two with rows of its own.
        if problem["name"] == "mix_down" and len(forms) > 1:
            rows = sum(form["n"] for form in forms[1:])
        weights[problem["k"]] += count * rows
        for form in forms:
            halves = (1, 2) if "gate_up" in problem["name"] else (1,)
            linears |= {(form["n"] // half, form["k"], form["bias"] == "channel") for half in halves}
            nonlinearities.add(form["nonlinearity"])

    expected = Counter()
    for name, shape, has_bias in their_matrices(model):
        if len(shape) == 3:
            expected["experts"] += shape[0] * shape[1] * shape[2]
        else:
            expected[shape[1]] += shape[0]
            assert (*shape, has_bias) in linears, name
    assert weights == expected
    gated = (module for module in model.modules() if hasattr(module, "gate_proj") and hasattr(module, "act_fn"))
    assert {FUSED.get(type(module.act_fn).__name__, "none") for module in gated} <= nonlinearities


def write_headers(model, folder):
    """With the names and layouts that save_pretrained gives."""
    header, end = {}, 0
    for name, tensor in revert_weight_conversion(model, model.state_dict()).items():
        dtype, size = ("BF16", 2) if tensor.is_floating_point() else ("I64", 8)
        start, end = end, end + size * tensor.numel()
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)


def layers_of(problems):
    """Gemma 3n's few projections between its streams are described as if they lay in its layers."""
    return {
        json.dumps(problem | {"variants": None}, sort_keys=True)
        for problem in problems
        if problem["name"] != "altup_projections"
    }


@pytest.mark.parametrize("model_type", CONFIGS)
def test_a_family_has_the_layers_of_transformers(tmp_path, model_type):
    for change in (perturbed, dict):
        model = build(model_type, change)
        described = our_problems(model, tmp_path)
        assert_same_matrices(model, described)

    # In saving this one, transformers gives the MLP's gate the name of the attention's.
    if not model_type.startswith("hy_v4"):
        write_headers(model, tmp_path)
        assert layers_of(described) <= layers_of(our_problems(model, tmp_path))
