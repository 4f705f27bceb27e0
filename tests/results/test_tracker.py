"""The tracker with its real worker process."""

import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient

from confshape.results.tracking import Tracker, tracking_uri
from confshape.results.tracking.uris import client_variables, public, redact, sqlite_path


def ignore(number, run_id):
    pass


def test_two_sweeps_create_one_database_in_an_awkward_folder(
    tmp_path, monkeypatch, capfd, trial, runs_of, assert_logged
):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    # What a user's own MLflow session leaves in the environment.
    monkeypatch.setenv("_MLFLOW_ACTIVE_MODEL_ID", "m-0123")
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    home = tmp_path / "my é 100%41 ?#@:"
    uri, ids = tracking_uri(home), {"a": {}, "it's b": {}}
    trackers = [Tracker(uri, home / "artifacts", name, "id", ids[name].__setitem__) for name in ids]
    for tracker in trackers:
        tracker.mark_best(3)
        for number in range(10):
            tracker.submit(trial(number, metrics={"validation/error": 0.004, "weights": np.int64(9454)}))
    assert [(tracker.close(), tracker.problem) for tracker in trackers] == [(0, None)] * 2
    assert capfd.readouterr() == ("", "")
    for name, reported in ids.items():
        runs = runs_of(uri, name)
        assert len(runs) == 10
        assert reported == {number: run.info.run_id for number, run in runs.items()}
        assert [number for number, run in runs.items() if "best" in run.data.tags] == [3]
        assert_logged(uri, runs[3])
    assert list(tmp_path.iterdir()) == [home]
    assert len(list((home / "artifacts").iterdir())) == 20


def test_only_the_latest_state_is_logged_and_only_new_ids_are_reported(uri, tmp_path, trial, runs_of):
    reached, resume, calls = threading.Event(), threading.Event(), []

    def on_run(number, run_id):
        calls.append((number, run_id))
        reached.set()
        resume.wait()

    tracker = Tracker(uri, tmp_path, "sweep", "id", on_run)
    tracker.submit(trial(0, run_id="from-another-store"))
    assert reached.wait(120)
    tracker.submit(trial(0, run_id=calls[0][1]))
    for state in ("running", "interrupted", "complete"):
        tracker.submit(trial(1, state=state))
    resume.set()
    assert tracker.close() == 0
    assert calls == sorted((number, run.info.run_id) for number, run in runs_of(uri).items())
    assert runs_of(uri)[1].info.status == "FINISHED"


def test_a_database_deleted_during_a_sweep_is_made_again(uri, tmp_path, trial, runs_of, assert_logged):
    def on_run(number, run_id):
        if number == 0:
            sqlite_path(uri).unlink()

    tracker = Tracker(uri, tmp_path, "sweep", "id", on_run)
    tracker.submit(trial(0))
    tracker.submit(trial(1))
    assert (tracker.close(), tracker.problem) == (0, None)
    assert_logged(uri, runs_of(uri)[1])


DRIVER = """
import sys, time
from pathlib import Path
from confshape.results.tracking import Tracker
from confshape.store.trial import Trial

tracker = Tracker(sys.argv[1], Path(sys.argv[2]), "sweep", "id", lambda *_: print("mlflow" in sys.modules))
for number in range(5):
    tracker.submit(Trial(number, {"network": "mlp"}, "running", started=1_700_000_000))
time.sleep(600)
"""


def test_after_kill_9_no_worker_stays_and_the_runs_are_completed(
    uri, tmp_path, trial, runs_of, assert_logged
):
    with psutil.Popen([sys.executable, "-uc", DRIVER, uri, tmp_path], stdout=subprocess.PIPE) as driver:
        imported_mlflow = driver.stdout.readline()
        [worker] = driver.children()
        driver.kill()
    assert imported_mlflow == b"False\n"
    psutil.wait_procs([worker], timeout=10)
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    assert {run.info.status for run in runs_of(uri).values()} == {"KILLED"}
    tracker = Tracker(uri, tmp_path, "sweep", "id", ignore)
    for number in range(20):
        tracker.submit(trial(number))
    assert tracker.close() == 0
    assert len(runs_of(uri)) == 20
    for run in runs_of(uri).values():
        assert_logged(uri, run)
    assert MlflowClient(uri).get_experiment_by_name("sweep").artifact_location == tmp_path.as_uri()


class Unauthorised(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def broken_server(request, monkeypatch):
    """The port of a server on loopback that is down, hung, or refusing."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    if request.param == "refusing":
        with HTTPServer(("127.0.0.1", 0), Unauthorised) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            yield server.server_port
            server.shutdown()
        return
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if request.param == "hung":
            monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
            held.listen()
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("broken_server", "cause"),
    [("down", "Connection refused"), ("hung", "it did not answer in time"), ("refusing", "401")],
    indirect=["broken_server"],
)
def test_a_broken_server_is_given_up_on_and_explained(broken_server, cause, tmp_path, trial):
    tracker = Tracker(f"http://ada:s3cret@127.0.0.1:{broken_server}", tmp_path, "sweep", "id", ignore)
    for number, state in enumerate(["complete", "running", "pending"]):
        tracker.submit(trial(number, state=state))
    assert tracker.close() == 2
    assert tracker.problem.startswith(f"Could not log to MLflow at http://127.0.0.1:{broken_server}: ")
    assert cause in tracker.problem
    assert "s3cret" not in tracker.problem


def test_the_variable_wins_over_the_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    assert tracking_uri(tmp_path) == f"sqlite:///{tmp_path}/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    assert tracking_uri(tmp_path) == "sqlite:///other.db"


def test_credentials_are_never_shown(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "t0ken")
    uri = "postgresql://ada:p@ss/w%21@db.example/runs?password=other"
    assert public(uri) == "postgresql://db.example/runs"
    assert redact(f"{uri} refused p@ss/w!, other and t0ken", uri) == f"{public(uri)} refused ***, *** and ***"
    assert client_variables(uri) == {"MLFLOW_TRACKING_URI": uri}
    assert list(client_variables("https://ada:p@ss/w%21@lab:5/x").values()) == [
        "https://lab:5/x",
        "ada",
        "p@ss/w!",
    ]
    assert list(client_variables("https://lab:5/user/ada@lab").values()) == ["https://lab:5/user/ada@lab"]
    assert public("sqlite:////home/ada@lab/mlflow.db") == "sqlite:////home/ada@lab/mlflow.db"


def test_sqlite_is_checked_without_mlflow_and_repaired_with_it(
    uri, tmp_path, monkeypatch, trial, runs_of, assert_logged
):
    def track_trials():
        tracker = Tracker(uri, tmp_path / "artifacts", "sweep", "id", ignore)
        for number in range(2):
            tracker.submit(trial(number))
        tracker.mark_best(1)
        return tracker.close(), tracker.problem

    assert track_trials() == (0, None)
    # The worker inherits `sys.path`, so it finds this module before the real one.
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules" / "mlflow.py").write_text("raise ImportError('MLflow was imported')")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "modules")
        assert track_trials() == (0, None)
        MlflowClient(uri).delete_run(runs_of(uri)[1].info.run_id)
        assert "MLflow was imported" in track_trials()[1]
    assert track_trials() == (0, None)
    assert_logged(uri, runs_of(uri)[1])
    assert "best" in runs_of(uri)[1].data.tags
