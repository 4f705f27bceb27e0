import pickle
import subprocess
import sys
from math import prod, sqrt

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from confshape.errors import InputError
from confshape.training.architectures import Architecture
from confshape.training.families import NETWORKS
from confshape.training.parameters import initial_row, named_views
from confshape.training.plain import plain_module

MNIST = (1, 28, 28)


def usual(network, shape=MNIST, outputs=10):
    return Architecture(network, NETWORKS[network].widths, shape, outputs)


def test_weight_counts_are_the_papers():
    assert usual("small-cnn", outputs=2).weights == 9_454
    assert usual("large-cnn").weights == 1_199_882


@pytest.mark.parametrize("shape", [MNIST, (1, 8, 8), (1, 16, 16), (3, 11, 21)])
@pytest.mark.parametrize("network", NETWORKS)
def test_counts_agree_with_the_plain_module(network, shape):
    architecture = usual(network, shape)
    module = plain_module(architecture)
    shapes = [(name, tuple(tensor.shape)) for name, tensor in module.state_dict().items()]
    assert shapes == list(architecture.parameter_shapes.items())
    with FlopCounterMode(display=False) as counter:
        assert module(torch.zeros(1, *shape)).shape == (1, 10)
    assert counter.get_total_flops() == 2 * architecture.multiply_adds


@pytest.mark.parametrize(
    ("network", "widths", "layers"),
    [
        ("softmax", (), "0.1 Flatten Linear"),
        ("mlp", (5, 4, 3), "Flatten Linear ReLU 0.1 Linear ReLU 0.2 Linear ReLU 0.2 Linear"),
        ("small-cnn", (4, 4, 16), "Conv2d ReLU Conv2d ReLU MaxPool2d 0.1 Flatten Linear ReLU 0.2 Linear"),
        ("deep-cnn", (4, 4, 4), "Conv2d ReLU MaxPool2d 0.1 " * 3 + "Flatten Linear"),
    ],
)
def test_layers_come_in_the_documented_order(network, widths, layers):
    module = plain_module(Architecture(network, widths, MNIST, 2), dropout_1=0.1, dropout_2=0.2)
    assert [str(m.p) if isinstance(m, nn.Dropout) else type(m).__name__ for m in module] == layers.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("smal-cnn", (4, 4, 16), MNIST, 2), "Did you mean 'small-cnn'"),
        (("small-cnn", (4, 4), MNIST, 2), "takes 3 widths"),
        (("mlp", (), MNIST, 2), "one or more widths"),
        (("softmax", (4,), MNIST, 2), "no widths"),
        (("mlp", (4, 0), MNIST, 2), "at least 1"),
        (("small-cnn", (4, 4, 16), (1, 5, 28), 2), "at least 6x6 pixels; these are 5x28"),
        (("deep-cnn", (4, 4, 16), (1, 8, 7), 2), "at least 8x8"),
        (("large-cnn", (4, 4, 16), (30,), 2), "the data is a table"),
        (("mlp", (4,), (28, 28), 2), "channels, height, width"),
        (("mlp", (4,), MNIST, 1), "at least 2 classes"),
    ],
)
def test_wrong_architectures_are_refused_in_plain_words(arguments, message):
    with pytest.raises(InputError, match=message):
        Architecture(*arguments)


def test_an_architecture_is_a_value():
    loose = Architecture("small-cnn", [4, np.int64(4), 16], [1, 28, 28], 10)
    assert {loose, pickle.loads(pickle.dumps(loose))} == {usual("small-cnn")}
    assert repr(loose) == repr(usual("small-cnn"))


def test_initial_weights_are_glorot_uniform_with_zero_biases():
    architecture = usual("large-cnn")
    for name, values in named_views(architecture, torch.from_numpy(initial_row(architecture, 0))).items():
        bound = 0 if name.endswith("bias") else sqrt(6 / (sum(values.shape[:2]) * prod(values.shape[2:])))
        assert values.abs().max() <= bound * 1.000001
        assert values.std() == pytest.approx(bound / sqrt(3), rel=0.1)
    assert not initial_row(usual("softmax"), 0).any()


def test_planning_a_sweep_loads_neither_torch_nor_numba():
    modules = ", ".join(
        f"confshape.training.{name}" for name in ("config", "optimizers", "schedules", "sizing")
    )
    script = f"import sys, {modules}; sys.exit('torch' in sys.modules or 'numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
