"""Checks the trainer on a GPU, and times it beside its peers. The exit status is 1 if a check fails.

    python -m benchmarks.gpu [checks] [precision] [steps] [peers] [sweep]

`checks`, `steps` and `peers` need only PyTorch, NumPy, Numba, scikit-learn and safetensors. The JAX peers
run if JAX is installed. `precision` and `sweep` need confshape's other dependencies, and MNIST.
"""

import argparse
import sys
from importlib import import_module

import torch

SECTIONS = "checks", "precision", "steps", "peers", "sweep"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    sections = parser.parse_args().sections or SECTIONS
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    print(f"{torch.cuda.get_device_name()} with torch {torch.__version__}")
    failure_count = 0
    for section in sections:
        print(f"\n== {section}", flush=True)
        # A measurement has no verdict.
        for text, has_passed in import_module(f"benchmarks.gpu.{section}").run_section():
            verdict = {None: "", True: "ok", False: "FAILED"}[has_passed]
            print(f"{verdict:7}{text}", flush=True)
            failure_count += has_passed is False
        torch.cuda.empty_cache()
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
