"""The experiments of Scholz, with the figures that the paper reports."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from confshape.papers.experiment import Experiment, Figure, Paper, Table
from confshape.papers.measures import Measured, Sweep, cell

_TRADING = [f"test-{number}" for number in range(1, 7)]
_INDEPENDENT = {"usps": "USPS", "semeion": "Semeion"}
_OBJECTIVES = ("cross-entropy", "confusion")
# For each of the deep network's test sets: the paper's number of images, and its errors with each objective.
_DEEP_ERRORS = {
    "test": ("USPS", 1024, {"Row 7": ("", "fewer"), "Cell (7, 2)": ("2", "2"), "Column 4": ("3", "20")}),
    "mnist": (
        "MNIST",
        8192,
        {"Row 7": ("", "fewer"), "Cell (7, 2)": ("117", "31"), "Column 4": ("212", "460")},
    ),
    "semeion": (
        "Semeion (paper: DIGITS)",
        4096,
        {"Row 7": ("", "fewer"), "Cell (7, 2)": ("220", "130"), "Column 4": ("204", "278")},
    ),
}
_PARTS = {"Row 7": (7, None), "Cell (7, 2)": (7, 2), "Column 4": (None, 4)}


def _errors(actual: int | None, predicted: int | None, paper: str = "") -> Figure:
    if predicted is None:
        part = f"row {actual}"
    else:
        part = f"column {predicted}" if actual is None else f"cell ({actual}, {predicted})"
    return Figure(f"Errors in {part}", paper, lambda s: s.errors(actual, predicted))


def _test(name: str, title: str, accuracy: str, *more: Figure) -> Experiment:
    return Experiment(f"shaping/{name}", [Figure(f"{title}: accuracy", accuracy, Sweep.accuracy), *more])


def _deep(objective: str, *accuracies: str) -> list[Figure]:
    sets = {"test": "USPS", "mnist": "MNIST", "semeion": "Semeion"}
    return [
        Figure(
            f"Deep, trained on USPS with `{objective}`: accuracy on {title}",
            paper,
            partial(Sweep.accuracy, split=split, objective=objective),
        )
        for (split, title), paper in zip(sets.items(), accuracies, strict=True)
    ]


_EXPERIMENTS = [
    Experiment(
        "shaping/baseline",
        [
            Figure(
                "Baseline: accuracy with the identity matrix",
                "comparable to cross-entropy",
                lambda s: s.accuracy(objective="confusion", learning_rate=0.1),
            )
        ],
    ),
    _test(
        "test-1",
        "Test 1, cross-entropy",
        "0.927",
        Figure("Share of 0s recognised", "0.985", lambda s: s.accuracy(actual=0)),
        Figure("Share of 5s recognised", "0.874", lambda s: s.accuracy(actual=5)),
        _errors(4, None, "56"),
        _errors(None, 4, "88"),
        *(_errors(7, None), _errors(None, 8), _errors(9, 4), _errors(7, 9)),
    ),
    _test("test-2", "Test 2", "0.920", _errors(4, None, "23"), _errors(None, 4, "193")),
    _test(
        "test-3",
        "Test 3",
        "",
        _errors(4, None, "more than test 2"),
        _errors(None, 4, "says both more and fewer"),
    ),
    _test("test-4", "Test 4", "", _errors(4, None, "more than test 1"), _errors(None, 4, "far fewer")),
    _test("test-5", "Test 5", "", _errors(4, None, "a few more than test 1"), _errors(None, 4, "fewer")),
    _test(
        "test-6",
        "Test 6",
        "0.88",
        *(_errors(7, None, "its aim: few"), _errors(None, 4, "its aim: few")),
        _errors(None, 8, "more than test 1"),
        *(_errors(9, 4, "suppressed"), _errors(7, 9, "suppressed")),
    ),
    _test("deep-mnist", "Deep network trained on MNIST", "0.992"),
    Experiment(
        "shaping/deep-usps",
        [
            *_deep("cross-entropy", "0.957", "0.897", "0.692 on DIGITS"),
            *_deep("confusion", "0.893", "0.784", "0.538 on DIGITS"),
        ],
    ),
    _test("seven-as-zero", "7 as 0", "0.829", Figure("7s called 0", "most", lambda s: s.share(7, 0))),
    _test(
        "two-as-five",
        "2 as 5",
        "0.806",
        Figure("2s called 5", "many", lambda s: s.share(2, 5)),
        Figure("Share of 5s recognised", "low", lambda s: s.accuracy(actual=5)),
    ),
]


def _tables(sweeps: Mapping[str, Sweep]) -> Iterator[Table]:
    if "baseline" in sweeps:
        yield _baseline(sweeps["baseline"])
    if sweeps.keys() & _TRADING:
        yield _independent_sets(sweeps)
    if "deep-usps" in sweeps:
        yield _deep_errors(sweeps["deep-usps"])


def _baseline(sweep: Sweep) -> Table:
    sets = {"test": "MNIST"} | _INDEPENDENT
    rows = [
        [f"`{objective}`", f"{rate:g}"]
        + [cell(partial(sweep.accuracy, split, objective=objective, learning_rate=rate)) for split in sets]
        for objective in sweep.values("objective")
        for rate in sweep.values("learning_rate")
    ]
    return Table("The baseline: accuracy", ["Objective", "Learning rate", *sets.values()], rows)


def _deep_errors(sweep: Sweep) -> Table:
    rows = []
    for split, (title, images, parts) in _DEEP_ERRORS.items():
        for part, theirs in parts.items():
            errors = partial(sweep.errors, *_PARTS[part], split, images)
            ours = [cell(partial(errors, objective=objective)) for objective in _OBJECTIVES]
            rows.append([title, f"{images:,}", part, theirs[0], ours[0], theirs[1], ours[1]])
    sides = [f"`{objective}`: {side}" for objective in _OBJECTIVES for side in ("paper", "ours")]
    return Table(
        "The deep network trained on USPS: errors", ["Set", "Scaled to images", "Part", *sides], rows
    )


def _independent_sets(sweeps: Mapping[str, Sweep]) -> Table:
    parts: dict[str, Callable[..., Measured]] = {
        "accuracy": Sweep.accuracy,
        "row 4": partial(Sweep.errors, actual=4, predicted=None),
        "column 4": partial(Sweep.errors, actual=None, predicted=4),
    }
    columns = {
        f"{title}: {part}": partial(measure, split=split)
        for split, title in _INDEPENDENT.items()
        for part, measure in parts.items()
    }
    rows = [
        [name, *(cell(partial(measure, sweeps[name])) for measure in columns.values())]
        for name in _TRADING
        if name in sweeps
    ]
    return Table("Tests 1 to 6 on independent sets", ["Sweep", *columns], rows)


PAPER = Paper("Scholz: the confusion objective", _EXPERIMENTS, _tables)
