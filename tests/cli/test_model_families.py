"""WORK: a model's layers from its config, and the variants that engines run."""

import json
import re

import pytest
from safetensors_files import small_llama

# In billions, from the models' cards, without vision towers and draft layers.
PUBLISHED = {
    **{"Llama-3.1-8B": 8.03, "Llama-3.1-70B": 70.6, "Llama-3.1-70B-Instruct-FP8": 70.6, "Qwen2.5-7B": 7.62},
    **{"Gemma-3-27B": 27, "Qwen-7B-GPTQ-Int4": 7.72, "Mixtral-8x7B-v0.1": 46.7, "Qwen3-30B-A3B": 30.5},
    **{"Qwen3.6-35B-A3B-NVFP4": 35, "gpt-oss-20b": 20.9, "Llama-4-Scout-17B-16E-FP8-dynamic": 108, "DeepSeek-V3": 671},
    **{"DeepSeek-V4-Flash": 284, "DeepSeek-V4-Flash-NVFP4": 284, "GLM-5": 744, "GLM-5-NVFP4": 744, "Kimi-K3": 2800},
    **{"Llama-3_3-Nemotron-Super-49B-v1": 49.9, "MiMo-7B-Base": 7.6, "MiMo-V2-Flash": 309, "MiniMax-M2.5": 229},
    **{"MiniMax-M3": 428, "Nemotron-3-Nano-30B-A3B-BF16": 31.6, "Nemotron-3-Super-120B-A12B-FP8": 120},
    **{"Step-3.7-Flash": 196, "gemma-4-26B-A4B": 25.2},
}
# The first split that would cut a head or a quantisation group.
REFUSED_TP = {"Qwen2.5-7B": 8, "Qwen-7B-GPTQ-Int4": 4}


def weights_of(problem):
    if problem["op"] == "gemm":
        return problem.get("count", 1) * problem.get("batch", 1) * problem["n"] * problem["k"]
    matrices = 2 if problem["nonlinearity"] == "relu2" else 3
    return problem["count"] * matrices * problem["experts"] * problem["hidden"] * problem["intermediate"]


@pytest.mark.parametrize("model", PUBLISHED)
def test_a_real_model_adds_up_to_its_published_size_at_every_split(gemmsmith, shared, model):
    (folder,) = shared.glob(f"data/*models/{model}")
    for tp in (1, 2, 4, 8):
        if tp >= REFUSED_TP.get(model, 16):
            assert f"--tp {tp} cannot split" in gemmsmith("shapes", folder, "--tp", tp, status=2).stderr
            continue
        result = gemmsmith("shapes", folder, "--tp", tp, "--json")
        problems = json.loads(result.stdout)["problems"]
        assert ("cannot be computed" in result.stderr) == (model == "Kimi-K3")
        embedding = 0 if "emma" in model else weights_of(problems[-1])
        billions = tp * (sum(map(weights_of, problems)) + embedding) / 1e9
        # Ranks repeat routers, latent projections and few key heads, and pad narrow experts.
        assert 0.985 < billions / PUBLISHED[model] < (1.015 if tp == 1 else 1.1)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("GLM-5-NVFP4", {("index_k", 160, "bf16"), ("q_b", 8192, "bf16"), ("shared_down", 6144, "nvfp4")}),
        ("DeepSeek-V4-Flash", {("qkv_a", 1536, "fp8_block"), ("compressor", 2048, "bf16"), ("experts", None, "mxfp4")}),
        ("DeepSeek-V4-Flash-NVFP4", {("o_a", 1024, "fp8_block"), ("experts", None, "nvfp4")}),
        ("MiMo-V2-Flash", {("qkv", 6784, "fp8_block"), ("qkv", 7424, "fp8_block")}),
        ("Nemotron-3-Super-120B-A12B-FP8", {("mamba_in", 9280, "fp8_row"), ("latent_down", 1024, "fp8_row")}),
        ("gemma-4-26B-A4B", {("qkv", 4096, "bf16"), ("qkv", 5120, "bf16")}),
    ],
)
def test_layers_have_the_rows_that_vllm_gives_each_of_two_ranks(gemmsmith, shared, model, expected):
    problems = gemmsmith.json("shapes", shared / "data" / "more-models" / model, "--tp", 2)["problems"]
    assert expected <= {(one["name"], one.get("n"), one["weights"]) for one in problems}


@pytest.fixture
def shapes(gemmsmith, tmp_path):
    """The problems of this config by name; with `refused`, the message instead."""

    def problems(config, *flags, family=None, refused=False):
        (tmp_path / "config.json").write_text(json.dumps(config))
        if family is not None:
            (tmp_path / "family.json").write_text(family if isinstance(family, str) else json.dumps(family))
            flags = (*flags, "--family", tmp_path / "family.json")
        if refused:
            return gemmsmith("shapes", tmp_path, *flags, status=2, timeout=20).stderr
        return {one["name"]: one for one in gemmsmith.json("shapes", tmp_path, *flags)["problems"]}

    return problems


LLAMA = small_llama("bf16")[1]
QUOKKA = LLAMA | {"model_type": "quokka", "architectures": ["QuokkaForCausalLM"]}


def test_an_unknown_architecture_is_refused_with_both_ways_forward(shapes):
    for config in (QUOKKA, QUOKKA | {"model_type": "llama"}):
        message = shapes(config, refused=True)
        assert "QuokkaForCausalLM" in message and "safetensors" in message and "--family" in message
    assert shapes(QUOKKA | {"architectures": ["LlamaForCausalLM"]}) == shapes(LLAMA)


def test_a_family_can_be_one_word(shapes):
    assert shapes(QUOKKA, family={"quokka": "llama"}) == shapes(LLAMA)


def test_the_family_in_the_docs_gives_the_layers_that_they_show(shapes, root):
    family, config = re.findall(r"```json\n(.*?)```", (root / "docs" / "families.md").read_text(), re.DOTALL)[:2]
    found = shapes(json.loads(config), "--tp", 2, family=family)
    assert {name: (one["n"], one["k"], one.get("count", 1)) for name, one in found.items()} == {
        "qkv": (768, 1024, 12),
        "o": (1024, 512, 12),
        "gate_up": (4096, 1024, 12),
        "down": (1024, 2048, 12),
        "memory": (128, 1024, 3),
        "lm_head": (16000, 1024, 1),
    }


def one_matrix(n):
    return {"quokka": {"like": "decoder", "let": {"layers": 1}, "modules": {"only": {"n": n, "k": 8}}}}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2 + 3 * 4 - 10 / 4 * 2", 9),
        ("(2 + 3) * 7 // 2 % 10", 7),
        ("absent ?? absent.more[2] ?? 1 + 2", 3),
        ("1 if not absent and 2 >= 3 else 2 if absent or 1 != 2 else 3", 2),
        ("sizes[1] + nested.size + len(sizes) + len(pattern)", 20 + 5 + 2 + 3),
        ("4 if pattern[layer] == 'M' and 20 in sizes and 7 in '5,7' and not 'b' in 'a bc' else 1", 4),
        ("round_up(split(12), 4) + repeat(1) + repeat(4)", 8 + 1 + 2),
    ],
)
def test_expressions_are_pythons(shapes, expression, value):
    config = QUOKKA | {"sizes": [10, 20], "nested": {"size": 5}, "pattern": "M*E"}
    assert shapes(config, "--tp", 2, family=one_matrix(expression))["only"]["n"] == value


@pytest.mark.parametrize(
    ("family", "cause"),
    [
        ([], "must hold an object"),
        ({"quokka": "lama"}, '"like" names "lama"'),
        ({"quokka": "quokka"}, '"like" itself'),
        ({"quokka": {"like": "llama", "modules": {"again": "quokka"}}}, "nests too deeply"),
        ({"quokka": {"like": "llama", "moduls": {}}}, '"moduls" is unknown'),
        ({"quokka": {"like": "llama", "let": []}}, "must be an object"),
        ({"quokka": {"like": "llama", "modules": {"more": {"n": 8}}}}, 'needs "n" and "k"'),
        ({"quokka": {"like": "llama", "let": {"hidden": "hidden + 1"}}}, "in terms of itself"),
        (one_matrix("hiden"), '"hiden" is missing'),
        (one_matrix("hidden / 3"), '"hidden / 3" is 85.3'),
        (one_matrix("1 // 0"), "divides by zero"),
        (one_matrix("2 * (3"), 'needs ")" at column 7'),
        (one_matrix("2 3"), "needs an operator"),
        (one_matrix("'open"), "needs a name or a value"),
        (one_matrix("max(1, 2)"), "is none of split"),
        (one_matrix("architectures[1]"), "has 1 items"),
        (one_matrix("(" * 1000), "longer than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_family_is_refused_with_the_cause(shapes, family, cause):
    assert cause in shapes(QUOKKA, family=family, refused=True)


def test_variants_are_the_other_epilogues_and_parts(shapes):
    variants = {name: one.get("variants") for name, one in shapes(LLAMA).items()}
    norm = {"op": "norm", "name": "norm", "k": 256, "input": "bf16", "output": "bf16"}
    of_outputs = [{"bias": "element"}, norm | {"residual": False}, norm | {"residual": True}]
    assert variants == {
        "qkv": [{"name": "qkv.q_proj", "n": 256}, {"name": "qkv.k_proj", "n": 128}],
        "o": of_outputs,
        "gate_up": [{"nonlinearity": "swiglu"}],
        "down": of_outputs,
        "lm_head": [{"output": "fp32"}, {"n": 1000}, {"n": 1000, "output": "fp32"}],
    }
    assert not any("variants" in one for one in shapes(LLAMA, "--no-variants").values())


def test_only_one_rank_adds_a_bias_after_a_split_along_k(shapes):
    found = shapes(LLAMA | {"attention_bias": True}, "--tp", 2)
    assert found["o"]["bias"] == "channel" and {"bias": "none"} in found["o"]["variants"]
    assert found["qkv"]["bias"] == "channel" and "variants" not in found["qkv"]


def test_what_vllm_does_not_join_is_tuned_apart_at_any_split(shapes):
    variants = shapes(LLAMA | {"model_type": "laguna"}, "--tp", 2)["gate_up"]["variants"]
    assert variants == [{"nonlinearity": "swiglu"}, {"name": "gate_up.gate_proj", "n": 256}]


def test_fp8_layers_bring_their_quantising_and_their_padding(shapes):
    found = shapes(LLAMA | {"intermediate_size": 192, "dtype": "float16"}, "--weights", "fp8_block")
    quantize = {"op": "quantize", "name": "quantize", "k": 192, "input": "fp16", "output": "fp8_block"}
    assert quantize in found["down"]["variants"]
    assert {"activations": "fp16", "max_m": 64} in found["down"]["variants"]
    assert {each["output"] for each in found["down"]["variants"] if each.get("op") == "norm"} == {"fp16", "fp8_block"}
    assert {"nonlinearity": "swiglu", "n": 512} in found["gate_up"]["variants"]


def test_the_indexer_is_joined_in_16_bits_and_also_apart_as_stored(shapes):
    latent = {"q_lora_rank": 128, "kv_lora_rank": 128, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 64}
    indexer = {"model_type": "deepseek_v32", "index_n_heads": 8, "index_head_dim": 128}
    joined = shapes(small_llama("block_fp8")[1] | latent | indexer)["index_k"]
    assert (joined["n"], joined["weights"]) == (136, "bf16")
    assert [(one.get("n"), one.get("weights")) for one in joined["variants"][:2]] == [(128, "fp8_block"), (8, None)]


def test_narrow_experts_are_padded_and_a_narrow_shared_expert_is_repeated(shapes):
    sizes = {"model_type": "qwen2_moe", "moe_intermediate_size": 192, "shared_expert_intermediate_size": 64}
    found = shapes(small_llama("gptq", experts=4)[1] | sizes, "--tp", 2)
    assert (found["experts"]["intermediate"], found["shared_gate_up"]["n"], found["shared_down"]["k"]) == (128, 128, 64)


def test_a_workload_tunes_its_variants_too(gemmsmith, tmp_path):
    variants = [{"Bias": "ELEMENT"}, {"n": 32}, {"n": 64}, {"op": "quantize", "k": 16}]
    (tmp_path / "work.json").write_text(json.dumps([{"m": 2, "n": 64, "k": 16, "variants": variants}]))
    gemmsmith("tune", tmp_path / "work.json", "--device", "host", "-o", tmp_path / "tactics.json")
    tuned = [entry["problem"] for entry in gemmsmith.json("cache", "show", tmp_path / "tactics.json")]
    expected = [(64, "none"), (64, "element"), (32, "none"), (None, None)]
    assert sorted(((one.get("n"), one.get("bias")) for one in tuned), key=expected.index) == expected
    (tmp_path / "work.json").write_text(json.dumps([{"n": 64, "k": 16, "variants": [{"bais": "element"}]}]))
    assert 'no field "bais"' in gemmsmith("shapes", tmp_path / "work.json", status=2).stderr
