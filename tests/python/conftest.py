"""These tests import the installed package; scripts/test-python builds and installs it."""

import gemmsmith
import pytest


@pytest.fixture(scope="session")
def runner():
    return gemmsmith.Runner("host", strict=True)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A PyTorch device on which a fallback is an error, unless the test configures otherwise."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    pytest.importorskip("gemmsmith.torch").configure(strict=True)
    torch.manual_seed(0)
    torch.compiler.reset()  # or the layers of earlier tests count towards its limit of recompiles
    with torch.no_grad():
        yield request.param
