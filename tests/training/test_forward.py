"""Outputs and gradients of both convolution paths, against plain modules in double precision."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from confshape.errors import InputError
from confshape.training import forward
from confshape.training.architectures import Architecture
from confshape.training.config import Member
from confshape.training.dropout import INPUT, DropoutSampler
from confshape.training.families import NETWORKS
from confshape.training.inference import predict
from confshape.training.parameters import initial_row, named_views
from confshape.training.plain import plain_module

CPU = torch.device("cpu")


def random_weights(architecture, members):
    rows = torch.from_numpy(np.stack([initial_row(architecture, seed) for seed in range(members)]))
    return rows + 0.05 * torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))


def plain_logits(architecture, row, x, masks):
    module = plain_module(architecture, 0.5, 0.5)
    for name, layer in module.named_children():
        if isinstance(layer, nn.Dropout):
            mask = masks.get(name.removesuffix("_dropout"))
            layer.forward = lambda x, mask=mask: x if mask is None else x * mask.reshape(x.shape)
    return torch.func.functional_call(module, named_views(architecture, row), x.double() / 255)


def masks_of(dropouts):
    """Each place's factors, [members, units, samples]."""
    return {
        place: dropout.on_features(torch.ones(*dropout.unit_keys.shape, dropout.sample_keys.shape[1]))
        for place, dropout in dropouts.items()
    }


def assert_matches_plain_modules(architecture, samples, members=2, groups=2, rate=0.0, levels=256):
    random = torch.Generator().manual_seed(1)
    x = torch.randint(levels, (40, *architecture.shape), generator=random).mul(255 // (levels - 1)).byte()
    rows = torch.randint(40, (groups, samples), generator=random)
    stack = [Member((0, 1), seed, 1.0, dropout_1=rate, dropout_2=rate / 2) for seed in range(members)]
    dropouts = DropoutSampler(architecture, stack, CPU).draw_dropouts(0, samples)
    weights = random_weights(architecture, members).requires_grad_()
    logits = forward.stacked_logits(architecture, named_views(architecture, weights), x, rows, dropouts)
    errors = torch.randn(logits.shape, generator=random)
    (gradient,) = torch.autograd.grad(logits, weights, errors)
    for i in range(members):
        row = weights[i].detach().double().requires_grad_()
        masks = {place: mask[i].T for place, mask in masks_of(dropouts).items()}
        expected = plain_logits(architecture, row, x[rows[i * groups // members]], masks).T
        torch.testing.assert_close(logits[i].double(), expected, rtol=1e-4, atol=1e-4)
        (expected * errors[i]).sum().backward()
        found = named_views(architecture, gradient[i])
        for name, part in named_views(architecture, row.grad).items():
            assert (found[name] - part).norm() <= 1e-4 * part.norm() + 1e-5, name


@pytest.mark.parametrize("rate", [0.0, 0.4])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("network", NETWORKS)
def test_every_network_matches_its_plain_module(network, groups, rate):
    architecture = Architecture(network, NETWORKS[network].widths, (1, 10, 9), 3)
    assert_matches_plain_modules(architecture, 19, members=4, groups=groups, rate=rate)


@st.composite
def thin_architectures(draw):
    network = draw(st.sampled_from(["small-cnn", "deep-cnn"]))
    side, width = st.integers(NETWORKS[network].smallest_side, 23), st.integers(1, 10)
    return Architecture(
        network, draw(st.tuples(width, width, width)), draw(st.tuples(st.integers(1, 5), side, side)), 2
    )


@pytest.mark.parametrize("kernel", [True, False], ids=["kernel", "grouped"])
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(thin_architectures(), st.integers(1, 35), st.integers(1, 2), st.sampled_from([0.0, 0.3]))
def test_any_thin_shape_matches_its_plain_module(kernel, architecture, samples, groups, rate):
    with mock.patch.object(forward, "is_thin", return_value=kernel):
        assert_matches_plain_modules(architecture, samples, groups=groups, rate=rate)


def test_the_kernel_passes_a_tied_pools_gradient_once():
    # Black and white images repeat their patches, so pools often see equal values.
    assert_matches_plain_modules(Architecture("deep-cnn", (4, 4, 4), (1, 16, 16), 2), 32, levels=2)


@pytest.mark.parametrize("network", ["small-cnn", "deep-cnn"])
def test_nan_in_any_weight_reaches_the_logits_of_its_own_member_alone(network):
    architecture = Architecture(network, (4, 4, 4), (1, 8, 8), 2)
    x, rows = torch.zeros(3, 1, 8, 8, dtype=torch.uint8), torch.arange(3)[None]
    for name in architecture.parameter_shapes:
        parameters = named_views(architecture, random_weights(architecture, 3))
        parameters[name][1].view(-1)[0] = torch.nan
        logits = forward.stacked_logits(architecture, parameters, x, rows, {})
        assert logits.isnan().flatten(1).any(1).tolist() == [False, True, False], name


def test_dropout_masks_are_independent_draws_at_each_members_rate():
    architecture, rates = Architecture("softmax", (), (400,), 2), torch.tensor([0.0, 0.25, 0.9])
    members = [Member((0, 1), seed, 1.0, dropout_1=rate) for seed, rate in enumerate(rates.tolist())]
    masks, later = (
        masks_of(DropoutSampler(architecture, members, CPU).draw_dropouts(epoch, 4000))[INPUT]
        for epoch in (0, 1)
    )
    torch.testing.assert_close((masks == 0).float().mean((1, 2)), rates, atol=0.002, rtol=0)
    torch.testing.assert_close(masks.mean((1, 2)), torch.ones(3), atol=0.01, rtol=0)
    for draws in (torch.cat([masks[1], masks[2], later[1]]), masks[1].T[:500]):
        correlations = torch.corrcoef(draws).fill_diagonal_(0) * draws.shape[1] ** 0.5
        assert correlations.std() == pytest.approx(1, abs=0.03)
        assert correlations.abs().max() < 6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("network", NETWORKS)
def test_predictions_match_plain_modules_across_chunks(make_data, monkeypatch, network):
    monkeypatch.setattr("confshape.training.inference.members_at_once", lambda *_, **__: 2)
    monkeypatch.setattr("confshape.training.inference.samples_at_once", lambda *_: 16)
    x = make_data().x[::2]
    architecture = Architecture(network, NETWORKS[network].widths, x.shape[1:], 3)
    rows = random_weights(architecture, 3)
    weights = [{name: view.numpy() for name, view in named_views(architecture, row).items()} for row in rows]
    expected = torch.stack([plain_logits(architecture, row.double(), torch.tensor(x), {}) for row in rows])
    logits = predict(architecture, weights, x)
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)
    assert predict(architecture, weights, x[:0]).shape == (3, 0, 3)
    assert predict(architecture, [], x).shape == (0, len(x), 3)
    with pytest.raises(InputError, match="reads samples of shape"):
        predict(architecture, weights, x[:, :, 1:])
    with pytest.raises(InputError, match="do not fit"):
        predict(architecture, [{**weights[0], "output.bias": np.zeros(4)}], x)
