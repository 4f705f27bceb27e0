"""The arguments that several commands take, and how a command prints its result."""

import json
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from confshape.errors import InputError

STANDARD_OUTPUT = Path("-")


def _sweep_names() -> list[str]:
    from confshape.home import Home
    from confshape.store.trial_log import TrialLog

    return TrialLog.list_sweep_names(Home.find())


Name = Annotated[
    str,
    typer.Argument(metavar="NAME", help="The sweep's name.", show_default=False, autocompletion=_sweep_names),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Top = Annotated[int, typer.Option(min=0, help="How many trials the leaderboard lists; 0 lists all.")]
Cluster = Annotated[
    str | None, typer.Option(help="A Ray cluster: HOST:PORT, auto, or http://HEAD:8265 to submit a job.")
]


def emit(as_json: bool, result: Any, view: Callable[[ModuleType], None]) -> None:
    """`view` is given the module of views, which is imported late so that --help does not wait for NumPy."""
    if as_json:
        print(_json(result))
    else:
        view(import_module("confshape.cli.views"))


def say(as_json: bool, result: Any, text: str) -> None:
    print(_json(result) if as_json else text, flush=True)


def check_outputs(csv: Path | None, as_json: bool) -> None:
    if as_json and csv == STANDARD_OUTPUT:
        raise InputError("--json and --csv - both want the standard output. Give --csv a file.")


def write_csv(path: Path, chunks: Iterable[str]) -> None:
    if path == STANDARD_OUTPUT:
        sys.stdout.writelines(chunks)
    else:
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.writelines(chunks)


def _json(result: Any) -> str:
    return json.dumps(result, allow_nan=False, default=lambda found: found.to_json())
