"""The child process that runs MLflow's web server on loopback. Its one argument is the port."""

import os
import sys

from confshape.results.tracking.causes import describe
from confshape.results.tracking.child import watch_parent


def main() -> None:
    watch_parent()
    from mlflow.cli import server

    from confshape.results.tracking.database import connect

    uri = os.environ["MLFLOW_BACKEND_STORE_URI"] = os.environ["MLFLOW_TRACKING_URI"]
    try:
        connect(uri)
    except Exception as error:
        sys.exit(describe(error))
    _use_own_webapp()
    server(["--host", "127.0.0.1", "--port", sys.argv[1], "--workers", "1"])


def _use_own_webapp() -> None:
    """Swaps only the application's name, so that `mlflow server` still sets up its own safeguards."""
    import mlflow.server

    # The function is private. Without it the UI still works, and merely opens in another mode.
    if build := getattr(mlflow.server, "_build_uvicorn_command", None):
        app = f"{__package__}.webapp:app"
        mlflow.server._build_uvicorn_command = lambda *args, **options: [*build(*args, **options)[:-1], app]


if __name__ == "__main__":
    main()
