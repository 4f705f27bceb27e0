"""Taking a model out of a sweep: the leader's, a named trial's, or one chosen afresh from stored networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from confshape.errors import InputError
from confshape.home import Home
from confshape.methods.combining import Combiner
from confshape.methods.comparison import compare
from confshape.methods.coupling import pairs
from confshape.methods.decision import Rule
from confshape.model.parts import Network, Parts
from confshape.results.formatting import count
from confshape.results.metrics import class_rate_names, rate_parts, split_rates
from confshape.results.pick import Lead, Pick, Place
from confshape.results.summary import SweepResult
from confshape.store.documents import DocumentStore
from confshape.store.result_store import ResultStore
from confshape.store.trial import Matrix, Trial
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.loading import Overrides
from confshape.sweep.networks.jobs import NetworkSet


@dataclass(frozen=True)
class Picker:
    home: Home
    trial_log: TrialLog

    def pick(
        self, name: int | str | None, repeat: int, overrides: Overrides, pool: Sequence[str]
    ) -> tuple[Pick, Parts]:
        result = SweepResult.from_trial_log(self.trial_log)
        if self.trial_log.header.settings["function"]:
            raise InputError(
                f"{result.name} sweeps a function, so it has no model to export. {result.verdict}"
            )
        afresh = bool(overrides or pool)
        trial = _find(result, name, afresh)
        if not 0 <= repeat < result.repeats:
            raise InputError(f"{result.name} has the repeats 0 to {result.repeats - 1}, not {repeat}.")
        record, parameters = trial.repeats[repeat], trial.parameters
        if afresh:
            # Only this path reads the data, and it may need PyTorch.
            from confshape.sweep.networks.repicking import repick

            record, parameters = repick(self.home, self.trial_log, trial, repeat, overrides, pool)
            lead = self._lead(result, [record], trial, [trial.repeats[repeat]])
        else:
            rival = next((other for other in result.ranking if other is not trial and other.repeats), None)
            lead = self._lead(result, trial.repeats, rival, rival.repeats) if rival else None
        model, labels = self._documents.get(record["model"]), trial.confusion["test"]["labels"]
        confusion = {split: Matrix(labels=labels, counts=each) for split, each in record["counts"].items()}
        pick = Pick(
            sweep=result.name,
            trial=trial.number,
            repeat=repeat,
            run_id=None if afresh else trial.run_id,
            why=_why(result, trial, afresh, record),
            parameters=parameters,
            metrics=record["metrics"] | split_rates(confusion, class_rate_names(labels)),
            confusion=confusion,
            limits=result.bounds_of(record),
            lead=lead,
            places=_places(model, list(record["pool"]), labels) if model["combiner"] else [],
        )
        return pick, self._parts(pick, record, model, trial)

    @property
    def _documents(self) -> DocumentStore:
        return DocumentStore(self.home)

    def _parts(self, pick: Pick, record: dict[str, Any], model: dict[str, Any], trial: Trial) -> Parts:
        settings, store = self.trial_log.header.settings, ResultStore(self.home, {})
        labels, references = tuple(settings["data.classes"]), list(record["pool"].values())
        used = {number for numbers in model["choice"] for number in numbers}
        sets = {number: NetworkSet.stored(self._documents, references[number]) for number in used}
        every_pair = tuple(range(len(pairs(len(labels))))) if model["combiner"] else ()
        networks = []
        for place, numbers in enumerate(model["choice"]):
            for reading, job in ((sets[number].reading, sets[number].jobs[place]) for number in numbers):
                served = (place,) if reading == "pair" else every_pair
                networks.append(
                    Network(job.recipe.architecture, store.load_weights(job.key), reading, served)
                )
        known = {key: value for key, value in pick.to_json().items() if key not in ("out", "registered")}
        return Parts(
            labels=labels,
            preprocessing=self.trial_log.header.preprocessing,
            networks=tuple(networks),
            combiner=model["combiner"] and Combiner.from_json(model["combiner"]),
            rule=Rule.from_json(model["rule"]),
            provenance=trial.provenance | known,
        )

    def _lead(
        self, result: SweepResult, own: list[dict[str, Any]], rival: Trial, others: list[dict[str, Any]]
    ) -> Lead | None:
        """Compares on the mistakes that the sweep's first metric counts; for other metrics, on all."""
        if not result.has_validation:
            return None
        parts = rate_parts(tuple(rival.confusion["validation"]["labels"]))
        rate = result.goals[0].name.removeprefix("validation/")
        rate = rate if rate in parts else "error"
        wrong = [np.array([self._wrong(record, *parts[rate]) for record in each]) for each in (own, others)]
        return Lead(rival.number, f"validation/{rate}", compare(*wrong))

    def _wrong(self, record: dict[str, Any], actual: int | None, predicted: int | None) -> np.ndarray:
        rows, y, decisions = np.array(self._documents.get(record["model"])["mistakes"], dtype=np.int64)
        wrong = np.zeros(np.sum(record["counts"]["validation"]), dtype=bool)
        wrong[rows] = ((actual is None) | (y == actual)) & ((predicted is None) | (decisions == predicted))
        return wrong


def _find(result: SweepResult, name: int | str | None, afresh: bool) -> Trial:
    if name is None:
        complete = [trial for trial in result.ranking if trial.state == "complete"]
        if result.best is None and not (afresh and len(complete) == 1):
            raise InputError(f"{result.name} has no best trial. {result.verdict} Name one with --trial.")
        return complete[0]
    trial = result.find(name)
    if trial.state != "complete":
        raise InputError(f"Trial {trial.number} has no model: it is {trial.state}. {trial.reason or ''}")
    return trial


def _why(result: SweepResult, trial: Trial, afresh: bool, record: dict[str, Any]) -> str:
    if afresh:
        sets = count(len(record["pool"]), "stored set")
        why = f"Chosen afresh from {sets}, with trial {trial.number} as the start."
    elif trial.number == result.best:
        return result.verdict
    else:
        why = f"You named trial {trial.number}. {result.verdict}"
    if record["certificate"] and not record["certificate"]["met"]:
        return f"{why} This model is NOT shown to meet the limits."
    if record["certificate"]:
        return f"{why} Its bounds hold only if you chose it without looking at any bound."
    return why


def _places(model: dict[str, Any], names: list[str], labels: list[str]) -> list[Place]:
    shared = len(model["choice"]) == 1
    places = []
    for place, (i, j) in enumerate(pairs(len(labels))):
        numbers, scores = (model[key][0 if shared else place] for key in ("choice", "scores"))
        others = [score for number, score in enumerate(scores) if number not in numbers]
        chosen = {names[number]: scores[number] for number in sorted(numbers, key=scores.__getitem__)}
        places.append(
            Place(labels[i], labels[j], chosen, min(others, default=None), model["pair_errors"][place])
        )
    return places
