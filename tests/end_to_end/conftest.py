import json
import os
import subprocess
import sys
import time

import psutil
import pytest
from mlflow import MlflowClient

from confshape.results.tracking import tracking_uri


class User:
    """Runs the real command, with real Ray and MLflow, in a folder whose path is long and awkward."""

    def __init__(self, root):
        self.folder = root / ("Prøve ç " + "x" * 90)
        self.personal = root / "personal"
        self.folder.mkdir()
        self.personal.mkdir()
        self.home, self.python = self.folder / ".confshape", sys.executable
        # Every process that a command starts inherits this marker.
        self.environment = os.environ | {"HOME": str(self.personal), "CONFSHAPE_TEST_USER": str(root)}

    def write(self, name, **keys):
        sweep = {"name": name, "data": {"train": "digits"}} | keys
        (self.folder / f"{name}.yaml").write_text(json.dumps(sweep))
        return f"{name}.yaml"

    def start(self, *arguments, program=("-m", "confshape")):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [self.python, *program, *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, start_new_session=True, **pipes
        )

    def call(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=240)
        assert process.returncode == status, err
        assert "Traceback" not in err
        return out, err

    def json(self, *arguments):
        return json.loads(self.call(*arguments, "--json")[0])

    def processes(self):
        marker = self.environment["CONFSHAPE_TEST_USER"]
        found = psutil.process_iter(["environ", "name"])
        return [each for each in found if (each.info["environ"] or {}).get("CONFSHAPE_TEST_USER") == marker]

    def runs(self, name):
        client = MlflowClient(tracking_uri(self.home))
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        return client, [run for run in runs if "summary" not in run.data.tags]

    @staticmethod
    def wait_for(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "waited too long"
            time.sleep(0.1)
        return found


@pytest.fixture
def user(tmp_path, monkeypatch):
    # Otherwise Ray's processes overwrite their environment, marker included, with their titles.
    monkeypatch.setenv("SPT_NOENV", "1")
    found = User(tmp_path)
    yield found
    for process in found.processes():
        process.kill()
