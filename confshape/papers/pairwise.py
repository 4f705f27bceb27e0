"""The experiments of Šuch et al., with the figures that their paper reports."""

from collections.abc import Iterator, Mapping
from functools import partial

from confshape.methods.coupling import pairs
from confshape.papers.experiment import Experiment, Figure, Paper, Reduction, Table
from confshape.papers.measures import Measured, Sweep, cell, least

# The paper's table 3, series A: each pair's mean error in %, from 0-1 to 8-9.
_TRAIN = (
    "0.02 0.03 0.04 0.02 0.02 0.13 0.02 0.09 0.13 0.08 0.03 0.09 0.01 0.02 0.16 "
    "0.13 0.09 0.08 0.03 0.00 0.01 0.12 0.08 0.03 0.01 0.12 0.01 0.05 0.05 0.10 "
    "0.00 0.02 0.03 0.05 0.25 0.19 0.00 0.12 0.08 0.00 0.08 0.00 0.12 0.08 0.14 "
)
_TEST = (
    "0.06 0.29 0.10 0.09 0.27 0.44 0.25 0.45 0.27 0.29 0.13 0.02 0.13 0.18 0.25 "
    "0.18 0.24 0.29 0.28 0.09 0.32 0.72 0.43 0.36 0.12 0.53 0.07 0.41 0.35 0.45 "
    "0.04 0.28 0.16 0.20 0.77 0.63 0.14 0.36 0.35 0.13 0.39 0.26 0.39 0.57 0.53 "
)
_SETS = 20
_KERAS = {"dropout_1": 0.25, "dropout_2": 0.5}
_ON_TRAINING_DATA = ("whole-set", "train-error", "train-loss")


def _keras(sweep: Sweep, model: str = "pairwise") -> Measured:
    return sweep.error("test", model=model, **_KERAS)


def _gap(sweep: Sweep) -> Measured:
    return Measured.of([_keras(sweep).value - _keras(sweep, "multiclass").value], 2, "points")


def _mean_pair_error(sweep: Sweep, split: str) -> Measured:
    return Measured.percent(sweep.pair_errors(split).mean(1))


def _best_criterion(sweep: Sweep) -> Measured:
    return least(sweep.selected(selection=name) for name in _ON_TRAINING_DATA)


def _criteria(names: tuple[str, ...], paper: str) -> list[Figure]:
    return [Figure(f"Chosen by `{name}`", paper, partial(Sweep.selected, selection=name)) for name in names]


def _oracle(paper: str) -> list[Figure]:
    return [
        Figure("Chosen on the test set: a bound", paper, lambda s: s.metric("oracle/bound")),
        Figure("Chosen on one half of it, scored on the other", "", lambda s: s.metric("oracle/split_half")),
    ]


_EXPERIMENTS = [
    Experiment(
        "large-multiclass",
        [
            Figure("Large network, ten classes", "0.87 %", lambda s: s.error(model="multiclass")),
            Figure(
                "The same, read as a 2-7 classifier",
                "often under 0.5 %",
                lambda s: s.pair_error((2, 7), model="multiclass-pairs"),
            ),
        ],
    ),
    Experiment(
        "dropout-large",
        [
            Figure("Large 2-7 network, Keras's dropout", "worse than that", _keras),
            Figure("Dropout 0.5 and 0.1", "a little better", lambda s: s.error(dropout_1=0.5, dropout_2=0.1)),
            Figure("The least error in the grid", "worse than the ten-class network", Sweep.least_error),
        ],
        Reduction(
            "4 of the grid's 25 points, 2 of its 4 seeds and 12 of its 24 epochs, so 1/25 of the training",
            {
                "dropout_1": {"values": [0.25, 0.5]},
                "dropout_2": {"values": [0.1, 0.5]},
                "repeats": 2,
                "epochs": 12,
            },
        ),
    ),
    Experiment(
        "large-pairwise",
        [
            Figure("45 large networks, coupled", "0.87 % and 0.1 more", _keras),
            Figure("Its error over the ten-class network's", "0.1 points", _gap),
        ],
        Reduction(
            "Keras's dropout alone and 2,000 of the 60,000 training images, so 1/120 of the training",
            {**_KERAS, "data.max_train": 2000},
        ),
    ),
    Experiment(
        "dropout-small",
        [
            Figure(
                "Small 2-7 network, no dropout", "none is needed", lambda s: s.error(dropout_1=0, dropout_2=0)
            ),
            Figure("The least error in the grid", "", Sweep.least_error),
        ],
    ),
    Experiment(
        "series-a",
        [
            Figure(
                "Series A: mean pair error on training data",
                "0.07 %",
                lambda s: _mean_pair_error(s, "train"),
                _SETS,
            ),
            Figure("Mean pair error on test data", "0.29 %", lambda s: _mean_pair_error(s, "test"), _SETS),
            Figure("Any one set, coupled", "", Sweep.any_set),
            *_criteria(_ON_TRAINING_DATA, ""),
            Figure("The least of those three", "1.24 %", _best_criterion),
            *_criteria(("stress-loss",), "not tried"),
            *_oracle("rivals 0.87 %"),
        ],
    ),
    Experiment(
        "series-b",
        [
            Figure("Series B: mean pair error on training data", "", lambda s: _mean_pair_error(s, "train")),
            Figure("Mean pair error on test data", "", lambda s: _mean_pair_error(s, "test")),
            Figure("Any one set, coupled", "", Sweep.any_set),
            *_criteria((*_ON_TRAINING_DATA, "validation-error", "validation-loss"), "over 1.24 %"),
            *_criteria(("stress-loss", "greedy"), "not tried"),
            Figure("`stress-loss` with `top_k: 3`", "not tried", lambda s: s.selected(top_k=3)),
            *_oracle("far better"),
        ],
    ),
]


def _tables(sweeps: Mapping[str, Sweep]) -> Iterator[Table]:
    for size in ("large", "small"):
        if sweep := sweeps.get(f"dropout-{size}"):
            yield _dropout_grid(size, sweep)
    if (sweep := sweeps.get("large-pairwise")) and len(sweep.values("dropout_1")) > 1:
        yield _large_models(sweep)
    if sweeps.keys() & {"series-a", "series-b"}:
        yield _pair_table(sweeps)


def _dropout_grid(size: str, sweep: Sweep) -> Table:
    columns = sweep.values("dropout_2")
    rows = [
        [f"{first:g}", *(cell(partial(sweep.error, dropout_1=first, dropout_2=second)) for second in columns)]
        for first in sweep.values("dropout_1")
    ]
    headings = ["`dropout_1`", *(f"`dropout_2` {rate:g}" for rate in columns)]
    return Table(f"Dropout in the {size} 2-7 network: test error, %", headings, rows)


def _large_models(sweep: Sweep) -> Table:
    models = ("pairwise", "multiclass")
    rows = [
        [f"{first:g}, {second:g}"]
        + [cell(partial(sweep.error, model=model, dropout_1=first, dropout_2=second)) for model in models]
        for first in sweep.values("dropout_1")
        for second in sweep.values("dropout_2")
    ]
    return Table("Complete large models: test error, %", ["Dropout", *models], rows)


def _pair_table(sweeps: Mapping[str, Sweep]) -> Table:
    def ours(name: str, split: str) -> list[str]:
        return [Measured.percent(each).number for each in sweeps[name].pair_errors(split).T]

    columns = {"Pair": [f"{first}-{second}" for first, second in pairs(10)]}
    if "series-a" in sweeps:
        columns |= {"A, training: paper": _TRAIN.split(), "A, training: ours": ours("series-a", "train")}
        columns |= {"A, test: paper": _TEST.split(), "A, test: ours": ours("series-a", "test")}
    if "series-b" in sweeps:
        splits = {"training": "train", "validation": "validation", "test": "test"}
        columns |= {f"B, {title}: ours": ours("series-b", split) for title, split in splits.items()}
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table("Each pair's error in series A and B, %", list(columns), rows)


PAPER = Paper("Šuch et al.: pairwise networks", _EXPERIMENTS, _tables)
