"""Warps, irrelevant samples, teachers and pair heads, against the formulas that define them."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from confshape.data.dataset import Dataset
from confshape.training.architectures import Architecture
from confshape.training.augmentation import (
    create_stress_dataset,
    draw_maps,
    resample_images,
    resample_with_torch,
)
from confshape.training.config import STANDARD_WARP, Member, Recipe, Warp
from confshape.training.plain import plain_module
from confshape.training.samples import EpochSampler
from confshape.training.streams import RandomStreams
from confshape.training.trainer import Stack

GENERATOR = np.random.default_rng(0)
DATA = Dataset(GENERATOR.integers(0, 256, (60, 1, 8, 8), np.uint8), np.arange(60) % 4, tuple("abcd"))
TEACHER = GENERATOR.normal(size=(60, 4)).astype(np.float32)


def draw_seeded_maps(warp, shape, seed, epoch):
    return draw_maps(warp, shape, RandomStreams([seed], torch.device("cpu")), epoch)


def warped(x, maps, how=resample_images):
    out = torch.empty(x.shape, dtype=torch.uint8)
    how(torch.from_numpy(x), torch.arange(len(x)), maps, out)
    return out.numpy()


@given(shape=st.tuples(st.integers(1, 3), st.integers(2, 20), st.integers(2, 20)), seed=st.integers(0, 99))
def test_the_kernel_warps_as_pytorch_does(shape, seed):
    x = np.random.default_rng(seed).integers(0, 256, (4, *shape), np.uint8)
    maps = draw_seeded_maps(Warp(3, 0.5, 0.5, 0.5), x.shape, seed, 0)
    assert np.abs(warped(x, maps).astype(int) - warped(x, maps, resample_with_torch)).max() <= 1
    assert (warped(x, draw_seeded_maps(Warp(0, 0, 0, 0), x.shape, seed, 0)) == x).all()


def test_warps_span_their_limits_about_the_centre():
    maps = draw_seeded_maps(Warp(0.2, 0, 0, 0.1), (5000, 1, 10, 30), 0, 0).numpy()
    centre = np.array([14.5, 4.5])
    assert np.abs(np.arctan2(maps[:, 1, 0], maps[:, 0, 0])).max() == pytest.approx(0.2, rel=0.01)
    assert np.abs(maps @ [*centre, 1] - centre).max(0) == pytest.approx([3, 1], rel=0.01)


def test_pairs_share_warps_and_each_epoch_has_new_ones():
    members = [
        Member((0, 1), 1, 0.1, warp_seed=5),
        Member((1, 2), 2, 0.1, warp_seed=5),
        Member((0, 1), 1, 0.1),
    ]
    samples = EpochSampler(DATA, members, torch.device("cpu"), STANDARD_WARP)
    for epoch in (0, 1):
        (batch,) = samples.draw_table(epoch).iterate_batches(64, 64)
        for member, rows, originals in zip(members, batch.rows, batch.samples, strict=True):
            expected = warped(DATA.x, draw_seeded_maps(STANDARD_WARP, DATA.x.shape, member.warp_seed, epoch))
            assert (batch.x[rows].numpy() == expected[originals]).all()
    assert (create_stress_dataset(DATA).x == create_stress_dataset(DATA).x).all()


def test_an_epoch_holds_every_own_sample_and_a_fresh_share_of_others():
    samples = EpochSampler(DATA, [Member((0, 1), 1, 0.1, irrelevant=0.5)], torch.device("cpu"))
    first, second = (
        next(samples.draw_table(epoch).iterate_batches(64, 64)).samples[0].tolist() for epoch in (0, 1)
    )
    assert len(first) == len(set(first)) == 45
    assert set(first) > set(np.flatnonzero(DATA.y < 2))
    assert set(first) != set(second)


def pair_loss(logits, pair, weight, member, taught):
    """The summed loss of one pair's logits [samples, 2] on all of DATA, and its weight in samples."""
    y = torch.from_numpy(DATA.y)
    own = (y == pair[0]) | (y == pair[1])
    targets = torch.where(own[:, None], torch.stack([y == pair[0], y == pair[1]], 1).float(), 0.5)
    losses = functional.cross_entropy(logits, targets, reduction="none")
    if taught:
        t = member.temperature
        soft = (torch.from_numpy(TEACHER[:, pair]) / t).softmax(1)
        distilled = t**2 * functional.cross_entropy(logits / t, soft, reduction="none")
        losses = (1 - member.distill) * losses + member.distill * distilled
    weights = torch.where(own, 1, weight)
    return (weights * losses).sum(), weights.sum()


@pytest.mark.parametrize("taught", [False, True])
@pytest.mark.parametrize("heads", [False, True])
@pytest.mark.parametrize("irrelevant", [0, 1])
def test_one_step_follows_the_gradient_of_the_stated_loss(heads, irrelevant, taught):
    architecture = Architecture("mlp", (5,), (1, 8, 8), 6 if heads else 2)
    recipe = Recipe(architecture, "sgd", "constant", 64, 1, pair_heads=heads)
    member = Member(
        (0, 1, 2, 3) if heads else (1, 3), 7, 0.5, irrelevant=irrelevant, distill=0.3, temperature=2
    )
    neighbour = replace(member, irrelevant=0.4, distill=0.9, seed=8)
    stack = Stack(recipe, [member, neighbour], DATA, None, teacher_logits=TEACHER if taught else None)
    module = plain_module(architecture)
    module.load_state_dict({name: torch.from_numpy(array) for name, array in stack.weights(0).items()})
    outputs = module(torch.from_numpy(DATA.x) / 255)
    by_pair = {(1, 3): outputs}
    if heads:
        by_pair = {
            pair: functional.pad(outputs[:, [n]], (0, 1)) for n, pair in enumerate(combinations(range(4), 2))
        }
    parts = [pair_loss(logits, list(pair), irrelevant, member, taught) for pair, logits in by_pair.items()]
    plain = [pair_loss(logits, list(pair), 0, member, False) for pair, logits in by_pair.items()]
    assert stack.score(DATA)[0][0] == pytest.approx(
        torch.div(*map(sum, zip(*plain, strict=True))).item(), rel=1e-5
    )

    torch.div(*map(sum, zip(*parts, strict=True))).backward()
    stack.train_epoch()
    for name, parameter in module.named_parameters():
        expected = (parameter - 0.5 * parameter.grad).detach().numpy()
        np.testing.assert_allclose(stack.weights(0)[name], expected, atol=1e-6)


@pytest.mark.parametrize("objective", ["cross-entropy", "confusion"])
def test_a_member_with_every_option_does_not_depend_on_its_stack(objective):
    recipe = Recipe(
        Architecture("small-cnn", (4, 4, 8), (1, 8, 8), 2),
        "sgd",
        "cosine",
        16,
        3,
        objective,
        warp=STANDARD_WARP,
    )
    members = [
        Member((0, 1), 1, 0.05, irrelevant=0.2, warp_seed=2**59, distill=0.5),
        Member((2, 3), 2, 0.05, irrelevant=0.9, warp_seed=4),
        Member((0, 1), 1, 0.05, warp_seed=2**59),
    ]
    stacks = [
        Stack(recipe, each, DATA, DATA, teacher_logits=TEACHER)
        for each in (members, *zip(members, strict=True))
    ]
    for stack in stacks:
        while not stack.done:
            stack.train_epoch()
    for i, alone in enumerate(stacks[1:]):
        for name, array in alone.weights(0).items():
            np.testing.assert_allclose(stacks[0].weights(i)[name], array, atol=1e-5)
