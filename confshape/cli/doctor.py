"""The command that says what is wrong with this installation."""

from typing import Annotated

import typer

from confshape import api
from confshape.cli.options import AsJson, emit

Address = Annotated[
    str | None, typer.Option(help="Examine this Ray cluster, and train on each of its nodes.")
]


def doctor(address: Address = None, as_json: AsJson = False) -> None:
    """Say what is wrong with this installation, and the fix.

    It examines devices, cluster, storage and tracking.
    """
    from confshape.results.terminal import plain_console

    with plain_console(stderr=True).status("Examining"):
        diagnosis = api.doctor(address=address)
    emit(as_json, diagnosis, lambda views: views.diagnosis(diagnosis))
    raise typer.Exit(0 if diagnosis.ok else 1)
