import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from typer.testing import CliRunner

import confshape
from confshape import InputError
from confshape.cli.main import app
from confshape.home import Home
from confshape.papers import pairwise
from confshape.papers.comparison import Row
from confshape.papers.measures import Measured, Sweep
from confshape.papers.reproducing import chosen, reproduce

ROOT = Path(__file__).parents[1]
needs_data = pytest.mark.skipif("CONFSHAPE_DATA" not in os.environ, reason="CONFSHAPE_DATA is not set")


def row(paper, values):
    return Row("series-a", "Error", paper, Measured.of(values, 2), None)


@pytest.mark.parametrize("runs", [1, 20])
def test_a_paper_that_ran_what_we_run_agrees_19_times_in_20(runs):
    draws = np.random.default_rng(0).normal(10, 1, (4000, 3 + runs))
    agreed = [replace(row(f"{each[3:].mean():.4f}", each[:3]), paper_runs=runs).agrees for each in draws]
    assert np.mean(agreed) == pytest.approx(0.95, abs=0.015)


def test_agreement_allows_for_rounding_and_needs_a_number_a_spread_and_the_full_size():
    ours = [0.8761, 0.8762, 0.8763]
    assert (row("0.88", ours).agrees, row("0.880", ours).agrees) == (True, False)
    assert row("under 0.88", ours).agrees is row("0.88", ours[:1]).agrees is None
    assert replace(row("0.88", ours), reduced="half").agrees is None


def test_the_papers_pair_table_has_the_papers_averages():
    columns = [np.array(text.split(), float) for text in (pairwise._TRAIN, pairwise._TEST)]
    assert [(len(each), round(each.mean(), 2)) for each in columns] == [(45, 0.07), (45, 0.29)]


def test_names_stand_for_sets_and_wrong_input_is_refused_before_anything_runs(local, tmp_path):
    assert chosen(["shaping", "test-1", "pairwise"]) == chosen(["all"])
    with pytest.raises(InputError, match="Did you mean 'series-a'"):
        confshape.reproduce(["test-1", "series_a"])
    with pytest.raises(InputError, match="is a folder"):
        confshape.reproduce("test-1", tmp_path)
    assert confshape.list_sweeps() == []


def test_a_sweep_of_the_users_with_an_experiments_name_is_found_before_anything_runs(local):
    confshape.run({"name": "baseline", "data": {"train": "digits"}}, {"network": "softmax", "epochs": 1})
    with pytest.raises(InputError, match="another sweep called 'baseline'"):
        confshape.reproduce("all")
    assert len(confshape.list_sweeps()) == 1


def test_failed_trials_leave_gaps_in_the_comparison(local):
    def run(path, overrides):
        diverging = {"network": "softmax", "optimizer": "sgd", "learning_rate": 1e38, "epochs": 2, "sets": 1}
        return confshape.run(path, {"data": {"train": "digits"}, "repeats": 1} | diverging)

    names = ["dropout-small", "series-b"]
    found = reproduce(names, False, run, Home.find(), Console(quiet=True))
    assert found.incomplete == names
    assert found.to_markdown().count("| no result |") == len(found.to_json()["figures"])


def test_reductions_are_valid_and_as_large_as_they_say():
    paths = {each["name"]: each["path"] for each in confshape.examples()}
    sizes = {
        each.name: [confshape.check(paths[each.example], given) for given in ({}, each.reduction.overrides)]
        for each in chosen(["all"])
        if each.reduction
    }
    assert [each.networks for each in sizes["dropout-large"]] == [100, 8]
    full, reduced = (each.networks * each.samples["train"] for each in sizes["large-pairwise"])
    assert full == 120 * reduced


def test_the_manual_has_a_row_for_every_figure():
    page = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")
    figures = [figure for each in chosen(["all"]) for figure in each.figures]
    assert [each.title for each in figures if f"| {each.title} | {each.paper} |" not in page] == []


@needs_data
def test_the_command_compares_an_experiment_at_full_size(local, tmp_path):
    found = CliRunner().invoke(app, ["reproduce", "test-2", "--out", str(tmp_path / "page.md")])
    assert found.exit_code == 0, found.output
    (trial,) = confshape.show("test-2").trials
    ours = f"{trial.metrics['test/accuracy']:.3f} ± {trial.spread['test/accuracy']:.3f}"
    assert trial.metrics["test/accuracy"] == pytest.approx(0.920, abs=0.003)
    assert re.search(f"Test 2: accuracy +0.920 +{ours} +(yes|NO) +confshape reproduce test-2", found.stdout)
    assert f"| 0.920 | {ours} |" in (tmp_path / "page.md").read_text(encoding="utf-8")
    assert local.trained() == 5

    # A trial that the user has added under the same name is not the paper's.
    (path,) = confshape.copy_examples("test-2", tmp_path)
    confshape.run(path, {"epochs": {"values": [1, 10]}})
    local.trained()
    missed = confshape.reproduce("test-2").to_json()["figures"][1]["ours"]["value"]
    counts = np.array(trial.confusion["test"]["counts"])
    assert (missed, local.trained()) == ((counts[4].sum() - counts[4, 4]) / 5, 0)


@needs_data
def test_a_series_gives_the_figures_of_its_sweep(local):
    def run(path, overrides):
        tiny = {"network": "softmax", "sets": 2, "epochs": 1, "data.max_train": 300, "data.also_test": []}
        return confshape.run(path, overrides | tiny)

    (section,) = reproduce(["series-a"], False, run, Home.find(), Console(quiet=True)).sections
    ours = {each.figure: each.ours.value / 100 for each in section.rows}
    for trial in confshape.show("series-a").trials:
        assert ours[f"Chosen by `{trial.parameters['selection']}`"] == pytest.approx(
            trial.metrics["test/error"]
        )

    whole_set, sweep = confshape.show("series-a").trial(0), Sweep(Home.find(), "series-a")
    places = confshape.pick("series-a", trial=0).places
    (number,) = {int(name.removeprefix("set ")) for place in places for name in place.chosen}
    assert sweep.pair_errors("test")[number] == pytest.approx([place.test_error for place in places])
    assert sweep.pair_errors("train")[number].mean() == pytest.approx(whole_set.metrics["train/pair_error"])
    (two_seven,) = [place.test_error for place in places if (place.first, place.second) == ("2", "7")]
    assert sweep.pair_error((2, 7), selection="whole-set").value == pytest.approx(100 * two_seven)
    (table,) = section.details
    assert table.rows[21][:4:3] == ["2-7", "0.72"]
