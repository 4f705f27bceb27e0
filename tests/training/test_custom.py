import json
import pickle
import random
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter
from safetensors.numpy import load, save
from torch import nn
from torch.nn import functional

from confshape.errors import InputError
from confshape.methods.objectives import OBJECTIVES
from confshape.store.training_records import deserialize_architecture
from confshape.training.architectures import Architecture, canonical_arguments
from confshape.training.config import STANDARD_WARP, Member, Recipe
from confshape.training.custom import modules
from confshape.training.custom.masks import Masks
from confshape.training.custom.stacking import stackable_rates
from confshape.training.inference import predict
from confshape.training.plain import plain_module
from confshape.training.sizing import is_faster_stacked, seconds_per_sample, stack_size
from confshape.training.trainer import Stack
from confshape.usercode import Code
from tests.support.orders import draw_order

pytestmark = pytest.mark.filterwarnings("error")

SHAPE = (2, 9, 12)
SOURCE = """
import random
import numpy as np
import torch
from torch import nn
from torch.nn import functional

def normed(shape, outputs, width=6, dropout=0.0, momentum=0.1):
    hidden = nn.Linear(int(np.prod(shape)), width, bias=False), nn.BatchNorm1d(width, momentum=momentum)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, outputs))

def lazy(outputs):
    stage = nn.LazyConv2d(3, 3, bias=False), nn.LazyBatchNorm2d(), nn.Tanh()
    return nn.Sequential(*stage, nn.Flatten(), nn.LazyLinear(outputs))

def perceptron(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(216, 5), nn.ReLU(), nn.Linear(5, outputs))

def small_cnn(shape, outputs):
    return nn.Sequential(nn.Conv2d(shape[0], 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(210, outputs))

class Odd(nn.Module):
    def __init__(self, size, classes, quirk=None):
        super().__init__()
        self.quirk = quirk
        self.frozen = nn.Linear(216, 4).requires_grad_(False)
        self.first, self.second, self.last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, classes)
        self.second.weight = self.first.weight
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("seen", torch.tensor(0.0))
        self.hidden = torch.randn(4) if quirk == "hidden" else 0

    def forward(self, x):
        x = self.frozen(x.sub_(0.5).flatten(1)) + self.hidden
        if self.quirk == "branch" and x.sum() > 0:
            x = x + 0
        if self.quirk == "replace" and self.training:
            self.seen = self.seen + x.detach().mean()
        if self.quirk == "max-norm":
            self.last.weight.data = self.last.weight.data.renorm(2, 0, 0.3)
        if self.quirk == "dropout":
            x = functional.dropout(x, 0.3, self.training)
        if self.quirk == "noise" and self.training:
            x = x + random.random() + np.random.rand()
        if self.quirk == "crash":
            x = x @ x
        return self.gain * self.last(self.second(self.first(x).tanh())).squeeze()

def fixed(): return nn.Sequential(nn.Flatten(), nn.Linear(216, 10))
def needy(shape, outputs, width): ...
def nothing(shape, outputs): ...
def double(shape, outputs): return normed(shape, outputs).double()
ONE = normed((216,), 2)
def same(): return ONE
"""
CODE = Code("nets:normed", (("nets.py", SOURCE),))
# 33, 53 and 34 samples: with batches of 16, the first members end each epoch on a single sample.
SIZES = (30, 11, 23, 3)
MEMBERS = [
    Member((0, 3), 5, 0.05, weight_decay=0.1),
    Member((2, 0), 6, 0.02),
    Member((1, 2), 7, 0.03, weight_decay=0.02),
    Member((0, 3), 8, 0.01),
]


def architecture_of(name, **arguments):
    code = replace(CODE, name=f"nets:{name}")
    return Architecture(code.name, (), SHAPE, 2, code, canonical_arguments(arguments))


def recipe_of(name, **arguments):
    return Recipe(architecture_of(name, **arguments), "sgd", "constant", 16, 2)


def finished(stack):
    while not stack.done:
        stack.train_epoch()
    return stack


@pytest.fixture(scope="module")
def data(make_data):
    return make_data(SHAPE, SIZES), make_data(SHAPE, (4, 1, 9, 2), seed=1)


@pytest.fixture
def always_stacked(monkeypatch):
    monkeypatch.setattr(modules, "is_faster_stacked", lambda *_: True)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=2e-5, err_msg=name)


def own_samples(data, member):
    rows = np.flatnonzero(np.isin(data.y, member.classes))
    return torch.tensor(data.x[rows]) / 255, torch.tensor([member.classes.index(c) for c in data.y[rows]])


def train_plainly(recipe, member, start, train):
    module = plain_module(recipe.architecture)
    module.load_state_dict({name: torch.tensor(array) for name, array in start.items()})
    x, y = own_samples(train, member)
    optimizer = torch.optim.SGD(module.parameters(), member.learning_rate, 0.9, 0, member.weight_decay)
    has_flat_norm = any(isinstance(each, nn.BatchNorm1d) for each in module.modules())
    for epoch in range(recipe.epochs):
        for rows in draw_order(member.seed, epoch, len(y)).split(16):
            module.train(len(rows) > 1 or not has_flat_norm)
            optimizer.zero_grad()
            functional.cross_entropy(module(x[rows]).view(len(rows), -1), y[rows]).backward()
            optimizer.step()
    return module.eval()


@pytest.mark.usefixtures("always_stacked")
@pytest.mark.parametrize(
    ("name", "arguments", "stacks"),
    [
        ("normed", {}, True),
        ("normed", {"momentum": None}, False),
        ("lazy", {}, True),
        ("Odd", {}, True),
        ("Odd", {"quirk": "branch"}, False),
        ("Odd", {"quirk": "replace"}, False),
    ],
)
def test_each_member_ends_as_in_plain_pytorch(data, name, arguments, stacks):
    recipe, (train, validation) = recipe_of(name, **arguments), data
    assert (stackable_rates(recipe.architecture) is not None) == stacks
    stack = Stack(recipe, MEMBERS, train, validation)
    starts = [stack.weights(i) for i in range(len(MEMBERS))]
    finished(stack)
    for i, (member, start) in enumerate(zip(MEMBERS, starts, strict=True)):
        module, weights = train_plainly(recipe, member, start, train), load(save(stack.weights(i)))
        assert_close(weights, {name: each.numpy() for name, each in module.state_dict().items()})
        assert {name: each.shape for name, each in weights.items()} == recipe.architecture.parameter_shapes
        with torch.no_grad():
            x, y = own_samples(validation, member)
            loss, logits = functional.cross_entropy(module(x), y), module(torch.tensor(validation.x) / 255)
        assert stack.curves(i)["validation/loss"][-1] == pytest.approx(loss.item(), rel=1e-3)
        np.testing.assert_allclose(
            predict(recipe.architecture, [weights], validation.x)[0], logits, atol=1e-3
        )


def test_weights_that_the_module_replaces_still_train(data):
    recipe = recipe_of("Odd", quirk="max-norm")
    stack = Stack(recipe, MEMBERS, data[0], None)
    module = train_plainly(recipe, MEMBERS[1], stack.weights(1), data[0])
    assert_close(
        finished(stack).weights(1), {name: each.numpy() for name, each in module.state_dict().items()}
    )


def global_randomness():
    return pickle.dumps((torch.get_rng_state().numpy(), random.getstate(), np.random.get_state()))  # noqa: NPY002


RANDOM = [("normed", {"dropout": 0.3}), ("Odd", {"quirk": "dropout"}), ("Odd", {"quirk": "noise"})]


@pytest.mark.usefixtures("always_stacked")
@pytest.mark.parametrize(("name", "arguments"), RANDOM)
def test_random_draws_follow_the_members_seed_alone(data, name, arguments):
    before = global_randomness()
    recipe = recipe_of(name, **arguments)
    together = finished(Stack(recipe, [*MEMBERS, *MEMBERS], *data))
    predict(recipe.architecture, [together.weights(0)], data[1].x)
    assert global_randomness() == before
    torch.rand(1), random.random()
    for i in (0, 2):
        assert_close(together.weights(i), finished(Stack(recipe, [MEMBERS[i]], *data)).weights(0))
    without = finished(Stack(recipe_of(name), MEMBERS[:1], *data))
    assert without.curves(0)["train/objective"][0] != pytest.approx(together.curves(0)["train/objective"][0])


def test_masks_drop_at_each_layers_rate_and_keep_the_mean():
    rates = np.repeat([0.1, 0.5], 200)
    masks = Masks(rates, [1, 2], 0, 500, torch.device("cpu")).compute_masks(slice(None), slice(None))
    assert (masks == 0).float().view(-1, 2, 200).mean((0, 2)).tolist() == pytest.approx([0.1, 0.5], abs=0.005)
    assert masks.mean() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(("name", "arguments"), [*RANDOM, ("Odd", {"quirk": "replace"})])
def test_a_checkpoint_resumes_exactly(data, name, arguments):
    recipe = replace(recipe_of(name, **arguments), optimizer="adamw", schedule="one-cycle")
    whole = Stack(recipe, MEMBERS, *data)
    whole.train_epoch()
    states = [load(save(whole.state(i))) for i in range(len(MEMBERS))]
    resumed = finished(Stack(recipe, MEMBERS, *data, states=states))
    finished(whole)
    for i in range(len(MEMBERS)):
        np.testing.assert_equal(resumed.state(i), whole.state(i))


def test_counters_stay_integers_and_scoring_changes_nothing(data):
    stack = finished(Stack(recipe_of("lazy"), MEMBERS, *data))
    before = stack.state(1)
    stack.score(data[0])
    np.testing.assert_equal(stack.state(1), before)
    counts = [stack.weights(i)["1.num_batches_tracked"] for i in range(3)]
    assert [(each.dtype, each.item()) for each in counts] == [(np.int64, 6), (np.int64, 8), (np.int64, 6)]


@pytest.mark.usefixtures("always_stacked")
def test_a_diverging_member_harms_no_other(data):
    recipe, wild = recipe_of("normed"), replace(MEMBERS[3], learning_rate=1e38)
    stack = finished(Stack(recipe, [MEMBERS[0], wild], *data))
    assert (stack.diverged(0), stack.diverged(1)) == (None, 1)
    assert_close(stack.weights(0), finished(Stack(recipe, MEMBERS[:1], *data)).weights(0))


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("heads", [False, True])
def test_every_option_trains_it_as_it_trains_the_same_built_in_network(data, objective, heads):
    classes = [(0, 1, 2), (0, 1, 3)] if heads else [(0, 1), (1, 2)]
    matrix = tuple(map(tuple, np.eye(len(classes[0])) + 0.1))
    members = [
        Member(each, seed, 0.02, user_matrix=matrix, irrelevant=0.3, distill=0.4, temperature=2)
        for each in classes
        for seed in range(3)
    ]
    built_in = Architecture("mlp", (5,), SHAPE, len(classes[0]))
    own = replace(architecture_of("perceptron"), outputs=built_in.outputs)
    recipe = Recipe(built_in, "sgd", "cosine", 16, 1, objective, warp=STANDARD_WARP, pair_heads=heads)
    teacher = np.random.default_rng(0).normal(size=(len(data[0]), 4))
    expected = Stack(recipe, members, *data, teacher_logits=teacher)
    states = [expected.state(i) for i in range(len(members))]
    found = Stack(replace(recipe, architecture=own), members, *data, states=states, teacher_logits=teacher)
    finished(expected), finished(found)
    for i in range(len(members)):
        assert_close(found.state(i), expected.state(i))
    assert (own.weights, own.multiply_adds) == (built_in.weights, built_in.multiply_adds)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_adamw_takes_the_general_rules_steps(data, count):
    built_in = Recipe(Architecture("mlp", (5,), SHAPE, 2), "adamw", "one-cycle", 16, 2)
    own = replace(built_in, architecture=architecture_of("perceptron"))
    expected = Stack(built_in, MEMBERS[:count], *data)
    found = Stack(own, MEMBERS[:count], *data, states=[expected.state(i) for i in range(count)])
    finished(expected), finished(found)
    for i in range(count):
        assert_close(found.state(i), expected.state(i))


def test_sizes_are_counted_and_decide_the_stacking():
    cnn, odd = architecture_of("small_cnn"), architecture_of("Odd")
    assert cnn.multiply_adds == 210 * 18 + 210 * 2
    # The frozen layer is not trained, and the tied matrix counts once.
    assert odd.weights == 16 + 4 + 4 + 10 + 1
    small, wide = recipe_of("normed"), recipe_of("normed", width=4096)
    assert is_faster_stacked(small.architecture, 8, 16, "cpu")
    assert not is_faster_stacked(small.architecture, 1, 16, "cpu")
    assert not is_faster_stacked(wide.architecture, 8, 16, "cpu")
    assert is_faster_stacked(wide.architecture, 8, 16, "cuda")
    assert stack_size(small, "cpu") > stack_size(wide, "cpu")
    assert seconds_per_sample(small, "cpu") < seconds_per_sample(wide, "cpu")


def test_an_architecture_survives_every_way_of_storing_it():
    adapter = TypeAdapter(Architecture)
    for kind in (architecture_of("normed", width=3, dropout=0.5), Architecture("mlp", (3,), SHAPE, 2)):
        plain = json.loads(json.dumps(asdict(kind)))
        saved = json.loads(json.dumps(kind.to_json()))
        copies = deserialize_architecture(saved), Architecture(**plain), adapter.validate_python(plain)
        assert {*copies, pickle.loads(pickle.dumps(kind))} == {kind}
    assert architecture_of("normed", width=3, dropout=0.5) == architecture_of("normed", dropout=0.5, width=3)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("normed", {"widht": 3}, "no argument 'widht'. Did you mean 'width'"),
        ("normed", {"outputs": 3}, "gets `outputs` from the data"),
        ("normed", {"width": "six"}, "width='six'. nets.py, line 9, .*TypeError"),
        ("normed", {"width": len}, "must map names to numbers"),
        ("needy", {}, "needs the argument 'width'"),
        ("nothing", {}, "must return a torch.nn.Module, not NoneType"),
        ("fixed", {}, r"gives \[7, 10\] for a batch of shape \[7, 2, 9, 12\], but \[7, 2\] is needed"),
        ("Odd", {"quirk": "crash"}, r"nets.py, line \d+, `x = x @ x`: RuntimeError"),
        ("Odd", {"quirk": "hidden"}, "outside its `state_dict`"),
        ("double", {}, "training is in float32"),
        ("same", {}, "same layers each time"),
        ("ONE", {}, "is a Sequential, not a function"),
    ],
)
def test_faults_are_refused_before_training(name, arguments, message):
    with pytest.raises(InputError, match=message):
        architecture_of(name, **arguments)
