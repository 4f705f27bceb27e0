"""The commands for a sweep that runs in another process, here or on a cluster."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confshape import api
from confshape.cli.options import AsJson, Name, Top, emit, say
from confshape.errors import SweepError

if TYPE_CHECKING:
    from confshape.results.summary import SweepResult

Address = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Ray Jobs, as http://HEAD:8265; by default where it was sent."),
]


def submit(sweep: Path, settings: Sequence[str], address: str | None, as_json: bool) -> None:
    """What `run --detach` does."""
    sent = api.submit(sweep, settings, address=address)
    state = "is already running" if sent.attached else "was submitted"
    text = f"{sent.name} {state} at {sent.address}. To see it: confshape follow {shlex.quote(sent.name)}"
    say(as_json, sent, text)


def follow(name: Name, address: Address = None, top: Top = 25, as_json: AsJson = False) -> None:
    """Wait for a sweep to end, and show its leaderboard."""
    result = api.follow(name, address=address)
    _show(result, top, as_json)
    if result.state == "interrupted":
        raise typer.Exit(130)
    if result.state == "failed" or {trial.state for trial in result.trials} == {"failed"}:
        reason = next((trial.reason for trial in result.trials if trial.reason), "")
        raise SweepError(f"The sweep failed. {reason}".strip())


def stop(name: Name, address: Address = None, top: Top = 25, as_json: AsJson = False) -> None:
    """Stop a sweep cleanly. Running it again continues it."""
    _show(api.stop(name, address=address), top, as_json)


def fetch(name: Name, address: Address = None, top: Top = 25, as_json: AsJson = False) -> None:
    """Copy a sweep's results and networks from a cluster."""
    _show(api.fetch(name, address=address), top, as_json)


def _show(result: SweepResult, top: int, as_json: bool) -> None:
    emit(as_json, result, lambda views: views.leaderboard(result, top))
