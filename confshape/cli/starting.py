"""The commands that give a user a sweep file to start from."""

import json
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from confshape import api
from confshape.cli.options import AsJson, emit, say


def init(
    data: Annotated[
        str, typer.Argument(metavar="[DATA]", help="A file, a folder or a built-in name.")
    ] = "digits",
    out: Annotated[Path, typer.Option(metavar="FILE", help="The sweep file to write.")] = Path("sweep.yaml"),
    as_json: AsJson = False,
) -> None:
    """Look at your data, and write a first sweep file."""
    path = str(api.init(data, out))
    say(as_json, {"path": path}, f"Wrote {path}. Look it over, then: confshape run {quote(path)}")


def examples(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Those to copy: names, shaping or all.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to copy them.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """List the sweep files that come with confshape, or copy some."""
    if not names:
        found = api.examples()
        emit(as_json, found, lambda views: views.examples(found))
        return
    paths = [str(path) for path in api.copy_examples(names, out)]
    say(as_json, {"paths": paths}, "\n".join(f"Wrote {path}" for path in paths))


def schema(as_json: AsJson = True) -> None:
    """Print the JSON Schema of sweep files, for editors."""
    print(json.dumps(api.schema(), indent=1))
