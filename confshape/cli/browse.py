"""The commands for looking at a sweep's results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from confshape import api
from confshape.cli.options import STANDARD_OUTPUT, AsJson, Name, Top, check_outputs, emit, say, write_csv
from confshape.errors import InputError

if TYPE_CHECKING:
    from confshape.results.confusion import Confusion
    from confshape.results.leaderboard import Leaderboard


def show(
    name: Name,
    top: Top = 25,
    sort: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Order by a metric or parameter, lowest first.")
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Turn the order round.")] = False,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="Keep trials that meet it, such as 'test/error<2%'."),
    ] = None,
    trial: Annotated[
        str | None, typer.Option(metavar="N|RUN_ID|best", help="Draw this trial's confusion matrix.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The data of that matrix; by default test.")] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="N|RUN_ID|best", help="Draw its difference from this trial's.")
    ] = None,
    csv: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the trials, or the matrix, as CSV; - prints it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a sweep's leaderboard, or one trial's matrix."""
    if trial is None and (split or baseline):
        raise InputError("--split and --baseline are about one trial's matrix: add --trial N.")
    if trial is not None and (sort or reverse or where):
        raise InputError("--sort, --reverse and --where are about the leaderboard: leave out --trial.")
    check_outputs(csv, as_json)
    if trial is None:
        found: Leaderboard | Confusion = api.leaderboard(name, where=where or (), sort=sort, reverse=reverse)
    else:
        found = api.confusion(name, trial, split=split, baseline=baseline)
    if csv:
        write_csv(csv, [found.to_csv()])
    if csv == STANDARD_OUTPUT:
        return
    emit(as_json, found, lambda views: views.board(found, top) if trial is None else views.confusion(found))


def report(
    name: Name,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default NAME.html.")] = None,
    samples: Annotated[bool, typer.Option(help="Whether the page holds misclassified samples.")] = True,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page with the advice, pictures and trials."""
    path = api.report(name, out, samples=samples)
    size = path.stat().st_size
    say(as_json, {"path": str(path), "bytes": size}, f"Wrote {path} ({decimal(size)}).")


def analyze(
    name: Name,
    trial: Annotated[int | None, typer.Option(help="Whose pivots to show; by default the leader's.")] = None,
    split: Annotated[str | None, typer.Option(help="The data to read; by default validation.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show pivots, and what each swept number costs in error."""
    analysis = api.analyze(name, trial=trial, split=split)
    emit(as_json, analysis, lambda views: views.analysis(analysis))


def ui(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default 5000, or the next free one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Serve the MLflow UI for this home, until Ctrl-C."""
    with api.ui(port=port) as server:
        say(as_json, {"url": server.url}, f"MLflow UI: {server.url}")
        server.wait()
