"""A client of Ray Jobs, whose errors say what to do.

Jobs are submitted with Ray's SDK, which uploads their files. All other calls use the dashboard's HTTP API,
because the SDK has no timeouts, and its file download needs more ports than the dashboard's.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from confshape.errors import SweepError
from confshape.machine import environment

# Seconds to connect, and to wait for the next byte. A connection lost during suspend is never closed.
_TIMEOUT_SECONDS = (10, 120)
# The dashboard aborts a file download after this long.
DOWNLOAD_TIMEOUT_SECONDS = 3600
# By default Ray kills a job 3 seconds after SIGTERM, which is too soon to update MLflow.
_JOB_ENVIRONMENT = {"RAY_JOB_STOP_WAIT_TIME_S": "60"}


class UnreachableError(SweepError):
    """The cluster did not respond. A retry may succeed."""


@dataclass(frozen=True)
class RayJob:
    """The status of a job. `exit_status` is None if its command never ran, or was lost with its node."""

    job_id: str
    metadata: dict[str, str]
    has_ended: bool
    was_stopped: bool
    exit_status: int | None
    message: str

    @classmethod
    def from_json(cls, details: Mapping[str, Any]) -> "RayJob":
        """Return the job described by a `JobDetails` object of the Ray Jobs REST API."""
        return cls(
            job_id=details["submission_id"],
            metadata=details.get("metadata") or {},
            has_ended=details["status"] in ("STOPPED", "SUCCEEDED", "FAILED"),
            was_stopped=details["status"] == "STOPPED",
            exit_status=details.get("driver_exit_code"),
            message=details.get("message") or "",
        )


def is_auth_enabled() -> bool:
    """Return whether this process uses Ray's token authentication, which is on by default."""
    return os.environ.get("RAY_AUTH_MODE", "token").lower() == "token"


def load_auth_headers() -> dict[str, str]:
    """Return the HTTP header for the token in the locations that Ray documents, or `{}` if there is none."""
    if not is_auth_enabled():
        return {}
    token = os.environ.get("RAY_AUTH_TOKEN", "").strip()
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    if not token and path.is_file():
        token = path.read_text().strip()
    return {"Authorization": f"Bearer {token}"} if token else {}


class RayJobsClient:
    """The token is sent in each request's header, and in nothing that the cluster stores.

    Args:
        address: The URL of the head node's dashboard.

    Raises:
        UnreachableError: From the constructor and every method, if `address` does not respond.
        SweepError: Likewise, if it refuses the token or the request, or is not a Ray dashboard.
    """

    def __init__(self, address: str) -> None:
        self.address = address
        self._headers = load_auth_headers()
        with self._translate_errors():
            if "ray_version" not in self._send("GET", "/api/version").json():
                raise ValueError("/api/version names no Ray version")

    def submit_job(self, job_id: str, command: str, archive_path: Path, metadata: dict[str, str]) -> None:
        """Run the shell `command` on the head node, in a directory with the files of a zip archive."""
        # Importing Ray takes a second.
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
        # The SDK prefers this variable, and after it RAY_ADDRESS, to its `address` argument.
        with environment({"RAY_API_SERVER_ADDRESS": self.address}), self._translate_errors():
            try:
                JobSubmissionClient(self.address, headers=dict(self._headers)).submit_job(
                    entrypoint=command,
                    submission_id=job_id,
                    runtime_env={"working_dir": str(archive_path), "env_vars": _JOB_ENVIRONMENT},
                    metadata=metadata,
                )
            except RuntimeError as error:
                raise SweepError(
                    f"Ray Jobs at {self.address} refused a job: {_get_last_line(str(error))}"
                ) from None

    def list_jobs(self) -> list[RayJob]:
        """Return the submitted jobs, oldest first."""
        with self._translate_errors():
            jobs = [job for job in self._send("GET", "/api/jobs/").json() if job["submission_id"]]
            return [RayJob.from_json(job) for job in sorted(jobs, key=lambda job: job["start_time"] or 0)]

    def get_job(self, job_id: str) -> RayJob:
        """Return the status of the job `job_id`."""
        with self._translate_errors():
            return RayJob.from_json(self._send("GET", f"/api/jobs/{job_id}").json())

    def get_output(self, job_id: str) -> str:
        """Return what the job's command has printed, without the lines that Ray prints before it."""
        with self._translate_errors():
            log = self._send("GET", f"/api/jobs/{job_id}/logs").json()["logs"]
            return log.partition("Running entrypoint for job")[2].partition("\n")[2]

    def stop_job(self, job_id: str) -> None:
        """Have SIGTERM sent to the job's command, without waiting for it to end."""
        with self._translate_errors():
            self._send("POST", f"/api/jobs/{job_id}/stop")

    def download_file(self, node_id: str, file_name: str, output_path: Path) -> None:
        """Stream the file `file_name` in the log directory of the node `node_id` to `output_path`."""
        query = {"node_id": node_id, "filename": file_name, "lines": -1, "timeout": DOWNLOAD_TIMEOUT_SECONDS}
        with (
            output_path.open("wb") as file,
            self._translate_errors(),
            self._send("GET", "/api/v0/logs/file", params=query, stream=True) as response,
        ):
            file.writelines(response.iter_content(2**20))

    def _send(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        url = self.address + endpoint
        response = requests.request(method, url, headers=self._headers, timeout=_TIMEOUT_SECONDS, **options)
        if response.status_code in (401, 403):
            raise SweepError(
                f"Cannot authenticate to Ray at {self.address}. Put the cluster's token in "
                "~/.ray/auth_token, or name its file in RAY_AUTH_TOKEN_PATH."
            )
        if not response.ok:
            error_type = UnreachableError if response.status_code in (502, 503, 504) else SweepError
            cause = _get_last_line(response.text)
            raise error_type(f"Ray Jobs at {self.address} answered {response.status_code}: {cause}")
        return response

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise SweepError(f"{self.address} does not serve Ray Jobs: {error!r}.") from None
        except (requests.RequestException, ConnectionError) as error:
            raise UnreachableError(
                f"No answer from Ray Jobs at {self.address} ({type(error).__name__}). "
                "It is served by the head node's dashboard, often on port 8265."
            ) from None


def _get_last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:300]


def locate_log_directory() -> tuple[str, Path]:
    """Inside a job, return the node's id and the directory that `download_file` serves files from."""
    import ray

    with ray.init("auto", logging_level=logging.CRITICAL, log_to_driver=False):
        context = ray.get_runtime_context()
        return context.get_node_id(), Path(context.get_temp_dir(), context.get_session_name(), "logs")
