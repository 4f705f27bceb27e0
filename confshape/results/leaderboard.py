"""The table of trials that the terminal, the report and MLflow show: its columns, filters, order and CSV."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from confshape.errors import InputError, suggest
from confshape.results import formatting
from confshape.results.metrics import limit_name, lookup
from confshape.results.spreadsheet import csv_text
from confshape.results.summary import SweepResult
from confshape.store.trial import Trial

_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_OWN_METRICS = 4


@dataclass(frozen=True)
class Leaderboard:
    result: SweepResult
    # Those that pass the filters, in the order asked for.
    trials: list[Trial]
    # The columns that were sorted or filtered by.
    asked: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, result: SweepResult, where: Sequence[str] = (), sort: str | None = None, reverse: bool = False
    ) -> "Leaderboard":
        """Each of `where` is like `dropout_1>=0.25`. Trials that lack the value of `sort` come last."""
        conditions = [_condition(result, text) for text in where]
        trials = [trial for trial in result.ranking if all(passes(trial) for _, passes in conditions)]
        asked = tuple(name for name, _ in conditions)
        if sort is None:
            return cls(result, trials[::-1] if reverse else trials, asked)
        _check_column(result, sort)
        known = [trial for trial in trials if value(trial, sort) is not None]
        known.sort(key=lambda trial: _order(value(trial, sort)), reverse=reverse)
        return cls(result, known + [t for t in trials if value(t, sort) is None], (*asked, sort))

    @cached_property
    def columns(self) -> list[str]:
        result = self.result
        complete = [trial for trial in result.trials if trial.state == "complete"]
        names = [goal.name for goal in result.goals] if result.has_validation else []
        names += [f"validation/{limit_name(limit)}" for limit in result.limits]
        names += [f"{split}/error" for trial in complete[:1] for split in trial.confusion]
        if complete and "weights" not in complete[0].metrics:
            # A function's own metrics, apart from those that follow from its predictions.
            own = [
                name for name in complete[0].metrics if name.partition("/")[0] not in complete[0].confusion
            ]
            names += own[:_OWN_METRICS]
        if len({trial.metrics.get("weights") for trial in complete}) > 1:
            names.append("weights")
        asked = [name for name in self.asked if name != "state"]
        return list(dict.fromkeys(["trial", *result.varied, *names, *asked]))

    def cells(self, trial: Trial) -> list[str]:
        """The trial's row as people read it: its columns, and then a remark."""
        return [*(_text(trial, name) for name in self.columns), self.remark(trial)]

    def remark(self, trial: Trial) -> str:
        if trial.state != "complete":
            return f"pruned at epoch {max(map(int, trial.rungs))}" if trial.state == "pruned" else trial.state
        if trial.breach:
            return "not within limits"
        if trial.number == self.result.best:
            return "best"
        return "front" if trial.number in self.result.pareto else ""

    def to_csv(self) -> str:
        """Every metric in full precision, with its standard deviation under `/sd`."""
        metrics = [name for trial in self.trials for name in trial.metrics]
        names = list(dict.fromkeys(["trial", "state", *self.columns, *metrics]))
        spreads = list(dict.fromkeys(name for trial in self.trials for name in trial.spread))
        rows = (
            [*(value(trial, name) for name in names), *map(trial.spread.get, spreads), trial.run_id]
            for trial in self.trials
        )
        return csv_text([[*names, *(f"{name}/sd" for name in spreads), "run_id"], *rows])

    def to_json(self) -> dict[str, Any]:
        """The sweep's document, with only these trials, and `ranking` in their order."""
        document, numbers = self.result.to_json(), [trial.number for trial in self.trials]
        kept = set(numbers)
        return document | {
            "ranking": numbers,
            "trials": [t for t in document["trials"] if t["number"] in kept],
        }


def value(trial: Trial, column: str) -> Any:
    """None where the trial has none."""
    if column in ("trial", "state"):
        return trial.number if column == "trial" else trial.state
    if column in trial.point:
        return trial.point[column]
    found = lookup(trial.metrics, trial.confusion, column)
    return trial.parameters.get(column) if found is None else found


def _text(trial: Trial, column: str) -> str:
    found = value(trial, column)
    if found is None:
        return ""
    if column == "trial" or column in trial.point:
        return formatting.parameter(found)
    return formatting.metric_of(trial, column) or formatting.parameter(found)


def _order(found: Any) -> tuple[bool, Any]:
    return (False, found) if isinstance(found, int | float) else (True, formatting.parameter(found))


def _is_column(result: SweepResult, name: str) -> bool:
    known = ["trial", "state", *(goal.name for goal in result.goals)]
    return name in known or any(value(trial, name) is not None for trial in result.trials)


def _check_column(result: SweepResult, name: str) -> None:
    if not _is_column(result, name):
        own = (key for trial in result.ranking[:1] for key in (*trial.metrics, *trial.parameters))
        known = dict.fromkeys(["trial", "state", *result.varied, *own])
        raise InputError(f"{result.name} has no column {name!r}. {suggest(name, known)}")


def _condition(result: SweepResult, text: str) -> tuple[str, Callable[[Trial], bool]]:
    # A class name inside a column's name may itself hold a sign, as in `type_1/>50K<0.1`.
    signs = re.finditer("|".join(_TESTS), text)
    readings = [(text[: sign.start()].strip(), sign[0], text[sign.end() :].strip()) for sign in signs]
    if not readings:
        raise InputError(f"{text!r} is no condition. Write one like 'dropout_1>=0.25' or 'state=failed'.")
    name, sign, wanted = next((each for each in readings if _is_column(result, each[0])), readings[0])
    _check_column(result, name)
    test, number = _TESTS[sign], _number(wanted)
    is_equality = test in (operator.eq, operator.ne)
    if number is None and not is_equality:
        raise InputError(f"In {text!r}, {sign} needs a number, such as 0.01 or 1%.")

    def passes(trial: Trial) -> bool:
        found = value(trial, name)
        if number is not None and isinstance(found, int | float):
            return test(number if math.isclose(found, number) else found, number)
        return found is not None and is_equality and test(formatting.parameter(found), wanted)

    return name, passes


def _number(text: str) -> float | None:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
