"""This process and the machine that it runs on."""

import gc
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# Where confshape itself lies.
PACKAGE = Path(__file__).parent


def allotted_cpus() -> int:
    """The cores that this process may use, under an affinity mask, a container's quota or SLURM."""
    from joblib import cpu_count

    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    return min(cpu_count(), int(slurm)) if slurm.isdecimal() else cpu_count()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Sets variables for a while. Others are never touched, because other threads are reading them."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def terminate_like_interrupt() -> Iterator[None]:
    """Makes SIGTERM raise KeyboardInterrupt, so that it stops a sweep as cleanly as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
