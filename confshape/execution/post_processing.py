"""Run each trial's post-processing: on a worker if it is expensive, and otherwise on the I/O pool."""

import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any

from confshape.execution.event_loop import EventLoop
from confshape.execution.executor import ObjectLostError, ObjectReference
from confshape.execution.failures import FailureKind, TaskFailure
from confshape.execution.worker import Worker
from confshape.execution.worker_pool import PooledWorker, WorkerPool, WorkerState
from confshape.home import write_missing_files

# Once inline jobs take longer than this on average, the later ones go to workers.
_MAX_INLINE_SECONDS = 0.03
# The first inline jobs pay for imports and compilation, so the mean starts from this many free ones.
_PRIOR_JOB_COUNT = 30
# Cheap jobs that become ready together go to a worker as one job, from this many on.
_MIN_GROUP_SIZE = 16
_MAX_GROUP_SIZE = 64
# After this many failures on workers a job runs on the driver, where an exception reaches the user.
_MAX_REMOTE_ATTEMPTS = 2


@dataclass(frozen=True)
class JobInput:
    """An input that `load` reads from the store. Concurrent jobs share the inputs with equal keys."""

    key: Hashable
    load: Callable[[], Any]


@dataclass(frozen=True)
class JobOutput:
    """A job's `result`, and the content-addressed `files`, by path, that it refers to."""

    result: Any
    files: dict[str, bytes] = field(default_factory=dict)

    def persist(self) -> Any:
        """Write the files, and return the result. Only the driver may call this."""
        write_missing_files(self.files)
        return self.result


@dataclass(frozen=True)
class PostProcessingJob:
    """A pure function of stored results.

    Attributes:
        compute: Takes the loaded inputs as arguments. It must be picklable, and must access no file.
        inputs: The arguments of `compute`.
        is_expensive: Whether the job is known to be worth a worker.
    """

    compute: Callable[..., JobOutput]
    inputs: Sequence[JobInput]
    is_expensive: bool = False

    def run(self) -> Any:
        """Load, compute and persist on the calling thread."""
        return self.compute(*(job_input.load() for job_input in self.inputs)).persist()


@dataclass(eq=False)
class _RemoteJob:
    job: PostProcessingJob
    on_done: Callable[[Any], None]
    failure_count: int = 0


class JobRunner:
    """Queues post-processing jobs, and transfers each shared input to the workers once."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._queue: deque[_RemoteJob] = deque()
        self._reference_counts: Counter[Hashable] = Counter()
        self._references: dict[Hashable, ObjectReference] = {}
        self._loading_keys: set[Hashable] = set()
        self._jobs_awaiting_inputs: dict[_RemoteJob, PooledWorker] = {}
        self._cheap_jobs: list[tuple[PostProcessingJob, Callable[[Any], None]]] = []
        self._inline_seconds = 0.0
        self._inline_count = _PRIOR_JOB_COUNT
        # The jobs that are queued for a worker or run on one.
        self.remote_count = 0

    @property
    def has_jobs(self) -> bool:
        """Whether any job is unfinished, apart from those on the I/O pool."""
        return bool(self.remote_count or self._cheap_jobs)

    @property
    def queued_count(self) -> int:
        return len(self._queue)

    def submit(self, job: PostProcessingJob, on_done: Callable[[Any], None]) -> None:
        """Run `job`, and then call `on_done(result)` on the event loop."""
        if job.is_expensive or self._inline_seconds > _MAX_INLINE_SECONDS * self._inline_count:
            self._reference_counts.update(job_input.key for job_input in job.inputs)
            self._queue.append(_RemoteJob(job, on_done))
            self.remote_count += 1
        else:
            self._cheap_jobs.append((job, on_done))

    def start_cheap_jobs(self, has_workers: bool) -> None:
        """Start the cheap jobs submitted since the last call: inline, or on workers if there are many."""
        cheap_jobs = self._cheap_jobs
        self._cheap_jobs = []
        for group in batched(cheap_jobs, _MAX_GROUP_SIZE):
            if has_workers and len(group) >= _MIN_GROUP_SIZE:
                jobs, callbacks = zip(*group, strict=True)
                self.submit(_combine_jobs(jobs), partial(_call_each, callbacks))
            else:
                for job, on_done in group:
                    self._run_inline(job, on_done)

    def run_queued_jobs_inline(self) -> None:
        """Move the queued jobs to the driver, when no further worker will start."""
        while self._queue:
            remote_job = self._queue.popleft()
            self._release_inputs(remote_job)
            self._run_inline(remote_job.job, remote_job.on_done)

    def dispatch(self, pool: WorkerPool, worker: PooledWorker) -> None:
        """Give the next queued job to the idle `worker`."""
        remote_job = self._queue.popleft()
        worker.state = WorkerState.BUSY
        self._jobs_awaiting_inputs[remote_job] = worker
        for job_input in remote_job.job.inputs:
            if job_input.key not in self._references and job_input.key not in self._loading_keys:
                self._loading_keys.add(job_input.key)
                self._loop.submit_io(
                    partial(_load_and_share, pool, job_input),
                    partial(self._add_reference, pool, job_input.key),
                )
        self._start_loaded_jobs(pool)

    def _run_inline(self, job: PostProcessingJob, on_done: Callable[[Any], None]) -> None:
        def run_and_time() -> tuple[Any, float]:
            start_time = time.thread_time()
            return job.run(), time.thread_time() - start_time

        def finish(timed_result: tuple[Any, float]) -> None:
            self._inline_seconds += timed_result[1]
            self._inline_count += 1
            on_done(timed_result[0])

        self._loop.submit_io(run_and_time, finish)

    def _add_reference(self, pool: WorkerPool, key: Hashable, reference: ObjectReference) -> None:
        self._loading_keys.remove(key)
        self._references[key] = reference
        self._start_loaded_jobs(pool)

    def _start_loaded_jobs(self, pool: WorkerPool) -> None:
        for remote_job, worker in list(self._jobs_awaiting_inputs.items()):
            keys = [job_input.key for job_input in remote_job.job.inputs]
            if all(key in self._references for key in keys):
                del self._jobs_awaiting_inputs[remote_job]
                pool.call(
                    worker,
                    Worker.run_job,
                    [remote_job.job.compute, *(self._references[key] for key in keys)],
                    partial(self._persist_output, pool, worker, remote_job),
                    partial(self._handle_worker_failure, pool, worker, remote_job),
                )

    def _persist_output(
        self, pool: WorkerPool, worker: PooledWorker, remote_job: _RemoteJob, _: None, output: ObjectReference
    ) -> None:
        def persist() -> Any:
            try:
                return pool.executor.get_object(output).persist()
            except ObjectLostError as error:
                return TaskFailure(FailureKind.WORKER_ERROR, str(error))

        def finish(result: Any) -> None:
            if isinstance(result, TaskFailure):
                self._retry(remote_job)
            else:
                self._release_inputs(remote_job)
                remote_job.on_done(result)

        worker.state = WorkerState.IDLE
        self._loop.submit_io(persist, finish)

    def _handle_worker_failure(
        self, pool: WorkerPool, worker: PooledWorker, remote_job: _RemoteJob, _: TaskFailure
    ) -> None:
        pool.discard(worker)
        self._retry(remote_job)

    def _retry(self, remote_job: _RemoteJob) -> None:
        remote_job.failure_count += 1
        if remote_job.failure_count < _MAX_REMOTE_ATTEMPTS:
            self._queue.appendleft(remote_job)
        else:
            self._release_inputs(remote_job)
            self._run_inline(remote_job.job, remote_job.on_done)

    def _release_inputs(self, remote_job: _RemoteJob) -> None:
        self.remote_count -= 1
        for job_input in remote_job.job.inputs:
            self._reference_counts[job_input.key] -= 1
            if not self._reference_counts[job_input.key]:
                del self._reference_counts[job_input.key]
                self._references.pop(job_input.key, None)


def _combine_jobs(jobs: Sequence[PostProcessingJob]) -> PostProcessingJob:
    """Return one job whose result is the list of the results of `jobs`."""

    def load_inputs() -> list[list[Any]]:
        return [[job_input.load() for job_input in job.inputs] for job in jobs]

    compute = partial(_compute_each, [job.compute for job in jobs])
    return PostProcessingJob(compute, [JobInput(object(), load_inputs)], is_expensive=True)


def _compute_each(
    functions: Sequence[Callable[..., JobOutput]], inputs: Sequence[Sequence[Any]]
) -> JobOutput:
    outputs = [function(*arguments) for function, arguments in zip(functions, inputs, strict=True)]
    files = {path: content for output in outputs for path, content in output.files.items()}
    return JobOutput([output.result for output in outputs], files)


def _call_each(callbacks: Sequence[Callable[[Any], None]], results: Sequence[Any]) -> None:
    for callback, result in zip(callbacks, results, strict=True):
        callback(result)


def _load_and_share(pool: WorkerPool, job_input: JobInput) -> ObjectReference:
    return pool.executor.put_object(job_input.load())
