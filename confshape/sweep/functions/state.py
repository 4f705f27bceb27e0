"""A function's state and the global random generators, as plain arrays for a checkpoint. No pickle."""

import json
import random
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from confshape.errors import InputError
from confshape.store.fit_result import Arrays

_OUTLINE = "state/outline"


def seed_generators(seed: int) -> None:
    """Workers are reused, so without this a result would depend on the trials that came before it."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def save(state: dict[str, Any]) -> Arrays:
    """Nothing for a function that keeps no state, since it has to start again."""
    if not state:
        return {}
    torch, arrays = sys.modules.get("torch"), dict[str, np.ndarray]()
    generators = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()  # noqa: NPY002
    outline = json.dumps(_outline([state, generators], arrays))
    return arrays | {_OUTLINE: np.frombuffer(outline.encode(), np.uint8)}


def restore(arrays: Arrays) -> dict[str, Any]:
    """Also sets the generators, so that the function draws what it would have drawn."""
    if _OUTLINE not in arrays:
        return {}
    state, (python, numpy, torch) = _rebuild(json.loads(arrays[_OUTLINE].tobytes()), arrays)
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002
    if torch is not None:
        import_module("torch").set_rng_state(torch)
    return state


def _outline(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, Mapping):
        return {"dict": [_outline(list(item), arrays) for item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_outline(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if value is None or isinstance(value, str | int | float):
        return value
    is_tensor = hasattr(value, "detach")
    array = np.array(value.detach().cpu().numpy() if is_tensor else value)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"`trial.state` cannot hold a {type(value).__name__}. It takes numbers, text, arrays and "
            "tensors, also in lists and dicts, such as a state_dict()."
        )
    name = f"state/{len(arrays)}"
    arrays[name] = array
    return {"tensor" if is_tensor else "array": name}


def _rebuild(outline: Any, arrays: Arrays) -> Any:
    if isinstance(outline, list):
        return [_rebuild(item, arrays) for item in outline]
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind == "dict":
        return dict(_rebuild(content, arrays))
    if kind == "tuple":
        return tuple(_rebuild(content, arrays))
    if kind == "tensor":
        return import_module("torch").tensor(arrays[content])
    # The empty index gives a NumPy scalar back as one, and leaves an array as it is.
    return arrays[content].copy()[()]
