"""Why a request failed, as a clause for a message."""

import json

from confshape.results.tracking.uris import redact

_LONGEST = 400
_REFUSALS = {
    401: "it refused the login (401). Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
    "or MLFLOW_TRACKING_TOKEN",
    403: "it denied permission (403). Another user may own the experiment or model of this name, "
    "or the server may not accept this host name (MLFLOW_SERVER_ALLOWED_HOSTS)",
}


def describe(error: BaseException) -> str:
    """The cause, without the layers that MLflow, requests and SQLAlchemy wrap around it."""
    # A reply that is not JSON is a symptom: the error around it has the HTTP status.
    while (inner := error.__cause__ or error.__context__) and not isinstance(inner, json.JSONDecodeError):
        error = inner
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if (status := _http_status(error)) in _REFUSALS:
        return _REFUSALS[status]
    return str(error).strip().partition("\n")[0].partition(" Response body:")[0] or type(error).__name__


def _http_status(error: BaseException) -> int:
    """Of an error of MLflow's, or of one of requests', which is what a refused artifact raises."""
    if hasattr(error, "get_http_status_code"):
        return error.get_http_status_code()
    return getattr(getattr(error, "response", None), "status_code", 0)


def presentable(cause: str, uri: str) -> str:
    """Short, without credentials, and without a full stop."""
    return redact(cause, uri)[:_LONGEST].rstrip(".")
