"""The two ways in which confshape refuses or fails, and the wording that they share."""

import difflib
from collections.abc import Collection, Iterable, Sequence

_MOST_LISTED = 30


class InputError(ValueError):
    """Something that the user gave is wrong. The command line exits with status 2."""


class SweepError(RuntimeError):
    """The input was sound, but the work could not be done. The command line exits with status 1."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists the choices when none is near."""
    known = list(choices)
    by_lower_case = {choice.lower(): choice for choice in known}
    if near := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[near[0]]!r}?"
    return f"Choose from: {listed(known)}."


def check_choice(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"There is no {kind} {name!r}. {suggest(str(name), known)}")


def listed(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")
