"""Serves the MLflow UI to this machine alone."""

import errno
import http.client
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from confshape.errors import InputError, SweepError
from confshape.results.processes import last_line
from confshape.results.tracking import child
from confshape.results.tracking.uris import is_web, public, redact

_HOST = "127.0.0.1"
_USUAL_PORTS = range(5000, 5100)
_START_SECONDS = 120
_STOP_SECONDS = 3


@dataclass(frozen=True)
class Server:
    """A running UI. `wait()` blocks for as long as it runs; for a server of someone else's, not at all."""

    url: str
    wait: Callable[[], None]


@contextmanager
def serve(uri: str, port: int | None = None) -> Iterator[Server]:
    """Runs the UI on the store at `uri` until the block, or this process, ends."""
    if is_web(uri):
        yield Server(public(uri), wait=lambda: None)
        return
    with (
        _claimed_port(port) as claimed,
        tempfile.TemporaryFile("a+", errors="replace") as log,
        child.start("server", uri, str(claimed), stdout=log, stderr=log) as process,
    ):

        def wait() -> None:
            if process.wait() != 0:
                fail("stopped")

        def fail(what: str) -> NoReturn:
            raise SweepError(f"The MLflow UI on {public(uri)} {what}: {redact(last_line(log), uri)}")

        try:
            if not _comes_up(process, claimed):
                fail("did not start")
            yield Server(f"http://{_HOST}:{claimed}", wait)
        finally:
            _stop(process)


@contextmanager
def _claimed_port(asked: int | None) -> Iterator[int]:
    with socket.socket(type=socket.SOCK_DGRAM) as claim:
        yield _choose_port(asked, claim)


def _choose_port(asked: int | None, claim: socket.socket) -> int:
    if asked is None:
        if free := next((port for port in _USUAL_PORTS if not _refusal(port, claim)), None):
            return free
        raise SweepError(f"Ports {_USUAL_PORTS[0]} to {_USUAL_PORTS[-1]} are all taken. Ask for another.")
    if not 0 < asked < 65536:
        raise InputError(f"A port is a number from 1 to 65535; got {asked}.")
    if refusal := _refusal(asked, claim):
        raise InputError(f"Port {asked} {refusal}. Ask for another, or for none to get a free one.")
    return asked


def _refusal(port: int, claim: socket.socket) -> str | None:
    try:
        socket.create_server((_HOST, port)).close()
        # MLflow takes seconds to listen. The UDP port of that number keeps another UI off it meanwhile.
        claim.bind((_HOST, port))
    except OSError as error:
        return "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
    return None


def _comes_up(process: subprocess.Popen[str], port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        # Unlike urllib, http.client ignores proxy settings.
        with (
            suppress(OSError, http.client.HTTPException),
            closing(http.client.HTTPConnection(_HOST, port, timeout=5)) as connection,
        ):
            connection.request("GET", "/health")
            if connection.getresponse().status == http.client.OK:
                return True
        time.sleep(0.1)
    return False


def _stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
