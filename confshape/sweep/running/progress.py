"""How far a sweep has come, and its display on standard error."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from confshape.execution.tasks import FitTask
from confshape.results.formatting import duration
from confshape.sweep.running.halving import Halving

_LOG_INTERVAL_SECONDS = 10


@dataclass
class SweepProgress:
    """Counts work in estimated seconds, so that large networks weigh more than small ones.

    Attributes:
        trial_count: The number of trials of the finished sweep.
        finished_count: The number of finished trials.
        estimate_duration: Returns the seconds that all epochs of a task take.
        halving: The sweep's early stopping, if any.
        task_noun: The plural under which tasks are displayed.
        admitted_count: The number of trials that this run has planned.
        leader_text: A description of the leading trial.
    """

    trial_count: int
    finished_count: int
    estimate_duration: Callable[[FitTask], float]
    halving: Halving | None = None
    task_noun: str = "networks"
    admitted_count: int = 0
    leader_text: str = ""
    _task_count: int = 0
    _queued_work: float = 0.0
    _finished_work: float = 0.0
    # For each unfinished task, its epoch and the work per epoch.
    _task_states: dict[str, tuple[int, float]] = field(default_factory=dict)
    # The time and the finished work at the first progress message. The rate excludes the start-up.
    _first_sample: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self._initial_unfinished_count = self.trial_count - self.finished_count

    def add_task(self, task: FitTask, start_epoch: int, may_be_pruned: bool) -> None:
        """Count `task`, unless it is already counted."""
        if task.key in self._task_states:
            return
        self._task_count += 1
        epoch = min(start_epoch, task.epochs)
        work_per_epoch = self.estimate_duration(task) / task.epochs
        self._task_states[task.key] = epoch, work_per_epoch
        halving = self.halving if may_be_pruned else None
        expected_epochs = halving.estimate_mean_epochs(task.epochs) if halving else task.epochs
        self._queued_work += work_per_epoch * max(0, expected_epochs - epoch)

    def advance_tasks(self, tasks: Iterable[FitTask], epoch: int) -> None:
        """Record that `tasks` have reached `epoch`."""
        for task in tasks:
            if task.key in self._task_states:
                previous_epoch, work_per_epoch = self._task_states[task.key]
                self._finished_work += work_per_epoch * (epoch - previous_epoch)
                self._task_states[task.key] = epoch, work_per_epoch
        self._first_sample = self._first_sample or (time.monotonic(), self._finished_work)

    def finish_task(self, task: FitTask) -> None:
        """Record that `task` trains no further."""
        self._task_states.pop(task.key, None)

    @property
    def _total_work(self) -> float:
        # Trials that have not been planned yet are assumed to cost as much as the others.
        return self._queued_work * self._initial_unfinished_count / max(self.admitted_count, 1)

    @property
    def finished_fraction(self) -> float:
        if not self._total_work:
            return self.finished_count / self.trial_count
        return min(1, self._finished_work / self._total_work)

    @property
    def remaining_seconds(self) -> float | None:
        if self._first_sample is None or self._finished_work <= self._first_sample[1]:
            return None
        first_time, first_work = self._first_sample
        seconds_per_work = (time.monotonic() - first_time) / (self._finished_work - first_work)
        return max(0, seconds_per_work * (self._total_work - self._finished_work))

    def format_status(self) -> str:
        """Return the progress as one line."""
        finished_count = min(self.finished_count, self.trial_count)
        parts = [f"{self.finished_fraction:.0%}", f"{finished_count}/{self.trial_count} trials"]
        if self._task_count:
            seconds = self.remaining_seconds
            parts.append(f"{self._task_count - len(self._task_states)}/{self._task_count} {self.task_noun}")
            parts.append("starting" if seconds is None else f"{duration(seconds)} left")
        return " · ".join(filter(None, [*parts, self.leader_text]))


@contextmanager
def display_progress(progress: SweepProgress, console: Console) -> Iterator[None]:
    """Show a live bar in a terminal or notebook, and otherwise print a line at intervals."""
    if console.is_terminal or console.is_jupyter:
        with Live(
            console=console,
            get_renderable=lambda: _render_bar(progress),
            transient=True,
            redirect_stdout=False,
        ):
            yield
        return
    stop = threading.Event()

    def print_lines() -> None:
        while not stop.wait(_LOG_INTERVAL_SECONDS):
            console.print(progress.format_status())

    threading.Thread(target=print_lines, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _render_bar(progress: SweepProgress) -> RenderableType:
    row = Table.grid(padding=(0, 1))
    row.add_row(
        ProgressBar(total=1, completed=progress.finished_fraction, width=20), Text(progress.format_status())
    )
    return row
