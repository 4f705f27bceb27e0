"""The child process that runs one errand. It takes a function's name, JSON arguments and an answer file."""

import json
import os
import pkgutil
import sys
from pathlib import Path

from confshape.results.tracking.causes import describe
from confshape.results.tracking.child import end_with_parent, watch_parent


def main() -> None:
    watch_parent()
    # Otherwise MLflow packs any uv project in the working folder, and later installs all that it locks.
    os.environ["MLFLOW_UV_AUTO_DETECT"] = "false"
    name, arguments, answer_file = sys.argv[1:]
    try:
        from confshape.results.tracking.database import connect

        function = pkgutil.resolve_name(f"{__package__}.{name}")
        answer = {"result": function(connect(os.environ["MLFLOW_TRACKING_URI"]), **json.loads(arguments))}
    except Exception as error:
        answer = {"problem": describe(error)}
    Path(answer_file).write_text(json.dumps(answer))
    end_with_parent()


if __name__ == "__main__":
    main()
