import csv
import io
import json
from threading import Event

import pytest
from typer.testing import CliRunner

from confshape import api
from confshape.cli.main import app
from confshape.cli.tables import table
from confshape.errors import InputError
from confshape.results.findings import Findings
from confshape.results.metrics import Goal
from confshape.results.spreadsheet import csv_text
from confshape.results.summary import SweepResult
from confshape.results.terminal import plain_console
from confshape.results.tracking import Tracker, delete_runs, tracker


@pytest.fixture
def result(trial, monkeypatch):
    def made(number, error, name):
        confusion = {"test": {"labels": ["=A1", ">50K"], "counts": [[9 - number, number], [1, 9]]}}
        point, metrics = {"x": -number, "name": name}, {"validation/error": error}
        return trial(
            number, point=point, metrics=metrics, confusion=confusion, provenance={"data_hash.test": "f"}
        )

    trials = [made(0, 0.03, "=1+1"), made(1, 0.01, "[red]a"), made(2, 0.02, "<b>|\x1b")]
    trials.append(trial(3, state="failed", point={"x": -3}, metrics={}, confusion={}))
    found = SweepResult("s", "finished", [Goal("validation/error", "minimize")], 1, [], None, True, trials)
    monkeypatch.setattr(api, "show", lambda name, home: found)
    return found


def show(*arguments):
    return CliRunner().invoke(app, ["show", "s", *arguments], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("arguments", "ranking"),
    [
        (["--sort", "x"], [3, 2, 1, 0]),
        (["--sort", "validation/error", "--reverse"], [0, 2, 1, 3]),
        (["--where", "validation/error<=2%", "--where", "x!=-1"], [2]),
        (["--where", "name==1+1"], []),
        (["--where", "name= =1+1"], [0]),
        (["--where", "test/type_2/>50K>0.2"], [2]),
        (["--where", "state=failed"], [3]),
    ],
)
def test_sorting_and_filtering(result, arguments, ranking):
    assert json.loads(show(*arguments, "--json"))["ranking"] == ranking


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sort", "validation/eror"], "Did you mean 'validation/error'"),
        (["--where", "x"], "is no condition"),
        (["--where", "x<a"], "needs a number"),
        (["--trial", "3"], "it is failed"),
        (["--baseline", "1"], "add --trial"),
    ],
)
def test_bad_input(result, arguments, message):
    with pytest.raises(InputError, match=message):
        show(*arguments)


def test_names_stay_text(result):
    assert "[red]a" in show()
    assert "\x1b" not in show()
    rows = list(csv.DictReader(io.StringIO(show("--csv", "-"))))
    assert [(row["x"], row["name"]) for row in rows[::2]] == [("-1", "[red]a"), ("0", "'=1+1")]
    assert show("--trial", "2", "--baseline", "best", "--csv", "-").splitlines()[1] == "'=A1,-1,1"
    assert show("--trial", "2").splitlines()[-3].split() == ["=A1", "7", "2", "2"]


def test_the_summary_run_is_kept_current_and_goes_with_the_sweep(result, uri, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setattr(tracker, "_SUMMARY_PAUSE_SECONDS", 0)
    asked, ids = Event(), {}
    logger = Tracker(uri, tmp_path, "s", "id", ids.__setitem__, [], lambda: asked.set() or Findings(result))
    for each in result.trials:
        logger.submit(each)
    assert asked.wait(120)
    assert (logger.close(), logger.problem) == (0, None)
    client = MlflowClient(uri)
    key = client.get_experiment_by_name("s").experiment_id
    [summary] = client.search_runs([key], "tags.summary = 'true'")
    assert (summary.info.run_name, summary.info.status) == ("Summary: take trial 1", "FINISHED")
    note = summary.data.tags["mlflow.note.content"]
    assert f"[1](#/experiments/{key}/runs/{ids[1]})" in note
    assert "<b>" not in note
    assert {each.path for each in client.list_artifacts(summary.info.run_id)} == {
        "leaderboard.csv",
        "pictures",
    }
    assert len(client.search_runs([key], "datasets.context = 'test'")) == 3
    assert delete_runs(uri, "s", "id") == 4
    assert client.get_experiment(key).lifecycle_stage == "deleted"


def test_negative_numbers_stay_numbers_in_csv():
    assert csv_text([["-1.5", "-2e-05", "-1+A1", "-x"]]) == "-1.5,-2e-05,'-1+A1,'-x\r\n"


def test_control_codes_in_names_never_reach_the_terminal(capsys):
    console = plain_console()
    console.print("one\x1b[2J\ntwo", table(["class"], [["a\x1b]0;title\x07"]]))
    printed = capsys.readouterr().out
    assert printed.startswith("one [2J\ntwo") and "a ]0;title" in printed and "\x1b" not in printed
