"""This machine's processor and GPUs."""

import os
import subprocess
from collections.abc import Iterator

import torch

from confshape.machine import allotted_cpus
from confshape.results.formatting import count
from confshape.sweep.doctor import exercise
from confshape.sweep.doctor.findings import Finding, summary

_TORCH_FIX = "Install a build of torch that suits the GPU and its driver: https://pytorch.org/get-started/"


def examine() -> Iterator[Finding]:
    yield _exercise(f"CPU ({count(allotted_cpus(), 'core')})", "cpu", "Reinstall torch and numba.")
    if not torch.cuda.is_available():
        yield explain_missing_gpu()
        return
    for index in range(torch.cuda.device_count()):
        yield _exercise(f"GPU {index} ({torch.cuda.get_device_name(index)})", f"cuda:{index}", _TORCH_FIX)


def _exercise(place: str, device: str, fix: str) -> Finding:
    try:
        return exercise.judge(place, exercise.train(device))
    except Exception as error:
        return Finding("problem", f"{place} cannot train: {summary(error)}.", fix)


def explain_missing_gpu() -> Finding:
    """Ray counts GPUs without asking PyTorch, and would send batches to one that PyTorch cannot use."""
    try:
        listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, timeout=30)
    except FileNotFoundError:
        return Finding("ok", "There is no NVIDIA GPU.")
    gpus = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    if not gpus:
        said = (listing.stdout + listing.stderr).strip().partition("\n")[0].rstrip(".")
        fix = "If this machine has a GPU, reinstall its driver, or start the container with --gpus all."
        return Finding("warning", f"nvidia-smi finds no GPU: {said}.", fix)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Finding(
            "warning", f"CUDA_VISIBLE_DEVICES hides {count(gpus, 'GPU')}.", "Unset it to use them."
        )
    why = f"cannot start its CUDA {torch.version.cuda}" if torch.version.cuda else "was built without CUDA"
    message = f"This machine has {count(gpus, 'GPU')}, but torch {torch.__version__} {why}."
    return Finding("problem", message, _TORCH_FIX)
