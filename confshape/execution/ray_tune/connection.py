"""Connect to Ray: a cluster, a private local one, or the one that the user's program has initialized."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from confshape.errors import SweepError
from confshape.execution.event_loop import EventLoop
from confshape.execution.executor import Executor
from confshape.execution.ray_tune.local_cluster import LocalCluster
from confshape.machine import PACKAGE, collector_paused, environment, terminate_like_interrupt

# Ray's sockets live in its temporary directory, and a socket's path holds about 100 bytes.
_MAX_TEMP_PATH_LENGTH = 43

_DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would rebuild the environment for each worker. Ray reads this on import.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # The newer reporter writes to standard output even with `verbose=0`.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    # The home directory is the record of a sweep, so Tune's snapshots are never read.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # The worker pool limits the number of pending trials.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


class RayConnection:
    """A lazy connection: Ray is imported only by `connect`. Call `close` at the end.

    Args:
        address: A cluster's address, or None for a private local cluster. If the process has already
            called `ray.init`, that connection is used instead, and left open.
        use_gpus: Whether a private cluster detects the machine's GPUs.
    """

    def __init__(self, address: str | None, use_gpus: bool) -> None:
        self._address = address
        self._use_gpus = use_gpus
        self._is_initialized_by_user = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self._local_cluster: LocalCluster | None = None
        self._exit_stack = ExitStack()
        max_length = _MAX_TEMP_PATH_LENGTH - len("/confshape-12345678")
        parent = "/tmp" if len(os.fsencode(tempfile.gettempdir())) > max_length else None
        directory = tempfile.TemporaryDirectory(prefix="confshape-", dir=parent, ignore_cleanup_errors=True)
        self._directory = Path(self._exit_stack.enter_context(directory))

    def start_local_cluster(self) -> None:
        """Start the private cluster in the background, if one is needed and has not been started."""
        if not (self._address or self._is_initialized_by_user or self._local_cluster):
            self._local_cluster = LocalCluster(self._directory, self._use_gpus)
            self._exit_stack.callback(self._local_cluster.close)

    @contextmanager
    def connect(self) -> Iterator[None]:
        """Initialize Ray for the duration of the block.

        Raises:
            SweepError: If Ray does not start, or the cluster cannot be joined.
        """
        self.start_local_cluster()
        token_environment = self._local_cluster.token_environment if self._local_cluster else {}
        # Ray prints the death of a worker on standard output, which is reserved for the sweep's result.
        with environment(_DRIVER_ENVIRONMENT | token_environment), redirect_stdout(sys.stderr):
            # Importing Tune here overlaps with the start of the private cluster.
            import ray.tune

            with _silence_ray_logger(), ExitStack() as exit_stack:
                if not self._is_initialized_by_user:
                    exit_stack.callback(_shut_down_ray)
                    self._initialize_ray(ray.init)
                # `ray.init` installs a SIGTERM handler that exits at once.
                with terminate_like_interrupt():
                    yield

    @contextmanager
    def connect_executor(self, loop: EventLoop) -> Iterator[Executor]:
        """The `ExecutorFactory` of the Ray Tune executor."""
        with self.connect():
            from confshape.execution.ray_tune.executor import RayTuneExecutor

            executor = RayTuneExecutor(loop, self._directory, is_elastic=self._local_cluster is None)
            try:
                yield executor
            finally:
                executor.close()

    def close(self) -> None:
        """Stop the private cluster, and remove the temporary directory."""
        self._exit_stack.close()

    def _initialize_ray(self, init: Any) -> None:
        address = self._address or ""
        if self._local_cluster:
            address = self._local_cluster.wait_for_address()
            runtime_env: dict[str, Any] = {"env_vars": {"HOME": str(Path.home())}}
        elif "://" in address:
            raise SweepError(
                "Give the head node as HOST:PORT (often port 6379), `auto` or http://HOST:8265, "
                f"not {address}."
            )
        else:
            runtime_env = {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}
        try:
            init(address, runtime_env=runtime_env, configure_logging=False, log_to_driver=False)
        # Ray raises a plain Exception for some of its timeouts.
        except Exception as error:
            cluster_name = (
                "the private Ray cluster" if self._local_cluster else f"the Ray cluster at {address}"
            )
            raise SweepError(f"Cannot join {cluster_name}: {error}") from None


@contextmanager
def connect_to_ray(address: str | None) -> Iterator[None]:
    """Join the cluster at `address` for the duration of the block, or run a private one without GPUs."""
    with closing(RayConnection(address, use_gpus=False)) as connection, connection.connect():
        yield


def _shut_down_ray() -> None:
    import ray

    # Ray aborts the process if another thread collects an object reference during shutdown.
    with collector_paused():
        ray.shutdown()


@contextmanager
def _silence_ray_logger() -> Iterator[None]:
    logger = logging.getLogger("ray")
    previous_level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
