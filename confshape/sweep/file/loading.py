"""From a file or a mapping, with overrides, to a checked definition."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from confshape.errors import InputError
from confshape.home import Home
from confshape.sweep.file.definition import Definition
from confshape.sweep.file.objects import as_plain
from confshape.sweep.file.schema import Fault, validate
from confshape.sweep.file.source import Place, Source
from confshape.sweep.file.space import ROOT
from confshape.sweep.file.spec import Spec
from confshape.sweep.functions.definition import FunctionSweep
from confshape.sweep.networks.definition import NetworkSweep
from confshape.sweep.networks.parameters import Parameters

SweepInput = str | PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]


def load(sweep: SweepInput, overrides: Overrides = (), home: Home | None = None) -> Definition:
    """Data that a mapping holds in memory is written into `home`."""
    if isinstance(sweep, Mapping):
        return read(Source.from_mapping(as_plain(sweep, home or Home.find()), Path.cwd()), overrides)
    return read(Source.from_file(Path(sweep)), overrides)


def read(source: Source, overrides: Overrides) -> Definition:
    if not isinstance(source.tree, dict):
        raise InputError(f"{source.name}: a sweep file holds keys and values, at least `name` and `data`.")
    own = source.tree.get("parameters")
    for place, value, origin in read_overrides(overrides, list(own) if isinstance(own, dict) else []):
        source.override(place, value, origin)
    try:
        spec = validate(Spec, source.tree)
        definition = (FunctionSweep if spec.function else NetworkSweep)(spec, source.folder)
        definition.check()
    except Fault as fault:
        raise source.error(fault.place, str(fault)) from None
    return definition


def read_overrides(overrides: Overrides, parameters: Sequence[str] = ()) -> Iterator[tuple[Place, Any, str]]:
    """Each override's place, value and origin. A parameter may be named without `parameters.`."""
    if isinstance(overrides, Mapping):
        given = [(key, value, f"override of {key}") for key, value in overrides.items()]
    else:
        given = [_split_setting(text) for text in ([overrides] if isinstance(overrides, str) else overrides)]
    short = {*Parameters.model_fields, *parameters} - Spec.model_fields.keys()
    for key, value, origin in given:
        place = tuple(key.split("."))
        yield ROOT + place if place[0] in short else place, value, origin


def _split_setting(text: str) -> tuple[str, str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise InputError(f"--set {text}: write KEY=VALUE, such as parameters.epochs=4.")
    return key.strip(), value, f"--set {text}"
