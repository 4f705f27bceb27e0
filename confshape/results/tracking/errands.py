"""Single requests to MLflow, each in a child process that ends with it."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from confshape.errors import SweepError
from confshape.results.processes import last_line
from confshape.results.tracking import child
from confshape.results.tracking.causes import presentable
from confshape.results.tracking.uris import public, sqlite_path

# A backstop for database drivers, which have no timeout of their own. It leaves time for a slow upload.
_PATIENCE_SECONDS = 600


def delete_runs(uri: str, sweep: str, sweep_id: str) -> int:
    """Deletes a sweep's runs, and its experiment if nothing else is in it. Returns how many trials had one.

    MLflow only marks them as deleted, until `mlflow gc` is run.
    """
    if (path := sqlite_path(uri)) and not path.exists():
        return 0
    try:
        return send(uri, "experiments:delete_sweep", {"sweep": sweep, "sweep_id": sweep_id})
    except SweepError as cause:
        message = f"Could not delete the runs of {sweep!r} from MLflow at {public(uri)}: {cause}."
        raise SweepError(message) from None


def send(uri: str, function: str, arguments: dict[str, Any], seconds: float = _PATIENCE_SECONDS) -> Any:
    """Calls `module:function` of this package with a client. A SweepError holds the cause, as a clause."""
    answer = _answer(uri, function, arguments, seconds)
    if "problem" in answer:
        raise SweepError(presentable(answer["problem"], uri))
    return answer["result"]


def _answer(uri: str, function: str, arguments: dict[str, Any], seconds: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as log:
        answer = Path(scratch, "answer.json")
        errand = function, json.dumps(arguments), str(answer)
        with child.start("runner", uri, *errand, stdout=log, stderr=log) as process:
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                return {"problem": f"it did not answer for {seconds:g} seconds"}
            finally:
                process.kill()
        return json.loads(answer.read_text()) if answer.exists() else {"problem": last_line(log)}
