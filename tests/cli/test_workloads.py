"""WORK: workloads, Hugging Face models and shape lists."""

import csv
import io
import json
from collections import Counter, defaultdict

import pytest

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "architectures": [], "num_local_experts": 8, "num_experts_per_tok": 2}
CLEAN_CSV = "M,N,K,dtype\n1,1280,8192,float16\n20,1280,8192,float16\n32,1280,8192,float16\n"
CLEAN_JSON = '{"problems": [\n{"m": [1, 32], "n": 1280, "k": 8192, "weights": "fp16"}]}\n'


@pytest.fixture
def read(gemmsmith, tmp_path):
    """The problems of a file with this text or JSON; with `refused`, the message instead."""

    def problems(content, *flags, name="config.json", refused=False):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        if refused:
            return gemmsmith("shapes", tmp_path / name, *flags, status=2, timeout=20).stderr
        return gemmsmith.json("shapes", tmp_path / name, *flags)["problems"]

    return problems


def column(problems, field):
    return {problem["name"]: problem.get(field) for problem in problems}


def layer_counts(problems):
    """How often each (name, N, K, experts, top-k) runs. Routed experts are two products."""
    counts = Counter()
    for one in problems:
        if one["op"] == "moe":
            routing = (one["experts"], one["top_k"])
            counts[("expert_gate_up", 2 * one["intermediate"], one["hidden"], *routing)] += one.get("count", 1)
            counts[("expert_down", one["hidden"], one["intermediate"], *routing)] += one.get("count", 1)
        else:
            counts[one["name"], one["n"], one["k"], 0, 0] += one.get("count", 1)
    return counts


def test_real_models_give_the_expected_shapes_and_can_be_computed(gemmsmith, shared):
    models = shared / "data" / "models"
    expected = defaultdict(Counter)
    for row in csv.DictReader((models / "expected_shapes.csv").read_text().splitlines()):
        sizes = (int(row[name] or 0) for name in ("N", "K", "experts", "top_k"))
        expected[row["model"], row["tp"]][(row["gemm"], *sizes)] += int(row["layers"])
    assert {model for model, _ in expected} == {path.parent.name for path in models.glob("*/config.json")}
    for (model, tp), counts in expected.items():
        result = gemmsmith("shapes", models / model, "--tp", tp, "--json")
        problems = json.loads(result.stdout)["problems"]
        assert layer_counts(problems) == counts, (model, tp)
        assert "cannot be computed" not in result.stderr
        assert all(problem["constant_weights"] for problem in problems)


@pytest.mark.parametrize(
    ("model", "formats"),
    [
        ("Llama-3.1-70B-Instruct-FP8", {"qkv": "fp8_row", "down": "fp8_row", "lm_head": "bf16"}),
        ("Qwen-7B-GPTQ-Int4", {"qkv": "int4", "lm_head": "fp16"}),
        ("Qwen3.6-35B-A3B-NVFP4", {"gdn_qkvz": "fp8_row", "gdn_ba": "bf16", "experts": "nvfp4", "lm_head": "nvfp4"}),
        ("gpt-oss-20b", {"qkv": "bf16", "experts": "mxfp4"}),
        ("Llama-4-Scout-17B-16E-FP8-dynamic", {"qkv": "bf16", "experts": "fp8_row", "shared_down": "fp8_row"}),
        ("DeepSeek-V3", {"qkv_a": "fp8_block", "experts": "fp8_block", "router": "bf16", "lm_head": "bf16"}),
    ],
)
def test_real_models_give_each_module_its_format(gemmsmith, shared, model, formats):
    problems = gemmsmith.json("shapes", shared / "data" / "models" / model)["problems"]
    assert formats.items() <= column(problems, "weights").items()


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("aiter_a8w8_untuned_gemm", 0, 'skipped 26 of 66 rows: the type "int8"'),
        ("aiter_dsv3_blockscale_untuned_gemm", 0, "rows read: 100, skipped: 0"),
        ("aiter_gptoss_bf16_untuned_gemm", 0, "rows read: 89, skipped: 0"),
        ("aiter_llama70B_bf16_untuned_gemm", 0, "rows read: 156, skipped: 0"),
        ("aiter_qwen3_235b_untuned_fmoe", 0, "rows read: 32, skipped: 0"),
        ("tunableop_results_torch2.9", 0, "in 212 of 233 rows: NN"),
        ("tunableop_results_vllm_2024", 0, "rows read: 347, skipped: 0"),
        ("tunableop_untuned", 2, "FP32"),
    ],
)
def test_real_shape_lists_are_read_or_refused_with_the_reason(gemmsmith, shared, name, status, words):
    message = gemmsmith("shapes", shared / "data" / "shape-files" / f"{name}.csv", status=status).stderr
    assert words in message and "cannot be computed" not in message


def test_a_list_keeps_the_largest_m_of_each_default_bucket(read):
    rows = "".join(f"{m},28672,4096\n" for m in (3, 4, 5, 1100, 1200, 1600, 2000, 2100, 3000))
    (problem,) = read("M,N,K\n" + rows, name="shapes.csv")
    assert problem["m"] == [4, 5, 1200, 2000, 3000]


def test_tensor_parallelism_repeats_kv_heads_and_pads_the_vocabulary(read):
    shapes = {one["name"]: (one["n"], one["k"], one.get("count", 1)) for one in read(LLAMA, "--tp", 4)}
    assert shapes == {
        "qkv": (256, 512, 3),
        "o": (512, 128, 3),
        "gate_up": (512, 512, 3),
        "down": (512, 256, 3),
        "lm_head": (256, 512, 1),
    }


@pytest.mark.parametrize(
    ("flags", "sizes"), [(("--tp", 2), (8, 512)), (("--ep", 2), (4, 1024)), (("--tp", 4, "--ep", 2), (4, 512))]
)
def test_experts_are_split_by_width_or_by_number(read, flags, sizes):
    (experts,) = read(MIXTRAL, *flags, "--where", "op=moe")
    assert (experts["experts"], experts["intermediate"]) == sizes


@pytest.mark.parametrize(
    ("more", "nonlinearity"),
    [
        ({}, "swiglu"),
        ({"hidden_act": "gelu"}, "geglu"),
        ({"model_type": "gemma3_text", "architectures": []}, "geglu_tanh"),
        ({"model_type": "gemma2", "architectures": [], "hidden_act": "gelu", "hidden_activation": "silu"}, "swiglu"),
    ],
)
def test_a_fused_activation_changes_gate_up_alone(read, more, nonlinearity):
    plain, fused = read(LLAMA | more), read(LLAMA | more, "--fuse-activation")
    (changed,) = (one for one in fused if one not in plain)
    assert (changed["name"], changed["n"], changed["nonlinearity"]) == ("gate_up", 2048, nonlinearity)


def compressed_tensors(weights, inputs):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return LLAMA | {"quantization_config": {"quant_method": "compressed-tensors", "config_groups": {"all": group}}}


@pytest.mark.parametrize("weights", ["tensor", "channel"])
@pytest.mark.parametrize("inputs", ["tensor", "token"])
def test_fp8_without_blocks_has_a_scale_per_row_and_token(read, weights, inputs):
    sides = ({"type": "float", "num_bits": 8, "strategy": strategy} for strategy in (weights, inputs))
    (down,) = read(compressed_tensors(*sides), "--where", "name=down")
    assert (down["weights"], down["activations"]) == ("fp8_row", "fp8_row")


def test_nvfp4_keeps_16_bit_activations(read):
    fp4 = {"type": "float", "num_bits": 4, "group_size": 16}
    (down,) = read(compressed_tensors(fp4, fp4) | {"dtype": "float16"}, "--where", "name=down")
    assert (down["weights"], down["activations"], down["output"]) == ("nvfp4", "fp16", "fp16")


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
DECODER = {"qkv", "o", "gate_up", "down"}


@pytest.mark.parametrize(
    ("more", "quantised"),
    [
        ({"dynamic": {"lm_head": {}}}, DECODER),
        ({"dynamic": {"+:.*": {"group_size": 64}}}, DECODER),
        ({"dynamic": {"lm_head": {}}, "lm_head": True}, DECODER | {"lm_head"}),
        ({"dynamic": {"-:lm_head": {}}, "lm_head": True}, DECODER),
        ({"dynamic": {".*down_proj": {}, "-:.*mlp": {}}}, DECODER - {"gate_up"}),
        ({"dynamic": {"-:.*mlp": {}, ".*down_proj": {}}}, {"qkv", "o"}),
        ({"dynamic": {".*": {}}, "modules_in_block_to_quantize": [["self_attn.o_proj"]]}, {"o"}),
        ({"modules_in_block_to_quantize": [["self_attn.o_proj"]], "lm_head": True}, {"o", "lm_head"}),
        ({"quant_method": "awq", "lm_head": True}, DECODER | {"lm_head"}),
    ],
)
def test_gptq_rules_apply_in_order_and_only_to_what_was_quantised(read, more, quantised):
    formats = column(read(LLAMA | {"quantization_config": GPTQ | more}), "weights")
    assert {name for name, weights in formats.items() if weights == "int4"} == quantised


@pytest.mark.parametrize("command", [("tune", "-o", "tactics.json"), ("check", "--sample", 1), ("bench",)])
@pytest.mark.parametrize("model", [LLAMA, MIXTRAL])
def test_the_head_alone_is_no_success_unless_asked_for(gemmsmith, tmp_path, command, model):
    (tmp_path / "config.json").write_text(json.dumps(model | {"quantization_config": GPTQ | {"bits": 3}}))
    arguments = (*command, tmp_path, "--device", "host", "--m", 1)
    message = gemmsmith(*arguments, status=1, cwd=tmp_path).stderr
    assert "every decoder layer was skipped" in message and message.count("int3") == 1
    gemmsmith(*arguments, "--where", "name=lm_head", cwd=tmp_path)


@pytest.mark.parametrize(
    ("quantization", "name"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "fp8_e5m2"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP6"}, "nvfp6"),
    ],
)
def test_a_format_that_we_lack_is_named_and_aborts_nothing(read, quantization, name):
    formats = column(read(LLAMA | {"quantization_config": quantization}), "weights")
    assert formats == dict.fromkeys(DECODER, name) | {"lm_head": "bf16"}


def test_one_group_a_row_is_whole_rows_where_the_tensors_cannot_tell(read):
    int4 = {"type": "int", "num_bits": 4, "group_size": 512}
    assert column(read(compressed_tensors(int4, None)), "group_size").items() >= {("o", -1), ("down", 512)}
    assert column(read(LLAMA | {"quantization_config": GPTQ | {"group_size": 512}}), "group_size")["o"] == 512


def test_some_skipped_layers_do_not_fail_the_rest(gemmsmith, tmp_path):
    quantization = GPTQ | {"dynamic": {".*mlp": {"bits": 3}}}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"quantization_config": quantization}))
    result = gemmsmith("tune", tmp_path, "--device", "host", "--m", 1, "-o", tmp_path / "tactics.json")
    assert "skipped gate_up, down: " in result.stderr


def test_numbers_that_only_python_writes_are_read(read, tmp_path):
    infinity = float("inf")
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quant_algo": "NVFP4", "amax": float("nan")}))
    assert read(LLAMA | {"limits": [-infinity, infinity], "title": 'a "NaN" \\'}) == read(LLAMA)
    assert '"hidden_size" is "NaN"' in read(LLAMA | {"hidden_size": float("nan")}, refused=True)
    problem = {"name": "Infinity", "n": 8, "k": 8}
    assert read([problem | {"limit": infinity}]) == read([problem])


def test_layers_that_cannot_be_computed_read_back_too(read):
    int8 = {"type": "int", "num_bits": 8}
    problems = read(compressed_tensors(int8, int8))
    assert column(problems, "weights")["down"] == "int8" and read({"problems": problems}) == problems


def test_gptq_may_list_the_modules_that_it_quantised(read):
    listed = [["self_attn.o_proj"], ["mlp.up_proj", "mlp.gate_proj"]]
    gptq = {"quant_method": "gptq", "bits": 4, "modules_in_block_to_quantize": listed}
    formats = column(read(LLAMA | {"quantization_config": gptq}), "weights")
    assert {name for name, weights in formats.items() if weights == "int4"} == {"o", "gate_up"}


def test_a_side_file_beside_a_renamed_config_is_mentioned(gemmsmith, tmp_path):
    (tmp_path / "hf_quant_config.json").write_text('{"quant_algo": "NVFP4"}')
    (tmp_path / "config (1).json").write_text(json.dumps(LLAMA))
    assert "hf_quant_config.json is not read" in gemmsmith("shapes", tmp_path / "config (1).json").stderr


@pytest.mark.parametrize(("weights", "activations"), [("nvfp4", "fp16"), ("fp8_row", "fp8_row")])
def test_an_fp16_model_stays_one_with_other_weights(read, weights, activations):
    model = LLAMA | {"dtype": "float16", "quantization_config": {"quant_method": "fp8"}}
    assert {(one["activations"], one["output"]) for one in read(model, "--weights", weights)} == {(activations, "fp16")}


def test_a_side_file_and_module_patterns_decide_formats(read, tmp_path):
    side = {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["*.k_proj", "model.layers.0.mlp*"]}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(side))
    found = {(one["name"], one["weights"], one.get("count", 1)) for one in read({"text_config": LLAMA})}
    assert {("qkv.q_proj", "nvfp4", 3), ("qkv.k_proj", "bf16", 3), ("down", "bf16", 1), ("down", "nvfp4", 2)} <= found


def leaving_out(expression):
    return LLAMA | {"quantization_config": {"quant_method": "fp8", "ignored_layers": ["re:" + expression]}}


@pytest.mark.parametrize(
    "expression",
    [
        r".*\.\d+\.\w+\.down_proj\b",
        r"\A.*down_proj\Z",
        r"(?!.*attn)(?!.*gate)(?!.*up).{10,40}",
        r"(?i)(?P<a>.*)(?<=DOWN)_",
    ],
)
def test_an_expression_leaves_its_modules_unquantised(read, expression):
    assert {one["name"] for one in read(leaving_out(expression)) if one["weights"] == "bf16"} == {"down", "lm_head"}


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        (LLAMA | {"model_type": "rwkv", "architectures": ["RwkvForCausalLM"]}, (), "RwkvForCausalLM"),
        (LLAMA, ("--tp", 3), "3 does not divide 8"),
        (LLAMA, ("--ep", 2), "no experts"),
        (MIXTRAL, ("--ep", 3), "8 experts"),
        (LLAMA | {"attention_bias": "false"}, (), '"attention_bias" is "false", but must be true or false'),
        (LLAMA | {"hidden_size": None}, (), '"hidden_size" is missing'),
        (LLAMA | {"quantization_config": {"quant_method": "awq", "bits": 4}}, ("--tp", 8), "group of 128"),
        (leaving_out("a{99999999999999999999}"), (), "cannot be read"),
        (leaving_out(r"(.*)*(.*)*\d$"), (), "match limit"),
        (leaving_out("mlp\\"), (), "cannot be read"),
        ({"problems": [{"m": 1, "n": 8, "k": 8}, {"m": 1, "n": 8, "kk": 8}]}, (), "problems[1]"),
        ({"problems": [{"m": [1, 0], "n": 8, "k": 8}]}, (), '"m" holds 0'),
        ({"problems": [{"m": 1, "n": 8.5, "k": 8}]}, (), '"n" is 8.5'),
        ({"version": 2, "problems": []}, (), "upgrade"),
        (CLEAN_JSON, ("--tp", 2), "one rank's"),
        (CLEAN_JSON, ("--fuse-activation",), "for a Hugging Face model"),
        (LLAMA | {"hidden_act": "relu"}, ("--fuse-activation",), '"hidden_act" is "relu"'),
        (CLEAN_JSON.encode("utf-16"), (), "UTF-16"),
        (CLEAN_JSON.replace("}]", "},]"), (), "line 2"),
        ("[" * 100_000, (), "64 levels"),
        ("", (), "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and 0 < len(value) < 30 else "",
)
def test_what_cannot_be_read_is_refused_with_file_and_cause(read, config, flags, cause):
    message = read(config, *flags, refused=True)
    assert "config.json" in message and cause in message


def test_a_file_past_the_limit_is_refused_unread(gemmsmith, tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(1 << 36)
    assert "limit of 67108864 bytes" in gemmsmith("shapes", tmp_path / "huge.json", status=2, timeout=10).stderr


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        "Decode shapes;;\n;;\n" + CLEAN_CSV.replace(",", ";").replace("\n2", "\n\n2").lower(),
        CLEAN_CSV.replace(",", "\t").upper(),
        "name," + CLEAN_CSV.replace("\n", "\n,") + "\nTotal,53,3840,24576\n",
        CLEAN_CSV.replace("1280", '"1,280"').replace("8192", " 8192.0"),
        "M,N,K,dtype\n1,1280,8192,half\n\nN;K;M;dtype\n1280;8192;32;f16\n",
        "# " + CLEAN_CSV + "# 64,1280,8192,float16\n",
        "# K,N,M,K\n" + CLEAN_CSV,
        "# M,N,K,dtype\n1,1280,8192,half\nM,N,K,dtype\n20,1280,8192,half\n# K,N,M,dtype\n8192,1280,32,half\n",
        "#," + CLEAN_CSV.replace("\n", "\n7,")[:-2],
        "[Llama shapes]\n" + CLEAN_CSV,
        "\ufeff// decode\r\n" + CLEAN_JSON.replace('"n"', '/* rows */ "N"').replace("fp16", "FP16"),
        "Validator,PT_VERSION,2.9\nGemmTunableOp_Half_TN,tn_1280_1_8192,Default,inf\n"
        "GemmTunableOp_Half_TN,tn_1280_32_8192_ld_8192_8192_1280\n",
    ],
    ids=[
        "csv",
        "windows",
        "title",
        "tabs",
        "totals",
        "numbers",
        "joined",
        "numpy",
        "old_header",
        "mixed_headers",
        "numbered",
        "brackets",
        "comments",
        "tunable_op",
    ],
)
def test_files_as_people_save_them_give_the_clean_result(read, text):
    assert read(text, name="shapes.txt") == read(CLEAN_JSON)


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("note", ["of\n3 May", '"a"\n\n# b\n', "\n2,64,128,x,bf16\nM,N,K", '5" disk'])
def test_a_quoted_cell_may_hold_line_breaks(read, tmp_path, delimiter, line_end, note):
    rows = [["M", "N", "K", "my\nnotes", "weights"], [1, 64, 128, note.replace("\n", line_end), "nvfp4"]]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    (problem,) = read(text.getvalue(), name="shapes.csv")
    assert (problem["m"], problem["n"], problem["k"], problem["weights"]) == ([1], 64, 128, "nvfp4")


def test_a_quote_that_is_not_closed_costs_its_row_alone(gemmsmith, tmp_path):
    rows = ["M,N,K,name,weights", '1,8,32,"a\nb",fp16', '1,16,32,"open,nvfp4', '1,24,32,"c",fp16', '1,32,32,5",fp16']
    (tmp_path / "a.csv").write_text("\n".join(rows))
    result = gemmsmith("shapes", tmp_path / "a.csv", "--json")
    assert [problem["n"] for problem in json.loads(result.stdout)["problems"]] == [8, 24, 32]
    assert "a quote is not closed (first on line 4" in result.stderr


def scaled(options, inputs="Float8_e4m3fn"):
    types = f"a_{inputs}_b_{inputs}_c_BFloat16_as_Float_bs_Float"
    return f"ScaledGemmTunableOp_{inputs}_{inputs}_BFloat16_TN,tn_256_16_512_ld_512_512_256_{types}_{options}"


BIASED = "GemmAndBiasTunableOp_Half_TN,tn_256_16_512_ld_512_512_256"


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        (scaled("ast_0_bst_0_dscale_0_fast_1_bias_None"), {"weights": "fp8", "activations": "fp8", "bias": "none"}),
        (scaled("ast_1_bst_1_dscale_0_fast_0_bias_None"), {"weights": "fp8_row", "activations": "fp8_row"}),
        (scaled("ast_0_bst_1"), {"weights": "fp8", "activations": "fp8_row"}),
        (scaled("ast_5_bst_4"), {"weights": "fp8_block", "activations": "fp8_block"}),
        (scaled("ast_2_bst_2", "Float4_e2m1fn_x2"), {"weights": "nvfp4", "activations": "nvfp4", "k": 512}),
        (scaled("rw_1_bias_Float"), {"weights": "fp8_row", "bias": "channel", "bias_format": "fp32"}),
        (BIASED, {"weights": "fp16", "bias": "channel", "nonlinearity": "none"}),
        (BIASED + "_bias_None", {"bias": "none"}),
        (BIASED + "_act_GELU", {"bias": "channel", "nonlinearity": "gelu_tanh"}),
        (BIASED + "_bias_None_act_None", {"bias": "none", "nonlinearity": "none"}),
        ("GemmStridedBatchedTunableOp_BFloat16_TN,tn_256_16_512_B_3_ld_512_512_256", {"batch": 3}),
    ],
)
def test_a_tunable_op_signature_gives_scaling_bias_and_activation(read, record, fields):
    (problem,) = read(record + ",Default,0.01", name="results.csv")
    assert fields.items() <= problem.items()


@pytest.mark.parametrize("options", ["ast_4_bst_4", "ast_9_bst_1", "ast_2_bst_2"])
def test_a_tunable_op_scaling_that_we_lack_is_not_taken_for_another(read, options):
    assert "scaling type" in read(scaled(options), name="results.csv", refused=True)


def test_skipped_rows_are_counted_by_cause(gemmsmith, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN_CSV + "1,0,8,bf16\n1,-1,8,bf16\n1,8,1.000,bf16\n1,8,8,int8\n#1,8,8,bf16\n")
    message = gemmsmith("shapes", tmp_path / "a.csv").stderr
    assert "skipped 2 of 7 rows: n is not a whole number" in message and "line 5" in message
    assert "so are comments: 1" in message
    assert "thousands" in message and "int8" in message and "rows read: 3, skipped: 4" in message


def test_flags_filter_and_override_a_file_and_the_output_reads_back(read):
    problems = read(LLAMA, "--m", "16,1", "--weights", "nvfp4", "--where", "name=*o*")
    assert [(one["name"], one["m"], one["weights"]) for one in problems] == [
        ("o", [1, 16], "nvfp4"),
        ("down", [1, 16], "nvfp4"),
    ]
    assert read({"problems": problems}) == problems
    assert "wieghts" in read(LLAMA, "--where", "wieghts=bf16", refused=True)
    assert "--where n=" in read(LLAMA, "--n", 8, refused=True)
