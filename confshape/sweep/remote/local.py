"""One sweep whose driver is another process that uses this home."""

import os
import platform
import signal
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from rich.console import Console

from confshape.errors import SweepError
from confshape.results.summary import SweepResult
from confshape.store.trial_log import TrialLog

_POLL_SECONDS = 0.5
# How long a driver may take, after its last trial, to bring MLflow into line.
_SHUTDOWN_TIMEOUT_SECONDS = 120


class LocalSweep:
    def __init__(self, trial_log: TrialLog, console: Console) -> None:
        self._trial_log, self._console = trial_log, console

    def follow(self) -> SweepResult:
        trial_log, shown = self._trial_log, ""
        while trial_log.read().state == "running":
            finished = sum(trial.finished for trial in trial_log.trials.values())
            if (line := f"{finished}/{trial_log.header.trial_count} trials") != shown:
                self._console.print(shown := line)
            time.sleep(_POLL_SECONDS)
        with (
            suppress(Timeout, PermissionError),
            FileLock(trial_log.lock_path, timeout=_SHUTDOWN_TIMEOUT_SECONDS),
        ):
            pass
        return SweepResult.from_trial_log(trial_log.read())

    def stop(self) -> SweepResult:
        if self._trial_log.read().state == "running":
            with suppress(ProcessLookupError):
                os.kill(self._get_driver_pid(), signal.SIGTERM)
        return self.follow()

    def _get_driver_pid(self) -> int:
        name, driver = self._trial_log.header.name, self._trial_log.header.driver
        if driver.get("host") != platform.node():
            raise SweepError(
                f"The sweep {name!r} runs on {driver.get('host', 'another machine')}; stop it there."
            )
        if not _has_open_file(driver["pid"], self._trial_log.lock_path):
            raise SweepError(
                f"The sweep {name!r} is not held by process {driver['pid']}, its last known driver. "
                "It may be starting, or belong to another user or container."
            )
        return driver["pid"]


def _has_open_file(pid: int, path: Path) -> bool:
    """A killed driver's id may have gone to another process. Where there is no /proc, it is trusted."""
    if not Path("/proc/self/fd").exists():
        return True
    return path.resolve() in map(_read_link, Path(f"/proc/{pid}/fd").glob("*"))


def _read_link(link: Path) -> Path | None:
    try:
        return link.readlink()
    except OSError:
        return None
