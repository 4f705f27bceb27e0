import os
import shutil

import pytest
from hypothesis import settings

from tests.support.local import run_locally

# Without NVIDIA's driver, Triton's interpreter runs the GPU kernels. Triton reads this when it is imported.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _no_outside_services():
    """A developer's own home, cluster and tracking server must never receive what tests make."""
    for name in ("CONFSHAPE_HOME", "MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


@pytest.fixture
def local(monkeypatch, tmp_path):
    monkeypatch.setenv("CONFSHAPE_HOME", str(tmp_path / "home"))
    return run_locally(monkeypatch)
