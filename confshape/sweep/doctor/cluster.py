"""A private Ray on this machine, or the cluster that RAY_ADDRESS names."""

import os
import socket
from collections.abc import Iterator
from urllib.parse import urlsplit

import requests

from confshape.errors import InputError, SweepError
from confshape.execution.ray_tune.connection import connect_to_ray
from confshape.execution.ray_tune.node_probe import NodeProbeResult, probe_nodes
from confshape.execution.ray_tune.submission import is_auth_enabled, load_auth_headers
from confshape.results.tracking.causes import describe
from confshape.results.tracking.uris import is_web, public
from confshape.sweep.doctor.findings import Finding, summary

_KNOCK_SECONDS = 10
_SURVEY_SECONDS = 180
_TOKEN_FIX = (
    "Run `ray get-auth-token` on the head node, and put the token in ~/.ray/auth_token here, "
    "or in a file that RAY_AUTH_TOKEN_PATH names."
)
_ADDRESS_FIX = "Check that the head node runs, and that its address and port are open to this machine."
_NODE_FIX = "Give every node the same environment as this machine, with a torch that suits its GPUs."


def examine() -> Iterator[Finding]:
    if not (address := os.environ.get("RAY_ADDRESS")):
        yield _examine_private()
    elif not (headers := load_auth_headers()) and is_auth_enabled():
        yield Finding("problem", f"There is no Ray token for the cluster at {public(address)}.", _TOKEN_FIX)
    else:
        if not headers:
            risk = "Ray's authentication is off, so anyone who can reach the cluster can run code on it."
            yield Finding("warning", risk, "Unset RAY_AUTH_MODE, here and on the nodes.")
        if is_web(address):
            yield examine_jobs(address, headers)
        else:
            yield from _examine_nodes(address)


def _examine_private() -> Finding:
    try:
        with connect_to_ray(None):
            [visit] = probe_nodes(str, _SURVEY_SECONDS)
            if visit.error:
                raise visit.error
    except Exception as error:
        fix = "Check that the temporary folder (TMPDIR) has space, and that loopback connections are allowed."
        return Finding("problem", f"A private Ray does not work here: {summary(error)}.", fix)
    return Finding("ok", "No cluster is named. A private Ray starts here and runs work.")


def examine_jobs(address: str, headers: dict[str, str]) -> Finding:
    server = f"Ray Jobs at {public(address)}"
    try:
        reply = requests.get(f"{address.rstrip('/')}/api/version", headers=headers, timeout=_KNOCK_SECONDS)
        if reply.status_code in (401, 403):
            return Finding("problem", f"{server} refuses this machine's token.", _TOKEN_FIX)
        reply.raise_for_status()
        version = reply.json()["ray_version"]
    except (OSError, ValueError, KeyError) as error:
        return Finding("problem", f"{server} cannot be reached: {describe(error)}.", _ADDRESS_FIX)
    return Finding(
        "warning",
        f"{server} answers, with Ray {version}. Its nodes cannot be examined through this address.",
        "Run `confshape doctor --address auto` on the head node.",
    )


def _examine_nodes(address: str) -> Iterator[Finding]:
    if refusal := _knock(address):
        yield Finding("problem", f"No Ray cluster answers at {public(address)}: {refusal}.", _ADDRESS_FIX)
        return
    # Only now is PyTorch worth importing.
    from confshape.sweep.doctor import node

    try:
        with connect_to_ray(address):
            for visit in probe_nodes(node.answer, _SURVEY_SECONDS):
                yield from judge_visit(visit)
    # Ray raises RuntimeError if the cluster has another Python or Ray.
    except (InputError, SweepError, RuntimeError) as error:
        said = " ".join(str(error).split())
        yield Finding("problem", said, _fix_for(said))


def _fix_for(refusal: str) -> str:
    if "token" in refusal.lower():
        return _TOKEN_FIX
    return _NODE_FIX if "mismatch" in refusal else _ADDRESS_FIX


def _knock(address: str) -> str | None:
    """Why the port is closed, if it is. Ray would go on trying for minutes."""
    if address == "auto":
        return None
    try:
        parts = urlsplit(f"//{address}")
        if not parts.port or parts.username:
            return "an address is HOST:PORT, auto, or http://HOST:PORT for Ray Jobs"
        socket.create_connection((parts.hostname, parts.port), _KNOCK_SECONDS).close()
    except (OSError, ValueError) as error:
        return describe(error)
    return None


def judge_visit(visit: NodeProbeResult) -> Iterator[Finding]:
    from confshape.sweep.doctor import exercise, node

    if visit.error:
        yield _explain(visit, visit.error)
        return
    yield exercise.judge(f"Node {visit.node}, {visit.result.device}", visit.result.changes)
    theirs, ours = visit.result.versions, node.versions()
    others = [f"{name} {theirs[name]} (here {ours[name]})" for name in ours if theirs[name] != ours[name]]
    if others and visit.device == "cpu":
        yield Finding("warning", f"Node {visit.node} has {', '.join(others)}.", _NODE_FIX)


def _explain(visit: NodeProbeResult, error: BaseException) -> Finding:
    place = f"Node {visit.node}, {'CPU' if visit.device == 'cpu' else 'GPU'}"
    if not isinstance(error, TimeoutError):
        return Finding("problem", f"{place} cannot train: {summary(error)}.", _NODE_FIX)
    if visit.device == "cuda" and not visit.started:
        return Finding("warning", f"{place} is taken by other work.", "Examine it again when it is free.")
    fix = "Check the node's load and driver, and that Ray's worker ports are open between it and here."
    return Finding("problem", f"{place} did not answer in {_SURVEY_SECONDS} seconds.", fix)
