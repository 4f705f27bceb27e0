"""Examines each area in a process of its own, since a driver, a mount or Ray can hang or crash one."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from confshape.home import Home
from confshape.results import processes
from confshape.results.tracking.uris import redact
from confshape.sweep.doctor.findings import Diagnosis, Finding

# For each area: the seconds that it may take, and what to do if it hangs or crashes.
AREAS = {
    "devices": (240, "Check the GPU's driver with nvidia-smi, and reinstall torch and numba."),
    "cluster": (300, "Check the address, the token, and that no firewall lies between here and the nodes."),
    "storage": (90, "Check that the disks of the home and of CONFSHAPE_DATA are mounted and respond."),
    "tracking": (90, "Check MLFLOW_TRACKING_URI."),
}


def diagnose(home: Home, address: str | None) -> Diagnosis:
    # An address may hold a password, and any user of the machine can read a command line.
    settings = {"CONFSHAPE_HOME": str(home.path)} | ({"RAY_ADDRESS": address} if address else {})
    # The examiner imports Ray before it connects, and Ray reads this variable on import.
    settings["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    environment = os.environ | settings | processes.import_path()
    with ExitStack() as stack:
        started = {area: stack.enter_context(_start(area, environment)) for area in AREAS}
        return Diagnosis({area: examiner.findings() for area, examiner in started.items()})


class _Examiner:
    def __init__(self, area: str, environment: dict[str, str], answers: IO[str], log: IO[str]) -> None:
        self._seconds, self._fix = AREAS[area]
        self._deadline = time.monotonic() + self._seconds
        self._environment, self._answers, self._log = environment, answers, log
        command = processes.command(f"{__package__}.examiner", area, str(self._seconds))
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=answers, stderr=log
        )

    def findings(self) -> list[Finding]:
        """Keeps what was found before a hang or a crash."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, self._deadline - time.monotonic()))
        status, late = self._process.poll(), time.monotonic() >= self._deadline
        self.stop()
        self._answers.seek(0)
        found = [Finding(**json.loads(line)) for line in self._answers if line.endswith("\n")]
        if status != 0:
            # By the time that its turn comes, its own alarm may have ended one that hung.
            if late and (status is None or status < 0):
                what = f"did not finish in {self._seconds} seconds"
            else:
                what = f"ended with status {status}: {processes.last_line(self._log).rstrip('.')}"
            found.append(Finding("problem", f"The examination {what}.", self._fix))
        return [Finding(each.status, self._redact(each.message), each.fix) for each in found]

    def stop(self) -> None:
        """SIGTERM lets a private Ray shut down. A process on a dead mount may outlast SIGKILL."""
        for end in (self._process.terminate, self._process.kill):
            end()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(3)

    def _redact(self, text: str) -> str:
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            text = redact(text, self._environment.get(name, ""))
        token = self._environment.get("RAY_AUTH_TOKEN")
        return text.replace(token, "***") if token else text


@contextmanager
def _start(area: str, environment: dict[str, str]) -> Iterator[_Examiner]:
    with tempfile.TemporaryFile("a+") as answers, tempfile.TemporaryFile("a+", errors="replace") as log:
        examiner = _Examiner(area, environment, answers, log)
        try:
            yield examiner
        finally:
            examiner.stop()
