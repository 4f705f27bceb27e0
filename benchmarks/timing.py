"""Measuring time and memory."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping


def taking_turns(
    rivals: Mapping[str, Callable[[], object]], rounds: int, clock: Callable[[], float] = time.process_time
) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that a busy moment does not fall on one alone."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, work in rivals.items():
            start = clock()
            work()
            times[name].append(clock() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def seconds(
    work: Callable[[], object], rounds: int = 1, clock: Callable[[], float] = time.monotonic
) -> float:
    """The median over the rounds."""
    return taking_turns({"alone": work}, rounds, clock)["alone"]


def time_with_children() -> float:
    """A clock of processor time that includes the child processes that have ended."""
    return sum(os.times()[:4])


def peak_megabytes() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6
