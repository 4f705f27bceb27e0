from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save
from torch.nn import functional
from torch.optim import lr_scheduler

from confshape.data.dataset import Dataset
from confshape.errors import InputError
from confshape.methods.objectives import OBJECTIVES
from confshape.training import dense, trainer
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.families import NETWORKS
from confshape.training.inference import predict
from confshape.training.optimizers import OPTIMIZERS
from confshape.training.plain import plain_module
from confshape.training.trainer import Stack
from tests.support.orders import draw_order

pytestmark = pytest.mark.filterwarnings("error")

SHAPE = (2, 9, 12)
STOCK_OPTIMIZERS = {
    "adadelta": lambda *args, **options: torch.optim.Adadelta(*args, rho=0.95, eps=1e-7, **options),
    "adagrad": lambda *args, **options: torch.optim.Adagrad(*args, initial_accumulator_value=0.1, **options),
    "sgd": lambda *args, **options: torch.optim.SGD(*args, momentum=0.9, **options),
    "adamw": torch.optim.AdamW,
}
STOCK_SCHEDULES = {
    "constant": lambda optimizer, rate, steps: lr_scheduler.ConstantLR(optimizer, 1),
    "cosine": lambda optimizer, rate, steps: lr_scheduler.CosineAnnealingLR(optimizer, steps),
    "one-cycle": lambda optimizer, rate, steps: lr_scheduler.OneCycleLR(
        optimizer, rate, steps, cycle_momentum=False
    ),
}
# 16, 53 and 34 samples: 1, 4 and 3 steps an epoch, and only the first member's last batch is full.
UNEQUAL = [
    Member((1, 3), 5, 0.01, weight_decay=0.1, dropout_1=0.2),
    Member((2, 0), 6, 0.02, dropout_2=0.4),
    Member((1, 2), 7, 0.005, weight_decay=0.02, dropout_1=0.5, dropout_2=0.1),
]


def recipe_for(network, optimizer="adamw", shape=SHAPE, **changes):
    defaults = OPTIMIZERS[optimizer].defaults
    architecture = Architecture(network, NETWORKS[network].widths, shape, 2)
    return replace(
        Recipe(architecture, optimizer, defaults["schedule"], 16, 3, loss_scale=defaults["loss_scale"]),
        **changes,
    )


def finished(stack):
    while not stack.done:
        stack.train_epoch()
    return stack


def own_samples(data, member):
    rows = np.flatnonzero(np.isin(data.y, member.classes))
    x = torch.tensor(data.x[rows])
    return x / 255 if x.dim() == 4 else x, torch.tensor([member.classes.index(c) for c in data.y[rows]])


def train_plainly(recipe, member, start, train, validation):
    """The same network and order, with nothing but torch.nn and torch.optim."""
    module = plain_module(recipe.architecture)
    module.load_state_dict({name: torch.tensor(array) for name, array in start.items()})
    (x, y), (held_x, held_y) = own_samples(train, member), own_samples(validation, member)
    rate, steps = member.learning_rate, recipe.epochs * -(-len(y) // recipe.batch_size)
    optimizer = STOCK_OPTIMIZERS[recipe.optimizer](
        module.parameters(), rate, weight_decay=member.weight_decay
    )
    schedule = STOCK_SCHEDULES[recipe.schedule](optimizer, rate, steps)
    curves = {"train/objective": [], "validation/loss": [], "validation/error": []}
    for epoch in range(recipe.epochs):
        total = 0.0
        for rows in draw_order(member.seed, epoch, len(y)).split(recipe.batch_size):
            losses = functional.cross_entropy(module(x[rows]), y[rows], reduction="none")
            optimizer.zero_grad()
            (losses.mean() if recipe.loss_scale == "mean" else losses.sum()).backward()
            optimizer.step()
            schedule.step()
            total += losses.sum().item()
        logits = module(held_x).detach()
        curves["train/objective"].append(total / len(y))
        curves["validation/loss"].append(functional.cross_entropy(logits, held_y).item())
        curves["validation/error"].append((logits.argmax(1) != held_y).float().mean().item())
    return module, curves


def assert_close(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        difference = np.linalg.norm(found[name] - np.asarray(values))
        assert difference <= tolerance * np.linalg.norm(values) + 1e-6, name


def assert_identical(found, expected):
    np.testing.assert_equal(found, expected)


def assert_matches_plain_training(recipe, train, validation):
    scale = OPTIMIZERS[recipe.optimizer].defaults["learning_rate"] * 10
    members = [replace(m, learning_rate=m.learning_rate * scale, dropout_1=0, dropout_2=0) for m in UNEQUAL]
    stack = Stack(recipe, members, train, validation)
    starts = [stack.weights(i) for i in range(len(members))]
    finished(stack)
    for i, (member, start) in enumerate(zip(members, starts, strict=True)):
        module, curves = train_plainly(recipe, member, start, train, validation)
        # Changes are compared, since the weights themselves would agree even if nothing had been learnt.
        moves = {name: array - start[name] for name, array in stack.weights(i).items()}
        assert_close(moves, {name: t.numpy() - start[name] for name, t in module.state_dict().items()}, 2e-3)
        assert_close(stack.curves(i), curves)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_members_of_unequal_size_match_plain_training(make_data, network, optimizer):
    assert_matches_plain_training(recipe_for(network, optimizer), make_data(), make_data(seed=1))


@pytest.mark.parametrize("schedule", STOCK_SCHEDULES)
@pytest.mark.parametrize("batch_size", [1, 7, 500])
def test_tables_match_plain_training_for_any_batch_and_schedule(make_data, batch_size, schedule):
    recipe = recipe_for("mlp", "sgd", (5,), batch_size=batch_size, schedule=schedule)
    assert_matches_plain_training(recipe, make_data((5,)), make_data((5,), seed=1))


@pytest.mark.parametrize("network", ["mlp", "small-cnn", "large-cnn"])
def test_the_paths_for_large_stacks_match_plain_training(make_data, monkeypatch, network):
    monkeypatch.setattr(dense, "_LARGE_PRODUCT", 0)
    monkeypatch.setattr(dense, "_has_onednn_product", lambda: hasattr(torch.ops.mkldnn, "_linear_pointwise"))
    monkeypatch.setattr(trainer, "batches_at_once", lambda *_: 2)
    monkeypatch.setattr(trainer, "samples_at_once", lambda *_: 16)
    assert_matches_plain_training(recipe_for(network, "sgd"), make_data(), make_data(seed=1))


@pytest.mark.parametrize(
    "members",
    [
        UNEQUAL,
        [replace(UNEQUAL[2], dropout_1=rate) for rate in (0, 0.3, 0.6)],
        [replace(member, dropout_1=rate) for rate in (0, 0.3) for member in UNEQUAL],
    ],
    ids=["own batches", "one shared batch", "three shared batches"],
)
@pytest.mark.parametrize("network", NETWORKS)
def test_a_member_does_not_depend_on_its_stack(make_data, network, members):
    recipe, train, validation = recipe_for(network, "sgd", epochs=2), make_data(), make_data(seed=1)
    together = finished(Stack(recipe, members, train, validation))
    for i, member in enumerate(members):
        alone = finished(Stack(recipe, [member], train, validation))
        assert_close(together.state(i), alone.state(0))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_member_descends_its_own_objective(make_data, objective):
    recipe = recipe_for("mlp", "sgd", objective=objective, batch_size=100, epochs=1)
    members = [Member((1, 3), 0, 0.1, user_matrix=((2, 0.1), (0, 1))), Member((2, 0), 1, 0.1)]
    stack = Stack(recipe, members, data := make_data(), None)
    expected = []
    for i, member in enumerate(members):
        module, (x, y) = plain_module(recipe.architecture), own_samples(data, member)
        module.load_state_dict({name: torch.tensor(array) for name, array in stack.weights(i).items()})
        matrix = torch.tensor(member.user_matrix or ((1.0, 0), (0, 1)))
        loss, count = OBJECTIVES[objective].loss(module(x).T, functional.one_hot(y).T.float(), matrix)
        (loss / count).backward()
        expected.append({name: (p - 0.1 * p.grad).detach().numpy() for name, p in module.named_parameters()})
    stack.train_epoch()
    for i, weights in enumerate(expected):
        assert_close(stack.weights(i), weights)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_checkpoint_resumes_exactly(make_data, optimizer):
    arguments = recipe_for("small-cnn", optimizer), UNEQUAL, make_data(), make_data(seed=1)
    first = Stack(*arguments)
    first.train_epoch()
    states = [load(save(first.state(i))) for i in range(3)]
    resumed = Stack(*arguments, states=states)
    assert resumed.epoch == 1
    whole = finished(Stack(*arguments))
    for i in range(3):
        assert_identical(finished(resumed).state(i), whole.state(i))
    with pytest.raises(ValueError, match="one epoch"):
        Stack(*arguments, states=[*states[:2], whole.state(2)])


@pytest.mark.parametrize("network", NETWORKS)
def test_a_diverged_member_disturbs_no_other(make_data, network):
    recipe, data = recipe_for(network, "sgd"), make_data()
    calm = finished(Stack(recipe, UNEQUAL, data, data))
    wild = finished(Stack(recipe, [*UNEQUAL[:2], replace(UNEQUAL[2], learning_rate=1e30)], data, data))
    assert [wild.diverged(i) for i in range(3)] == [None, None, 1]
    assert len(wild.curves(2)["train/objective"]) == 0
    for i in range(2):
        assert_identical(wild.state(i), calm.state(i))


def test_a_stack_is_done_once_every_member_has_diverged(make_data):
    arguments = recipe_for("mlp", "sgd"), [Member((0, 1), 0, 1e300)], make_data(), None
    stack = finished(Stack(*arguments))
    assert (stack.epoch, stack.diverged(0)) == (1, 1)
    assert Stack(*arguments, states=[stack.state(0)]).done


def test_samples_of_other_classes_never_reach_a_member(make_data):
    clean = make_data((5,))
    spoilt = Dataset(np.where(clean.y[:, None] == 0, np.float32("nan"), clean.x), clean.y, clean.labels)
    stack = finished(Stack(recipe_for("mlp", shape=(5,)), UNEQUAL, spoilt, spoilt))
    assert [stack.diverged(i) for i in range(3)] == [None, 1, None]
    assert np.isfinite(stack.curves(0)["validation/loss"]).all()


def test_validation_data_may_lack_a_members_classes(make_data):
    stack = finished(Stack(recipe_for("small-cnn"), UNEQUAL, make_data(), make_data(sizes=(9, 0, 0, 0))))
    assert [np.isfinite(stack.curves(i)["validation/error"]).all() for i in range(3)] == [False, True, False]
    assert not any(stack.diverged(i) for i in range(3))


@pytest.mark.parametrize("network", NETWORKS)
def test_the_default_recipe_learns(make_data, network):
    train, test = (make_data(sizes=(100, 100, 100), seed=seed) for seed in (0, 1))
    recipe, defaults = recipe_for(network, epochs=8), OPTIMIZERS["adamw"].defaults
    member = Member((2, 0), 0, defaults["learning_rate"], defaults["weight_decay"], 0.1, 0.1)
    stack = finished(Stack(recipe, [member], train, None))
    assert list(stack.curves(0)) == ["train/objective"]
    called = np.array(member.classes)[predict(recipe.architecture, [stack.weights(0)], test.x)[0].argmax(1)]
    assert (called == test.y)[test.y != 1].mean() > 0.95


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_an_epoch_never_waits_for_the_device(make_data, network, optimizer):
    """The meta device holds no values, so it fails on any read by the host and on any stray CPU tensor."""
    stack = Stack(
        recipe_for(network, optimizer, batch_size=32), UNEQUAL, make_data(), make_data(), device="meta"
    )
    assert [values.is_meta for values in stack._measured_epoch().values()] == [True] * 3


def test_training_leaves_the_process_as_it_was(make_data):
    seeds = torch.get_rng_state()
    with torch.no_grad():
        finished(Stack(recipe_for("small-cnn"), UNEQUAL, make_data(), None))
    assert torch.equal(torch.get_rng_state(), seeds)
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.parametrize(
    ("members", "shape", "message"),
    [
        ([], SHAPE, "at least one member"),
        ([Member((0, 1, 2), 0, 1)], SHAPE, "2 outputs"),
        ([Member((1, 1), 0, 1)], SHAPE, "distinct"),
        ([Member((0, 1), 0, 1, dropout_2=1)], SHAPE, "less than 1"),
        ([Member((2, 3), 0, 1)], SHAPE, "no training samples"),
        ([Member((0, 1), 0, 1)], (2, 12, 9), "reads samples of shape"),
    ],
)
def test_unsound_stacks_are_refused(make_data, members, shape, message):
    with pytest.raises(InputError, match=message):
        Stack(recipe_for("small-cnn"), members, make_data(shape, sizes=(5, 5, 0, 0)), None)
