"""The JSON Schema of sweep files, with which editors complete and check them."""

from typing import Any

from confshape.sweep.file.spec import Spec
from confshape.sweep.networks.parameters import Parameters

_WHEN = {"when": {"type": "object"}}
_RANGE = {key: {"type": "number"} for key in ("min", "max", "step")} | {"log": {"type": "boolean"}}


def json_schema() -> dict[str, Any]:
    top, parameters = _as_written(Spec.model_json_schema()), _as_written(Parameters.model_json_schema())
    nested = {name: _with_sweeps(each) for name, each in parameters.pop("$defs").items()}
    top["$defs"] |= nested | {"Parameters": _with_sweeps(parameters), "Range": _only(_RANGE, ["min", "max"])}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **top,
        "title": "confshape sweep",
        # A function takes whatever parameters it likes, and needs no data.
        "if": {"not": {"required": ["function"]}},
        "then": {"required": ["data"], "properties": {"parameters": {"$ref": "#/$defs/Parameters"}}},
    }


def _as_written(schema: Any) -> Any:
    """A name may be typed as a number or as `true`, and the titles that pydantic makes up say nothing."""
    if isinstance(schema, list):
        return [_as_written(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: _as_written(each) for key, each in schema.items() if key != "title"}
    if kept.get("type") == "string" and "enum" not in kept:
        kept["type"] = ["string", "number", "boolean"]
    return {"anyOf" if key == "oneOf" else key: each for key, each in kept.items()}


def _with_sweeps(schema: dict[str, Any]) -> dict[str, Any]:
    """Lets every value inside `schema` be swept."""
    changed = dict(schema)
    if "anyOf" in schema:
        changed["anyOf"] = [_with_sweeps(each) for each in schema["anyOf"]]
    if "properties" in schema:
        changed["properties"] = {name: _sweepable(each) for name, each in schema["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            changed[key] = _sweepable(schema[key])
    return changed


def _sweepable(schema: dict[str, Any]) -> dict[str, Any]:
    forms = [
        _only({"values": {"type": "array", "items": schema, "minItems": 1}}, ["values"]),
        _only({"value": schema}, ["value"]),
        {"$ref": "#/$defs/Range"},
    ]
    # Editors show only the outermost description.
    about = {key: schema[key] for key in ("description",) if key in schema}
    return about | {"anyOf": [_with_sweeps(schema), *forms]}


def _only(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties | _WHEN,
        "required": required,
        "additionalProperties": False,
    }
