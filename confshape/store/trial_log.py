"""One sweep's records: its header in `sweep.json`, and each change to a trial as a line of `trials.jsonl`."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from confshape.errors import InputError, SweepError, suggest
from confshape.home import Home, check_format, digest, slug, write_atomically
from confshape.machine import collector_paused
from confshape.store.sweep_header import FORMAT_VERSION, SweepHeader, deserialize_header, serialize_header
from confshape.store.trial import Trial, deserialize_trial, serialize_trial_fields

# Longer than a reader holds the lock when it tests for a running driver.
_LOCK_TIMEOUT_SECONDS = 1.0


class TrialTable(Mapping[int, Trial]):
    """A log's trials by number. An evicted trial is read from the log file on each access."""

    def __init__(self, log_path: Path, trials: Iterable[Trial] = ()) -> None:
        self._log_path = log_path
        # None stands for an evicted trial.
        self.cached: dict[int, Trial | None] = {trial.number: trial for trial in trials}
        self.line_offsets: dict[int, list[int]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self.cached)

    def __iter__(self) -> Iterator[int]:
        return iter(list(self.cached))

    def __getitem__(self, number: int) -> Trial:
        if trial := self.cached[number]:
            return trial
        record: dict[str, Any] = {}
        with self._log_path.open("rb") as file:
            for offset in tuple(self.line_offsets[number]):
                file.seek(offset)
                record |= json.loads(file.readline())
        return deserialize_trial(record)


class TrialLog:
    """The append-only log of a sweep's trials, with the sweep's header.

    Any process may read at any time. Only the holder of `open_for_writing()` may write, from any thread.

    Args:
        directory: The sweep's directory. Nothing is read until `read()`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.header_path = directory / "sweep.json"
        self.lock_path = directory / "lock"
        self._header: SweepHeader | None = None
        self._log_path = directory / "trials.jsonl"
        self.trials = TrialTable(self._log_path)
        self._claims_path = directory / "networks.txt"
        self._end_offset = 0
        self._claimed_keys: set[str] = set()
        self._mutex = threading.Lock()

    @classmethod
    def for_sweep(cls, home: Home, name: str) -> "TrialLog":
        """Return the unread log of the sweep `name`, which need not exist."""
        return cls(home.sweeps / f"{slug(name)}-{digest(name)[:8]}")

    @classmethod
    def list_logs(cls, home: Home) -> list["TrialLog"]:
        """Return the unread logs of all sweeps in `home`."""
        return [cls(path.parent) for path in sorted(home.sweeps.glob("*/sweep.json"))]

    @classmethod
    def list_sweep_names(cls, home: Home) -> list[str]:
        """Return the names of all sweeps in `home`."""
        return [trial_log.read_header().header.name for trial_log in cls.list_logs(home)]

    @classmethod
    def read_existing(cls, home: Home, name: str) -> "TrialLog":
        """Read and return the log of the sweep `name`.

        Raises:
            InputError: If `home` has no such sweep.
        """
        trial_log = cls.for_sweep(home, name).read()
        if trial_log.exists:
            return trial_log
        names = cls.list_sweep_names(home)
        hint = suggest(name, names) if names else "It holds no sweeps; CONFSHAPE_HOME names another home."
        raise InputError(f"There is no sweep {name!r} in {home.path}. {hint}")

    @classmethod
    def from_records(cls, directory: Path, header: SweepHeader, trials: Iterable[Trial]) -> "TrialLog":
        """Return a log that holds `header` and `trials` in memory only, as the argument of `overwrite`."""
        trial_log = cls(directory)
        trial_log._header = header
        trial_log.trials = TrialTable(trial_log._log_path, trials)
        return trial_log

    def read_header(self) -> "TrialLog":
        """Read the header, if the sweep exists, and return `self`.

        Raises:
            SweepError: If the header is damaged or has an unsupported format.
        """
        if self.header_path.exists():
            with _report_damage(str(self.header_path)):
                record = json.loads(self.header_path.read_bytes())
                check_format(record.get("format"), FORMAT_VERSION, self.header_path)
                self._header = deserialize_header(record)
        return self

    # The garbage collector would repeatedly traverse all records parsed so far.
    @collector_paused()
    def read(self) -> "TrialLog":
        """Read the header and the trials, and return `self`.

        Raises:
            SweepError: If a record is damaged or has an unsupported format.
        """
        self.read_header()
        content = self._log_path.read_bytes() if self._log_path.exists() else b""
        # An unterminated last line was truncated by a crash, or is still being written.
        self._end_offset = content.rfind(b"\n") + 1
        records: dict[int, dict[str, Any]] = {}
        table = TrialTable(self._log_path)
        offset = 0
        for line_number, line in enumerate(content[: self._end_offset].splitlines(keepends=True), 1):
            with _report_damage(f"{self._log_path}, line {line_number}"):
                change = json.loads(line)
                records.setdefault(change["number"], {}).update(change)
            table.line_offsets[change["number"]].append(offset)
            offset += len(line)
        with _report_damage(str(self._log_path)):
            table.cached = {number: deserialize_trial(record) for number, record in sorted(records.items())}
        self.trials = table
        return self

    @property
    def exists(self) -> bool:
        """Whether a header has been read or written."""
        return self._header is not None

    @property
    def header(self) -> SweepHeader:
        """The header as last read or written. Raises `SweepError` unless `exists`."""
        if self._header is None:
            raise SweepError(f"{self.header_path} is missing.")
        return self._header

    @property
    def has_results(self) -> bool:
        """Whether any trial is complete."""
        return any(trial.state == "complete" for trial in self.trials.values())

    @property
    def is_copy(self) -> bool:
        """Whether the sweep was fetched from a cluster, and has not run in this home since."""
        return self.exists and "address" in self.header.driver

    @property
    def state(self) -> str:
        """running, finished, failed or interrupted. A sweep whose driver was killed is interrupted."""
        # A copy has no driver on this machine, so it keeps the state that was fetched.
        if self.header.state != "running" or self.is_copy:
            return self.header.state
        try:
            with FileLock(self.lock_path, timeout=0):
                return "interrupted"
        except (Timeout, PermissionError):
            return "running"

    def list_trials(self) -> list[Trial]:
        """Return a snapshot of the trials, which is safe while another thread writes."""
        with collector_paused():
            return list(self.trials.values())

    def list_unevicted_trials(self) -> dict[int, Trial]:
        """Return the trials that are in memory, by number."""
        with self._mutex:
            return {number: trial for number, trial in self.trials.cached.items() if trial}

    def evict_trial(self, number: int) -> None:
        """Free the memory of a recorded trial. It stays accessible through `trials`."""
        with self._mutex:
            self.trials.cached[number] = None

    def get_network_set_references(self) -> set[str]:
        """Return the documents of the network sets that the sweep trained or borrowed."""
        borrowed = self.header.borrowed
        pools = [*(repeat["pool"] for repeat in self._list_repeats()), *borrowed.pools, borrowed.teachers]
        return {reference for pool in pools for reference in pool.values()}

    def get_document_references(self) -> set[str]:
        """Return all documents that the sweep refers to: its network sets and its models."""
        model_references = {repeat["model"] for repeat in self._list_repeats() if repeat["model"]}
        return self.get_network_set_references() | model_references

    def load_claimed_keys(self) -> set[str]:
        """Return the store keys that the sweep's trials have requested, finished or not."""
        return set(self._claims_path.read_text().split()) if self._claims_path.exists() else set()

    def claim_keys(self, keys: Iterable[str]) -> None:
        """Protect `keys` from the deletion of other sweeps. The caller holds `ResultStore.lock_claims()`."""
        self._claimed_keys = self._claimed_keys or self.load_claimed_keys()
        new_keys = set(keys) - self._claimed_keys
        with self._claims_path.open("a") as file:
            # The leading newline separates the first key from one that a crash truncated.
            file.write("".join(f"\n{key}" for key in sorted(new_keys)))
        self._claimed_keys |= new_keys

    @contextmanager
    def open_for_writing(self, name: str) -> Iterator["TrialLog"]:
        """Lock the sweep, read it, and yield `self`.

        Raises:
            SweepError: If another process holds the lock of the sweep `name`.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.lock_path).acquire(timeout=_LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise SweepError(f"The sweep {name!r} is already running in another process.") from None
        with lock:
            yield self.read()

    def write_header(self, header: SweepHeader) -> None:
        """Replace the header atomically."""
        write_atomically(self.header_path, json.dumps(serialize_header(header), indent=1).encode())
        self._header = header

    def update_header(self, **changes: Any) -> None:
        """Replace the named fields of the header atomically."""
        self.write_header(replace(self.header, **changes))

    def record_changes(self, changes: Mapping[int, dict[str, Any]]) -> list[Trial]:
        """Persist new values for fields of trials, with one flush to disk, and return the changed trials.

        Args:
            changes: For each trial number, the new values by field name of `Trial`.
        """
        lines = [_encode_line({"number": number} | change) for number, change in changes.items()]
        if not lines:
            return []
        with self._mutex, self._log_path.open("ab") as file:
            file.truncate(self._end_offset)
            file.write(b"".join(lines))
            file.flush()
            os.fsync(file.fileno())
            changed_trials = []
            for (number, change), line in zip(changes.items(), lines, strict=True):
                previous = self.trials.get(number)
                changed_trials.append(replace(previous, **change) if previous else Trial(number, **change))
                self._end_offset += len(line)
                self.trials.line_offsets[number].append(self._end_offset - len(line))
                if not previous or self.trials.cached[number]:
                    self.trials.cached[number] = changed_trials[-1]
            return changed_trials

    def clear_trials(self) -> None:
        """Remove all trials."""
        with self._mutex:
            self._log_path.unlink(missing_ok=True)
            self.trials = TrialTable(self._log_path)
            self._end_offset = 0

    def overwrite(self, source: "TrialLog") -> None:
        """Replace the trials, and then the header, with those of `source`."""
        write_atomically(self._log_path, b"".join(_encode_line(vars(t)) for t in source.list_trials()))
        self.write_header(source.header)
        self.read()

    def _list_repeats(self) -> list[dict[str, Any]]:
        return [repeat for trial in self.list_trials() for repeat in trial.repeats]


def _encode_line(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(serialize_trial_fields(fields), allow_nan=False).encode() + b"\n"


@contextmanager
def _report_damage(location: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise SweepError(f"{location} is damaged: the key {error} is missing or unknown.") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise SweepError(f"{location} is damaged: {error}.") from None
