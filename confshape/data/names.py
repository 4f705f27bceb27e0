"""Class names. They are text, kept as typed, and sets are matched by them, never by position."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from confshape.errors import InputError, listed

MOST_CLASSES = 1000

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Coded(NamedTuple):
    """A name for each sample, as an index into different `names`. A missing one is the empty name."""

    names: tuple[str, ...]
    codes: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Coded":
        if values.dtype == object:
            values = np.array([name_of(value) for value in values], str)
        levels, codes = np.unique(values, return_inverse=True)
        return cls.merged(levels, codes)

    @classmethod
    def merged(cls, levels: Iterable[Any], codes: np.ndarray) -> "Coded":
        """From `levels[codes]`, where levels may repeat or go unused. The order depends on names alone."""
        spelled = [name_of(level) for level in levels]
        names = _in_order({spelled[code] for code in np.flatnonzero(np.bincount(codes)).tolist()})
        return cls(names, renumbered(codes, spelled, names))

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.names))

    def among(self, names: Sequence[str]) -> np.ndarray:
        """Each sample's place in other `names`, or -1 where they lack its own."""
        return renumbered(self.codes, self.names, names)

    def first(self, name: str) -> int:
        """The first sample that has this name."""
        return int((self.codes == self.names.index(name)).argmax())


def name_of(value: Any) -> str:
    """4, 4.0 and "4" are the same name."""
    is_float = isinstance(value, float | np.floating)
    if value is None or (is_float and np.isnan(value)):
        return ""
    if is_float and value.is_integer():
        value = int(value)
    elif isinstance(value, bytes):
        value = value.decode(errors="replace")
    # macOS stores the accents in folder names apart from their letters.
    return unicodedata.normalize("NFC", str(value))


def _in_order(names: Iterable[str]) -> tuple[str, ...]:
    ordered = sorted(names)
    return tuple(sorted(ordered, key=float) if all(map(_NUMBER.fullmatch, ordered)) else ordered)


def renumbered(codes: np.ndarray, old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """Indices into `old` as indices into `new`, with -1 for names that it lacks."""
    places = {name: place for place, name in enumerate(new)}
    return np.array([places.get(name, -1) for name in old], np.int64)[codes]


def class_places(names: Iterable[Any], labels: tuple[str, ...], source: str) -> list[int]:
    """The place of each name in a model's `labels`."""
    places = {name_of(label): place for place, label in enumerate(labels)}
    try:
        return [places[name_of(name)] for name in names]
    except KeyError as error:
        raise InputError(
            f"{source}: the model has no class {error}. Its classes are: {listed(labels)}."
        ) from None


def lookalikes(names: Iterable[str]) -> list[tuple[str, str]]:
    """Names that differ only in case or a trailing `.0`. Single letters may well be meant to."""
    first: dict[str, str] = {}
    pairs = ((first.setdefault(name.casefold().removesuffix(".0"), name), name) for name in names)
    return [(earlier, name) for earlier, name in pairs if earlier != name and len(name) > 1]
