"""The user's data and networks, from `init` to `predict`."""

import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import pandas
import pytest
import torch
from ruamel.yaml import YAML
from sklearn.datasets import load_iris

import confshape
from confshape import InputError
from confshape.home import Home
from confshape.sweep.file.loading import load

ROOT = Path(__file__).parents[2]
IRIS = load_iris()
NAMES = IRIS.target_names[IRIS.target]


@pytest.fixture
def table(tmp_path):
    frame = pandas.DataFrame(IRIS.data, columns=IRIS.feature_names)
    frame.insert(0, "id", range(1, len(frame) + 1))
    frame["species: latin"] = NAMES
    frame.to_csv(tmp_path / "iris #1.csv", index=False)
    return tmp_path / "iris #1.csv"


def test_init_writes_a_sweep_that_runs_and_whose_export_reads_the_same_file(local, table, tmp_path):
    path = tmp_path / "sweeps" / "first.yaml"
    assert confshape.init(table, path) == path
    written = YAML(typ="safe").load(path)
    assert (
        written["data"].items()
        >= {"train": "../iris #1.csv", "label": "species: latin", "ignore": ["id"]}.items()
    )
    jsonschema.validate(written, confshape.schema())
    result = confshape.run(path, ["run_cap=8"], progress=False)
    confshape.pick(result.name, tmp_path / "model")
    assert confshape.evaluate(tmp_path / "model", table)["error"] < 0.1
    with pytest.raises(InputError, match="already exists"):
        confshape.init(table, path)


@pytest.mark.parametrize("rare", [60, 415, 3000])
def test_the_limit_and_the_share_that_init_and_check_suggest_can_be_certified(local, tmp_path, rare):
    n = np.arange(8000)
    pandas.DataFrame({"x": n % 7, "label": np.where(n < rare, "a", "b")}).to_csv(
        tmp_path / "a.csv", index=False
    )
    path = confshape.init(tmp_path / "a.csv", tmp_path / "a.yaml")
    path.write_text(text := path.read_text().replace("# limits", "limits").replace("#   - ", "  - "))
    (share,) = re.findall(r"`validation: ([\d.]+)`", text)
    assert confshape.check(path, {"data.validation": share}).notes == []
    (note,) = confshape.check(path, {"data.validation": 0.04}).notes
    (least,) = re.findall(r"to ([\d.]+) or more", note)
    assert confshape.check(path, {"data.validation": least}).notes == []


def test_init_sets_the_group_and_ignores_counters_and_mixed_columns(local, tmp_path):
    n = np.arange(200)
    tickets = [f"A/5 {each}" if each % 4 == 0 else str(110000 + each) for each in n]
    columns = {"No": n + 1, "patient_id": n // 10, "Ticket": tickets, "x": n % 7, "target": n // 100}
    pandas.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    data = YAML(typ="safe").load(confshape.init(tmp_path / "a.csv", tmp_path / "a.yaml"))["data"]
    assert (data["label"], data["group"], data["ignore"]) == ("target", "patient_id", ["No", "Ticket"])


def test_init_without_data_starts_from_the_digits(local, tmp_path):
    assert confshape.check(confshape.init(out=tmp_path / "sweep.yaml")).classes == list("0123456789")


@pytest.mark.parametrize("form", ["arrays", "frame", "dataset"])
def test_data_can_come_from_memory(local, tmp_path, form):
    data = {
        "arrays": (IRIS.data, NAMES),
        "frame": pandas.DataFrame(IRIS.data, columns=IRIS.feature_names).assign(label=NAMES),
        "dataset": torch.utils.data.TensorDataset(torch.tensor(IRIS.data), torch.tensor(IRIS.target)),
    }[form]
    sweep = {"name": "t", "data": {"train": data}, "parameters": {"batch_size": 16}}
    first = confshape.run(sweep, progress=False)
    assert first.trials[0].metrics["test/error"] < 0.15
    assert confshape.run(sweep, progress=False).to_json() == first.to_json()
    assert local.trained() == 1


def test_groups_from_memory_keep_to_one_split(tmp_path):
    groups = np.arange(150) % 25
    definition = load(
        {"name": "t", "data": {"train": (groups[:, None] * 1.0, NAMES, groups)}}, home=Home(tmp_path)
    )
    seen = [set(data.x[:, 0]) for data in definition.load_data(tmp_path).sets.values()]
    assert sum(map(len, seen)) == len(set().union(*seen)) == 25


def normalised(shape, outputs, width):
    return torch.nn.Sequential(
        torch.nn.Linear(*shape, width), torch.nn.BatchNorm1d(width), torch.nn.Linear(width, outputs)
    )


def test_the_users_network_gets_pairing_selection_objectives_and_export(local, tmp_path):
    parameters = {"model": "pairwise", "network": normalised, "network_args": {"width": {"min": 3, "max": 4}}}
    parameters |= {"sets": 2, "objective": "confusion", "batch_size": 16, "epochs": 8, "learning_rate": 0.05}
    sweep = {"name": "t", "data": {"train": (IRIS.data, NAMES), "test": (IRIS.data + 0.01, NAMES)}}
    result = confshape.run(sweep | {"parameters": parameters}, progress=False)
    assert [trial.point for trial in result.trials] == [{"network_args.width": 3}, {"network_args.width": 4}]
    picked = confshape.pick("t", tmp_path / "model", overrides=["selection=validation-loss"])
    model = confshape.load(tmp_path / "model")
    assert model.evaluate((IRIS.data + 0.01, NAMES))["counts"] == picked.confusion["test"]["counts"]
    assert np.mean(model.predict(IRIS.data) == NAMES) > 0.85
    assert confshape.replay("t", 0)["replayed"]["state"] == "complete"


def test_a_wrong_argument_for_the_users_network_is_found_by_check():
    parameters = {"network": normalised, "network_args": {"widht": 3}}
    with pytest.raises(InputError, match=r"parameters\.network: .*width"):
        confshape.check({"name": "t", "data": {"train": "digits"}, "parameters": parameters})


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("sweeps/**/*.yaml"), *ROOT.glob("examples/*/*.yaml")]), ids=str
)
def test_the_schema_accepts_every_shipped_sweep(path):
    jsonschema.validate(json.loads(json.dumps(YAML(typ="safe").load(path))), confshape.schema())


@pytest.mark.parametrize(
    "parameters", [{"dropuot_1": 0}, {"optimizer": {"values": ["adamx"]}}, {"epochs": {"min": 1}}]
)
def test_the_schema_finds_faults(parameters):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            {"name": "t", "data": {"train": "digits"}, "parameters": parameters}, confshape.schema()
        )
