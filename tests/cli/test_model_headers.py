"""WORK: a model's layers from its safetensors headers."""

import json
import struct

import pytest
from safetensors_files import SCHEMES, small_llama, stored_layers, with_length, write_checkpoint, write_tensors

UNKNOWN = {"model_type": "quokka", "architectures": ["QuokkaForCausalLM"]}


def sizes(problems):
    return {
        one["name"]: (one.get("n", one.get("intermediate")), one.get("k", one.get("hidden")), one.get("count", 1))
        for one in problems
    }


@pytest.mark.parametrize("experts", [0, 12])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_headers_give_what_the_family_does_with_or_without_its_help(gemmsmith, tmp_path, scheme, experts):
    tensors, config = small_llama(scheme, experts)
    (tmp_path / "config.json").write_text(json.dumps(config))
    described = {tp: gemmsmith.json("shapes", tmp_path, "--tp", tp)["problems"] for tp in (1, 2)}
    for identity in ({}, UNKNOWN):
        write_checkpoint(tmp_path, tensors, config | identity)
        for tp, expected in described.items():
            found = gemmsmith.json("shapes", tmp_path, "--tp", tp, "--no-variants")["problems"]
            assert found == [{key: one[key] for key in one if key != "variants"} for one in expected]


def test_tensors_overrule_the_config(gemmsmith, tmp_path):
    tensors, config = small_llama("block_fp8")
    del tensors["model.layers.1.mlp.down_proj.weight_scale_inv"]
    tensors |= stored_layers("bf16", {"model.layers.1.mlp.down_proj": (256, 512)})
    problems = gemmsmith.json("shapes", write_checkpoint(tmp_path, tensors, config), "--where", "name=down")["problems"]
    assert [one["weights"] for one in problems] == ["fp8_block", "bf16"]


def made_up_model():
    block = {"attention.wq": (512, 256), "attention.wk": (128, 256), "attention.wv": (128, 256)}
    block |= {"attention.wo": (256, 512), "attention.whiskers": (48, 256), "moe.gate": (4, 256)}
    block |= {"moe.shared_expert.gate_proj": (64, 256), "moe.shared_expert.up_proj": (64, 256)}
    block |= {"moe.shared_expert.down_proj": (256, 64)}
    tower = {"attn.qkv": (192, 64), "attn.proj": (64, 64), "mlp.fc1": (130, 64), "mlp.fc2": (64, 130)}
    paths = {f"net.blocks.{layer}.{path}": size for layer in range(3) for path, size in block.items()}
    paths |= {f"visual.blocks.{layer}.{path}": size for layer in range(2) for path, size in tower.items()}
    paths |= {"net.tok_embeddings": (500, 256), "net.pos_embed": (4096, 256), "mtp.layers.0.attention.wq": (64, 256)}
    tensors = stored_layers("bf16", paths) | {"visual.patch_embed.proj.weight": ("BF16", [64, 3, 14, 14])}
    for layer in range(3):
        tensors[f"net.blocks.{layer}.attention.wo.bias"] = ("BF16", [256])
        tensors[f"net.blocks.{layer}.conv1d.weight"] = ("BF16", [256, 1, 4])
        tensors[f"net.blocks.{layer}.moe.experts.gate_up_proj"] = ("BF16", [4, 256, 192])
        tensors[f"net.blocks.{layer}.moe.experts.down_proj"] = ("BF16", [4, 96, 256])
    return tensors, UNKNOWN | {"num_attention_heads": 8, "num_key_value_heads": 2, "num_experts_per_tok": 2}


def test_a_made_up_architecture_is_joined_and_split_by_its_names(gemmsmith, tmp_path):
    result = gemmsmith("shapes", write_checkpoint(tmp_path, *made_up_model()), "--tp", 4, "--json")
    assert sizes(json.loads(result.stdout)["problems"]) == {
        "qkv": (256, 256, 3),
        "o": (256, 128, 3),
        "attention.whiskers": (48, 256, 3),
        "router": (4, 256, 3),
        "shared_gate_up": (32, 256, 3),
        "shared_down": (256, 16, 3),
        "experts": (24, 256, 3),
        "lm_head": (128, 256, 1),
        "visual/qkv": (48, 64, 2),
        "visual/o": (64, 16, 2),
        "visual/up": (130, 64, 2),
        "visual/down": (64, 130, 2),
    }
    assert "one product on every rank: attention.whiskers\n" in result.stderr
    assert "has them whole: visual/up, visual/down" in result.stderr and "draft layers" in result.stderr
    assert "--tp 3 cannot split" in gemmsmith("shapes", tmp_path, "--tp", 3, status=2).stderr


def test_a_made_up_architecture_is_tuned(gemmsmith, tmp_path):
    work = (write_checkpoint(tmp_path, *made_up_model()), "--device", "host", "--m", 2)
    gemmsmith("tune", *work, "-o", tmp_path / "tactics.json")
    choices = gemmsmith.json("explain", *work, "--cache", tmp_path / "tactics.json")
    assert len(choices) > 12 and {choice["source"] for choice in choices} == {"cache"}


def test_tensors_need_no_config_but_for_their_experts(gemmsmith, tmp_path):
    write_checkpoint(tmp_path, small_llama("fp16", experts=4)[0])
    for work in (tmp_path, tmp_path / "model.safetensors"):
        result = gemmsmith("shapes", work, "--json")
        formats = {one["name"]: one["weights"] for one in json.loads(result.stdout)["problems"]}
        assert formats == dict.fromkeys(("qkv", "o", "router", "lm_head"), "fp16")
        assert "num_experts_per_tok" in result.stderr


STACKED = {
    "gpt_oss": (
        {"gate_up_proj_blocks": ("U8", [4, 256, 8, 16]), "gate_up_proj_scales": ("U8", [4, 256, 8])},
        {"down_proj_blocks": ("U8", [4, 256, 4, 16]), "down_proj_scales": ("U8", [4, 256, 4])},
        {"gate_up_proj_bias": ("BF16", [4, 256]), "down_proj_bias": ("BF16", [4, 256])},
    ),
    "step": (
        {f"{name}_proj.weight": ("F8_E4M3", [4, 128, 256]) for name in ("gate", "up")},
        {f"{name}_proj.weight_scale_inv": ("F32", [4, 1, 2]) for name in ("gate", "up")},
        {"down_proj.weight": ("F8_E4M3", [4, 256, 128]), "down_proj.weight_scale_inv": ("F32", [4, 2, 1])},
    ),
    "ungated": ({"up_proj": ("BF16", [4, 128, 256])}, {"down_proj": ("BF16", [4, 256, 128])}),
    "deepseek_v4": (
        {f"{expert}.{name}.weight": ("I8", [128, 128]) for expert in range(4) for name in ("w1", "w3")},
        {f"{expert}.{name}.scale": ("F8_E8M0", [128, 8]) for expert in range(4) for name in ("w1", "w3")},
        {f"{expert}.w2.weight": ("I8", [256, 64]) for expert in range(4)},
        {f"{expert}.w2.scale": ("F8_E8M0", [256, 4]) for expert in range(4)},
    ),
}


@pytest.mark.parametrize(
    ("layout", "fields"),
    [
        ("gpt_oss", {"weights": "mxfp4", "bias": "channel", "nonlinearity": "geglu"}),
        ("step", {"weights": "fp8_block"}),
        ("ungated", {"weights": "bf16", "nonlinearity": "gelu"}),
        ("deepseek_v4", {"weights": "mxfp4"}),
    ],
)
def test_experts_are_read_in_each_layout(gemmsmith, tmp_path, layout, fields):
    tensors = {f"layers.0.ffn.experts.{name}": one for part in STACKED[layout] for name, one in part.items()}
    write_checkpoint(tmp_path, tensors, UNKNOWN | {"num_experts_per_tok": 2, "hidden_act": "gelu"})
    (experts,) = gemmsmith.json("shapes", tmp_path)["problems"]
    assert (fields | {"experts": 4, "top_k": 2, "hidden": 256, "intermediate": 128}).items() <= experts.items()


def test_a_layer_in_a_strange_format_is_skipped_with_one_note(gemmsmith, tmp_path):
    tensors, config = small_llama("bf16")
    for layer in (0, 1):
        tensors[f"model.layers.{layer}.mlp.down_proj.weight"] = ("F8_E4M3", [256, 512])
        tensors[f"model.layers.{layer}.mlp.down_proj.weight_scale_inv"] = ("F32", [4, 8])
    write_checkpoint(tmp_path, tensors, config)
    result = gemmsmith("tune", tmp_path, "--device", "host", "--m", 1, "-o", tmp_path / "tactics.json")
    assert result.stderr.count("skipped") == 1 and "skipped down: " in result.stderr


@pytest.fixture
def sharded(tmp_path):
    tensors, config = small_llama("gptq")
    (tmp_path / "config.json").write_text(json.dumps(config))
    files = {name: f"model-0000{1 + index % 2}-of-00002.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        write_tensors(tmp_path / file, {name: tensors[name] for name in tensors if files[name] == file})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return tmp_path


@pytest.mark.parametrize("has_index", [True, False])
def test_shards_are_one_model_and_copies_beside_them_are_not_read(gemmsmith, sharded, has_index):
    expected = gemmsmith.json("shapes", sharded)
    assert sizes(expected["problems"])["qkv"] == (512, 256, 2)
    for name in ("consolidated.safetensors", "adapter_model.safetensors"):
        write_tensors(sharded / name, stored_layers("bf16", {"layers.0.attention.wq": (64, 64)}))
    if not has_index:
        (sharded / "model.safetensors.index.json").unlink()
    for work in (sharded, sharded / "config.json", sharded / "model-00002-of-00002.safetensors"):
        assert gemmsmith.json("shapes", work) == expected


@pytest.mark.parametrize("cause", ["is missing", "is a Git LFS pointer", "only 1 of 2"])
def test_half_a_download_is_read_from_its_config(gemmsmith, sharded, cause):
    expected = sizes(gemmsmith.json("shapes", sharded)["problems"])
    shard = sharded / "model-00002-of-00002.safetensors"
    shard.unlink()
    if "pointer" in cause:
        shard.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    if "only" in cause:
        (sharded / "model.safetensors.index.json").unlink()
    result = gemmsmith("shapes", sharded, "--json")
    assert sizes(json.loads(result.stdout)["problems"]) == expected and cause in result.stderr
    (sharded / "config.json").write_text(json.dumps(UNKNOWN))
    assert cause in gemmsmith("shapes", sharded, status=2).stderr


ENTRY = {"dtype": "BF16", "shape": [8, 8], "data_offsets": [0, 128]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "too short"),
        (struct.pack("<Q", 2**63 + 5) + b"{}", "the limit is 100000000"),
        (b"<!DOCTYPE html><html>", "no safetensors file"),
        (with_length({"a.weight": ENTRY})[:30], "cut short"),
        (with_length(b'{"a.weight": {'), "not valid JSON"),
        (with_length(b"[" * 100_000), "64 levels"),
        (with_length([ENTRY]), "not an object"),
        (with_length(b'{"a": %s, "a": %s}' % ((json.dumps(ENTRY).encode(),) * 2)), "given twice"),
        (with_length({"a.weight": 3}), '"a.weight" has no "dtype"'),
        (with_length({"a.weight": ENTRY | {"shape": [8, -8]}}), '"shape"'),
        (with_length({"a.weight": ENTRY | {"shape": [8, 2**64 - 1]}}), '"shape"'),
        (with_length({"a.weight": ENTRY | {"shape": [2**40, 2**40]}}), "2^48"),
        (with_length({"a.weight": ENTRY | {"shape": [8, 9]}}), "needs 144 bytes"),
        (with_length({"a.weight": ENTRY | {"data_offsets": [128, 0]}}), "no start and end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_header_is_refused_with_file_and_cause(gemmsmith, tmp_path, content, cause):
    write_checkpoint(tmp_path, *small_llama("bf16"))
    (tmp_path / "model.safetensors").write_bytes(content)
    message = gemmsmith("shapes", tmp_path, status=2, timeout=10).stderr
    assert "model.safetensors" in message and cause in message


@pytest.mark.parametrize("path", ["a\nb", ".", "layers.-1.x", "layers.99999999999999999999.x", "visual", "experts.0"])
def test_a_matrix_of_any_name_is_listed(gemmsmith, tmp_path, path):
    write_checkpoint(tmp_path, {f"{path}.weight": ("BF16", [8, 16])})
    assert list(sizes(gemmsmith.json("shapes", tmp_path)["problems"]).values()) == [(8, 16, 1)]


def test_no_weight_is_read(gemmsmith, tmp_path):
    write_checkpoint(tmp_path, {"lm_head.weight": ("BF16", [1 << 20, 1 << 16])})
    assert sizes(gemmsmith.json("shapes", tmp_path, timeout=10)["problems"]) == {"lm_head": (1 << 20, 1 << 16, 1)}
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.truncate(4096)
    assert "shorter than its header says" in gemmsmith("shapes", tmp_path).stderr
