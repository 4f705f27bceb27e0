"""The search space: the parts of `parameters` that vary, at any depth."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Any, ClassVar

from pydantic import Field

from confshape.errors import suggest
from confshape.sweep.file.dimensions import Choice, Range, exact
from confshape.sweep.file.schema import Fault, Section, located, validate
from confshape.sweep.file.source import Place, dotted

# A value for each dimension, under its dotted name.
Point = dict[str, Any]
ROOT: Place = ("parameters",)
_ABSENT = object()
_BEYOND_COUNTING = 10**15


def identity(value: Any) -> str:
    """Equal for equal values, lists and mappings included, and unchanged by a trip through JSON."""
    return json.dumps(value, sort_keys=True)


class _Swept(Section):
    when: dict[str, Any] = Field({})


class _Values(_Swept):
    values: list[Any] = Field(min_length=1)


class _Constant(_Swept):
    value: Any


class _Bounds(_Swept):
    hints: ClassVar = {
        "distribution": "Write `log: true` for a logarithmic range.",
        "q": "Did you mean 'step'?",
    }

    min: float
    max: float
    log: bool = False
    step: float | None = Field(None, gt=0)


# Validates a value at a place, naming the key under which it was given, and returns it typed.
Convert = Callable[[Place, Place, Any], Any]


@dataclass(frozen=True)
class Space:
    """`tree` is `parameters` with every dimension at its first value.

    A dimension with conditions exists only where each dimension that they name has one of the values
    that they list. Elsewhere, points and trials lack it.
    """

    tree: Any
    dimensions: dict[Place, Choice | Range]
    conditions: dict[str, dict[str, list[Any]]]

    @classmethod
    def read(cls, tree: Any, typed: Callable[[Any], Any]) -> "Space":
        """`typed` validates one trial's tree, and returns it with its text turned into numbers."""
        found: dict[Place, tuple[_Values | _Bounds, Any]] = {}
        first = _extract(tree, (), found)

        def convert(place: Place, key: Place, value: Any) -> Any:
            try:
                return _get(typed(_put(first, place, value)), place)
            except Fault as fault:
                inside = fault.place[: len(place) + 1] == ROOT + place
                raise Fault(ROOT + place + key if inside else fault.place, str(fault)) from None

        space = cls(first, {}, {})
        for place, (given, written) in found.items():
            conditions = space._read_conditions(place, given.when, found.keys(), convert)
            if conditions is None:
                space = replace(space, tree=_put(space.tree, place, _ABSENT))
            else:
                space.dimensions[place] = _dimension(place, given, written, convert)
                space.conditions[dotted(place)] = conditions
        return space

    @property
    def names(self) -> list[str]:
        return list(self.conditions)

    @cached_property
    def size(self) -> float:
        deciding = {name for conditions in self.conditions.values() for name in conditions}
        total = 0.0
        for point in self._points([name for name in self.names if name in deciding], {}):
            sizes = [
                each.size
                for name, each in self._named.items()
                if name not in deciding and self._exists(name, point)
            ]
            total += math.inf if math.inf in sizes else min(math.prod(sizes), _BEYOND_COUNTING)
        return total if total == math.inf else int(total)

    def grid(self) -> Iterator[Point]:
        """Every point, with the last dimension varying fastest."""
        return self._points(self.names, {})

    def draw(self, generator: Random) -> Point:
        """A typical point, for estimates that cannot wait for a search."""
        return self.prune({name: each.quantile(generator.random()) for name, each in self._named.items()})

    def prune(self, values: Mapping[str, Any]) -> Point:
        """The point with these values where its dimensions exist. Those left out take their first value."""
        point: Point = {}
        for name, dimension in self._named.items():
            if self._exists(name, point):
                point[name] = values[name] if name in values else dimension.extremes()[0]
        return point

    def enabling(self, name: str) -> Point:
        """Values of other dimensions with which this one exists."""
        point: Point = {}
        for other, values in self.conditions[name].items():
            point |= self.enabling(other) | {other: values[0]}
        return point

    def fill(self, values: Mapping[str, Any]) -> Any:
        """The tree of the trial at a point."""
        tree, point = self.tree, self.prune(values)
        for place in self.dimensions:
            tree = _put(tree, place, point.get(dotted(place), _ABSENT))
        return tree

    def locate(self, parameters: Any, point: Point) -> Point:
        """Where a trial lies, though its `point` may be from before a constant became a dimension."""
        values = {}
        for place in self.dimensions:
            # A parameter that it lacks had no effect on it, so any value describes it.
            with suppress(LookupError, TypeError):
                values[dotted(place)] = _get(parameters, place)
        return self.prune(values | point)

    @property
    def _named(self) -> dict[str, Choice | Range]:
        return dict(zip(self.names, self.dimensions.values(), strict=True))

    def _exists(self, name: str, point: Point) -> bool:
        return all(
            other in point and point[other] in values for other, values in self.conditions[name].items()
        )

    def _points(self, names: list[str], start: Point) -> Iterator[Point]:
        if not names:
            yield start
        elif not self._exists(names[0], start):
            yield from self._points(names[1:], start)
        else:
            for value in self._named[names[0]]:
                yield from self._points(names[1:], start | {names[0]: value})

    def _read_conditions(
        self, place: Place, when: dict[str, Any], swept: Collection[Place], convert: Convert
    ) -> dict[str, list[Any]] | None:
        """None if a constant, or a parameter that never exists, rules the dimension out."""
        if when and isinstance(place[-1], int):
            raise Fault(
                (*ROOT, *place, "when"), "an item of a list cannot be conditional; the whole list can."
            )
        conditions, known = {}, {dotted(each): each for each in (*_places(self.tree), *swept)}
        for name, listed in when.items():
            at = (*ROOT, *place, "when", name)
            if name not in known:
                raise Fault(at, f"there is no such parameter in this sweep. {suggest(name, known)}")
            other = known[name]
            if other in swept and list(swept).index(other) >= list(swept).index(place):
                raise Fault(at, "it must stand above the parameter that depends on it.")
            if isinstance(self.dimensions.get(other), Range):
                raise Fault(at, "a condition needs a parameter with `values`, not a range.")
            with located(at):
                values = [
                    convert(other, (), each) for each in (listed if isinstance(listed, list) else [listed])
                ]
            if other in self.dimensions:
                conditions[name] = [value for value in values if value in self.dimensions[other].extremes()]
                if not conditions[name]:
                    hint = suggest(str(listed), map(str, self.dimensions[other]))
                    raise Fault(at, f"it never has such a value. {hint}")
            elif other in swept or convert(other, (), _get(self.tree, other)) not in values:
                return None
        return conditions


def _places(tree: Any, place: Place = ()) -> Iterator[Place]:
    for key, item in tree.items() if isinstance(tree, dict) else ():
        yield from ((*place, key), *_places(item, (*place, key)))


def _extract(tree: Any, place: Place, found: dict[Place, tuple[_Values | _Bounds, Any]]) -> Any:
    if isinstance(tree, list):
        return [_extract(item, (*place, index), found) for index, item in enumerate(tree)]
    if not isinstance(tree, dict):
        return tree
    if place and "value" in tree:
        constant = validate(_Constant, tree, ROOT + place)
        if constant.when:
            found[place] = _Values(values=[constant.value], when=constant.when), tree
        return constant.value
    if place and "values" in tree:
        found[place] = validate(_Values, tree, ROOT + place), tree
        inner: dict[Place, tuple[_Values | _Bounds, Any]] = {}
        _extract(tree["values"], (*place, "values"), inner)
        for nested in inner:
            raise Fault(
                ROOT + nested, "a sweep cannot stand inside `values`. Make it a parameter with `when`."
            )
        return tree["values"][0]
    if place and tree.keys() & {"min", "max"}:
        found[place] = validate(_Bounds, tree, ROOT + place), tree
        return tree["min"]
    if place and tree.keys() == {"parameters"}:
        raise Fault((*ROOT, *place, "parameters"), "nested keys go directly under their parent.")
    return {key: _extract(item, (*place, key), found) for key, item in tree.items()}


def _dimension(place: Place, given: _Values | _Bounds, written: Any, convert: Convert) -> Choice | Range:
    if isinstance(given, _Values):
        values: dict[str, Any] = {}
        for index, text in enumerate(given.values):
            value = convert(place, ("values", index), text)
            if identity(value) in values:
                raise Fault((*ROOT, *place, "values", index), f"{value} is listed twice.")
            values[identity(value)] = value
        return Choice(tuple(values.values()))
    # Where no schema gives the type, a range holds whole numbers only if all its numbers are written so.
    is_whole = all(isinstance(written.get(key, 1), int) for key in ("min", "max", "step"))
    low, high = (
        convert(place, (key,), written[key] if is_whole else getattr(given, key)) for key in ("min", "max")
    )
    if cause := _range_fault(low, high, given):
        raise Fault(ROOT + place, cause)
    return Range(low, high, given.log, int(given.step or 1) if isinstance(low, int) else given.step)


def _range_fault(low: Any, high: Any, given: _Bounds) -> str | None:
    if low >= high:
        return f"min ({low}) must be less than max ({high})."
    if given.log and low <= 0:
        return "a logarithmic range must start above 0."
    if given.log and given.step:
        return "a range takes `log` or `step`, not both."
    if given.step and isinstance(low, int) and not given.step.is_integer():
        return f"the step must be a whole number, not {given.step}."
    if given.step and exact(given.step) > exact(high) - exact(low):
        return f"the step ({given.step}) is longer than the range."
    return None


def _get(tree: Any, place: Place) -> Any:
    for key in place:
        tree = tree[key]
    return tree


def _put(tree: Any, place: Place, value: Any) -> Any:
    """A copy of `tree` with `value` at `place`."""
    if not place:
        return value
    copy = tree.copy()
    if value is _ABSENT and len(place) == 1:
        del copy[place[0]]
        return copy
    copy[place[0]] = _put(tree[place[0]], place[1:], value)
    return copy
