"""Charts over a sweep's trials. Each function takes those that have a value of its metric."""

from collections.abc import Sequence
from itertools import accumulate, cycle

from confshape.results.factors import Factor
from confshape.results.formatting import count, is_rate, trial_name
from confshape.results.metrics import Goal, value_of
from confshape.results.pictures.axes import Axis, Chart
from confshape.results.pictures.drawing import INK, MUTED, SERIES, Drawing
from confshape.store.trial import Trial

_MOST_LEADERS, _MOST_NAMED_CURVES, _MOST_CURVES = 12, 4, 40


def leaders(ranking: Sequence[Trial], metric: str) -> Drawing:
    top = ranking[:_MOST_LEADERS]
    means = [(value_of(trial, metric), row) for row, trial in enumerate(top)]
    seeds = [
        (repeat["metrics"][metric], row)
        for row, trial in enumerate(top)
        for repeat in trial.repeats
        if len(trial.repeats) > 1 and metric in repeat["metrics"]
    ]
    hint = "Where the seeds of two trials overlap, their order may be luck." if seeds else "One seed each."
    drawing = Drawing.titled(f"The first {count(len(top), 'trial')} of the ranking", hint)
    names = Axis.of_names([trial_name(trial) for trial in top])
    chart = Chart(drawing, Axis.of_numbers(metric, (x for x, _ in means + seeds)), names)
    drawing.dots(chart.places(means), SERIES[0], 6, [trial.number for trial in top])
    drawing.dots(chart.places((x, row + 0.3) for x, row in seeds), SERIES[1], 2.5)
    chart.legend([(SERIES[0], "mean"), (SERIES[1], "one seed")] if seeds else [])
    return drawing


def history(trials: Sequence[Trial], goal: Goal) -> Drawing:
    ordered = sorted(trials, key=lambda trial: trial.number)
    points = [(trial.number, value_of(trial, goal.name)) for trial in ordered]
    drawing = Drawing.titled("Search history", "If the line still moves at the right, more trials may help.")
    numbers = Axis.of_numbers("trial", (x for x, _ in points), whole=True)
    chart = Chart(drawing, numbers, Axis.of_numbers(goal.name, (y for _, y in points)))
    within = [trial for trial in ordered if not trial.breach]
    records = list(accumulate((value_of(t, goal.name) for t in within), min if goal.sign > 0 else max))
    ends = [trial.number for trial in [*within[1:], ordered[-1]]]
    steps = [(x, y) for t, end, y in zip(within, ends, records, strict=False) for x in (t.number, end)]
    if steps:
        drawing.line(chart.places(steps), SERIES[1], 2)
    groups = [(within, SERIES[0], "a trial"), ([t for t in ordered if t.breach], MUTED, "not within limits")]
    for group, colour, _ in groups:
        places = chart.places((trial.number, value_of(trial, goal.name)) for trial in group)
        drawing.dots(places, colour, 3.5 if len(ordered) < 200 else 2, [trial.number for trial in group])
    chart.legend([*((colour, name) for group, colour, name in groups if group), (SERIES[1], "best so far")])
    return drawing


def pareto(trials: Sequence[Trial], front: Sequence[int], goals: Sequence[Goal], is_flat: bool) -> Drawing:
    """`goals` are the two to draw. A front that `is_flat` has no others, and so forms a line."""
    values = {trial.number: [value_of(trial, goal.name) for goal in goals] for trial in trials}
    better = " and ".join(f"{'lower' if goal.sign > 0 else 'higher'} {goal.name}" for goal in goals)
    drawing = Drawing.titled("Pareto front", f"Better: {better}.")
    x, y = (Axis.of_numbers(goal.name, (v[k] for v in values.values())) for k, goal in enumerate(goals))
    chart, best = Chart(drawing, x, y), sorted(front, key=values.__getitem__)
    beaten, places = sorted(values.keys() - set(front)), chart.places(values[number] for number in best)
    drawing.dots(chart.places(values[number] for number in beaten), MUTED, 3, beaten)
    if is_flat and places:
        drawing.line(places, SERIES[0], 1.5)
    drawing.dots(places, SERIES[0], 5, best)
    named: list[Sequence[float]] = []
    for number, (across, down) in zip(best, places, strict=True):
        if all(abs(across - other[0]) > 34 or abs(down - other[1]) > 13 for other in named):
            drawing.text(across + 6, down - 10, f"#{number}", 11)
            named.append((across, down))
    others = [(MUTED, "beaten, or not within limits")] if beaten else []
    chart.legend([(SERIES[0], "on the front"), *others])
    return drawing


def effect(factor: Factor, metrics: Sequence[str]) -> Drawing:
    """The metrics against one parameter, such as error against the floor. They must share a unit."""
    groups = [factor.trials_at(level) for level in range(len(factor.labels))]
    found = {name: [factor.summarize(group, name) for group in groups] for name in metrics}
    ends = [mean + side * (sd or 0) for each in found.values() for mean, sd in each for side in (-1, 1)]
    name = metrics[0] if len(metrics) == 1 else "error rate"
    scale = Axis.of_numbers(name, (max(0, end) if is_rate(name) else end for end in ends))
    hint = (
        "Means over the trials with that value." if max(map(len, groups)) > 1 else "One trial for each value."
    )
    bars = " Bars: ± 1 standard deviation over seeds." if factor.trials[0].spread else ""
    drawing = Drawing.titled(f"{factor.name} against {name}", hint + bars)
    if factor.positions:
        chart = Chart(drawing, Axis.of_numbers(factor.name, factor.positions), scale)
    else:
        chart = Chart(drawing, scale, Axis.of_names(factor.labels))
    for index, (colour, each) in enumerate(zip(SERIES, found.values(), strict=False)):
        shift, middles = 0.5 * (index - (len(found) - 1) / 2) / len(found), []
        for level, (mean, sd) in enumerate(each):
            low, middle, high = chart.places(
                (factor.positions[level], value) if factor.positions else (value, level + shift)
                for value in (mean - (sd or 0), mean, mean + (sd or 0))
            )
            drawing.line([low, high], colour, 1.5)
            middles.append(middle)
        drawing.line(middles if factor.positions else middles[:1], colour, 1.5)
        drawing.dots(middles, colour)
    chart.legend(zip(SERIES, metrics, strict=False))
    return drawing


def importance(shares: dict[str, float], metric: str) -> Drawing:
    drawing = Drawing.titled(
        "Parameter importance", f"The share of the variance in {metric} that each explains by itself."
    )
    chart = Chart(drawing, Axis.of_numbers("% of variance", [0, 100]), Axis.of_names(list(shares)))
    for row, share in enumerate(shares.values()):
        start, end = chart.places([(0, row), (100 * share, row)])
        drawing.line([start, end], SERIES[0], 14)
        drawing.text(end[0] + 6, end[1], f"{100 * share:.0f} %", 11, colour=INK)
    return drawing


def curves(ranking: Sequence[Trial], name: str) -> Drawing:
    """The leading trials in colour, over others from all along the ranking."""
    top, rest = ranking[:_MOST_NAMED_CURVES], ranking[_MOST_NAMED_CURVES:]
    rest = rest[:: len(rest) // _MOST_CURVES + 1]
    drawing = Drawing.titled(f"Learning curves: {name}", "Means over each trial's networks.")
    shown = [trial.curves[name] for trial in (*top, *rest)]
    epochs = Axis.of_numbers("epoch", [1, max(map(len, shown))], whole=True)
    chart = Chart(drawing, epochs, Axis.of_numbers(name, (value for each in shown for value in each)))
    coloured = list(zip(top, cycle(SERIES)))
    for trial, colour in [*((trial, MUTED) for trial in rest), *reversed(coloured)]:
        places, is_named = chart.places(enumerate(trial.curves[name], 1)), colour != MUTED
        drawing.line(places, colour, 2 if is_named else 0.7)
        drawing.dots(places[-1:], colour, 3.5 if is_named else 2, [trial.number])
    others = [(MUTED, "others")] if rest else []
    chart.legend([*((colour, trial_name(trial)) for trial, colour in coloured), *others])
    return drawing
