"""Without a GPU, a tape of PyTorch's operations stands in for a CUDA graph: it too repeats no Python."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from confshape.training import networks, trainer
from confshape.training.architectures import Architecture
from confshape.training.config import STANDARD_WARP, Member, Recipe
from confshape.training.optimizers import OPTIMIZERS
from confshape.training.trainer import Stack

# Too wide for the CPU's kernel, whose work no tape would see.
WIDE = Architecture("small-cnn", (3, 33, 5), (2, 9, 12), 2)
RECIPE = Recipe(WIDE, "adamw", "one-cycle", 8, 4, warp=STANDARD_WARP)
MEMBERS = [Member((n, n + 1), n, 0.01, 0.1, 0.2, 0.1 * n, irrelevant=0.2) for n in range(3)]


class Tape(TorchDispatchMode):
    replays = 0

    def __init__(self, work):
        super().__init__()
        self.calls = []
        with self:
            work()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.calls.append((operation, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def __call__(self):
        Tape.replays += 1
        now = {}
        for operation, *given, result in self.calls:
            arguments, options = tree_map_only(torch.Tensor, lambda each: now.get(id(each), each), given)
            now.update(
                zip(map(id, tree_leaves(result)), tree_leaves(operation(*arguments, **options)), strict=True)
            )


def finished(recipe, data, device="cpu"):
    stack = Stack(recipe, MEMBERS, data, data, device)
    while not stack.done:
        stack.train_epoch()
    return stack


def assert_same(first, second, **tolerance):
    for i in range(len(MEMBERS)):
        for name, values in first.state(i).items():
            np.testing.assert_allclose(second.state(i)[name], values, **tolerance)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_replayed_steps_are_the_plain_ones(make_data, monkeypatch, optimizer):
    recipe, data = replace(RECIPE, optimizer=optimizer), make_data()
    plain = finished(recipe, data)
    monkeypatch.setattr(trainer, "recorder_for", lambda device: Tape)
    monkeypatch.setattr(Tape, "replays", 0)
    replayed = finished(recipe, data)
    assert replayed.uses_graphs and not plain.uses_graphs
    assert Tape.replays > 4 * recipe.epochs
    assert_same(plain, replayed, rtol=1e-5, atol=1e-7)


def keeps_its_first_batch(work):
    tape = Tape(work)
    frozen = {torch.ops.aten.index_select.default}
    tape.calls = [call for call in tape.calls if call[0] not in frozen]
    return tape


def fails_midway(work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("recorder", [keeps_its_first_batch, fails_midway])
def test_a_graph_that_fails_its_trial_changes_nothing(make_data, monkeypatch, caplog, recorder):
    plain = finished(RECIPE, make_data())
    monkeypatch.setattr(trainer, "recorder_for", lambda device: recorder)
    stack = finished(RECIPE, make_data())
    assert caplog.text.count("without CUDA graphs") == 1
    assert not stack.uses_graphs
    assert_same(plain, stack, rtol=0)


def test_a_stack_with_graphs_is_freed_without_the_collector(make_data, monkeypatch):
    monkeypatch.setattr(trainer, "recorder_for", lambda device: Tape)
    gc.disable()
    try:
        stack = weakref.ref(finished(RECIPE, make_data()))
        assert stack() is None
    finally:
        gc.enable()


def test_bfloat16_rounds_training_but_not_scores(make_data, monkeypatch):
    recipe, data = replace(RECIPE, optimizer="sgd", precision="bfloat16"), make_data()
    exact = finished(replace(recipe, precision="float32"), data)
    monkeypatch.setattr(networks, "has_bfloat16", lambda device: False)
    assert_same(exact, finished(recipe, data), rtol=0)
    monkeypatch.setattr(networks, "has_bfloat16", lambda device: True)
    short = finished(recipe, data)
    assert 0 < np.abs(short.state(0)["weights"] - exact.state(0)["weights"]).max() < 0.01
    same_weights = Stack(exact.recipe, MEMBERS, data, data, states=[short.state(i) for i in range(3)])
    assert np.array_equal(short.score(data), same_weights.score(data))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_real_graphs_pass_their_trials(make_data):
    recipe, data = replace(RECIPE, optimizer="sgd"), make_data()
    stack = finished(recipe, data, "cuda")
    assert stack.uses_graphs
    assert_same(finished(recipe, data), stack, atol=0.05)
