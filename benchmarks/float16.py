"""Whether the rounding of the fused GPU kernels changes the final error. It is emulated on the CPU.

    python -m benchmarks.float16 [NETWORK ...]

Each seed trains twice on 4 against 9 of MNIST: in float32, and with operands and gradients rounded
to float16 where the kernels round them. `python -m benchmarks.gpu precision` runs the kernels themselves.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.plain import STOCK_OPTIMIZERS
from confshape.data.dataset import Dataset
from confshape.data.splits import prepare
from confshape.home import Home
from confshape.training.architectures import Architecture
from confshape.training.families import NETWORKS
from confshape.training.parameters import initial_row, named_views

EPOCHS = {"small-cnn": 24, "large-cnn": 4}
SEED_COUNT = 5
BATCH_SIZE = 128
LARGEST_GRADIENT = 4


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, rounds_values: bool, rounds_gradient: bool) -> Tensor:
        context.rounds_gradient = rounds_gradient
        return values.half().float() if rounds_values else values.view_as(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.half().float() if context.rounds_gradient else gradient, None, None


def compute_logits(weights: dict[str, Tensor], x: Tensor, is_rounded: bool) -> Tensor:
    def get_operand(name: str) -> Tensor:
        return Rounding.apply(weights[name], is_rounded, False)

    x = x.contiguous(memory_format=torch.channels_last)
    x = functional.conv2d(x, get_operand("conv1.weight"), get_operand("conv1.bias")).relu()
    x = functional.conv2d(
        Rounding.apply(x, is_rounded, is_rounded), get_operand("conv2.weight"), weights["conv2.bias"]
    )
    x = Rounding.apply(functional.max_pool2d(x, 2).relu().flatten(1), is_rounded, is_rounded)
    x = Rounding.apply(functional.linear(x, get_operand("dense1.weight")), False, is_rounded)
    return functional.linear(
        (x + weights["dense1.bias"]).relu(), weights["output.weight"], weights["output.bias"]
    )


def measure_error(network: str, seed: int, is_rounded: bool, train: Dataset, validation: Dataset) -> float:
    architecture = Architecture(network, NETWORKS[network].widths, train.x.shape[1:], 2)
    row = torch.tensor(initial_row(architecture, seed), requires_grad=True)
    optimizer = STOCK_OPTIMIZERS["adadelta"]([row], 1.0)
    x = torch.tensor(train.x) / 255
    y = torch.tensor(train.y).long()
    generator = torch.Generator().manual_seed(seed)
    for _ in range(EPOCHS[network]):
        for rows in torch.randperm(len(y), generator=generator).split(BATCH_SIZE):
            logits = compute_logits(named_views(architecture, row), x[rows], is_rounded)
            (gradient,) = torch.autograd.grad(functional.cross_entropy(logits, y[rows]), logits)
            scale = LARGEST_GRADIENT / gradient.abs().max().clamp(min=1e-20)
            row.grad = torch.autograd.grad(logits, row, gradient * scale)[0] / scale
            optimizer.step()
    logits = compute_logits(named_views(architecture, row.detach()), torch.tensor(validation.x) / 255, False)
    return float(np.mean(logits.argmax(1).numpy() != validation.y))


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    splits = prepare(train="mnist", classes=["4", "9"], validation=0.3, cache=Home.find().downloads).sets
    for network in sys.argv[1:] or EPOCHS:
        for name, is_rounded in (("float32", False), ("float16 operands", True)):
            errors = [
                measure_error(network, seed, is_rounded, splits["train"], splits["validation"])
                for seed in range(SEED_COUNT)
            ]
            print(
                f"{network}, {name}: validation error {np.mean(errors):.2%} ± {np.std(errors, ddof=1):.2%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
