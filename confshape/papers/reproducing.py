"""Running a set of the papers' experiments, and comparing the results."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from confshape.errors import InputError, check_choice
from confshape.home import Home
from confshape.papers import pairwise, shaping
from confshape.papers.comparison import Comparison, Section
from confshape.papers.experiment import Experiment
from confshape.papers.measures import Sweep
from confshape.results.formatting import duration
from confshape.results.summary import SweepResult
from confshape.sweep.file.estimate import estimate
from confshape.sweep.file.loading import load
from confshape.sweep.file.shipped import examples
from confshape.sweep.running.continuation import obstacle

PAPERS = {"pairwise": pairwise.PAPER, "shaping": shaping.PAPER}


def reproduce(
    names: Sequence[str],
    reduced: bool,
    run: Callable[[Path, Mapping[str, Any]], SweepResult],
    home: Home,
    console: Console,
) -> Comparison:
    """`run` continues a sweep that is there, so what has been run before costs nothing more."""
    shipped = examples()
    plan = {each.name: (shipped[each.example].sweep, _overrides(each, reduced)) for each in chosen(names)}
    definitions = [load(*sweep, home) for sweep in plan.values()]
    for definition in definitions:
        if obstacle(definition, home):
            raise InputError(
                f"This home has another sweep called {definition.spec.name!r}. "
                "Point CONFSHAPE_HOME at a new folder, or delete that sweep."
            )
    seconds = sum(estimate(definition).seconds or 0 for definition in definitions)
    console.print(f"From nothing, this machine's CPU would take roughly {duration(seconds)}.")
    sweeps = {}
    for number, (name, sweep) in enumerate(plan.items(), 1):
        console.print(f"{name}, {number} of {len(plan)}", style="bold")
        sweeps[name] = Sweep(home, run(*sweep).name)
    with console.status("Comparing"):
        sections = [Section.of(paper, sweeps, reduced) for paper in PAPERS.values()]
    return Comparison([section for section in sections if section.rows])


def chosen(names: Sequence[str]) -> list[Experiment]:
    """A name stands for one experiment, for a paper's, or for `all`. They come in the papers' order."""
    everything = [each for paper in PAPERS.values() for each in paper.experiments]
    sets = {"all": everything, **{name: paper.experiments for name, paper in PAPERS.items()}}
    sets |= {each.name: [each] for each in everything} | {each.example: [each] for each in everything}
    for name in names or [""]:
        check_choice("experiment", name, sets)
    return [each for each in everything if any(each in sets[name] for name in names)]


def _overrides(experiment: Experiment, reduced: bool) -> dict[str, Any]:
    """A reduced sweep has a name of its own, so that the full one can follow it in the same home."""
    if not (reduced and experiment.reduction):
        return {}
    return {"name": f"{experiment.name}-reduced", **experiment.reduction.overrides}
