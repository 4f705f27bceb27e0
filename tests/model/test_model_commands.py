import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from confshape import InputError
from confshape.cli import models
from confshape.methods.decision import offset_rule
from confshape.model import api
from confshape.model.folder import save


def command(*arguments):
    app = typer.Typer()
    app.command()(models.evaluate)
    app.command()(models.predict)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_evaluate_prints_a_labelled_matrix(exported):
    found = json.loads(command("evaluate", exported, "digits", "--json"))
    assert found == api.evaluate(exported, "digits")
    assert list(found) == ["labels", "counts", "error"]
    assert 0 < found["error"] < 0.1
    lines, sevens = command("evaluate", exported, "digits").splitlines(), found["counts"][7]
    assert lines[8].split() == ["7", *map(str, sevens), str(sum(sevens) - sevens[7])]
    assert lines[-1] == f"Error: {100 * found['error']:.2f} % ({round(359 * found['error'])} of 359 samples)"


def test_predict_names_each_input_and_explains_a_rule(linear_parts, digits, tmp_path):
    labels = ("[red]", ":smile:", "a,b", *"3456789")
    save(replace(linear_parts, labels=labels, rule=offset_rule(np.eye(10)[9] * 0.1)), tmp_path / "model")
    Image.fromarray(digits.x[digits.y == 0][0, 0]).save(tmp_path / "[b].png")
    np.save(tmp_path / "x.npy", digits.x[digits.y == 6][:2])
    arguments = ("predict", tmp_path / "model", tmp_path / "[b].png", tmp_path / "x.npy")
    found = json.loads(command(*arguments, "--json"))
    assert found == api.predict(api.load(arguments[1]), arguments[2:])
    assert [(each["input"].rpartition("/")[2], each["label"]) for each in found["predictions"]] == [
        ("[b].png", "[red]"),
        ("x.npy[0]", "6"),
        ("x.npy[1]", "6"),
    ]
    lines = command(*arguments).splitlines()
    assert lines[1].split()[:3] == [str(arguments[2]), "[red]", "[red]:"]
    assert "+0.1 for 9" in lines[-1]
    among = json.loads(command(*arguments, "--json", "--among", "a,b", "--among", "6, 7"))
    assert [label for label, p in among["predictions"][0]["probabilities"].items() if p] == ["a,b", "6", "7"]


def test_predictions_as_csv_stay_text_and_never_replace_an_input(linear_parts, digits, tmp_path):
    save(replace(linear_parts, labels=("=1+1", *"123456789")), tmp_path / "model")
    np.save(given := tmp_path / "x.npy", digits.x[digits.y == 0][:3])
    command("predict", tmp_path / "model", given, "--csv", tmp_path / "out.csv")
    table = pandas.read_csv(tmp_path / "out.csv")
    assert table["label"].tolist() == ["'=1+1"] * 3
    assert table.iloc[:, 2:].to_numpy() == pytest.approx(api.load(tmp_path / "model").predict_proba(given))
    with pytest.raises(InputError, match="is an input"):
        command("predict", tmp_path / "model", given, "--csv", given)


def test_a_new_process_predicts_without_the_sweep_machinery(mixed_parts, tmp_path):
    save(mixed_parts, tmp_path / "model")
    (tmp_path / "elsewhere").mkdir()
    script = """
import sys
from confshape.cli import models
assert not {"numpy", "torch"} & set(sys.modules)
models.evaluate("../model", "digits", as_json=True)
assert not {"ray", "optuna", "mlflow", "pydantic"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "elsewhere", capture_output=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == api.evaluate(tmp_path / "model", "digits")
    assert not list((tmp_path / "elsewhere").iterdir())
