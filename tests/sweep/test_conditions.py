import pytest

from confshape import InputError
from confshape.sweep.file.loading import load
from confshape.sweep.file.space import identity
from confshape.sweep.running.search import Search

PARAMETERS = {
    "model": {"values": ["multiclass", "pairwise"]},
    "sets": {"values": [1, 2], "when": {"model": "pairwise"}},
    "selection": {"values": ["train-loss", "greedy"], "when": {"sets": [2]}},
    "coupling": {"value": "voting", "when": {"model": "pairwise"}},
    "epochs": {"min": 1, "max": 2},
}


def define(method="grid", overrides=(), **parameters):
    sweep = {"name": "t", "data": {"train": "digits"}, "method": method, "wave": 20}
    return load(sweep | {"parameters": PARAMETERS | parameters}, overrides)


@pytest.mark.parametrize("method", ["grid", "random", "bayes"])
def test_a_conditional_parameter_exists_only_where_its_condition_holds(method):
    definition = define(method)
    points = list(Search(definition, []).ask(1000).values())
    pairwise = [{"sets": 1}, {"sets": 2, "selection": "train-loss"}, {"sets": 2, "selection": "greedy"}]
    kinds = [
        {"model": "multiclass"},
        *({"model": "pairwise", "coupling": "voting"} | each for each in pairwise),
    ]
    expected = [kind | {"epochs": epochs} for kind in kinds for epochs in (1, 2)]
    assert sorted(map(identity, points)) == sorted(map(identity, expected))
    assert definition.trials == 8
    assert definition.notes() == []
    assert definition.parameters({"model": "pairwise", "sets": 1})["selection"] == "stress-loss"


def test_a_constant_settles_a_condition():
    assert define(overrides=["model=multiclass"]).space.names == ["epochs"]
    assert define(overrides=["model=pairwise"]).trials == 6


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"modle": "pairwise"}, "Did you mean 'model'"),
        ({"model": "pairwize"}, "Did you mean 'pairwise'"),
        ({"model": "shared-trunk"}, "never has such a value"),
        ({"selection": "greedy"}, "must stand above"),
    ],
)
def test_a_faulty_condition_is_refused(when, message):
    with pytest.raises(InputError, match=rf"parameters\.sets\.when\..*{message}"):
        define(sets={"values": [1, 2], "when": when})
