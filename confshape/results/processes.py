"""Running one of confshape's modules as a child process, and hearing from it."""

import os
import sys
from typing import IO


def command(module: str, *arguments: str) -> list[str]:
    """Needs `import_path` in its environment. The working folder cannot shadow a library."""
    return [sys.executable, "-P", "-m", module, *arguments]


def import_path() -> dict[str, str]:
    """The variable with which a child imports the same code as this process."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def reserve_stdout() -> IO[str]:
    """Standard output, for a child's answers alone. Whatever a library prints goes to standard error."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return answers


def last_line(log: IO[str]) -> str:
    log.seek(0)
    return next((line.strip() for line in reversed(log.readlines()) if line.strip()), "it gave no reason")
