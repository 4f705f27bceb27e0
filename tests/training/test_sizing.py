import pytest

from confshape.training.architectures import Architecture
from confshape.training.config import Recipe
from confshape.training.families import NETWORKS
from confshape.training.sizing import is_thin, seconds_per_sample, stack_size


def recipe_for(network, shape=(1, 28, 28), batch_size=128):
    return Recipe(
        Architecture(network, NETWORKS[network].widths, shape, 10), "adamw", "constant", batch_size, 1
    )


def test_the_kernel_takes_thin_convolutions_only():
    assert [name for name in NETWORKS if is_thin(recipe_for(name).architecture)] == ["small-cnn"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_larger_networks_cost_more_and_stack_less(device):
    recipes = [recipe_for(name) for name in ("softmax", "small-cnn", "large-cnn")]
    costs, sizes = (
        [measure(recipe, device) for recipe in recipes] for measure in (seconds_per_sample, stack_size)
    )
    assert 0 < costs[0] < costs[1] < costs[2]
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize("network", NETWORKS)
def test_a_stack_fits_the_memory_given_but_is_never_empty(network):
    recipe = recipe_for(network)
    sizes = [stack_size(recipe, "cuda", memory) for memory in (1, 2**31, 2**36)]
    assert 1 == sizes[0] < sizes[1] <= sizes[2]
    # Weights, their gradient, AdamW's two slots and the batch are the least that a member holds.
    assert sizes[1] * 4 * (4 * recipe.architecture.weights + 128 * 784) < 2**30
    assert stack_size(recipe_for(network, (3, 512, 512), 4096), "cpu") == 1


def test_a_grid_of_64_softmax_regressions_is_one_stack():
    assert stack_size(recipe_for("softmax", batch_size=200), "cpu") == 64
