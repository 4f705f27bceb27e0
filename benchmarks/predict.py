"""Prediction with 45 small CNNs on one core, beside a loop over them as plain PyTorch modules.

    python -m benchmarks.predict

The model also reads its input and couples the pairs; the loop does neither. No cost depends on the weights.
"""

from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.timing import taking_turns
from confshape.data.splits import prepare
from confshape.home import Home
from confshape.methods.combining import fit_combiner
from confshape.methods.decision import offset_rule
from confshape.model.classifier import Classifier
from confshape.model.parts import Network, Parts
from confshape.training.architectures import Architecture
from confshape.training.families import NETWORKS
from confshape.training.plain import plain_module

BATCH, PAIRS = 256, 45
ARCHITECTURE = Architecture("small-cnn", NETWORKS["small-cnn"].widths, (1, 28, 28), 2)


def loop(modules: list[nn.Module], x: np.ndarray) -> list[torch.Tensor]:
    return [module(batch) for batch in (torch.from_numpy(x) / 255).split(BATCH) for module in modules]


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    modules = [plain_module(ARCHITECTURE).eval() for _ in range(PAIRS)]
    weights = [{name: each.numpy() for name, each in module.state_dict().items()} for module in modules]
    networks = tuple(Network(ARCHITECTURE, each, "pair", (pair,)) for pair, each in enumerate(weights))
    mnist = prepare(train="mnist", cache=Home.find().downloads)
    coupling = fit_combiner("wu-lin-weng", "none", 10)
    model = Classifier(
        Parts(mnist.labels, mnist.preprocessing, networks, coupling, offset_rule(np.zeros(10)), {})
    )
    for samples, rounds in ((1, 51), (100, 11), (10_000, 3)):
        x = mnist.sets["test"].x[:samples].copy()
        rivals = {"ours": partial(model.predict, x), "plain": partial(loop, modules, x)}
        ours, plain = taking_turns(rivals, rounds).values()
        print(
            f"{samples:,} samples: {1000 * ours:.1f} ms, the loop {1000 * plain:.1f} ms; {plain / ours:.1f}x"
        )


if __name__ == "__main__":
    main()
