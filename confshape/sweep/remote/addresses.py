"""Which addresses name Ray Jobs, and where a home's sweeps were sent."""

import json
import os
from dataclasses import dataclass

from confshape.errors import InputError, SweepError
from confshape.home import check_format, write_atomically
from confshape.store.trial_log import TrialLog

FORMAT_VERSION = 1
_FILE = "cluster.json"


def parse_jobs_address(raw_address: str | None) -> str | None:
    """Return `raw_address`, or else `$RAY_ADDRESS`, normalized; None if it is not an HTTP(S) URL."""
    address = raw_address or os.environ.get("RAY_ADDRESS") or ""
    scheme, _, rest = address.partition("://")
    if scheme.lower() not in ("http", "https"):
        return None
    if set(rest) & set("@?#"):
        # Addresses are printed, and kept in the home.
        raise InputError("A Ray Jobs address holds no password or query. Put the token in ~/.ray/auth_token.")
    if not rest.strip("/"):
        raise InputError(f"{address} names no host. Write http://HEAD:8265.")
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def require_jobs_address(raw_address: str | None) -> str:
    """As `parse_jobs_address`, but raise `InputError` in place of returning None."""
    if address := parse_jobs_address(raw_address):
        return address
    raise InputError("This needs the address of Ray Jobs on a cluster: add --address http://HEAD:8265.")


@dataclass(frozen=True)
class Destination:
    """The `address` that a sweep was submitted to, and the local start of its relative paths."""

    address: str
    base_directory: str

    @classmethod
    def load(cls, trial_log: TrialLog) -> "Destination | None":
        """Return the destination stored beside `trial_log`, or None if the sweep was never submitted."""
        path = trial_log.directory / _FILE
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
        except ValueError as error:
            raise SweepError(f"{path} is damaged ({error}). Delete it, and give --address.") from None
        check_format(record.get("format"), FORMAT_VERSION, path)
        return cls(record["address"], record["folder"])

    def save(self, trial_log: TrialLog) -> None:
        """Store this destination beside `trial_log`."""
        record = {"format": FORMAT_VERSION, "address": self.address, "folder": self.base_directory}
        write_atomically(trial_log.directory / _FILE, json.dumps(record).encode())
