"""What the store knows of a pool's networks, as arrays with a row for each set."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from confshape.methods.reading import pair_log_odds
from confshape.store.fit_result import TrainingStatistics
from confshape.store.result_store import ResultStore
from confshape.sweep.networks.jobs import NetworkSet, Pool


@dataclass(frozen=True)
class SetOutputs:
    """The stored results of one network set, without the weights.

    Attributes:
        statistics: Each network's statistics.
        scores: For each split, log-odds as [pairs, samples] for a pairwise model, and otherwise the
            logits as [samples, classes]. Empty if a network diverged.
    """

    statistics: list[TrainingStatistics]
    scores: dict[str, np.ndarray]

    @classmethod
    def load(cls, network_set: NetworkSet, store: ResultStore, is_pairwise: bool) -> "SetOutputs":
        """Read the outputs of `network_set`, all of whose networks must be ready."""
        statistics = [store.load_statistics(job.key) for job in network_set.jobs]
        if any(network.divergence_epoch is not None for network in statistics):
            return cls(statistics, {})
        if not is_pairwise:
            return cls(statistics, store.load_logits(network_set.jobs[0].key))
        log_odds: dict[str, np.ndarray] = {}
        for index, job in enumerate(network_set.jobs):
            for split, logits in store.load_logits(job.key).items():
                rows = pair_log_odds(logits, network_set.reading).T
                if split not in log_odds:
                    log_odds[split] = np.empty((len(network_set.jobs) * len(rows), len(logits)), np.float32)
                log_odds[split][index : index + len(rows)] = rows
        return cls(statistics, log_odds)


@dataclass(frozen=True)
class Candidates:
    # The size of each set's networks.
    weights: np.ndarray
    # These four are [sets, networks in a set]. A stress loss that was not measured is NaN.
    keys: np.ndarray
    train_error: np.ndarray
    train_loss: np.ndarray
    stress_loss: np.ndarray
    # For each split, [sets, pairs, samples].
    log_odds: dict[str, np.ndarray]

    @classmethod
    def from_outputs(cls, pool: Pool, outputs: Sequence[SetOutputs]) -> "Candidates":
        """Stack the `outputs` of the sets of `pool`."""

        def table(name: str) -> np.ndarray:
            rows = [[getattr(network, name) for network in output.statistics] for output in outputs]
            return np.array(rows, dtype=np.float64)

        return cls(
            weights=np.array([each.jobs[0].recipe.architecture.weights for each in pool.values()]),
            keys=np.array([[job.key for job in each.jobs] for each in pool.values()]),
            train_error=table("train_error"),
            train_loss=table("train_loss"),
            stress_loss=table("stress_loss"),
            log_odds={
                split: np.stack([output.scores[split] for output in outputs]) for split in outputs[0].scores
            },
        )

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def repeated(self) -> np.ndarray:
        """Where a network also belongs to an earlier set."""
        return np.array([(self.keys[:number] == row).any(0) for number, row in enumerate(self.keys)])

    def take(self, sets: Sequence[int]) -> "Candidates":
        rows = list(sets)
        tables = {
            each.name: getattr(self, each.name)[rows] for each in fields(self) if each.name != "log_odds"
        }
        return Candidates(**tables, log_odds={split: each[rows] for split, each in self.log_odds.items()})
