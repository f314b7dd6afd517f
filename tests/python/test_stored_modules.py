"""PyTorch modules that released versions saved."""

import gzip
import io

import pytest

torch = pytest.importorskip("torch")

import gemmsmith.torch as gs  # noqa: E402
from small_models import is_close  # noqa: E402
from stored_cases import SAMPLES, module_makers  # noqa: E402

MAKERS = module_makers()


def load(data):
    return torch.load(io.BytesIO(data), weights_only=False)


@pytest.fixture(scope="module")
def cases():
    return load(gzip.decompress((SAMPLES / "modules_v1.pt.gz").read_bytes()))


def assert_computes_as_it_did(module, case, device):
    # With enough tokens that a GPU rounds FP8 layers' activations, as the host does.
    out = module.to(device)(*(torch.cat([each] * 65).to(device) for each in case["inputs"])).cpu()[: len(case["out"])]
    # Another order of summation moves a few values to their neighbours. FP8 rounds an MoE's h, and magnifies that.
    rounds_h = isinstance(module, gs.MoE) and module.operands()[0].dtype == torch.float8_e4m3fn
    assert out.dtype == case["out"].dtype and is_close(out, case["out"], 2**-5 if rounds_h else 2**-7)


def as_bytes(tensor):
    return tensor.cpu().reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)


@pytest.mark.parametrize("name", MAKERS)
def test_a_whole_module_of_version_1_opens(cases, device, name):
    case = cases[name]
    state = case["module"].state_dict()
    assert state.keys() == case["state"].keys()
    assert all(torch.equal(as_bytes(state[key]), as_bytes(case["state"][key])) for key in state)
    assert all(key.endswith(("packed_for", "packed_layout_version")) for key, _ in case["module"].named_buffers())

    saved_again = io.BytesIO()
    torch.save(case["module"], saved_again)
    assert_computes_as_it_did(load(saved_again.getvalue()), case, device)
    assert_computes_as_it_did(case["module"], case, device)


@pytest.mark.parametrize("name", MAKERS)
def test_a_state_dict_of_version_1_loads(cases, device, name):
    module, _ = MAKERS[name]()
    module.load_state_dict(cases[name]["state"])
    assert_computes_as_it_did(module, cases[name], device)


@pytest.mark.parametrize("name", ["linear-bf16-None", "linear-bf16-nvfp4", "linear-bf16-fp8_row"])
def test_a_module_of_version_1_takes_new_weights(name):
    module = load(gzip.decompress((SAMPLES / "modules_v1.pt.gz").read_bytes()))[name]["module"]
    gs.load_weights(module, {"weight": torch.full((16, 64), 3.0), "bias": torch.ones(16)})
    assert (module(torch.ones(64).bfloat16()) == 193).all()
