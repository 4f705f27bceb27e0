"""The base of the sweep file's models, and pydantic's findings put into plain words."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    GetCoreSchemaHandler,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from confshape.errors import InputError, suggest
from confshape.sweep.file.source import Place


class Fault(InputError):
    """A fault at a place in the tree, before the file and line are known."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(cause)
        self.place = place


@contextmanager
def located(place: Place) -> Iterator[None]:
    """Gives a place to any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise Fault(place, str(error)) from None


class Section(BaseModel):
    """A mapping in the sweep file. It refuses unknown keys and names the nearest known one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")
    # What to say about keys that people bring from other tools, or put at the wrong depth.
    hints: ClassVar[dict[str, str]] = {}
    # The key that a single value stands for, where the section may be written as one.
    bare: ClassVar[str | None] = None

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: Any) -> dict[str, Any]:
        found = handler(schema)
        if cls.bare:
            handler.resolve_ref_schema(found)["type"] = ["object", "string"]
        return found

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if cls.bare and isinstance(given, str):
            return {cls.bare: given}
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise Fault((key,), f"unknown key. {cls.hints.get(key) or suggest(key, cls.model_fields)}")
        return given

    @field_validator("*", mode="wrap")
    @classmethod
    def _accept_whole_numbers_with_an_exponent(cls, given: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(given)
        except ValidationError as error:
            if error.errors()[0]["type"] != "int_parsing" or not isinstance(
                getattr(given, "value", None), float
            ):
                raise
            return handler(given.value)


@dataclass(frozen=True, eq=False)
class OneOf:
    """Accepts the names in `table` and, with `or_code`, anything of the form `module:attribute`."""

    table: Collection[str]
    or_code: bool = False

    def _check(self, name: str) -> str:
        if name not in self.table and not (self.or_code and ":" in name):
            own = " Write your own as module:factory." if self.or_code else ""
            raise ValueError(f"unknown value {name!r}. {suggest(name, self.table)}{own}")
        return name

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: Any) -> dict[str, Any]:
        names = {"type": "string", "enum": list(self.table)}
        return {"anyOf": [names, {"type": "string", "pattern": ":"}]} if self.or_code else names


MAPPING, LIST, SCALAR = Tag("<mapping>"), Tag("<list>"), Tag("<scalar>")


def form(value: Any) -> str:
    """Tells the members of a union apart by how the value is written, so that errors speak of that one."""
    if isinstance(value, dict | BaseModel):
        return MAPPING.tag
    return LIST.tag if isinstance(value, list | tuple) else SCALAR.tag


def validate[M: BaseModel](model: type[M], tree: Any, place: Place = ()) -> M:
    """`tree` as a `model`, or the Fault for the first thing wrong with it."""
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        finding = error.errors()[0]
    inner = tuple(key for key in finding["loc"] if key not in (MAPPING.tag, LIST.tag, SCALAR.tag))
    cause = finding.get("ctx", {}).get("error")
    if isinstance(cause, Fault):
        raise Fault(place + inner + cause.place, str(cause))
    sweepable = place[:1] == ("parameters",)
    raise Fault(place + inner, str(cause) if cause else _explain(finding, sweepable))


_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "a name",
    "tuple": "a list such as [1, 2]",
    "list": "a list such as [1, 2]",
    "dict": "keys and values",
    "model": "keys and values",
}


def _explain(finding: ErrorDetails, sweepable: bool) -> str:
    given, kind = finding["input"], finding["type"]
    if kind == "missing":
        return "this key is required."
    expected = _EXPECTED.get(kind.split("_")[0])
    if expected is None or kind.endswith(("too_short", "too_long")):
        message = finding["msg"].replace("Input should", "must").replace(" after validation", "")
        return f"{message}, not {given[:60]}." if isinstance(given, str) and given else f"{message}."
    if given is None:
        return f"expected {expected}, but the value is empty."
    if isinstance(given, list):
        return f"expected {expected}, not a list." + (" Did you mean {values: [...]}?" if sweepable else "")
    if isinstance(given, dict):
        if sweepable and given:
            key = next(iter(given))
            hint = suggest(key, ("values", "min", "max"))
            return f"expected {expected} or a sweep, not the key {key!r}. {hint}"
        return f"expected {expected}, not a mapping." + (
            "" if sweepable else " Only `parameters` can be swept."
        )
    return f"expected {expected}, not {str(given)[:60]!r}."
