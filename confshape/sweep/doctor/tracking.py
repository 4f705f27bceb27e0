"""The MLflow store or server."""

from collections.abc import Iterator

from confshape.errors import SweepError
from confshape.home import Home
from confshape.results.tracking.errands import send
from confshape.results.tracking.uris import public, sqlite_path, tracking_uri
from confshape.sweep.doctor.findings import Finding

_SECONDS = 60
_SERVER_FIX = (
    "Check MLFLOW_TRACKING_URI, the login and that the server runs, or unset it to log in the home. "
    "Meanwhile sweeps still run, and log when they are run again."
)
_FILE_FIX = "Move the file away. Running each sweep again logs it afresh, and retrains nothing."


def examine() -> Iterator[Finding]:
    uri = tracking_uri(Home.find().path)
    if (path := sqlite_path(uri)) and not path.exists():
        yield Finding("ok", f"The first sweep will create MLflow's database, {path}.")
        return
    try:
        send(uri, "experiments:has_any", {}, _SECONDS)
    except SweepError as cause:
        fix = _FILE_FIX if path else _SERVER_FIX
        yield Finding("problem", f"MLflow at {public(uri)} cannot be used: {cause}.", fix)
    else:
        yield Finding("ok", f"MLflow at {public(uri)} answers.")
