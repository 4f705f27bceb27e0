"""The home folder, and the folder that CONFSHAPE_DATA names."""

import heapq
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError, safe_open

from confshape.data.builtin import BUILTIN, Builtin
from confshape.errors import InputError, SweepError
from confshape.home import Home, check_format, write_atomically
from confshape.results.formatting import count
from confshape.store import documents, result_store
from confshape.store.trial_log import TrialLog
from confshape.sweep.doctor.findings import Finding

_FULL_BYTES, _LOW_BYTES = 50 * 10**6, 10**9
# A newer confshape's files are among the latest, and a home can hold hundreds of thousands.
_LATEST_FILES = 500
_ANOTHER_HOME = "set CONFSHAPE_HOME to another folder"


def examine() -> Iterator[Finding]:
    home = Home.find()
    yield examine_disk(home)
    yield from examine_formats(home)
    yield from examine_data(home)


def examine_disk(home: Home) -> Finding:
    """Writes a file where the home is or would be, and leaves nothing behind."""
    nearest = next(path for path in (home.path, *home.path.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".doctor-", dir=nearest) as folder:
            write_atomically(Path(folder, "file"), bytes(2**16))
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        fix = f"Make {nearest} a writable folder with free space, or {_ANOTHER_HOME}."
        return Finding("problem", f"The home {home.path} cannot be written: {error.strerror}.", fix)
    if free >= _LOW_BYTES:
        return Finding("ok", f"The home {home.path} is writable, with {free / 1e9:,.0f} GB free.")
    return Finding(
        "problem" if free < _FULL_BYTES else "warning",
        f"The disk of the home {home.path} has only {free / 1e6:.0f} MB free.",
        f"Free some space, such as with `confshape delete NAME`, or {_ANOTHER_HOME}.",
    )


def examine_formats(home: Home) -> Iterator[Finding]:
    trial_logs = TrialLog.list_logs(home)
    files = [*home.path.glob("networks/*/*.safetensors"), *home.path.glob("documents/*/*.json")]
    latest = heapq.nlargest(_LATEST_FILES, files, key=os.path.getmtime)
    faults = list(filter(None, [*map(_fault, trial_logs), *map(_fault, latest)]))
    if faults:
        more = f" The home holds {count(len(faults) - 1, 'more such file')}." if faults[1:] else ""
        fix = "Upgrade confshape for a newer format. Restore or delete a damaged file."
        yield Finding("problem", faults[0] + more, fix)
    elif trial_logs:
        yield Finding("ok", f"This confshape can read the home's {count(len(trial_logs), 'sweep')}.")


def _fault(stored: TrialLog | Path) -> str | None:
    try:
        if isinstance(stored, TrialLog):
            stored.read()
        elif stored.suffix == ".json":
            check_format(json.loads(stored.read_bytes()).get("format"), documents.FORMAT_VERSION, stored)
        else:
            with safe_open(stored, "numpy") as file:
                check_format(int(file.metadata()["format"]), result_store.FORMAT_VERSION, stored)
    except SweepError as error:
        return str(error)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        return f"{stored.directory if isinstance(stored, TrialLog) else stored} cannot be read: {error}."
    return None


def examine_data(home: Home) -> Iterator[Finding]:
    if not (given := os.environ.get("CONFSHAPE_DATA")):
        yield Finding("ok", "CONFSHAPE_DATA is not set, so data sets are downloaded when they are needed.")
        return
    # Other sets come with a library, or are made from one of these.
    sets = [each for name, each in BUILTIN.items() if any(file.set_name == name for file in each.main.files)]
    fix = f"Set it to the folder that holds {', '.join(f'{each.name}/' for each in sets)}, or unset it."
    if not (root := Path(given).expanduser()).is_dir():
        yield Finding("problem", f"CONFSHAPE_DATA names {given}, which is not a folder.", fix)
        return
    names = {path.name.lower() for path in root.iterdir()}
    if not (present := [each for each in sets if each.name in names]):
        yield Finding("problem", f"CONFSHAPE_DATA names {given}, which holds no built-in data set.", fix)
    yield from (_examine_set(each, home) for each in present)


def _examine_set(found: Builtin, home: Home) -> Finding:
    fix = (
        f"Copy the publisher's {found.name} files there again, or remove the folder to have them downloaded."
    )
    files = [*found.main.files, *(found.test.files if found.test else ())]
    # Loading would download a file that is missing.
    if missing := [file.name for file in files if not file.users_copy()]:
        return Finding("problem", f"CONFSHAPE_DATA's {found.name} lacks {', '.join(missing)}.", fix)
    try:
        samples = len(found.load("train", home.downloads)) + len(found.load("test", home.downloads))
    except (InputError, OSError) as error:
        return Finding("problem", f"CONFSHAPE_DATA's {found.name} cannot be read: {error}", fix)
    return Finding("ok", f"CONFSHAPE_DATA holds {found.name}, with all {samples:,} samples.")
