"""Results as tables and sentences."""

from __future__ import annotations

import shlex
from functools import partial
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from confshape.cli.tables import columns, matrix, table
from confshape.results import formatting
from confshape.results.formatting import count, metric, metric_of, one_line
from confshape.results.leaderboard import Leaderboard
from confshape.results.metrics import limit_name
from confshape.results.terminal import plain_console
from confshape.store.trial import Trial

if TYPE_CHECKING:
    from confshape.methods.effects import Interval
    from confshape.papers.comparison import Comparison
    from confshape.results.analysis import Analysis
    from confshape.results.confusion import Confusion
    from confshape.results.pick import Pick
    from confshape.results.summary import SweepResult
    from confshape.sweep.doctor.findings import Diagnosis
    from confshape.sweep.file.estimate import Estimate

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}
_MOST_PAIRS = 45
# Rich folds a table to fit the terminal, but takes a millisecond for each row.
_MOST_FOLDED = 100


def leaderboard(result: SweepResult, top: int) -> None:
    board(Leaderboard.of(result), top)


def board(found: Leaderboard, top: int) -> None:
    console, result, shown = plain_console(), found.result, found.trials[: top or None]
    console.print(result.heading, style="bold")
    headings, rows = [*found.columns, ""], [list(map(one_line, found.cells(trial))) for trial in shown]
    if len(rows) <= _MOST_FOLDED:
        console.print(table(headings, rows))
    else:
        console.out(columns([headings, *rows], ">"))
    if len(found.trials) < len(result.trials):
        console.print(f"{len(found.trials):,} of {count(len(result.trials), 'trial')} meet the conditions.")
    if hidden := len(found.trials) - len(shown):
        console.print(f"{count(hidden, 'more trial')}: confshape show {shlex.quote(result.name)} --top 0")
    troubled = [trial for trial in result.trials if trial.reason and trial.state != "pruned"]
    for trial in troubled[:5]:
        console.print(f"Trial {trial.number}: {trial.reason}")
    if troubled[5:]:
        console.print(f"--json gives the reasons for {count(len(troubled) - 5, 'more trial')}.")
    console.print(result.verdict, style="bold")
    if result.bounds:
        leader = result.trial(result.bounds[0]["trial"])
        repeat = f", repeat {result.bounds[0]['repeat']}" if result.repeats > 1 else ""
        console.print(_bounds(f"trial {leader.number}{repeat}", result.bounds, leader))
        _cost(console, leader, result.limits)
    if shown and "oracle/bound" in shown[0].metrics:
        console.print(_oracle(shown[0]))


def confusion(found: Confusion) -> None:
    console, trial, split = plain_console(), found.trial, found.split
    console.print(one_line(formatting.trial_name(trial)), style="bold")
    console.print(f"{split}: {formatting.wrong(trial, split)}")
    if found.baseline:
        less = formatting.wrong(found.baseline, split)
        console.print(f"Minus trial {found.baseline.number}, which has {less}")
    console.print()
    console.print(matrix(found.labels, found.counts, "+d" if found.baseline else "d"), soft_wrap=True)
    for limit in found.limits:
        console.print(one_line(formatting.against_limit(trial.confusion[split], limit)))


def _oracle(trial: Trial) -> str:
    return (
        f"A bound, not a result: choosing trial {trial.number}'s networks on the test set would give "
        f"{metric_of(trial, 'oracle/bound')}. Choosing on one half and scoring on the other gives "
        f"{metric_of(trial, 'oracle/split_half')}."
    )


def _cost(console: Console, trial: Trial, limits: list[dict[str, Any]]) -> None:
    if cost := formatting.cost_of_limits(trial.metrics, limits):
        console.print(cost)
        console.print(
            "Test figures are of the model's own rule, which the certification data settled. Validation "
            "figures are of the rule that was expected, which may be stricter or looser."
        )


def _bounds(title: str, bounds: list[dict[str, Any]], leader: Trial) -> Table:
    """Bounds beside what the test sets show, because a bound only covers data like the held-out data."""
    splits = [split for split in leader.confusion if split != "validation"]
    rows = [
        [formatting.limit(limit), metric("", limit["max"]), metric("", limit["bound"])]
        + [f"{limit['errors']} of {limit['samples']}"]
        + [metric_of(leader, f"{split}/{limit_name(limit)}") for split in splits]
        for limit in bounds
    ]
    return table([title, "limit", "upper bound", "certification", *splits], rows)


def pick(picked: Pick) -> None:
    console = plain_console()
    if picked.places:
        console.print(_places(picked))
    console.print(picked.why, style="bold")
    if picked.lead:
        console.print(picked.lead.describe())
    model = Trial(picked.trial, picked.parameters, metrics=picked.metrics, confusion=picked.confusion)
    # A rule that is fitted to limits is settled only on the certification data, after validation.
    skipped = "validation" if "test/plain/error" in picked.metrics else None
    names = [*(f"{split}/error" for split in picked.confusion if split != skipped), "weights"]
    scores = ", ".join(f"{name} {metric_of(model, name)}" for name in names)
    console.print(f"This model (repeat {picked.repeat}): {scores}.")
    if "oracle/bound" in picked.metrics:
        console.print(_oracle(model))
    if picked.limits:
        console.print(_bounds("", picked.limits, model))
        _cost(console, model, picked.limits)
    console.print(f"Exported to {picked.out}." if picked.out else "Add --out DIR to export it.")
    if picked.registered:
        console.print(f"Registered as {picked.registered}.")


def _places(picked: Pick) -> Table:
    places, criterion = picked.places, picked.parameters["selection"]
    # Greedy swaps start from the stress loss, so a pair's winner may have lost on that score.
    score = {"whole-set": "coupled error", "greedy": "stress-loss before swaps"}.get(criterion, criterion)
    shown = partial(metric, "" if score.endswith("error") else "loss")
    if len(places) > _MOST_PAIRS:
        places = sorted(places, key=lambda place: -place.test_error)[:_MOST_PAIRS]
    rows = [
        [
            f"{place.first} | {place.second}",
            "\n".join(place.chosen),
            "\n".join(shown(value) for value in place.chosen.values()),
            "" if place.next_best is None else shown(place.next_best),
            metric("", place.test_error),
        ]
        for place in places
    ]
    found = table(["pair", "network", score, "next best", "test error"], rows)
    if len(places) < len(picked.places):
        found.caption = f"The {len(places)} hardest of {len(picked.places):,} pairs; --json lists all."
    return found


def replay(found: dict[str, Any]) -> None:
    console, sides = plain_console(), (found["recorded"], found["replayed"])
    names = [name for name in sides[0]["metrics"] | sides[1]["metrics"] if name.endswith(("/error", "/loss"))]
    rows = [
        [name, *(metric(name, side["metrics"][name]) if name in side["metrics"] else "" for side in sides)]
        for name in names
    ]
    console.print(
        table(
            [f"trial {found['trial']}", "recorded", "replayed"],
            [["state", *(side["state"] for side in sides)], *rows],
        )
    )
    if sides[1]["reason"]:
        console.print(sides[1]["reason"])


def deleted(found: dict[str, Any]) -> None:
    runs, networks = count(found["runs"], "MLflow run"), count(found["networks"], "network")
    plain_console().print(f"Deleted {found['name']}, with {runs} and {networks} ({decimal(found['bytes'])}).")


def estimate(found: Estimate) -> None:
    samples = ", ".join(f"{size:,} {split}" for split, size in found.samples.items())
    resources = ", ".join(f"{key} {value}" for key, value in found.resources.items() if value is not None)
    time = (
        found.seconds
        and f"roughly {formatting.duration(found.seconds)} on {count(found.workers, 'CPU worker')}"
    )
    rows = {
        "Trials": f"{found.trials:,} ({found.method}), {count(found.repeats, 'repeat')} each",
        "Networks": found.networks is not None and f"{'' if found.exact else 'about '}{found.networks:,}",
        "Data": samples and f"{len(found.classes)} classes; {samples}",
        "Resources": resources,
        "Time": time and f"{time}, if no network is stored yet",
    }
    lines = [f"{found.name} is valid.", *(f"  {title:11}{text}" for title, text in rows.items() if text)]
    plain_console().print("\n".join([*lines, *(f"Note: {note}" for note in found.notes)]))


def sweeps(rows: list[dict[str, Any]]) -> None:
    if not rows:
        plain_console().print("There are no sweeps in this home. Start one with `confshape run SWEEP.yaml`.")
        return
    cells = [
        [
            row["name"],
            row["state"],
            f"{row['complete']}/{row['trials']}",
            row["failed"] or "",
            row["pruned"] or "",
        ]
        + (
            ["", ""]
            if row["best"] is None
            else [row["best"], f"{row['metric']} {metric(row['metric'], row['value'])}"]
        )
        for row in rows
    ]
    plain_console().print(
        table(["sweep", "state", "complete", "failed", "pruned", "best trial", "result"], cells)
    )


def analysis(found: Analysis) -> None:
    console = plain_console()
    intervals = (
        f"95 % intervals over {found.repeats} seeds" if found.repeats > 1 else "one seed, so no intervals"
    )
    console.print(f"{found.name}, {found.split} data; {intervals}", style="bold")
    console.print(
        f"\nPivots of trial {found.trial}, in errors per repeat" + ("" if found.pivots else ": none")
    )
    if found.pivots:
        rows = [
            [
                pivot.first,
                pivot.second,
                _interval(pivot.first_as_second),
                _interval(pivot.second_as_first),
                "" if pivot.correlation is None else f"{pivot.correlation:+.2f}",
            ]
            for pivot in found.pivots
        ]
        console.print(table(["A", "B", "A called B", "B called A", "correlation over trials"], rows))
    for each in found.sensitivity:
        slope = _interval(each.slope, 100, "+.3g")
        console.print(f"Total error changes by {slope} percentage points per unit of {each.parameter}.")
        if each.levels:
            steps = [
                [formatting.parameter(value), _interval(change, 100, "+.2f")] for value, change in each.levels
            ]
            console.print(
                table([each.parameter, f"points of error over {formatting.parameter(each.lowest)}"], steps)
            )


def _interval(found: Interval, scale: float = 1, form: str = ".1f") -> str:
    if found.low is None or found.high is None:
        return f"{scale * found.mean:{form}}"
    return f"{scale * found.mean:{form}} [{scale * found.low:{form}}, {scale * found.high:{form}}]"


def diagnosis(found: Diagnosis) -> None:
    console = plain_console()
    for area, findings in found.areas.items():
        console.print(area.capitalize(), style="bold")
        for finding in findings:
            console.print(f"  {finding.status:9}", style=_STYLES[finding.status], end="")
            console.print(finding.message, soft_wrap=True)
            if finding.fix:
                console.print(f"{'':11}Fix: {finding.fix}", soft_wrap=True)


def examples(found: list[dict[str, Any]]) -> None:
    print(columns([[each["name"], each["about"]] for each in found], "<"))
    print("\nTo copy one here: confshape examples NAME")


def comparison(found: Comparison) -> None:
    console = plain_console()
    for section in found.sections:
        for each in (section.summary, *section.details):
            console.print(each.title, style="bold")
            headings, *rows = ([cell.replace("`", "") for cell in row] for row in (each.headings, *each.rows))
            console.print(table(headings, rows, "left"))
        for note in section.notes:
            console.print(note)
