"""A sweep, read and checked as a whole before anything is started or downloaded."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

from confshape.data.splits import Outline, Splits, outline, prepare
from confshape.errors import InputError
from confshape.results.metrics import Goal
from confshape.sweep.file.dimensions import Range
from confshape.sweep.file.schema import Fault
from confshape.sweep.file.source import Place
from confshape.sweep.file.space import ROOT, Point, Space
from confshape.sweep.file.spec import Metric, Spec
from confshape.sweep.running.halving import Halving
from confshape.usercode import Code

MAX_TRIALS = 100_000
DEFAULT_RUN_CAP = 40
_OPTIONAL_DATA: dict[str, dict[str, Any]] = {
    "also_test": {"also_test": []},
    "max_train": {"max_train": None},
    "classes": {"classes": None},
    "test": {"test": None},
    "validation": {"validation": 0, "certify": False},
}


class Definition(ABC):
    """What sweeps of networks and sweeps of a function have in common. Paths start from `folder`."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        self.spec, self.folder = spec, folder
        self._code = dict(spec.code)

    @property
    @abstractmethod
    def space(self) -> Space: ...

    @property
    @abstractmethod
    def halving(self) -> Halving | None: ...

    @abstractmethod
    def parameters(self, point: Point) -> dict[str, Any]:
        """Those of the trial at `point`, or an InputError if they do not fit together."""

    @abstractmethod
    def get_file_hashes(self) -> dict[str, str]:
        """Return the hash of each piece of user code and each matrix file, by its name in the sweep file."""

    @abstractmethod
    def _goal(self, metric: Metric, place: Place) -> Goal: ...

    def notes(self) -> list[str]:
        """What is allowed, but may not be what the user meant."""
        return list(self.outline.notes) if self.spec.data else []

    def files(self) -> list[str]:
        """The files that it reads besides data and code, as it spells them."""
        return []

    def check(self) -> None:
        """Raises the first Fault. Most come from working out the parts."""
        _ = self.outline if self.spec.data else None, self.goals, self.space, self.halving
        if self.spec.method != "grid":
            return
        for place, dimension in self.space.dimensions.items():
            if isinstance(dimension, Range) and (dimension.log or dimension.step is None):
                raise Fault(
                    ROOT + place, "a grid needs `values` or a `step`; or use `method: random` or `bayes`."
                )
            if dimension.size > MAX_TRIALS:
                raise Fault(
                    ROOT + place, f"{dimension.size:,} values; a sweep may have {MAX_TRIALS:,} trials."
                )
        if self.trials > MAX_TRIALS:
            cause = f"the grid has {self.trials:,} points, and a sweep may have {MAX_TRIALS:,} trials."
            raise Fault(ROOT, f"{cause} Use `method: random` or `bayes`.")

    @cached_property
    def trials(self) -> int:
        """How many trials the sweep has when it is finished."""
        default = math.inf if self.spec.method == "grid" else DEFAULT_RUN_CAP
        return int(min(self.space.size, self.spec.run_cap or default))

    @cached_property
    def goals(self) -> list[Goal]:
        if isinstance(self.spec.metric, Metric):
            return [self._goal(self.spec.metric, ("metric",))]
        goals = [self._goal(metric, ("metric", index)) for index, metric in enumerate(self.spec.metric)]
        if len({goal.name for goal in goals}) < len(goals):
            raise Fault(("metric",), "a metric is listed twice.")
        return goals

    @cached_property
    def outline(self) -> Outline:
        try:
            return outline(**self._data_arguments())
        except InputError as error:
            raise Fault(("data", self._blame(str(error))), str(error)) from None

    def load_data(self, cache: Path) -> Splits:
        return prepare(**self._data_arguments(), cache=cache) if self.spec.data else Splits((), {})

    def code(self, name: str) -> Code:
        """Read once, so that editing the file cannot change a sweep that is running."""
        if name not in self._code:
            self._code[name] = Code.find(name, self.folder)
        return self._code[name]

    def to_json(self) -> dict[str, Any]:
        """The sweep with its overrides and the user's code, which reads back as the same sweep."""
        code = {name: each.to_json() for name, each in self._code.items()}
        return self.spec.model_dump(exclude_unset=True) | {"code": code}

    def _blame(self, cause: str) -> str:
        """The key of `data` that a fault is due to: the one without which it goes away."""
        wanted = self._data_arguments()
        for key, without in _OPTIONAL_DATA.items():
            if wanted[key]:
                try:
                    outline(**wanted | without)
                except InputError as error:
                    if str(error) == cause:
                        continue
                return key
        return "train"

    def _data_arguments(self) -> dict[str, Any]:
        given = self.spec.data.model_dump() if self.spec.data else {}
        return given | {
            "validation": self.spec.held_out,
            "certify": bool(self.spec.limits),
            "folder": self.folder,
        }
