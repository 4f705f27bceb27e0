"""The commands that run and manage sweeps."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from confshape import api
from confshape.cli import remote
from confshape.cli.options import AsJson, Cluster, Name, Top, emit
from confshape.errors import SweepError

SweepFile = Annotated[Path, typer.Argument(metavar="SWEEP.yaml", help="The sweep file.", show_default=False)]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the file, such as parameters.epochs=4."),
]


def run(
    sweep: SweepFile,
    settings: Settings = None,
    address: Cluster = None,
    detach: Annotated[bool, typer.Option("--detach", help="Submit the job, and do not wait.")] = False,
    top: Top = 25,
    as_json: AsJson = False,
) -> None:
    """Start a sweep, or continue it."""
    if detach:
        remote.submit(sweep, settings or (), address, as_json)
        return
    result = api.run(sweep, settings or (), address=address)
    emit(as_json, result, lambda views: views.leaderboard(result, top))
    if result.trials and all(trial.state == "failed" for trial in result.trials):
        raise SweepError(f"Every trial failed. {result.trials[0].reason}")


def check(sweep: SweepFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Validate a sweep file, and say what it will take."""
    estimate = api.check(sweep, settings or ())
    emit(as_json, estimate, lambda views: views.estimate(estimate))


def retry(
    name: Name,
    address: Cluster = None,
    top: Top = 25,
    as_json: AsJson = False,
) -> None:
    """Continue a sweep, and train its failed trials again."""
    result = api.retry(name, address=address)
    emit(as_json, result, lambda views: views.leaderboard(result, top))


def replay(
    name: Name,
    trial: Annotated[str, typer.Option(metavar="N|RUN_ID", help="The trial to train again.")],
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    as_json: AsJson = False,
) -> None:
    """Train one trial again in this process, for debugging."""
    found = api.replay(name, trial, device=device)
    emit(as_json, found, lambda views: views.replay(found))


def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even in a terminal.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete a sweep and its MLflow runs.

    Its networks go too, unless another sweep uses them.
    """
    if sys.stdin.isatty() and not yes:
        trials = len(api.show(name).trials)
        typer.confirm(f"Delete {name} and its {trials} trials for good?", abort=True, err=True)
    found = api.delete(name)
    emit(as_json, found, lambda views: views.deleted(found))


def list_sweeps(as_json: AsJson = False) -> None:
    """List the sweeps and their state."""
    sweeps = api.list_sweeps()
    emit(as_json, sweeps, lambda views: views.sweeps(sweeps))


def reproduce(
    experiments: Annotated[
        list[str],
        typer.Argument(metavar="EXPERIMENT...", help="pairwise, shaping, all, or single ones: series-a."),
    ],
    reduced: Annotated[
        bool, typer.Option("--reduced", help="Shrink those that take two cores over half an hour.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the comparison as Markdown.")
    ] = None,
    address: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Run the two papers' experiments, and compare the figures."""
    found = api.reproduce(experiments, out, reduced=reduced, address=address)
    emit(as_json, found, lambda views: views.comparison(found))
    if found.incomplete:
        raise SweepError(f"Trials failed in {', '.join(found.incomplete)}. `confshape show NAME` says why.")
