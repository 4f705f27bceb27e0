"""The sweep header, and its record in `sweep.json`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# Also the version of the trial records beside it.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class InputHashes:
    """Content hashes of the inputs that a sweep's results depend on.

    Attributes:
        splits: Each split's hash, by split name.
        files: The hash of each piece of user code and each matrix file, by its name in the sweep file.
    """

    splits: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    def __or__(self, other: "InputHashes") -> "InputHashes":
        return InputHashes(self.splits | other.splits, self.files | other.files)


@dataclass(frozen=True)
class BorrowedReferences:
    """References to the network-set documents that a sweep takes from other sweeps.

    Attributes:
        pools: For each repeat, the references by set name.
        teachers: The references by the name of the teacher's sweep.
    """

    pools: list[dict[str, str]] = field(default_factory=list)
    teachers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SweepHeader:
    """Everything that a sweep stores apart from its trials.

    Attributes:
        sweep_id: A random identifier, which distinguishes sweeps of one name in different homes.
        created: Seconds since the Unix epoch.
        name: The sweep's name.
        driver: The `host` and `pid` of the last driver, or the `address` that the sweep was fetched from.
        state: running, finished, failed or interrupted, as the driver last wrote it.
        base_directory: The directory that the relative paths in `spec` start from.
        trial_count: The number of trials of the finished sweep.
        goals: Each metric's name, and `minimize` or `maximize`.
        settings: The values that all trials must share, by dotted key of the sweep file.
        hashes: The hashes of the sweep's data, code and matrix files.
        spec: The sweep file with its overrides applied, and the user's source.
        borrowed: The network sets taken from other sweeps.
        preprocessing: The serialized preprocessing of the sweep's data.
        is_synchronous: Whether the sweep was started when `bayes` and early stopping waited by default.
    """

    sweep_id: str
    created: float
    name: str
    driver: dict[str, Any]
    state: str
    base_directory: str
    trial_count: int
    goals: list[tuple[str, Any]]
    settings: dict[str, Any]
    hashes: InputHashes
    spec: dict[str, Any]
    borrowed: BorrowedReferences
    preprocessing: dict[str, Any]
    is_synchronous: bool = False


def serialize_header(header: SweepHeader) -> dict[str, Any]:
    """Return the JSON record of `header`. Its keys are frozen: changing one needs a new `FORMAT_VERSION`."""
    return {
        "format": FORMAT_VERSION,
        "id": header.sweep_id,
        "created": header.created,
        "name": header.name,
        "driver": header.driver,
        "state": header.state,
        "folder": header.base_directory,
        "trials": header.trial_count,
        "metric": [{"name": name, "goal": direction} for name, direction in header.goals],
        "settings": header.settings,
        "hashes": {"splits": header.hashes.splits, "files": header.hashes.files},
        "spec": header.spec,
        "borrowed": {"pools": header.borrowed.pools, "teachers": header.borrowed.teachers},
        "preprocessing": header.preprocessing,
        "synchronous": header.is_synchronous,
    }


def deserialize_header(record: Mapping[str, Any]) -> SweepHeader:
    """Return the header in `record`, which has `FORMAT_VERSION` or an earlier format.

    Raises:
        KeyError: If `record` lacks a key.
    """
    if record["format"] == 1:
        record = _upgrade_format_1(record)
    return SweepHeader(
        sweep_id=record["id"],
        created=record["created"],
        name=record["name"],
        driver=record["driver"],
        state=record["state"],
        base_directory=record["folder"],
        trial_count=record["trials"],
        goals=[(goal["name"], goal["goal"]) for goal in record["metric"]],
        settings=record["settings"],
        hashes=InputHashes(splits=record["hashes"]["splits"], files=record["hashes"]["files"]),
        spec=record["spec"],
        borrowed=BorrowedReferences(
            pools=record["borrowed"]["pools"], teachers=record["borrowed"]["teachers"]
        ),
        preprocessing=record["preprocessing"],
        is_synchronous=record["synchronous"],
    )


def _upgrade_format_1(record: Mapping[str, Any]) -> dict[str, Any]:
    """Move the hashes out of `settings`, where format 1 keeps them under these two phrases."""
    settings = {}
    hashes: dict[str, dict[str, str]] = {"splits": {}, "files": {}}
    for key, value in record["settings"].items():
        if match := re.fullmatch("the hash of the (.+) data", key):
            hashes["splits"][match[1]] = value
        elif match := re.fullmatch("the hash of (.+)", key):
            hashes["files"][match[1]] = value
        else:
            settings[key] = value
    return {**record, "settings": settings, "hashes": hashes, "synchronous": True}
