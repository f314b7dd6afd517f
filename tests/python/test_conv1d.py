"""GPT-2's linear layer. Its square weights would pass any check of shapes if they were transposed."""

import copy
import io

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5")

import gemmsmith.torch as gs  # noqa: E402
from small_models import count, integers, is_close, product  # noqa: E402
from transformers.pytorch_utils import Conv1D  # noqa: E402


def conv1d(device, n=128, k=128):
    layer = Conv1D(n, k)
    layer.weight.data, layer.bias.data = integers(k, n, device=device), integers(n, device=device)
    return torch.nn.Sequential(layer)


def assert_computes(ours, stock):
    x = integers(3, stock[0].nx, device=stock[0].weight.device)
    assert torch.equal(ours(x), product(x, stock[0].weight.T, stock[0].bias))


def swapped(stock, **options):
    ours = copy.deepcopy(stock)
    assert gs.swap_layers(ours, **options) == {}
    return ours


@pytest.mark.parametrize("n", [128, 72])
@pytest.mark.parametrize("quantize", [None, "lossless"])
def test_it_computes_the_same_and_gives_its_weights_back(device, quantize, n):
    stock = conv1d(device, n)
    ours = swapped(stock, quantize=quantize)
    assert ours[0].is_lossless == (quantize is not None)
    assert_computes(ours, stock)
    assert torch.equal(gs.original_weights(ours)["0.weight"], stock[0].weight)


def copy_parameters(ours, new):
    for name, parameter in ours.named_parameters():
        parameter.data.copy_(new.get_parameter(name))


@pytest.mark.parametrize(
    "update",
    [
        copy_parameters,
        lambda ours, new: ours.load_state_dict(new.state_dict()),
        lambda ours, new: ours.load_state_dict(new.state_dict(), assign=True),
        lambda ours, new: gs.load_weights(ours, new.state_dict()),
        lambda ours, new: ours[0].load_weights(new[0]),
        lambda ours, new: ours[0].load_weights(new[0].state_dict()),
    ],
)
def test_new_weights_come_in_the_stock_layout(device, update):
    ours, new = swapped(conv1d(device)), conv1d(device)
    update(ours, new)
    assert_computes(ours, new)


@pytest.mark.parametrize("quantize", ["lossless", "nvfp4", "fp8_row"])
def test_a_quantised_one_takes_new_weights(device, quantize):
    ours, new, x = swapped(conv1d(device), quantize=quantize), conv1d(device), integers(3, 128, device=device)
    gs.load_weights(ours, new.state_dict())
    assert torch.equal(ours(x), swapped(new, quantize=quantize)(x))
    assert is_close(ours(x), new(x), 0.1)


def test_it_survives_saving_and_converting(device):
    stock, file = conv1d(device), io.BytesIO()
    torch.save(swapped(stock), file)
    file.seek(0)
    assert_computes(torch.load(file, weights_only=False).half().bfloat16(), stock)


def test_gpt2_is_swapped_whole_and_saved_as_it_was(device, tmp_path):
    config = transformers.GPT2Config(vocab_size=128, n_embd=64, n_layer=2, n_head=2, initializer_range=0.1)
    stock = transformers.GPT2LMHeadModel(config).to(device, torch.bfloat16).eval()
    ours, ids = swapped(stock), torch.randint(128, (2, 9), device=device)
    assert count(ours, Conv1D) == 0
    assert is_close(ours(ids).logits, stock(ids).logits, 0.02)
    ours.save_pretrained(tmp_path)
    saved = type(stock).from_pretrained(tmp_path).state_dict()
    assert all(torch.equal(saved[name], tensor.cpu()) for name, tensor in stock.state_dict().items())
