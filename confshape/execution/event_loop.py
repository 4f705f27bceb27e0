"""The scheduling thread's event queue, and the I/O pool that keeps file access off that thread."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from operator import call
from queue import Empty, SimpleQueue
from typing import Any

_IO_THREAD_COUNT = 4


class EventLoop:
    """Runs callbacks on the thread that calls `run_callbacks`, so scheduling state needs no locks."""

    def __init__(self) -> None:
        self._callbacks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._io_pool = ThreadPoolExecutor(_IO_THREAD_COUNT, "confshape-io")
        # A pool of its own, because a job of the first pool waits for these.
        self._chunk_pool = ThreadPoolExecutor(2 * _IO_THREAD_COUNT, "confshape-io-chunk")
        # Whether each unfinished job may be cancelled by `close`.
        self._io_jobs: dict[Future[Any], bool] = {}

    @property
    def pending_io_count(self) -> int:
        """The number of I/O jobs whose callback has not run yet."""
        return len(self._io_jobs)

    @property
    def is_idle(self) -> bool:
        return not self._io_jobs and self._callbacks.empty()

    def post(self, callback: Callable[..., None], *arguments: Any) -> None:
        """Queue `callback(*arguments)`. Any thread may call this."""
        self._callbacks.put(partial(callback, *arguments))

    def submit_io[Result](
        self, job: Callable[[], Result], on_done: Callable[[Result], None], is_cancellable: bool = True
    ) -> None:
        """Run `job` on the I/O pool, and then `on_done(result)` on the scheduling thread.

        An exception in `job` is raised by `run_callbacks`. `close` waits for a job that is not cancellable.
        """
        future = self._io_pool.submit(job)
        self._io_jobs[future] = is_cancellable
        future.add_done_callback(partial(self.post, self._finish_io, on_done))

    def run_in_parallel(self, jobs: Sequence[Callable[[], None]]) -> None:
        """From an I/O job, run `jobs` concurrently, and wait for them."""
        list(map(call, jobs) if len(jobs) == 1 else self._chunk_pool.map(call, jobs))

    def run_callbacks(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for a callback, and run those that are queued by then."""
        callbacks = []
        with suppress(Empty):
            callbacks.append(self._callbacks.get(timeout=timeout))
        callbacks += [self._callbacks.get() for _ in range(self._callbacks.qsize())]
        for callback in callbacks:
            callback()

    def close(self) -> None:
        """Cancel the cancellable jobs, and wait for the others. No further callback runs."""
        for future, is_cancellable in self._io_jobs.items():
            if is_cancellable:
                future.cancel()
        self._io_pool.shutdown()
        self._chunk_pool.shutdown()

    def _finish_io(self, on_done: Callable[[Any], None], future: Future[Any]) -> None:
        del self._io_jobs[future]
        on_done(future.result())
