"""The definition of a sweep that calls a function."""

import re
from functools import cached_property
from typing import Any

from confshape.data.splits import split_name
from confshape.results.metrics import Goal
from confshape.sweep.file.definition import Definition
from confshape.sweep.file.schema import Fault, located
from confshape.sweep.file.source import Place
from confshape.sweep.file.space import ROOT, Point, Space
from confshape.sweep.file.spec import Metric
from confshape.sweep.functions.calls import is_required
from confshape.sweep.running.halving import Halving
from confshape.usercode import Code


class FunctionSweep(Definition):
    def check(self) -> None:
        for key in ("limits", "pool"):
            if getattr(self.spec, key):
                raise Fault(
                    (key,), "it needs confshape's own training; use `network: module:factory` for yours."
                )
        with located(("function",)):
            self.function.check_imports()
        super().check()
        if (signature := self.function.signature()) is not None:
            required = [name for name, each in signature.parameters.items() if is_required(each)]
            if not signature.parameters or len(required) > 2 or self.space.tree.keys() & set(required):
                cause = (
                    "it gets all parameters in one dict. Define it as f(parameters) or f(parameters, trial)."
                )
                raise Fault(("function",), cause)

    @cached_property
    def function(self) -> Code:
        with located(("function",)):
            return self.code(self.spec.function or "")

    @cached_property
    def space(self) -> Space:
        return Space.read(self.spec.parameters or {}, lambda tree: tree)

    def parameters(self, point: Point) -> dict[str, Any]:
        return self.space.fill(point)

    def get_file_hashes(self) -> dict[str, str]:
        return {self.function.name: self.function.digest}

    @cached_property
    def halving(self) -> Halving | None:
        given = self.spec.early_terminate
        if given is None:
            return None
        if len(self.goals) > 1:
            raise Fault(("early_terminate",), "it needs a single metric to rank the trials by.")
        if not isinstance(self.space.tree.get("epochs"), int):
            raise Fault(
                (*ROOT, "epochs"), "early stopping needs this parameter: how often the function yields."
            )
        return Halving(given.min_epochs, given.eta, tuple(self.goals))

    def _goal(self, metric: Metric, place: Place) -> Goal:
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", metric.name).lower())
        independent = map(split_name, self.spec.data.also_test if self.spec.data else ())
        if "test" in words or metric.name.partition("/")[0] in independent:
            raise Fault((*place, "name"), "a search can never be aimed at a test metric.")
        lower, higher = bool({"error", "loss", "type", "cell"} & set(words)), "accuracy" in words
        if metric.goal is None and (lower == higher or "neg" in words):
            raise Fault(
                place,
                f"say whether {metric.name} is to be made small or large: `goal: minimize` or `maximize`.",
            )
        return Goal(metric.name, metric.goal or ("minimize" if lower else "maximize"))
