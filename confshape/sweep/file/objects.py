"""Python objects in a sweep's mapping become names and files, so that the sweep can be stored and sent."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from confshape.data.memory import GROUP, keep
from confshape.home import Home
from confshape.usercode import Code


def as_plain(sweep: Mapping[str, Any], home: Home) -> dict[str, Any]:
    plain, code = dict(sweep), dict(sweep.get("code") or {})

    def named(value: Any) -> Any:
        if isinstance(value, Mapping) and "values" in value:
            return {**value, "values": [named(each) for each in value["values"]]}
        if not callable(value):
            return value
        found = Code.of(value)
        code[found.name] = found.to_json()
        return found.name

    if "function" in plain:
        plain["function"] = named(plain["function"])
    elif isinstance(parameters := plain.get("parameters"), Mapping) and "network" in parameters:
        plain["parameters"] = {**parameters, "network": named(parameters["network"])}
    if isinstance(data := plain.get("data"), Mapping):
        has_groups = isinstance(data.get("train"), tuple | list) and len(data["train"]) == 3
        stored = {key: _stored(data[key], home) for key in ("train", "test") if key in data}
        plain["data"] = {**({"group": GROUP} if has_groups else {}), **data, **stored}
    return plain | ({"code": code} if code else {})


def _stored(data: Any, home: Home) -> Any:
    if data is None or isinstance(data, str | PathLike):
        return data
    home.create()
    return keep(data, home.inputs)
