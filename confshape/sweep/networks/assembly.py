"""The second stage of a trial: from stored networks to selection, decisions, metrics and matrices."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from confshape.data.splits import Splits
from confshape.errors import InputError
from confshape.execution.post_processing import JobInput, JobOutput, PostProcessingJob
from confshape.methods.confusion import confusion_counts
from confshape.methods.folds import FOLDS, stratified_folds
from confshape.methods.probabilities import cross_entropy
from confshape.methods.reading import Reading
from confshape.results.metrics import class_rate_names, over_repeats, rate_name, split_rates, traded_rates
from confshape.store.documents import DocumentStore
from confshape.store.fit_result import TrainingStatistics
from confshape.store.result_store import ResultStore
from confshape.store.trial import Matrix
from confshape.sweep.networks.candidates import Candidates, SetOutputs
from confshape.sweep.networks.configuration import Configuration
from confshape.sweep.networks.deciding import Decider
from confshape.sweep.networks.definition import NetworkSweep
from confshape.sweep.networks.jobs import Job, Pool, jobs_of
from confshape.sweep.networks.models import ALL, Fit, Multiclass, Pairwise
from confshape.sweep.running.halving import Halving
from confshape.sweep.running.plans import mean_curves

# A trial with more stored scores than this is post-processed on a worker.
_MAX_INLINE_SCORE_COUNT = 1_000_000


@dataclass(frozen=True)
class _Repeat:
    metrics: dict[str, float]
    counts: dict[str, np.ndarray]
    curves: dict[str, list[float]]
    devices: set[str]
    # The trial's record of it: its metrics and certificate, and its model's document.
    record: dict[str, Any]


class PostProcessor:
    """Selection, coupling, the decision rule and the metrics, as a pure function of stored outputs.

    It holds the splits' labels but not their samples, so it is cheap to send to a worker.

    Args:
        definition: The sweep.
        splits: The sweep's data.
        predicted_splits: The names of the splits for which networks have logits.
    """

    def __init__(self, definition: NetworkSweep, splits: Splits, predicted_splits: Sequence[str]) -> None:
        targets = {name: replace(data, x=np.empty((len(data), 0))) for name, data in splits.sets.items()}
        self._splits = Splits(splits.labels, targets)
        self._limits = definition.limits
        self._confidence = definition.spec.confidence
        self._predicted_sample_count = sum(len(splits.sets[name]) for name in predicted_splits)
        self._scored = [name for name in predicted_splits if name != "certification"]
        by_class = class_rate_names(splits.labels)
        named = [
            *(rate_name(limit.actual, limit.predicted) for limit in definition.spec.limits),
            *(goal.name.partition("/")[2] for goal in definition.goals),
        ]
        self._traded = list(traded_rates([limit.model_dump() for limit in definition.spec.limits]))
        self._rates = ["error", *by_class, *named, *self._traded]
        # A repeat's counts give these. Recorded too, they would be half of a sweep's trial log.
        self._implied = {
            f"{split}/{name}" for split in self._scored for name in {*by_class} - {*named, *self._traded}
        }

    def create_job(
        self,
        configuration: Configuration,
        pools: Sequence[Pool],
        store: ResultStore,
        documents: DocumentStore,
    ) -> PostProcessingJob:
        """Return the job that computes the fields of a finished trial.

        Args:
            configuration: The trial's configuration.
            pools: Each repeat's pool.
            store: Holds the results of the pools' networks.
            documents: Receives the pools and the models.
        """
        is_pairwise = configuration.is_pairwise
        network_sets = [network_set for pool in pools for network_set in pool.values()]
        inputs = [JobInput(self, lambda: self)] + [
            JobInput(
                (network_set.identity, is_pairwise), partial(SetOutputs.load, network_set, store, is_pairwise)
            )
            for network_set in network_sets
        ]
        class_count = len(self._splits.labels)
        scores_per_sample = len(network_sets) * (math.comb(class_count, 2) if is_pairwise else class_count)
        return PostProcessingJob(
            compute=partial(_compute_output, documents, configuration, pools),
            inputs=inputs,
            is_expensive=scores_per_sample * self._predicted_sample_count > _MAX_INLINE_SCORE_COUNT,
        )

    def compute_fields(
        self, configuration: Configuration, pools: Sequence[Pool], outputs: Iterable[SetOutputs]
    ) -> dict[str, Any]:
        """Return the trial's fields, from the `outputs` of all sets of `pools`. Models are not yet stored."""
        decider = Decider(configuration, self._limits, self._confidence, self._splits)
        remaining = iter(outputs)
        try:
            repeats = [
                self._compute_repeat(configuration, pool, list(islice(remaining, len(pool))), decider)
                for pool in pools
            ]
        except InputError as error:
            return {"state": "failed", "reason": str(error)}
        counts = {split: np.array([repeat.counts[split] for repeat in repeats]) for split in self._scored}
        return {
            "state": "complete",
            "reason": None,
            **over_repeats([repeat.metrics for repeat in repeats]),
            "confusion": {split: self._matrix(each.sum(0)) for split, each in counts.items()},
            "excess": decider.excess(counts["validation"]) if self._limits else [],
            "curves": mean_curves([repeat.curves for repeat in repeats]),
            "repeats": [repeat.record for repeat in repeats],
            "provenance": {"device": ", ".join(sorted(set().union(*(r.devices for r in repeats))))},
        }

    def _compute_repeat(
        self, configuration: Configuration, pool: Pool, outputs: Sequence[SetOutputs], decider: Decider
    ) -> _Repeat:
        statistics = [output.statistics for output in outputs]
        for job, network in zip(jobs_of([pool]), chain(*statistics), strict=True):
            if network.divergence_epoch is not None:
                raise InputError(self._describe_divergence(job, network))
        model: Multiclass | Pairwise
        if configuration.is_pairwise:
            model = Pairwise(Candidates.from_outputs(pool, outputs), self._splits, configuration)
        else:
            model = Multiclass(outputs[0])
        fit = model.fit(ALL)
        rule, certificate = decider.settle(partial(model.log_p, fit))
        metrics, details = model.measure(fit)
        counts, mistakes = {}, {}
        for split in self._scored:
            if split == "validation" and (model.is_fitted or decider.is_fitted):
                log_p, decisions = self._cross_fit(model, fit, decider)
            else:
                log_p = model.log_p(fit, split)
                decisions = rule.decide(log_p)
            y = self._splits.sets[split].y
            counts[split] = confusion_counts(y, decisions, len(self._splits.labels))
            metrics |= split_rates({split: self._matrix(counts[split])}, self._rates)
            metrics[f"{split}/accuracy"] = 1 - metrics[f"{split}/error"]
            metrics[f"{split}/loss"] = cross_entropy(log_p, y)
            if split == "test" and configuration.follows_limits:
                plain = self._matrix(confusion_counts(y, log_p.argmax(1), len(self._splits.labels)))
                metrics |= split_rates({"test/plain": plain}, self._traded)
            wrong = np.flatnonzero(decisions != y)
            mistakes[split] = np.array([wrong, y[wrong], decisions[wrong]]).tolist()
        sizes = [each.jobs[0].recipe.architecture.weights for each in pool.values()]
        metrics["weights"] = int(fit.choice.sum(1) @ sizes)
        document = {
            "choice": [np.flatnonzero(column).tolist() for column in fit.choice.T],
            "scores": fit.scores.T.tolist(),
            "combiner": fit.combiner and fit.combiner.to_json(),
            "rule": rule.to_json(),
            # Each holds the wrong samples' rows, actual classes and predicted classes.
            "mistakes": mistakes.pop("validation", None),
            "test_mistakes": mistakes,
        }
        record = {
            "metrics": {name: value for name, value in metrics.items() if name not in self._implied},
            "counts": {split: each.tolist() for split, each in counts.items()},
            "certificate": certificate,
            "model": document | details,
        }
        chosen = [statistics[number][place] for number, place in np.argwhere(fit.choice)]
        curves = _named(mean_curves([each.curves for each in chosen]), configuration.training.reading)
        return _Repeat(metrics, counts, curves, {each.device for each in chosen}, record)

    def evaluate_rung(
        self, store: ResultStore, jobs: Sequence[Job], reading: Reading, halving: Halving, rung: int
    ) -> dict[str, Any]:
        """The fields of a trial that is stopped at this rung, from the networks that it trains."""
        found = [store.load_progress(job.key) for job in jobs]
        for job, statistics in zip(jobs, found, strict=True):
            # A finished network that diverged keeps no curves, so it cannot be scored at any rung.
            if statistics.divergence_epoch is not None and (
                statistics.divergence_epoch <= rung or not statistics.curves
            ):
                return {"state": "failed", "reason": self._describe_divergence(job, statistics)}
        fields = halving.get_pruned_fields([statistics.curves for statistics in found], rung)
        return fields | {"curves": _named(fields.get("curves", {}), reading)}

    def _describe_divergence(self, job: Job, statistics: TrainingStatistics) -> str:
        names = [self._splits.labels[k] for k in job.member.classes]
        which = f" for {' against '.join(names)}" if len(names) == 2 else ""
        return (
            f"The network{which} diverged in epoch {statistics.divergence_epoch}: "
            "its values stopped being finite. Lower the learning rate."
        )

    def _cross_fit(
        self, model: Multiclass | Pairwise, whole: Fit, decider: Decider
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each validation sample's log-probabilities and class, from choices that were made without it."""
        y = self._splits.sets["validation"].y
        fold = stratified_folds(y)
        log_p, decisions = np.empty((len(y), len(self._splits.labels))), np.empty_like(y)
        for number in range(min(FOLDS, len(y))):
            held, rest = fold == number, fold != number
            fit = model.fit(rest) if model.is_fitted else whole
            log_p[held] = model.log_p(fit, "validation", held)
            rule = decider.fit(partial(model.log_p, fit, "validation", rest), rest)
            decisions[held] = rule.decide(log_p[held])
        return log_p, decisions

    def _matrix(self, counts: np.ndarray) -> Matrix:
        return {"labels": list(self._splits.labels), "counts": counts.tolist()}


def _compute_output(
    documents: DocumentStore,
    configuration: Configuration,
    pools: Sequence[Pool],
    post_processor: PostProcessor,
    *outputs: SetOutputs,
) -> JobOutput:
    """Return the trial's fields, with references to the documents of each repeat's pool and model."""
    fields = post_processor.compute_fields(configuration, pools, outputs)
    files: dict[str, bytes] = {}
    for record, pool in zip(fields.get("repeats", ()), pools, strict=False):
        record["pool"] = {name: documents.encode(sets.to_json(), files) for name, sets in pool.items()}
        record["model"] = documents.encode(record["model"], files)
    return JobOutput(fields, files)


def _named(curves: dict[str, list[float]], reading: Reading) -> dict[str, list[float]]:
    return (
        curves
        if reading == "classes"
        else {name.replace("/", "/pair_"): each for name, each in curves.items()}
    )
