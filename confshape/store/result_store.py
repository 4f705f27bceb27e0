"""Fit results and checkpoints by key, shared by all sweeps of a home directory."""

import fcntl
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from confshape.data.splits import Splits
from confshape.errors import SweepError
from confshape.home import Home, check_format, digest, stage_files, write_atomically
from confshape.store.fit_result import (
    Arrays,
    FitResult,
    TrainingStatistics,
    deserialize_statistics,
    serialize_statistics,
)

FORMAT_VERSION = 1
# The stage of a task that has finished training. It is greater than every epoch.
TRAINED = sys.maxsize


def get_result_path(key: str) -> str:
    """Return the path of the weights and statistics of `key`, relative to the home directory."""
    return f"networks/{key[:2]}/{key}.safetensors"


class ResultStore:
    """Stores each key's weights and statistics, its logits, and its checkpoint while it is unfinished.

    All methods are safe to call from any number of threads and processes. Files are replaced atomically, so
    reads take no lock. A write locks only its shard, which is the first two characters of its key.

    Args:
        home: The home directory.
        split_hashes: The content hash of each split that needs logits. Sweeps that share a key can differ
            in these splits, so each such collection has its own logits file.
    """

    def __init__(self, home: Home, split_hashes: Mapping[str, str]) -> None:
        # Paths are strings, because pathlib would cost more than the system calls.
        self._home_directory = str(home.path)
        self._directory = f"{home.path}/networks"
        self._splits_hash = digest(split_hashes)
        self.predicted_splits = list(split_hashes)

    @classmethod
    def for_splits(cls, home: Home, splits: Splits) -> "ResultStore":
        """Return a store for logits on `splits`, without the train split if there is a validation split."""
        skipped = "train" if "validation" in splits.sets else None
        return cls(home, {name: data.fingerprint for name, data in splits.sets.items() if name != skipped})

    def is_trained(self, key: str) -> bool:
        """Return whether the training of `key` has ended, with weights or with a divergence."""
        return os.path.exists(self._get_weights_path(key))

    def is_ready(self, key: str) -> bool:
        """Return whether `key` needs neither training nor prediction."""
        if not self.is_trained(key):
            return False
        if not self.predicted_splits or os.path.exists(self._get_logits_path(key)):
            return True
        return self.load_statistics(key).divergence_epoch is not None

    def get_stage(self, key: str) -> int:
        """Return the epoch of the checkpoint of `key`, 0 if it has none, or `TRAINED`."""
        return self._read_checkpoint(key, load_arrays=False)[0]

    def load_resume_state(self, key: str) -> tuple[int, Arrays]:
        """Return the stage of `key`, with its checkpoint or, at stage `TRAINED`, its weights."""
        stage, state = self._read_checkpoint(key, load_arrays=True)
        return stage, self.load_weights(key) if stage == TRAINED else state

    def load_progress(self, key: str) -> TrainingStatistics:
        """Return the statistics so far of a `key` that is trained or has a checkpoint."""
        stage, state = self._read_checkpoint(key, load_arrays=True)
        if stage == TRAINED:
            return self.load_statistics(key)
        curves = {
            name.removeprefix("curves/"): state[name].tolist() for name in state if name.startswith("curves/")
        }
        return TrainingStatistics("", curves, int(state["diverged"].item()) or None)

    def load_statistics(self, key: str) -> TrainingStatistics:
        """Return the statistics of a trained `key`, without reading its weights."""
        return deserialize_statistics(_read_file(self._get_weights_path(key), load_arrays=False)[1])

    def load_weights(self, key: str) -> Arrays:
        """Return the weights of `key`.

        Raises:
            SweepError: If the file is missing or damaged.
        """
        path = self._get_weights_path(key)
        try:
            return _read_file(path)[0]
        except FileNotFoundError:
            raise SweepError(f"{path} is missing. `confshape retry` makes it again.") from None

    def load_logits(self, key: str) -> Arrays:
        """Return the logits of `key` for each of `predicted_splits`."""
        return _read_file(self._get_logits_path(key))[0]

    def add_result(self, result: FitResult) -> None:
        """Persist `result`, as `add_results` does."""
        self.add_results([result])

    def add_results(self, results: Sequence[FitResult]) -> None:
        """Persist each of `results`, unless it has weights and its key already has some.

        The first weights under a key stay, because another sweep's trials can depend on their rounding.
        """
        contents = {}
        for result in results:
            if result.statistics is not None:
                record = serialize_statistics(result.statistics)
                contents[self._get_weights_path(result.key)] = _encode_file(result.weights, record)
            if result.logits:
                contents[self._get_logits_path(result.key)] = _encode_file(result.logits, {})
        with stage_files(contents) as draft_paths:
            for result in results:
                weights_path = self._get_weights_path(result.key)
                logits_path = self._get_logits_path(result.key)
                with self.lock_key(result.key):
                    if result.statistics is not None:
                        if os.path.exists(weights_path):
                            continue
                        self._publish_weights(result.key, draft_paths.pop(weights_path))
                    if result.logits and not os.path.exists(logits_path):
                        os.replace(draft_paths.pop(logits_path), logits_path)

    def add_checkpoint(self, key: str, state: Arrays) -> None:
        """Persist `state`, unless `key` is already at or beyond `state["epoch"]`."""
        epoch = int(state["epoch"].item())
        with self.lock_key(key):
            if epoch > self.get_stage(key):
                write_atomically(self._get_checkpoint_path(key), _encode_file(state, {"epoch": epoch}))

    def remove_if_diverged(self, key: str) -> None:
        """Remove the result or checkpoint of `key` if it diverged, so that it trains again."""
        if self.get_stage(key) and self.load_progress(key).divergence_epoch is not None:
            self.remove_result(key)

    def remove_result(self, key: str) -> int:
        """Remove all files of `key`, and return their total size in bytes."""
        byte_count = 0
        with self.lock_key(key):
            for path in self.list_files(key):
                byte_count += path.stat().st_size
                path.unlink()
        return byte_count

    def write_weights_file(self, key: str, content: bytes) -> None:
        """Write the weights file of an untrained `key`. The caller must hold `lock_key(key)`."""
        weights_path = self._get_weights_path(key)
        with stage_files({weights_path: content}) as draft_paths:
            self._publish_weights(key, draft_paths[weights_path])

    def _publish_weights(self, key: str, draft_path: str) -> None:
        # Any logits were left by weights that have been deleted.
        for path in self.list_logits_files(key):
            path.unlink()
        os.replace(draft_path, self._get_weights_path(key))
        with suppress(FileNotFoundError):
            os.unlink(self._get_checkpoint_path(key))

    def list_logits_files(self, key: str) -> list[Path]:
        """Return the logits files of `key` for all collections of splits."""
        return [path for path in self.list_files(key) if len(path.suffixes) == 2]

    def list_files(self, key: str) -> list[Path]:
        """Return the weights, logits and checkpoint files of `key` that exist, in no particular order."""
        shard_directory = f"{self._directory}/{key[:2]}"
        try:
            # Path.glob would compile a pattern for each key, which costs more than the write itself.
            names = os.listdir(shard_directory)
        except FileNotFoundError:
            return []
        prefix = f"{key}."
        return [Path(shard_directory, name) for name in names if name.startswith(prefix)]

    def lock_key(self, key: str) -> AbstractContextManager[None]:
        """Return the lock that every writer of `key` holds."""
        return self._lock_file(f"{key[:2]}.lock")

    def lock_claims(self) -> AbstractContextManager[None]:
        """Return the lock held while a sweep claims keys or deletes unclaimed ones. Writers ignore it."""
        return self._lock_file("lock")

    @contextmanager
    def _lock_file(self, name: str) -> Iterator[None]:
        # A `filelock.FileLock` takes the same lock, but costs more than the write that it guards.
        if not os.path.isdir(self._directory):
            os.makedirs(self._directory, exist_ok=True)
        descriptor = os.open(f"{self._directory}/{name}", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            # Closing alone would not release the lock while a forked child has the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _read_checkpoint(self, key: str, load_arrays: bool) -> tuple[int, Arrays]:
        try:
            state, metadata = _read_file(self._get_checkpoint_path(key), load_arrays)
        except FileNotFoundError:
            state = {}
            metadata = {"epoch": 0}
        # A checkpoint is removed only after its weights are written, so reading in this order misses neither.
        return (TRAINED, {}) if self.is_trained(key) else (metadata["epoch"], state)

    def _get_weights_path(self, key: str) -> str:
        return f"{self._home_directory}/{get_result_path(key)}"

    def _get_checkpoint_path(self, key: str) -> str:
        return f"{self._directory}/{key[:2]}/{key}.checkpoint"

    def _get_logits_path(self, key: str) -> str:
        return f"{self._directory}/{key[:2]}/{key}.{self._splits_hash}.safetensors"


def _encode_file(arrays: Arrays, record: dict[str, Any]) -> bytes:
    # safetensors writes an array's buffer without regard to its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return save(contiguous, {"format": str(FORMAT_VERSION), "facts": json.dumps(record)})


def _read_file(path: str, load_arrays: bool = True) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            check_format(int(metadata["format"]), FORMAT_VERSION, path)
            names = file.keys() if load_arrays else ()
            return {name: file.get_tensor(name) for name in names}, json.loads(metadata["facts"])
    except SafetensorError as error:
        raise SweepError(
            f"{path} is damaged ({error}). Delete it, and `confshape retry` makes it again."
        ) from None
