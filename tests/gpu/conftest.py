import pytest


@pytest.fixture(scope="session")
def device():
    """A GPU where there is one. Otherwise the root conftest has put Triton into its interpreter."""
    triton = pytest.importorskip("triton", reason="PyTorch brings Triton only on Linux")
    return "cpu" if triton.knobs.runtime.interpret else "cuda"
