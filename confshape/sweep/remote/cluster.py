"""One sweep on a cluster, through Ray Jobs."""

import json
import shlex
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from confshape.errors import InputError, SweepError
from confshape.execution.ray_tune.submission import RayJob, RayJobsClient, UnreachableError
from confshape.home import Home, digest, slug
from confshape.machine import terminate_like_interrupt
from confshape.results.summary import SweepResult
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.definition import Definition
from confshape.sweep.remote import bundle, uploads
from confshape.sweep.remote.addresses import Destination
from confshape.sweep.remote.download_client import check_same_sweep, download_sweep
from confshape.sweep.remote.protocol import ERROR_PREFIX, PART_FILE, RESPONSE_PREFIX

# Keys of a job's metadata: the name of the sweep that it drives, and a hash of its request.
NAME_KEY = "confshape.sweep"
REQUEST_KEY = "confshape.request"
_POLL_INTERVAL_SECONDS = 0.5
_RECONNECT_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Submission:
    """A submitted sweep. `job` is Ray's id for its job; `attached` is whether it was already running."""

    name: str
    address: str
    job: str
    attached: bool

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class ClusterSweep:
    """A handle on the sweep `name` at the Ray Jobs `address`, whose results are fetched into `home`."""

    def __init__(self, name: str, address: str, home: Home, console: Console) -> None:
        self._name = name
        self._home = home
        self._console = console
        self._trial_log = TrialLog.for_sweep(home, name)
        self._client = RayJobsClient(address)

    def submit(self, definition: Definition, retry: bool = False) -> Submission:
        """Start the sweep's job, or attach to it if it is running.

        Raises:
            InputError: If the local home has another sweep of this name.
            SweepError: If the sweep is running with other settings, or a job fails.
        """
        self._home.create()
        request, files = bundle.build_sweep_request(definition, self._home.downloads)
        metadata = {NAME_KEY: self._name, REQUEST_KEY: digest(request, definition.get_file_hashes())}
        if self._trial_log.read().exists:
            check_same_sweep(self._trial_log, self._inspect_home([])["sweep_id"])
        running_job = next((job for job in self._list_sweep_jobs() if not job.has_ended), None)
        if running_job and running_job.metadata.get(REQUEST_KEY) not in (None, metadata[REQUEST_KEY]):
            raise SweepError(
                f"The sweep {self._name!r} is already running at {self._client.address}, with other "
                f"settings. To apply these, first: {self._format_command('stop')}"
            )
        Destination(self._client.address, str(definition.folder)).save(self._trial_log)
        if running_job:
            return Submission(self._name, self._client.address, running_job.job_id, attached=True)
        part_hashes = []
        if sum(path.stat().st_size for path in files.values()) > uploads.MAX_PART_BYTES:
            part_hashes = self._upload_in_parts(files)
            files = {}
        job_id = self._start_job("run", request | {"retry": retry, "parts": part_hashes}, files, metadata)
        return Submission(self._name, self._client.address, job_id, attached=False)

    def run(self, definition: Definition, retry: bool = False) -> SweepResult:
        """Submit, follow and fetch the sweep. Return and raise what a local run would."""
        submission = self.submit(definition, retry)
        verb = "Attached to" if submission.attached else "Submitted as"
        self._console.print(f"{verb} {submission.job} at {submission.address}. Ctrl-C detaches.")
        job, error = self._stream_output(submission.job)
        if not (error or _was_interrupted(job)):
            return self.fetch()
        if not isinstance(error, InputError):
            self._fetch_partial_results()
        raise error or KeyboardInterrupt

    def follow(self) -> SweepResult:
        """Wait for the sweep's job to end, and fetch its results."""
        jobs = self._list_sweep_jobs()
        # A second driver, which was refused at once, can be newer than the one that runs.
        job = next((job for job in jobs if not job.has_ended), jobs[-1] if jobs else None)
        if job and (error := self._stream_output(job.job_id)[1]):
            self._fetch_partial_results()
            raise error
        return self._fetch_ended_sweep()

    def stop(self) -> SweepResult:
        """Stop the sweep's job, and fetch its results."""
        for job in self._list_sweep_jobs():
            if job.has_ended:
                continue
            # Ray ignores the request for a job that it has yet to start.
            while not self._client.get_job(job.job_id).has_ended:
                self._client.stop_job(job.job_id)
                time.sleep(_POLL_INTERVAL_SECONDS / 2)
            self._console.print(f"Stopped {job.job_id}.")
        return self._fetch_ended_sweep()

    def fetch(self) -> SweepResult:
        """Copy the results so far into the local home, and return them."""
        stored = Destination.load(self._trial_log)
        destination = Destination(self._client.address, stored.base_directory if stored else str(Path.cwd()))
        return download_sweep(self._download_archive, self._home, self._name, destination, self._console)

    def _fetch_partial_results(self) -> None:
        """Download completed trials. Suppress errors, so that they do not mask the job's exception."""
        with suppress(InputError, SweepError):
            self.fetch()

    def _fetch_ended_sweep(self) -> SweepResult:
        result = self.fetch()
        if result.state == "running":
            raise SweepError(
                f"The sweep {self._name!r} runs on the head node, but was not submitted as a job. "
                "Its results so far have been fetched; follow or stop it on that node."
            )
        return result

    def _list_sweep_jobs(self) -> list[RayJob]:
        return [job for job in self._client.list_jobs() if job.metadata.get(NAME_KEY) == self._name]

    def _inspect_home(self, part_hashes: list[str]) -> dict[str, Any]:
        job_id = self._start_job("inspect", {"name": self._name, "parts": part_hashes}, {}, {})
        return self._wait_for_response(job_id, "sweep_id", "missing_parts")

    def _upload_in_parts(self, files: bundle.Files) -> list[str]:
        """Upload the parts of `files` that the head node lacks, and return the hashes of all parts."""
        with tempfile.TemporaryDirectory(prefix="confshape-") as directory:
            part_paths = uploads.split_into_parts(files, Path(directory))
            part_hashes = [path.name for path in part_paths]
            missing_hashes = self._inspect_home(part_hashes)["missing_parts"]
            for number, path in enumerate(part_paths, 1):
                if path.name in missing_hashes:
                    self._console.print(f"Uploading the data: part {number} of {len(part_paths)}.")
                    self._wait_for_response(self._start_job("upload", {}, {PART_FILE: path}, {}))
        return part_hashes

    def _download_archive(self, excluded_paths: list[str], output_path: Path) -> None:
        job_id = self._start_job("download", {"name": self._name, "excluded_paths": excluded_paths}, {}, {})
        try:
            response = self._wait_for_response(job_id, "node_id", "file_name")
            self._client.download_file(response["node_id"], response["file_name"], output_path)
        finally:
            with suppress(SweepError):
                self._client.stop_job(job_id)

    def _start_job(
        self, action: str, request: dict[str, Any], files: bundle.Files, metadata: dict[str, str]
    ) -> str:
        job_id = f"confshape-{action}-{slug(self._name)}-{uuid.uuid4().hex[:8]}"
        with bundle.create_job_archive(request, files) as archive_path:
            self._client.submit_job(
                job_id, f"exec python -m {__package__}.head {action}", archive_path, metadata
            )
        return job_id

    def _wait_for_response(self, job_id: str, *required_keys: str) -> dict[str, Any]:
        while True:
            job, output = self._poll_job(job_id)
            response = _parse_prefixed_line(output, RESPONSE_PREFIX)
            if isinstance(response, dict) and response.keys() >= set(required_keys):
                return response
            if job.has_ended or response is not None:
                error = _get_job_error(job, output) if job.has_ended else None
                raise error or SweepError(f"The job {job_id} gave no valid response.")
            time.sleep(_POLL_INTERVAL_SECONDS / 2)

    def _stream_output(self, job_id: str) -> tuple[RayJob, Exception | None]:
        """Print the job's output until it ends, starting with the last 5 lines that it already has."""
        printed_count = None
        try:
            with terminate_like_interrupt():
                while True:
                    job, output = self._poll_job(job_id)
                    lines = [line for line in output.split("\n")[:-1] if not line.startswith(ERROR_PREFIX)]
                    for line in lines[-5 if printed_count is None else printed_count :]:
                        self._console.print(line)
                    printed_count = len(lines)
                    if job.has_ended:
                        return job, _get_job_error(job, output)
                    time.sleep(_POLL_INTERVAL_SECONDS)
        except KeyboardInterrupt:
            self._console.print(
                f"Detached; the sweep goes on. To return to it: {self._format_command('follow')}"
            )
            raise

    def _poll_job(self, job_id: str) -> tuple[RayJob, str]:
        """Return the job's status and output. The status is read first, so an ended job's output is whole."""
        deadline = time.monotonic() + _RECONNECT_TIMEOUT_SECONDS
        while True:
            try:
                return self._client.get_job(job_id), self._client.get_output(job_id)
            except UnreachableError as error:
                if time.monotonic() > deadline:
                    raise SweepError(
                        f"{error} If the cluster is up: {self._format_command('follow')}"
                    ) from None
                time.sleep(4 * _POLL_INTERVAL_SECONDS)

    def _format_command(self, verb: str) -> str:
        return f"confshape {verb} {shlex.quote(self._name)}"


def _parse_prefixed_line(output: str, prefix: str) -> Any:
    """Return the JSON value after `prefix`, or None until its line is complete."""
    line, newline, _ = output.partition(prefix)[2].partition("\n")
    try:
        return json.loads(line) if newline else None
    except ValueError as error:
        raise SweepError(f"A job's response is damaged: {error}.") from None


def _was_interrupted(job: RayJob) -> bool:
    return job.was_stopped or job.exit_status == 130


def _get_job_error(job: RayJob, output: str) -> Exception | None:
    if job.exit_status == 0 or _was_interrupted(job):
        return None
    if message := _parse_prefixed_line(output, ERROR_PREFIX):
        return InputError(message) if job.exit_status == 2 else SweepError(message)
    cause = (output.strip() or job.message.strip()).rpartition("\n")[2]
    if job.exit_status == 127 or cause.startswith(("ModuleNotFoundError", "ImportError")):
        cause += ". `python` on the PATH that Ray was started with needs confshape's libraries."
    status = "" if job.exit_status is None else f" with status {job.exit_status}"
    return SweepError(f"The job {job.job_id} failed{status}: {cause}")
