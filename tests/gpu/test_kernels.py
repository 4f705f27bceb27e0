"""Values and gradients of the fused kernels, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from confshape.data.dataset import Dataset
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.dropout import DropoutSampler
from confshape.training.gpu import tiles
from confshape.training.parameters import named_views
from confshape.training.trainer import Stack
from tests.support.orders import draw_order
from tests.training.test_forward import masks_of, plain_logits, random_weights


def round_to_float16(values):
    return values + (values.half().double() - values).detach()


def compute_training_logits(architecture, row, x, masks):
    """Operands are rounded where training rounds them. Otherwise some ReLU or pool near a tie would flip."""
    if not architecture.layers[0].convolves:
        return plain_logits(architecture, row, x, masks)
    weights = named_views(architecture, row)
    first = (
        round_to_float16(weights[f"conv1.{part}"] * 256 / 255) * 255 / 256 for part in ("weight", "bias")
    )
    hidden = round_to_float16(functional.conv2d(x.double() / 255, *first).relu())
    outputs = functional.conv2d(hidden, round_to_float16(weights["conv2.weight"]), weights["conv2.bias"])
    features = round_to_float16(functional.max_pool2d(outputs.relu(), 2).flatten(1) * masks.get("conv2", 1))
    hidden = functional.linear(features, round_to_float16(weights["dense1.weight"]), weights["dense1.bias"])
    return functional.linear(
        hidden.relu() * masks.get("dense1", 1), weights["output.weight"], weights["output.bias"]
    )


def assert_step_matches_float64(architecture, sample_count, rate, shares_batches, device):
    generator = np.random.default_rng(0)
    x = torch.tensor(generator.integers(256, size=(sample_count, *architecture.shape), dtype=np.uint8))
    # Blank regions make ties in the pool.
    x[::2, :, :6] = 0
    y = torch.tensor(generator.integers(architecture.outputs, size=sample_count))
    classes = tuple(range(architecture.outputs))
    dataset = Dataset(x.numpy(), y.numpy(), tuple(map(str, classes)))
    # After one step, the velocity is the gradient of the summed loss.
    recipe = Recipe(architecture, "sgd", "constant", sample_count, 1, loss_scale="sum")
    members = [Member(classes, 0 if shares_batches else n, 0.01, 0.0, rate, rate / (n + 1)) for n in range(2)]
    rows = random_weights(architecture, len(members))
    initial_state = Stack(recipe, members, dataset, None).state(0)
    states = [initial_state | {"weights": row.numpy()} for row in rows]
    stack = Stack(recipe, members, dataset, None, device, states, fused=True)
    logits = stack.predict(dataset)
    stack.train_epoch()
    masks = masks_of(
        DropoutSampler(architecture, members, torch.device("cpu")).draw_dropouts(0, sample_count)
    )
    for index, member in enumerate(members):
        row = rows[index].double().requires_grad_()
        expected_logits = plain_logits(architecture, row.detach(), x, {})
        np.testing.assert_allclose(
            logits[index], expected_logits, atol=2e-5 * float(expected_logits.abs().max())
        )
        order = draw_order(member.seed, 0, sample_count)
        member_masks = {name: mask[index].T for name, mask in masks.items()}
        outputs = compute_training_logits(architecture, row, x[order], member_masks)
        loss = functional.cross_entropy(outputs, y[order], reduction="sum")
        loss.backward()
        assert stack.curves(index)["train/objective"][0] == pytest.approx(
            loss.item() / sample_count, rel=1e-4
        )
        actual = named_views(architecture, torch.tensor(stack.state(index)["optimizer/velocity"]))
        for name, expected in named_views(architecture, row.grad).items():
            # The second term allows for a sum whose rounded terms nearly cancel.
            assert (actual[name] - expected).norm() <= 2e-3 * expected.norm() + 1e-4 * row.grad.norm(), name


@pytest.mark.parametrize(
    ("network", "widths", "shape", "output_count", "sample_count", "rate"),
    [
        ("small-cnn", (4, 4, 16), (1, 10, 9), 2, 130, 0.0),
        ("small-cnn", (1, 1, 3), (1, 6, 6), 2, 1, 0.0),
        ("small-cnn", (5, 3, 7), (3, 9, 8), 130, 7, 0.3),
        ("large-cnn", (32, 64, 70), (1, 8, 7), 3, 9, 0.3),
        ("large-cnn", (20, 9, 5), (3, 7, 6), 2, 17, 0.0),
        ("mlp", (70, 9, 33), (1, 7, 11), 5, 70, 0.3),
    ],
)
def test_step_matches_float64(device, network, widths, shape, output_count, sample_count, rate):
    architecture = Architecture(network, widths, shape, output_count)
    assert_step_matches_float64(architecture, sample_count, rate, False, device)


@settings(max_examples=6)
@given(
    widths=st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 20)),
    shape=st.tuples(st.integers(1, 5), st.integers(6, 11), st.integers(6, 9)),
    sample_count=st.integers(2, 40),
    shares_batches=st.booleans(),
)
def test_step_matches_float64_for_any_thin_shape(device, widths, shape, sample_count, shares_batches):
    assert_step_matches_float64(
        Architecture("small-cnn", widths, shape, 2), sample_count, 0.2, shares_batches, device
    )


def test_step_matches_float64_with_the_tiles_of_a_smaller_gpu(device, monkeypatch):
    monkeypatch.setattr(tiles, "get_device_limits", lambda _: tiles.DeviceLimits(86, 99 * 1024, 2))
    assert_step_matches_float64(Architecture("large-cnn", (16, 17, 5), (1, 6, 10), 2), 5, 0.0, True, device)
