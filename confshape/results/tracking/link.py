"""The tracker's end of the conversation with its worker process."""

import contextlib
import json
import queue
import subprocess
import tempfile
import threading
from typing import IO, Any, cast

from confshape.errors import SweepError
from confshape.results.processes import last_line
from confshape.results.tracking import child

# A backstop for database drivers, which have no timeout of their own.
_SILENCE_SECONDS = 60


class Link:
    """A worker process. After one failure it is of no more use."""

    def __init__(self, uri: str, *arguments: str) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = child.start("worker", uri, *arguments, stdout=subprocess.PIPE, stderr=self._log)
        self._requests = cast(IO[str], self._process.stdin)
        self._answers: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def ask(self, request: dict[str, Any]) -> str | None:
        """Has the worker carry out a request, and returns the id of the trial's run."""
        # A worker that has ended left its reason among the answers.
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request, default=_plain), file=self._requests, flush=True)
        try:
            while (answer := self._answers.get(timeout=_SILENCE_SECONDS)) == {}:
                pass
        except queue.Empty:
            raise SweepError(f"it did not answer for {_SILENCE_SECONDS} seconds") from None
        if answer is None:
            raise SweepError(f"the logging process ended: {last_line(self._log)}")
        if "problem" in answer:
            raise SweepError(answer["problem"])
        return answer["run_id"]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        self._log.close()

    def _read(self) -> None:
        with cast(IO[str], self._process.stdout) as lines:
            for line in lines:
                self._answers.put(json.loads(line))
        self._answers.put(None)


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, and anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
