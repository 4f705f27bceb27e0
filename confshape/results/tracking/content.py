"""What a trial's MLflow run should hold."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from confshape.results.formatting import leaves, trial_name
from confshape.results.tracking import keys
from confshape.store.trial import Matrix, Trial

REASON_TAG = "reason"
# MLflow has no status for a trial that was stopped early.
STATE_TAG = "state"
# MLflow's limits, in characters.
_LONGEST_NAME = 250
_LONGEST_VALUE = 6000


@dataclass(frozen=True)
class Content:
    name: str
    parameters: dict[str, str]
    tags: dict[str, str]
    # (key, step, value)
    points: list[tuple[str, int, float]]
    confusion: dict[str, Matrix]

    @classmethod
    def of(cls, trial: Trial) -> "Content":
        tags = {keys.tag_key(name): _text(value) for name, value in trial.provenance.items()}
        if trial.state == "pruned":
            tags[STATE_TAG] = trial.state
        if trial.state in ("failed", "pruned"):
            tags[REASON_TAG] = _text(trial.reason or "unknown")
        parameters = {keys.parameter_key(path): _text(value) for path, value in leaves(trial.parameters)}
        name = _text(trial_name(trial), _LONGEST_NAME)
        return cls(name, parameters, tags, sorted(_points(trial)), trial.confusion)

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(vars(self), sort_keys=True).encode()).hexdigest()[:16]


def _text(value: Any, longest: int = _LONGEST_VALUE) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    # Databases refuse NUL, and the lone surrogates that stand for undecodable bytes in file names.
    text = text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return text if len(text) <= longest else text[: longest - 3] + "..."


def _points(trial: Trial) -> Iterator[tuple[str, int, float]]:
    yield from ((keys.metric_key(name), 0, float(value)) for name, value in trial.metrics.items())
    yield from ((keys.spread_key(name), 0, float(value)) for name, value in trial.spread.items())
    for name, curve in trial.curves.items():
        key = keys.curve_key(name)
        yield from ((key, epoch, float(value)) for epoch, value in enumerate(curve, 1))
