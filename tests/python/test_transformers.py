import copy
import gc
import subprocess
import sys
import weakref

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5")

from gemmsmith.torch import Linear, MoE, RMSNorm, configure, counters, load_weights, original_weights, swap_layers  # noqa: E402
from gemmsmith.torch._patterns import FUSABLE_ATTENTION, is_experts  # noqa: E402
from small_models import SIZES, count, is_close, small_model  # noqa: E402
from torch import nn  # noqa: E402

FAMILIES = sorted(name.removesuffix("Attention") for name in FUSABLE_ATTENTION)


def assert_logits_as_close(stock, ours, expected):
    assert (ours - expected).norm() < 1.25 * (stock - expected).norm() < 0.1 * expected.norm()


def assert_as_close_as_stock(stock, ours, device):
    """Both are measured against the same weights in FP32."""
    ids = torch.randint(1, 128, (2, 9), device=device)
    exact = copy.deepcopy(stock).float()
    if hasattr(exact, "set_experts_implementation"):
        exact.set_experts_implementation("eager")
    assert_logits_as_close(stock(ids).logits, ours(ids).logits, exact(ids).logits)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_fused_and_gives_the_stock_logits(device, family):
    stock = small_model(family, device)
    ours = copy.deepcopy(stock)
    assert swap_layers(ours) == {}
    assert count(ours, nn.Linear) == 0
    layer = ours.model.layers[1]
    assert isinstance(layer.self_attn.qkv_proj, Linear)
    assert count(layer.mlp, MoE) == 1 or isinstance(layer.mlp.gate_up_proj, Linear)
    assert_as_close_as_stock(stock, ours, device)


def test_what_we_do_not_know_is_not_fused_or_swapped(device, caplog):
    stock = small_model("Llama", device)

    class ScaledMLP(type(stock.model.layers[0].mlp)):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x) * 3) * self.up_proj(x))

    stock.model.layers[0].mlp.__class__ = ScaledMLP
    stock.model.layers[1].self_attn.v_proj.register_forward_hook(lambda module, args, out: -out)
    ours = copy.deepcopy(stock)
    assert swap_layers(ours) == {"model.layers.1.self_attn.v_proj": "it has hooks or a patched forward"}
    assert "v_proj" in caplog.text
    assert count(ours, nn.Linear) == 1
    assert_as_close_as_stock(stock, ours, device)
    with pytest.raises(NotImplementedError, match=r"no layer could be swapped.*float32"):
        swap_layers(stock.float())


def test_without_fusing_the_tensors_keep_their_names(device, tmp_path):
    stock = small_model("Qwen2", device)
    ours = copy.deepcopy(stock)
    assert swap_layers(ours, fuse=False) == {}
    assert count(ours, Linear) == count(stock, nn.Linear)
    assert ours.state_dict().keys() == stock.state_dict().keys()
    ours.save_pretrained(tmp_path)
    assert torch.equal(type(stock).from_pretrained(tmp_path).lm_head.weight, stock.lm_head.weight.cpu())
    with pytest.raises(ValueError, match="swapped already"):
        swap_layers(ours, quantize="nvfp4")
    assert_as_close_as_stock(stock, ours, device)


@pytest.mark.parametrize("options", [{}, {"fuse": False, "quantize": "fp8_row", "unquantized": ()}])
def test_a_model_that_could_not_be_loaded_again_is_not_saved(options, tmp_path):
    model = small_model("Gemma", "cpu")
    assert swap_layers(model, **options) == {}
    model.tie_weights()
    with pytest.raises(NotImplementedError, match="from_pretrained could not read"):
        model.to("cpu").save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())


def test_old_weights_are_freed_without_a_collection():
    model = small_model("Qwen2Moe", "cpu")
    old = [weakref.ref(each) for name, each in model.named_parameters() if "_proj" in name]
    gc.disable()
    try:
        swap_layers(model, quantize="nvfp4")
        assert old and not any(each() is not None for each in old)
    finally:
        gc.enable()


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.classifier = (nn.Linear(64, 64, bias=False, dtype=torch.bfloat16) for _ in range(2))

    def forward(self, x):
        return self.before(x).float() @ self.classifier.weight.float().T


def test_a_layer_whose_weight_the_model_reads_is_not_quantised():
    router = Router()
    assert swap_layers(router, quantize="fp8_row") == {
        "classifier": "Router reads its weight, so it cannot be quantised"
    }
    assert not hasattr(router.before, "weight")
    assert swap_layers(Router()) == {}


def test_products_of_unknown_kinds_are_reported():
    experts = transformers.models.llama4.modeling_llama4.Llama4TextExperts(transformers.Llama4TextConfig(**SIZES))
    model = nn.Sequential(experts, nn.Linear(8, 8)).bfloat16()
    assert swap_layers(model) == {"0": "Llama4TextExperts is a kind of layer that we do not know"}


def test_an_experts_module_brings_its_activation():
    experts = small_model("Mixtral", "cpu", hidden_act="gelu").model.layers[0].mlp.experts.requires_grad_(False)
    x, ids, weights = torch.randn(5, 128).bfloat16(), torch.randint(4, (5, 1)), torch.rand(5, 1).bfloat16()
    expected = experts(x, ids, weights).float()
    assert (MoE(experts, top_k=1)(x, ids, weights) - expected).norm() < 2**-6 * expected.norm()
    usual_gate = experts._apply_gate
    experts._apply_gate = lambda gate_up: usual_gate(gate_up.clamp(max=50))
    with pytest.raises(NotImplementedError, match="not a SwiGLU"):
        MoE(experts, top_k=1)


def experts_of(model_type, **settings):
    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers lacks {model_type}")
    sizes = {name: size for name, size in SIZES.items() if name != "head_dim"} | {"num_hidden_layers": 4}
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **sizes, **settings))
    experts = next(each for each in model.modules() if is_experts(each)).to_empty(device="cpu").requires_grad_(False)
    experts.config._experts_implementation = "eager"
    for parameter in experts.parameters():
        parameter.copy_((torch.randn_like(parameter) / 4).bfloat16())
    return experts


@pytest.mark.parametrize("model_type", ["deepseek_v4", "minimax_m3_vl_text", "hy_v4"])
def test_experts_with_a_clamp(device, model_type):
    experts = experts_of(model_type, swiglu_limit=2.0)
    x, ids, weights = torch.randn(5, 128).bfloat16(), torch.randint(4, (5, 1)), torch.rand(5, 1)
    expected = experts(x.float(), ids, weights)
    ours = MoE(experts.to(device, torch.bfloat16), top_k=1)
    assert '"limit": 2.0' in ours.problem
    assert is_close(ours(x.to(device), ids.to(device), weights.to(device)).cpu(), expected, 2**-7)


def test_a_clamp_after_the_activation_is_not_taken_for_one_before_it():
    experts = experts_of("deepseek_v4", swiglu_limit=7.0).bfloat16()

    def clamp_after(gate_up):
        gate, up = gate_up.chunk(2, -1)
        return experts.act_fn(gate).clamp(max=7) * up.clamp(-7, 7)

    experts._apply_gate = clamp_after
    with pytest.raises(NotImplementedError, match="not a SwiGLU"):
        MoE(experts, top_k=1)


@pytest.mark.parametrize("quantize", [None, "lossless"])
def test_experts_without_a_gate(device, quantize):
    sizes = {"layers_block_type": ["attention", "moe"], "moe_shared_expert_intermediate_size": 64}
    stock, new = (small_model("NemotronH", device, **sizes) for _ in range(2))
    ours = copy.deepcopy(stock)
    assert swap_layers(ours, quantize=quantize) == {} and count(ours, MoE) == 1
    assert_as_close_as_stock(stock, ours, device)
    for name, tensor in new.state_dict().items():
        load_weights(ours, {name: tensor})
    torch.testing.assert_close(original_weights(ours), new.state_dict(), rtol=0, atol=0)


def test_quantising_spares_the_head_and_compiles_whole(device):
    model = small_model("Qwen3Moe", device)
    model.set_attn_implementation("eager")  # under tracing, transformers would pick another attention kernel
    swap_layers(model, quantize="nvfp4")
    assert model.lm_head.weight.dtype == torch.bfloat16
    assert model.model.layers[0].mlp.experts.w1.dtype == torch.uint8
    ids = torch.randint(1, 128, (2, 9), device=device)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(ids, use_cache=False).logits, model(ids, use_cache=False).logits)


@pytest.mark.parametrize("family", ["Llama", "Gemma3", "Qwen2Moe", "GptOss", "Phi3", "StableLm"])
def test_tuning_a_config_leaves_its_swapped_model_no_miss(device, family, tmp_path):
    model = small_model(family, device)
    model.config.save_pretrained(tmp_path)
    cache = tmp_path / "tactics.json"
    flags = ["--m", "8", "--effort", "quick", "--device", "host" if device == "cpu" else "cuda:0"]
    subprocess.run([sys.executable, "-m", "gemmsmith", "tune", tmp_path, *flags, "-o", cache], check=True)
    configure(cache=cache, strict=True)
    swap_layers(model)
    model(torch.randint(1, 128, (1, 5), device=device))
    assert counters() == (count(model, Linear | MoE | RMSNorm), 0, 0)


def test_a_pretrained_model_generates_as_close_to_fp32_as_stock(device):
    """Not the stock text itself: at a near tie, that depends on the processor, and can differ from the FP32 model's."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(device)
    except OSError:
        pytest.skip(f"{name} cannot be fetched")
    question = [{"role": "user", "content": "What is the capital of France, and what is it known for?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt").to(device)
    stock = copy.deepcopy(model)
    assert swap_layers(model) == {}
    ours = model.generate(
        **prompt, max_new_tokens=32, do_sample=False, return_dict_in_generate=True, output_logits=True
    )
    assert "Paris" in tokenizer.decode(ours.sequences[0]) and counters().misses == 32 * count(model, Linear | RMSNorm)

    stock_logits = stock(ours.sequences).logits[0, -33:-1]
    expected = stock.float()(ours.sequences).logits[0, -33:-1]
    assert_logits_as_close(stock_logits, torch.cat(ours.logits), expected)
