import json
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from PIL import Image

TINY = {"network": "softmax", "epochs": 2}


@pytest.fixture
def requests_outward(user):
    """Routes every web request that is not for loopback to a proxy on loopback, which only takes note."""
    seen = []

    class Note(BaseHTTPRequestHandler):
        def parse_request(self):
            seen.append(self.raw_requestline)
            return False

    with HTTPServer(("127.0.0.1", 0), Note) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{proxy.server_port}"
        user.environment |= {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
        for name in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI", "CI", "PYTEST_CURRENT_TEST"):
            user.environment.pop(name, None)
        yield seen
        proxy.shutdown()


def test_from_a_sweep_file_to_matrices_in_the_ui(user, requests_outward):
    parameters = {"model": "pairwise", "epochs": 3, "sets": 2, "optimizer": "sgd", "batch_size": 16}
    parameters |= {
        "learning_rate": {"values": [0.05, 1e30]},
        "selection": {"values": ["whole-set", "train-loss"]},
    }
    sweep = user.write("s", data={"train": "digits", "classes": [2, 7, 9]}, repeats=2, parameters=parameters)
    assert user.json("check", sweep)["networks"] == 2 * 2 * 2 * 3
    assert not user.home.exists()

    document = user.json("run", sweep)
    assert document == user.json("show", "s") == user.json("run", sweep)
    assert [trial["state"] for trial in document["trials"]] == ["complete", "complete", "failed", "failed"]
    assert (
        user.json("list")[0].items() >= {"name": "s", "state": "finished", "best": document["best"]}.items()
    )
    assert f"Trial {document['best']} is the best" in user.call("show", "s")[0]
    assert "Pivots of trial" in user.call("analyze", "s")[0]

    client, runs = user.runs("s")
    assert {run.info.run_id for run in runs} == {trial["run_id"] for trial in document["trials"]}
    assert sorted(run.info.status for run in runs) == ["FAILED", "FAILED", "FINISHED", "FINISHED"]
    best = document["trials"][document["best"]]
    logged = client.get_run(best["run_id"]).data
    assert logged.metrics["test/error"] == best["metrics"]["test/error"] < 0.2
    assert logged.params["selection"] == best["parameters"]["selection"]
    assert logged.tags.keys() >= {"best", "torch", "seed", "data_hash.train"}
    assert len(client.get_metric_history(best["run_id"], "curve/validation/pair_error")) == 3
    folder = Path(client.download_artifacts(best["run_id"], "confusion"))
    for split in ("validation", "test"):
        assert json.loads((folder / f"{split}.json").read_text()) == best["confusion"][split]
        assert Image.open(folder / f"{split}.png").format == "PNG"

    server = user.start("ui", "--json")
    url = json.loads(server.stdout.readline())["url"]
    with urllib.request.urlopen(
        f"{url}/get-artifact?run_uuid={best['run_id']}&path=confusion/test.png"
    ) as reply:
        assert reply.read() == (folder / "test.png").read_bytes()
    server.terminate()
    server.communicate(timeout=30)

    user.wait_for(lambda: not user.processes(), 20)
    assert requests_outward == []
    assert not {path.name for path in user.personal.iterdir()} - {".cache"}
    assert {path.name for path in user.folder.iterdir()} == {"s.yaml", ".confshape"}


def test_bad_input_exits_2_and_starts_nothing(user):
    sweep = user.write("s", parameters={"dropuot_1": 0})
    watch = (
        "import sys, atexit; atexit.register(lambda: print({'ray', 'torch', 'mlflow'} & set(sys.modules)))"
    )
    out, err = user.call("run", sweep, status=2, program=("-c", f"{watch}; import confshape.__main__"))
    assert out == "set()\n"
    assert "s.yaml, line 1" in err
    assert "Did you mean 'dropout_1'?" in err
    assert not user.home.exists()
    assert "no sweep 's'" in user.call("show", "s", status=2)[1]
    assert "cannot read" in user.call("check", "absent.yaml", status=2)[1]


def test_a_request_that_cannot_be_met_is_explained(user):
    err = user.call("run", user.write("s", resources={"cpu": 4096}, parameters=TINY), status=2)[1]
    assert "a worker needs 4096 CPU" in err


def test_two_sweeps_share_a_new_home_and_their_networks(user):
    parameters = TINY | {"dropout_1": {"values": [0, 0.1, 0.2]}}
    both = [user.start("run", user.write(name, parameters=parameters), "--json") for name in "ab"]
    a, b = (json.loads(user.finish(process)[0])["trials"] for process in both)
    assert [trial["metrics"] for trial in a] == [trial["metrics"] for trial in b]
    assert [[run.info.status for run in user.runs(name)[1]] for name in "ab"] == [["FINISHED"] * 3] * 2


def test_a_script_runs_sweeps_one_after_another_and_keeps_its_own_state(user):
    script = """
import os, signal, ray, confshape
before = dict(os.environ), signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
for seed in (0, 1):
    parameters = {"network": "softmax", "epochs": 1, "learning_rate": {"min": 1e-3, "max": 1, "log": True}}
    sweep = {"name": seed, "seed": seed, "data": {"train": "digits"}, "method": "bayes", "run_cap": 12}
    result = confshape.run(sweep | {"parameters": parameters}, progress=False)
    print(sum(trial.state == "complete" for trial in result.trials), ray.is_initialized())
assert before[0].items() <= os.environ.items() and "RAY_AUTH_TOKEN" not in os.environ
assert before[1:] == (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT))
"""
    assert user.call(program=("-c", script)) == ("12 False\n12 False\n", "")
