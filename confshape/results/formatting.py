"""Numbers as people read them."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from confshape.methods.confusion import mistakes
from confshape.results.metrics import limit_name, lookup, rates, traded_rates
from confshape.store.trial import Matrix, Trial

_RATE = re.compile(
    r"|error rate|oracle/.*|[^/]+/(plain/)?(error|accuracy|pair_error|(type_1|type_2|cell)/.*)", re.DOTALL
)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def parameter(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def one_line(text: str) -> str:
    """Without line breaks, or the control codes that a terminal would obey."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value in nested parameters, with the names that lead to it."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, (*path, str(name)))
    else:
        yield path, value


def point(trial: Trial) -> str:
    """The values that vary."""
    return " ".join(f"{name}={parameter(value)}" for name, value in sorted(trial.point.items()))


def trial_name(trial: Trial) -> str:
    return f"#{trial.number} {point(trial)}".rstrip()


def is_rate(name: str) -> bool:
    return bool(_RATE.fullmatch(name))


def metric(name: str, value: float, spread: float | None = None) -> str:
    """Rates appear as percentages, and the spread is the standard deviation over repeats."""
    if name == "weights":
        return f"{value:,.0f}"
    if is_rate(name):
        return f"{100 * value:.2f}" + ("" if spread is None else f" ± {100 * spread:.2f}") + " %"
    return f"{value:.4g}" + ("" if spread is None else f" ± {spread:.2g}")


def metric_of(trial: Trial, name: str) -> str:
    value = lookup(trial.metrics, trial.confusion, name)
    return "" if value is None else metric(name, value, trial.spread.get(name))


def limit(given: dict[str, Any]) -> str:
    actual, predicted = given.get("actual"), given.get("predicted")
    if predicted is None:
        return f"{actual} called something else"
    return f"{'others' if actual is None else actual} called {predicted}"


def against_limit(matrix: Matrix, given: dict[str, Any]) -> str:
    name = limit_name(given)
    if (rate := rates(matrix, [name]).get(name)) is None:
        return f"{limit(given)}: no samples"
    side = "OVER" if rate > given["max"] else "within"
    return f"{limit(given)}: {metric('', rate)}, {side} the limit of {100 * given['max']:g} %"


def wrong(trial: Trial, split: str) -> str:
    errors, total = mistakes(np.array(trial.confusion[split]["counts"]))
    share = f" ({metric('', errors / total)})" if total else ""
    repeats = f", summed over {len(trial.repeats)} repeats" if len(trial.repeats) > 1 else ""
    return f"{errors:,} of {total:,} wrong{share}{repeats}"


def cost_of_limits(metrics: dict[str, float], limits: list[dict[str, Any]]) -> str:
    """How the test errors of a rule that was fitted to the limits differ from those of the plain decision."""
    if "test/plain/error" not in metrics:
        return ""
    changes = [
        f"{limit(part) if part else 'all errors'}, from {metric('', metrics[f'test/plain/{name}'])} "
        f"to {metric('', metrics[f'test/{name}'])}"
        for name, part in traded_rates(limits).items()
        if f"test/plain/{name}" in metrics
    ]
    return f"On test data, the limits change these rates: {'; '.join(changes)}."


def too_little_data(
    given: dict[str, Any], samples: int, needed: int, fix: str = "Raise `data.validation`"
) -> str:
    return (
        f"There is too little data to tell whether the share of {limit(given)} is under "
        f"{100 * given['max']:g} %: that takes at least {needed:,} certification samples, and there are "
        f"{samples:,}. {fix}, or loosen the limit."
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
