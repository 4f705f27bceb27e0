from pathlib import Path

import numpy as np
import pytest

from confshape.data.builtin import BUILTIN
from confshape.data.preprocessing import Preprocessing
from confshape.methods.combining import fit_combiner
from confshape.methods.coupling import pairs
from confshape.methods.decision import offset_rule
from confshape.model.folder import save
from confshape.model.parts import Network, Parts
from confshape.training.architectures import Architecture

DIGITS = Preprocessing.of_builtin(BUILTIN["digits"]).to_json()


@pytest.fixture(scope="session")
def digits():
    return BUILTIN["digits"].load("test", Path())


@pytest.fixture(scope="session")
def linear_parts():
    """A multiclass model of the digits that is right nine times in ten: ridge regression."""
    train = BUILTIN["digits"].load("train", Path())
    x = np.column_stack([train.x.reshape(-1, 64) / 255, np.ones(len(train))])
    fit = np.linalg.solve(x.T @ x + np.eye(65), x.T @ np.eye(10)[train.y]).astype(np.float32) * 10
    weights = {"output.weight": fit[:-1].T, "output.bias": fit[-1]}
    network = Network(Architecture("softmax", (), (1, 8, 8), 10), weights, "classes")
    return Parts(train.labels, DIGITS, (network,), None, offset_rule(np.zeros(10)), {"trial": 3})


@pytest.fixture(scope="session")
def random_network():
    def make(name, widths, outputs, reading, places, seed):
        architecture, random = Architecture(name, widths, (1, 8, 8), outputs), np.random.default_rng(seed)
        shapes = architecture.parameter_shapes
        weights = {key: random.normal(0, 0.3, shape).astype(np.float32) for key, shape in shapes.items()}
        return Network(architecture, weights, reading, tuple(places))

    return make


@pytest.fixture(scope="session")
def mixed_parts(random_network):
    """Four classes, with every reading, interleaved architectures, and pairs that several networks share."""
    networks = [
        random_network(
            *(("mlp", (5,)) if place % 2 else ("small-cnn", (4, 4, 16))), 2, "pair", [place], place
        )
        for place in range(len(pairs(4)))
    ]
    networks.append(random_network("softmax", (), 4, "classes", [4, 1], 10))
    networks.append(random_network("mlp", (7,), 6, "heads", [1, 5], 11))
    combiner, rule = fit_combiner("wu-lin-weng", "none", 4), offset_rule(np.array([0, 0.5, 0, -0.25]))
    provenance = {"sweep": "é [b]", "metrics": {"test/error": 0.1}}
    return Parts(("2", "4", "7", "9"), DIGITS, tuple(networks), combiner, rule, provenance)


@pytest.fixture
def exported(linear_parts, tmp_path):
    save(linear_parts, tmp_path / "my modèl")
    return tmp_path / "my modèl"
