import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from confshape.model import dense
from confshape.model.classifier import Classifier
from confshape.model.stacks import create_stack
from confshape.training.architectures import Architecture
from confshape.training.plain import plain_module


def create_weights(architecture, generator):
    shapes = architecture.parameter_shapes
    return {name: generator.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


def compute_reference_logits(architecture, weights, x):
    module = plain_module(architecture).double()
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return module(torch.tensor(x).double() / (255 if x.dtype == np.uint8 else 1)).detach().numpy()


def assert_matches_modules(architecture, x, sample_counts, generator):
    weights = [create_weights(architecture, generator) for _ in range(3)]
    expected = np.stack([compute_reference_logits(architecture, state_dict, x) for state_dict in weights])
    stack = create_stack(architecture, weights)
    for sample_count in sample_counts:
        actual = stack.compute_logits(x[:sample_count])
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected[:, :sample_count], atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(20))
def test_strips_match_plain_modules_on_random_shapes(seed):
    generator = np.random.default_rng(seed)
    shape = generator.choice([1, 3]), *generator.integers(6, 42, 2)
    architecture = Architecture("small-cnn", generator.integers(1, 10, 3), shape, 3)
    x = generator.integers(256, size=(9, *shape), dtype=np.uint8)
    assert_matches_modules(architecture, x, range(10), generator)


@pytest.mark.parametrize(
    ("network", "widths", "shape"),
    [
        ("softmax", (), (1, 5, 7)),
        ("mlp", (9, 4), (3, 5, 7)),
        ("mlp", (6,), (11,)),
        ("deep-cnn", (4, 4, 4), (1, 16, 9)),
        ("large-cnn", (4, 33, 4), (1, 9, 8)),
    ],
)
def test_stacks_match_plain_modules_across_chunks(network, widths, shape, monkeypatch):
    monkeypatch.setattr(dense, "_CHUNK_FLOAT_COUNT", 1)
    generator = np.random.default_rng(0)
    x = generator.integers(256, size=(300, *shape), dtype=np.uint8)
    x = x if len(shape) == 3 else x / np.float32(100)
    assert_matches_modules(Architecture(network, widths, shape, 4), x, (0, 1, 2, 128, 300), generator)


def test_concurrent_predictions_agree_and_restore_blas_threads(mixed_parts, digits, monkeypatch):
    monkeypatch.setattr(dense, "_CHUNK_FLOAT_COUNT", 1)
    model = Classifier(mixed_parts)
    batches = [digits.x[index : index + size] for index in range(6) for size in (1, 300)]
    expected = [model.predict_proba(batch) for batch in batches]
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(model.predict_proba, batches))
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-6)


def test_pickle_omits_stacked_weights(mixed_parts, digits):
    model = Classifier(mixed_parts)
    expected = model.predict_proba(digits.x[:1])
    assert "_scorer" in vars(model)
    restored = pickle.loads(pickle.dumps(model))
    assert "_scorer" not in vars(restored)
    assert np.array_equal(restored.predict_proba(digits.x[:1]), expected)


def test_dense_model_predicts_without_importing_torch(exported):
    script = """
import sys, confshape
assert len(confshape.load(sys.argv[1]).predict([[255] + [0] * 63])) == 1
assert not {"torch", "numba"} & set(sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script, exported], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
