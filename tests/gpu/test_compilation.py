"""Every kernel compiles for three generations of GPU, within their shared memory. No GPU is needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SMALL = "small-cnn", (4, 4, 16), (1, 28, 28), "adadelta", 128
LARGE = "large-cnn", (32, 64, 128), (1, 28, 28), "adamw", 128
LARGE_COLOUR = "large-cnn", (32, 64, 128), (3, 32, 32), "sgd", 128
CASES = {75: [SMALL], 80: [SMALL, LARGE], 86: [LARGE], 90: [SMALL, LARGE_COLOUR]}


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("capability", CASES)
def test_kernels_compile_within_shared_memory(capability):
    from tests.gpu.offline_compiler import SHARED_MEMORY

    cases = [(capability, *case) for case in CASES[capability]]
    process = subprocess.run(
        [sys.executable, "-m", "tests.gpu.offline_compiler", json.dumps(cases)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    for kernels in json.loads(process.stdout):
        assert len({kernel["name"] for kernel in kernels}) == 9
        for kernel in kernels:
            assert kernel["shared_memory"] <= SHARED_MEMORY[capability], kernel
            if capability >= 80 and kernel["name"].endswith(("forward_kernel", "backward_kernel")):
                assert kernel["uses_tensor_cores"], kernel
