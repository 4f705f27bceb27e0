"""The networks that a trial needs, each under a key that covers all that determines it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from confshape.data.splits import Splits
from confshape.home import digest
from confshape.methods.coupling import pairs
from confshape.methods.reading import Reading
from confshape.store.documents import DocumentStore
from confshape.store.keys import compute_network_keys
from confshape.store.training_records import (
    deserialize_member,
    deserialize_recipe,
    serialize_member,
    serialize_recipe,
)
from confshape.sweep.networks.configuration import Configuration, Training
from confshape.training.config import Member, Recipe
from confshape.training.sizing import seconds_per_sample


def derive_seed(*parts: Any) -> int:
    return int(digest(*parts)[:15], 16)


@lru_cache(maxsize=4096)
def training_seconds(recipe: Recipe, samples: float, device: str) -> float:
    """A rough time for one worker to train a network."""
    return seconds_per_sample(recipe, device) * samples * recipe.epochs


@dataclass(frozen=True)
class Job:
    """One network to train: a `FitTask`."""

    key: str
    recipe: Recipe
    member: Member
    samples: int

    @property
    def epochs(self) -> int:
        return self.recipe.epochs


@dataclass(frozen=True)
class NetworkSet:
    """Networks that together cover all classes: one for each pair, or a single one."""

    reading: Reading
    jobs: tuple[Job, ...]

    @cached_property
    def identity(self) -> str:
        return digest([job.key for job in self.jobs])

    def to_json(self) -> dict[str, Any]:
        jobs = [
            {"key": job.key, "member": serialize_member(job.member), "samples": job.samples}
            for job in self.jobs
        ]
        return {"reading": self.reading, "recipe": serialize_recipe(self.jobs[0].recipe), "jobs": jobs}

    @classmethod
    def stored(cls, documents: DocumentStore, reference: str) -> "NetworkSet":
        record = documents.get(reference)
        recipe = deserialize_recipe(record["recipe"])
        jobs = (
            Job(job["key"], recipe, deserialize_member(job["member"]), job["samples"])
            for job in record["jobs"]
        )
        return cls(record["reading"], tuple(jobs))


# Each set under a name that says where it comes from.
Pool = dict[str, NetworkSet]


def stored_pool(documents: DocumentStore, references: Mapping[str, str]) -> Pool:
    return {name: NetworkSet.stored(documents, reference) for name, reference in references.items()}


def pool_references(documents: DocumentStore, pool: Pool) -> dict[str, str]:
    """Stores the pool's sets, and returns what `stored_pool` takes."""
    return {name: documents.put(each.to_json()) for name, each in pool.items()}


def jobs_of(pools: Iterable[Pool]) -> list[Job]:
    return [job for pool in pools for each in pool.values() for job in each.jobs]


def merge(first: Pool, second: Pool) -> Pool:
    """A set that both have counts once, or averaging would give it two votes."""
    known = {each.identity for each in first.values()}
    return first | {name: each for name, each in second.items() if each.identity not in known}


class Planner:
    """`teachers` holds, under a sweep's name, the network that stands for it as a teacher."""

    def __init__(self, splits: Splits, seed: int, teachers: Mapping[str, Job]) -> None:
        self._labels, self._seed, self._teachers = splits.labels, seed, teachers
        self._counts = np.bincount(splits.sets["train"].y, minlength=len(splits.labels))
        self._data = [
            splits.sets[name].fingerprint for name in ("train", "validation") if name in splits.sets
        ]
        # Open trials share their sets. Weak references keep the memory flat.
        self._sets: WeakValueDictionary[tuple[Training, int, int], NetworkSet] = WeakValueDictionary()

    def pool(self, configuration: Configuration, repeat: int) -> Pool:
        """The sets that one repeat of a trial trains."""
        return {f"set {n}": self._set(configuration.training, repeat, n) for n in range(configuration.sets)}

    def _set(self, training: Training, repeat: int, number: int) -> NetworkSet:
        if (network_set := self._sets.get((training, repeat, number))) is None:
            recipe = replace(
                training.recipe, teacher=training.teacher and self._teachers[training.teacher].key
            )
            everything = range(len(self._labels))
            groups = pairs(len(everything)) if training.reading == "pair" else [tuple(everything)]
            members = [self._member(training, classes, repeat, number) for classes in groups]
            keys = compute_network_keys(self._data, recipe, members)
            jobs = (
                Job(key, recipe, member, self._samples(member))
                for key, member in zip(keys, members, strict=True)
            )
            network_set = NetworkSet(training.reading, tuple(jobs))
            self._sets[training, repeat, number] = network_set
        return network_set

    def _samples(self, member: Member) -> int:
        own = self._counts[list(member.classes)].sum()
        return int(own if len(member.classes) == len(self._labels) else own * (1 + member.irrelevant))

    def _member(self, training: Training, classes: tuple[int, ...], repeat: int, number: int) -> Member:
        matrix = training.member.user_matrix
        return replace(
            training.member,
            classes=classes,
            # No parameter enters the seeds: trials start from the same weights and see the same order,
            # so the differences between them are due to their parameters.
            seed=derive_seed(self._seed, repeat, number, [self._labels[k] for k in classes]),
            warp_seed=derive_seed(self._seed, repeat, number) if training.recipe.warp else 0,
            user_matrix=matrix and tuple(tuple(matrix[i][j] for j in classes) for i in classes),
        )
