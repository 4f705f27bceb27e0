"""The task type of sweeps that call a function."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any

from confshape.usercode import Code


def is_required(parameter: Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind not in (
        parameter.VAR_POSITIONAL,
        parameter.VAR_KEYWORD,
    )


def _with_number_keys(value: Any) -> Any:
    """JSON turns the keys of `class_weight: {0: 1, 1: 5}` into text."""
    if isinstance(value, dict):
        return {
            int(key) if re.fullmatch(r"0|-?[1-9][0-9]*", key) else key: _with_number_keys(each)
            for key, each in value.items()
        }
    return [_with_number_keys(each) for each in value] if isinstance(value, list) else value


@dataclass(frozen=True)
class FunctionTask:
    """One call of the user's function: a `FitTask`."""

    key: str
    function: Code
    # As JSON, so that each call gets a copy of its own.
    given: str
    seed: int
    repeat: int

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: _with_number_keys(value) for name, value in json.loads(self.given).items()}

    @cached_property
    def epochs(self) -> int:
        epochs = self.parameters.get("epochs")
        return max(1, epochs) if isinstance(epochs, int) else 1
