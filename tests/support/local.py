"""Real sweeps through the production scheduling loop, with the in-process executor and without MLflow.

The end-to-end tests cover Ray and MLflow; they cost seconds for each sweep.
"""

from dataclasses import replace
from types import SimpleNamespace

from confshape.execution.failures import FailureKind, TaskFailure
from confshape.execution.in_process import InProcessExecutor
from confshape.execution.worker import Worker
from confshape.store.result_store import TRAINED
from confshape.sweep import deletion
from confshape.sweep.running import driver


class _NoTracker:
    def __init__(self, *arguments):
        self.submit = self.mark_best = lambda _: None
        self.close, self.problem, self.backlog = lambda: 0, None, 0


class RecordingExecutor(InProcessExecutor):
    """Records batches and workers, and injects faults.

    `before_batch(batch)` runs before a batch starts, and `after_message(message)` once a progress message has
    been stored. Either may return a reason, which kills the worker.
    """

    def __init__(self):
        super().__init__({})
        self.nodes = {"in-process": {"CPU": 2}}
        self.batches = []
        self.requests = []
        self.before_batch = self.after_message = lambda _: None
        self._last_message = None

    def set_worker_count(self, worker_count):
        self.nodes = {"in-process": {"CPU": worker_count}}

    def trained(self):
        """Return how many tasks were trained, in whole or in part, since the last call."""
        batches = self.batches
        self.batches = []
        return len({task.key for batch in batches if batch.start_epoch != TRAINED for task in batch.tasks})

    def list_nodes(self):
        return dict(self.nodes)

    def start_worker(self, worker_id, request, *callbacks):
        self.requests.append(request)
        super().start_worker(worker_id, request, *callbacks)

    def execute_call(self, call):
        def record_reply(status, output):
            self._last_message = SimpleNamespace(epoch=status.epoch, checkpoints=output.checkpoints)
            call.on_reply(status, output)

        if call.method is Worker.start_batch:
            if not (reason := self.before_batch(call.arguments[0])):
                self.batches.append(call.arguments[0])
        elif call.method is Worker.continue_batch:
            reason = self.after_message(self._last_message)
        else:
            super().execute_call(call)
            return
        if reason:
            call.on_failure(TaskFailure(FailureKind.WORKER_ERROR, reason))
        else:
            super().execute_call(replace(call, on_reply=record_reply))


def run_locally(monkeypatch):
    executor = RecordingExecutor()
    connection = SimpleNamespace(
        connect_executor=executor.connect, start_local_cluster=lambda: None, close=lambda: None
    )
    monkeypatch.setattr(driver, "RayConnection", lambda *arguments: connection)
    monkeypatch.setattr(driver, "Tracker", _NoTracker)
    monkeypatch.setattr(deletion, "delete_runs", lambda *arguments: 0)
    return executor
