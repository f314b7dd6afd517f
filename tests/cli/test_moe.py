"""Grouped products and MoE layers through the command line: coverage, tuning, workspace and refusals."""

import json

import pytest

LAYER = {"--op": "moe", "--experts": 8, "--top-k": 2, "--hidden": 128, "--intermediate": 64}


def flags(fields):
    return [part for pair in fields.items() for part in pair]


@pytest.fixture
def options(root):
    return root / "configs" / "workloads" / "moe_options.json"


def assert_all_pass(rows):
    assert rows
    assert [row for row in rows if not row["passed"]] == []


def test_every_format_router_and_epilogue_passes_on_the_host(gemmsmith, options):
    rows = gemmsmith.json("check", options, "--device", "host", "--m", "21", "-j", "2")
    assert_all_pass(rows)
    seen = {(row["problem"]["op"], *field) for row in rows for field in row["problem"].items()}
    formats = "bf16 fp16 fp8 fp8_row fp8_block nvfp4 mxfp4 int4"
    for (op, key), words in {
        ("moe", "weights"): formats,
        ("moe", "router"): "none softmax renormalize renormalize_naive deepseek_v3 llama4 top_k",
        ("moe", "gate_order"): "first last interleaved",
        ("moe", "routing"): "random balanced skewed",
        ("grouped", "weights"): formats,
        ("grouped", "bias"): "channel token element",
        ("grouped", "nonlinearity"): "gelu relu2 swiglu geglu geglu_tanh",
    }.items():
        assert {(op, key, word) for word in words.split()} <= seen


def test_a_grouped_product_with_rows_wider_than_the_guard_bands_passes_on_the_host(gemmsmith):
    problem = {"--op": "grouped", "--experts": 2, "--n": 4096, "--k": 64, "--m": "8,16,32"}
    assert_all_pass(gemmsmith.json("check", *flags(problem), "--device", "host", "--sample", 1))


def test_every_grouped_kernel_passes_on_a_gpu(gemmsmith, options, gpu):
    rows = gemmsmith.json("check", options, "--sample", 1, timeout=600)
    assert_all_pass(rows)


@pytest.mark.parametrize(("hidden", "intermediate", "weights"), [(7168, 64, "bf16"), (128, 7168, "fp8_block")])
def test_rows_past_two_to_the_31_values_are_right(gemmsmith, gpu, hidden, intermediate, weights):
    layer = {**LAYER, "--top-k": 8, "--hidden": hidden, "--intermediate": intermediate, "--weights": weights}
    assert_all_pass(gemmsmith.json("check", *flags(layer), "--m", 37450, "--sample", 1, timeout=600))


@pytest.mark.parametrize("device", ["h100", "a100"])
def test_every_covered_problem_has_a_kernel(gemmsmith, options, device):
    assert all(row["chosen"] for row in gemmsmith.json("explain", options, "--device", device, "--m", 70))


@pytest.mark.parametrize("weights", ["bf16", "fp16", "fp8", "fp8_row", "fp8_block", "nvfp4", "mxfp4", "int4"])
def test_one_token_is_not_sorted_and_many_use_the_tensor_cores(gemmsmith, weights):
    layer = {**LAYER, "--experts": 128, "--top-k": 8, "--hidden": 2048, "--intermediate": 768, "--weights": weights}
    for activations in [weights] if weights in ("bf16", "fp16") else ["bf16", "fp16"]:
        one, many = gemmsmith.json(
            "explain", *flags(layer), "--activations", activations, "--m", "1,4096", "--device", "h100"
        )
        assert (one["source"], many["source"]) == ("model", "model")
        assert one["chosen"].startswith(("summed:", "slots:"))
        assert many["chosen"].startswith("sorted:")


@pytest.mark.parametrize("weights", ["fp8", "fp8_row", "fp8_block"])
def test_one_token_takes_two_launches_in_fp8_unless_it_is_fp16(gemmsmith, weights):
    layer = {**LAYER, "--experts": 128, "--top-k": 8, "--hidden": 2048, "--intermediate": 768, "--weights": weights}
    for activations, launches in (("bf16", 2), ("fp16", 4)):
        (row,) = gemmsmith.json("explain", *flags(layer), "--activations", activations, "--m", 1, "--device", "h100")
        (chosen,) = (candidate for candidate in row["candidates"] if candidate["tactic"] == row["chosen"])
        assert len(chosen["launches"]) == launches


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ({"weights": "bf16"}, "is for fp8 and fp8_block weights"),
        ({"activations": "bf16"}, "is for fp8 and fp8_block weights"),
        ({"tileN": 16}, "needs a tile of 8 tokens"),
        ({"tileScheduler": "persistent"}, "the static tileScheduler"),
        ({"tileK": 384}, "must divide 512"),
    ],
)
def test_a_tile_that_cannot_quantise_its_tokens_says_why(listed, knobs, cause):
    tile = {"kernel": "grouped", "weights": "fp8", "tileN": 8, "transposeMmaOutput": True, "quantizeTokens": True}
    (row,) = listed({"configs": [tile | knobs]})
    assert not row["valid"] and cause in row["reason"]


def test_the_cache_records_the_routing_and_serves_any_routing_and_router(gemmsmith, tmp_path):
    cache = tmp_path / "tactics.json"
    work = [*flags(LAYER), "--m", 12, "--device", "host"]
    (tuned,) = gemmsmith.json("tune", *work, "--routing", "skewed", "-o", cache)
    assert "routing=skewed" in json.dumps(json.loads(cache.read_text()))
    (served,) = gemmsmith.json("explain", *work, "--router", "renormalize", "--cache", cache)
    assert (served["source"], served["chosen"]) == ("cache", tuned["tactic"])


@pytest.mark.parametrize("weights", ["bf16", "fp16", "fp8_block"])
@pytest.mark.parametrize("tokens", [1, 100, 37450])
def test_the_documented_workspace_is_enough_and_little_more(gemmsmith, weights, tokens):
    experts, top_k, hidden, intermediate = 384, 8, 2880, 736
    layer = {**LAYER, "--experts": experts, "--top-k": top_k, "--hidden": hidden, "--intermediate": intermediate}
    per_token = top_k * (2 * hidden + 2 * intermediate + 18)
    if weights == "fp16":
        per_token += top_k * 2 * hidden
    if weights == "fp8_block":
        per_token += hidden + 4 * -(-hidden // 128) + top_k * (intermediate + 4 * -(-intermediate // 128))
    bound = tokens * per_token + 32 * experts + 4096

    def accepted(workspace):
        arguments = [*flags(layer), "--weights", weights, "--router", "softmax", "--m", tokens, "--device", "h100"]
        (row,) = gemmsmith.json("explain", *arguments, "--limit", f"workspace_bytes={workspace}", status=None)
        return {candidate["tactic"] for candidate in row["candidates"] if candidate["accepted"]}

    assert accepted(bound) == accepted(2**60)
    assert not any(tactic.startswith("sorted:") for tactic in accepted(tokens * per_token * 99 // 100))


def test_a_batch_invariant_layer_has_one_order_of_summation(gemmsmith):
    layer = {**LAYER, "--hidden": 2048, "--intermediate": 1024, "--weights": "nvfp4"}
    for row in gemmsmith.json("explain", *flags(layer), "--batch-invariant", "--m", "1,17,257", "--device", "h100"):
        accepted = [candidate["tactic"] for candidate in row["candidates"] if candidate["accepted"]]
        assert accepted
        assert not [tactic for tactic in accepted for word in ("summed", "split", "wgk", "generic") if word in tactic]


@pytest.mark.parametrize("limit", ["shared_bytes=49152", "threads_per_launch=40000"])
def test_a_batch_invariant_layer_falls_back_whole_under_a_lowered_limit(gemmsmith, limit):
    layer = {**LAYER, "--hidden": 4096, "--intermediate": 1024, "--limit": limit}
    for row in gemmsmith.json("explain", *flags(layer), "--batch-invariant", "--m", "1,4096", "--device", "h100"):
        assert [candidate["tactic"] for candidate in row["candidates"]] == ["sorted:generic_grouped+generic_grouped"]


@pytest.mark.parametrize(("given", "kept"), [(256, 256), (-1, -1), (1024, -1)])
def test_a_group_longer_than_a_token_still_cuts_the_second_product(gemmsmith, given, kept):
    layer = {**LAYER, "--hidden": 128, "--intermediate": 512, "--weights": "int4", "--group-size": given}
    assert gemmsmith.json("shapes", *flags(layer))["problems"][0]["group_size"] == kept


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("--top-k 9", "only 8 experts"),
        ("--experts 64 --top-k 33", "nearest supported is 32"),
        ("--experts 1025", "nearest supported is 1024"),
        ("--total-experts 4", "at least 8"),
        ("--weights mxfp4 --intermediate 48", '"intermediate" is 48, but mxfp4 weights need a multiple of 32'),
        ("--weights fp8 --activations fp8", 'which "rounding" can quantise'),
        ("--nonlinearity none", "a layer needs one"),
        ("--bias element", "per channel or none"),
        ("--router sigmoid", "must be one of none, softmax"),
        ("--routed-scale 2", "applies only to a layer with a router"),
        ("--router softmax --expert-groups 2", "applies only to the deepseek_v3 router"),
        ("--router deepseek_v3 --expert-groups 3", "equal groups"),
        ("--router deepseek_v3 --expert-groups 4 --top-groups 1 --top-k 3", "leave the 3 experts"),
        ("--weight-on-input", '"top_k" of 1'),
        ("--m 536870913", "32-bit indices"),
    ],
)
def test_a_refusal_names_the_field_and_the_rule(gemmsmith, given, words):
    rest = {flag: value for flag, value in {**LAYER, "--m": 1}.items() if flag not in given.split()}
    assert words in gemmsmith("explain", *flags(rest), *given.split(), "--device", "h100", status=2).stderr
