"""Store keys of networks. A key is a hash of everything that determines the result."""

from collections.abc import Sequence

from confshape.home import digest
from confshape.store.training_records import serialize_member, serialize_recipe
from confshape.training.config import TRAINER_VERSION, Member, Recipe


def compute_network_keys(split_hashes: Sequence[str], recipe: Recipe, members: Sequence[Member]) -> list[str]:
    """Return the store key of each of `members`, when trained by this version of the trainer.

    Args:
        split_hashes: The content hashes of the train split and, if there is one, the validation split.
        recipe: The parameters that `members` share.
        members: The parameters of each network.
    """
    recipe_hash = digest(TRAINER_VERSION, split_hashes, serialize_recipe(recipe))
    return [digest(recipe_hash, serialize_member(member)) for member in members]
