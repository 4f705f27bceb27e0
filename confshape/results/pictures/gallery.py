"""Which pictures a sweep gets. Those that its trials cannot fill are left out."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from confshape.results.factors import Factor
from confshape.results.findings import Findings
from confshape.results.formatting import is_rate
from confshape.results.metrics import Goal, is_known
from confshape.results.pictures import charts, grids, matrix
from confshape.results.pictures.drawing import Drawing
from confshape.store.trial import Trial

Named = Iterator[tuple[str, Drawing]]
_MOST_FACTORS, _MOST_EFFECTS, _MOST_FRONTS, _MOST_CURVES = 12, 4, 3, 2
_FEWEST_FOR_IMPORTANCE = 6


def of_featured(findings: Findings) -> Named:
    """What the trial at the top of the ranking confuses."""
    trial, samples = findings.featured, findings.samples
    if trial is None:
        return
    if split := findings.split:
        yield "confusion", matrix.confusion(trial, split, findings.result.limits)
        if samples and samples.are_images and (mistakes := findings.mistakes(trial).get(split)):
            yield "mistakes", grids.worst_cells(trial, split, mistakes, samples)
        if (rival := findings.rival) and trial.is_comparable(rival, split):
            yield "difference", matrix.difference(trial, rival, split)
    for drawing in of_pairs(findings):
        yield "pairs", drawing


def of_pairs(findings: Findings) -> list[Drawing]:
    return [grids.triangle(findings.pick)] if findings.pick and len(findings.pick.places) > 1 else []


def of_sweep(findings: Findings) -> Named:
    result = findings.result
    test = Goal("test/error", "minimize")
    goals = result.goals if result.has_validation else [test]
    trials = [trial for trial in findings.complete if all(is_known(trial, goal.name) for goal in goals)]
    if len(trials) > 1:
        for index, two in enumerate(list(combinations(goals, 2))[:_MOST_FRONTS], 1):
            yield f"pareto-{index}", charts.pareto(trials, result.pareto, two, is_flat=len(goals) == 2)
        if result.has_validation:
            yield "leaders", charts.leaders(trials, goals[0].name)
        beside = [test] if test not in goals and all(is_known(trial, test.name) for trial in trials) else []
        yield from _of_parameters(trials, result.varied, goals, beside, result.leader)
        if result.has_validation and len(trials) > 2:
            yield "history", charts.history(trials, goals[0])
    names = dict.fromkeys(name for trial in result.ranking for name, each in trial.curves.items() if each)
    wanted = sorted(names, key=lambda name: (name != goals[0].name, not name.startswith("validation/")))
    for index, name in enumerate(wanted[:_MOST_CURVES], 1):
        yield f"curves-{index}", charts.curves([t for t in result.ranking if t.curves.get(name)], name)


def _of_parameters(
    trials: list[Trial], varied: Sequence[str], goals: list[Goal], beside: list[Goal], leader: Trial | None
) -> Named:
    """`beside` holds what is shown next to the goals, though the search never sees it."""
    metric = goals[0].name
    every = (Factor.of(name, trials) for name in varied)
    found = [factor for factor in every if len(factor.labels) > 1]
    shares = {factor.name: factor.importance(metric) for factor in found}
    factors = sorted(found, key=lambda factor: -shares[factor.name])[:_MOST_FACTORS]
    for index, (rows, columns) in enumerate(_crossed(factors), 1):
        for suffix, goal in zip(("", "-test"), [goals[0], *beside], strict=False):
            yield f"heat-map-{index}{suffix}", grids.heat_map(rows, columns, goal, leader)
    rates = [goal.name for goal in (*goals, *beside) if is_rate(goal.name) and goal.sign > 0]
    floor_first = sorted(factors, key=lambda factor: not factor.name.endswith("floor"))
    for index, factor in enumerate(floor_first[:_MOST_EFFECTS], 1):
        yield f"effect-{index}", charts.effect(factor, rates if metric in rates else [metric])
    if len(factors) > 1 and len(trials) >= _FEWEST_FOR_IMPORTANCE:
        yield "importance", charts.importance({f.name: shares[f.name] for f in factors}, metric)


def _crossed(factors: list[Factor]) -> list[tuple[Factor, Factor]]:
    """The papers' pairs of parameters, and the two that matter most."""
    by_name = {factor.name: factor for factor in factors}
    wanted = [("dropout_1", "dropout_2"), ("selection", "coupling")]
    if len(factors) > 1 and not any({factors[0].name, factors[1].name} == set(two) for two in wanted):
        wanted.append((factors[0].name, factors[1].name))
    pairs = [
        (by_name[first], by_name[second]) for first, second in wanted if {first, second} <= by_name.keys()
    ]
    return [(rows, columns) for rows, columns in pairs if rows.levels.keys() & columns.levels.keys()]
