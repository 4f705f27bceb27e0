"""Writes a sweep's report."""

from pathlib import Path

from rich.console import Console

from confshape.data.splits import Splits
from confshape.errors import InputError, SweepError
from confshape.home import Home, check_file, slug, write_atomically
from confshape.machine import collector_paused
from confshape.results.report.page import html
from confshape.store.trial_log import TrialLog
from confshape.sweep.browsing import findings, has_models
from confshape.sweep.running import continuation


@collector_paused()
def write_report(home: Home, trial_log: TrialLog, out: Path | None, samples: bool, console: Console) -> Path:
    path = out or Path(f"{slug(trial_log.header.name)}.html")
    check_file(path, "report.html")
    splits = _data(home, trial_log, console) if samples and has_models(trial_log) else None
    write_atomically(path, html(findings(home, trial_log, splits)).encode(errors="backslashreplace"))
    return path


def _data(home: Home, trial_log: TrialLog, console: Console) -> Splits | None:
    try:
        return continuation.stored_data(continuation.stored_definition(trial_log), trial_log, home)
    except (InputError, SweepError, OSError) as error:
        console.print(f"Note: the report shows no samples, since the data cannot be read. {error}")
        return None
