"""The option "lossless"."""

import pytest
import torch
from checkpoints import tolerance
from cpu_engine import TOKENS, Engine
from models import distance, reference_logits, save_tensors, tensors_in
from test_formats import addresses, held_bytes

LOSSLESS = {"lossless": True}


def with_random_bits(folder, copy):
    copy.mkdir()
    (copy / "config.json").write_text((folder / "config.json").read_text())
    tensors = tensors_in(folder)
    bits = tensors["model.layers.0.self_attn.o_proj.weight"].view(torch.int16)
    bits.random_(0, 0x3C00, generator=torch.Generator().manual_seed(0))
    save_tensors(copy, tensors)
    return copy


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "biased", "qwen3_moe"])
def test_packed_layers_give_the_same_logits_from_less_memory(checkpoint, architecture):
    folder = checkpoint(architecture, "bf16")
    engine, plain = Engine(folder, LOSSLESS), Engine(folder)
    assert engine.report.taken.keys() == plain.report.taken.keys() and engine.report.plain == []
    unpacked = {name for name, kind in engine.report.taken.items() if not kind.startswith("lossless")}
    is_tied = engine.config.model_config.hf_config.tie_word_embeddings
    assert {name for name in unpacked if not name.endswith(".gate")} == ({"lm_head"} if is_tied else set())
    assert torch.equal(engine.logits(), plain.logits())
    assert held_bytes(engine.model) < 0.85 * held_bytes(plain.model)


@pytest.mark.parametrize("architecture", ["llama", "qwen3_moe"])
def test_reloaded_weights_are_packed_into_the_same_memory(checkpoint, architecture):
    folders = [checkpoint(architecture, "bf16", seed=seed) for seed in (0, 1)]
    expected = [Engine(folder).logits() for folder in folders]
    engine = Engine(folders[0], LOSSLESS)
    before = addresses(engine.model), held_bytes(engine.model)
    for index in (1, 0):
        engine.reload(folders[index])
        assert torch.equal(engine.logits(), expected[index])
        assert (addresses(engine.model), held_bytes(engine.model)) == before


def test_weights_that_cannot_be_packed_stay_plain_and_are_named(checkpoint, tmp_path, monkeypatch):
    # Models share these, and a reload that fails leaves them without their tables.
    monkeypatch.setattr("vllm.model_executor.layers.rotary_embedding._ROPE_DICT", {})
    good = checkpoint("qwen3", "bf16")
    noisy = with_random_bits(good, tmp_path / "noisy")
    engine = Engine(noisy, LOSSLESS)
    assert engine.report.plain == ["model.layers.0.self_attn.o_proj"]
    assert "Kept plain" in str(engine.report) and engine.report.left == {}
    assert distance(engine.logits(), reference_logits(noisy, TOKENS)) < tolerance("bf16")
    engine.reload(good)
    assert torch.equal(engine.logits(), Engine(good).logits())

    with pytest.raises(ValueError, match=r"o_proj cannot be packed"):
        Engine(good, LOSSLESS).reload(noisy)
