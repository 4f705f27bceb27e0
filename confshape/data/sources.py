"""What an entry under `data` names: a built-in set, or a file or folder of the user's."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from confshape.data import listing
from confshape.data.builtin import BUILTIN, Builtin
from confshape.data.formats import files_read, read_labelled
from confshape.data.labelled import Labelled
from confshape.data.memo import Memo
from confshape.data.unpacking import without_compression
from confshape.errors import InputError, suggest

_RESERVED = frozenset({"train", "validation", "certification", "test", "oracle"})
_READ = Memo()


def locate(entry: str, folder: Path) -> Builtin | Path:
    """A built-in name wins over a file's; `./mnist` is the file."""
    if entry in BUILTIN:
        return BUILTIN[entry]
    path = _path(entry, folder)
    if entry and os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises on overlong names)
        return path
    is_listable = os.path.isdir(path.parent) and os.access(path.parent, os.R_OK)  # noqa: PTH112
    beside = listing.visible(path.parent) if is_listable else []
    choices = [*BUILTIN, *((Path(entry).parent / each.name).as_posix() for each in beside)]
    raise InputError(
        f"{path!s:.300}: there is no such file, folder or built-in set. {suggest(entry, choices)}"
    )


def _path(entry: str, folder: Path) -> Path:
    return folder / os.path.expanduser(entry)  # noqa: PTH111 (`Path.expanduser` raises on unknown users)


def open_source(entry: str, folder: Path, label: str | None) -> Builtin | Labelled:
    """A file is read once, for as long as it stays unchanged and until `forget`."""
    if isinstance(found := locate(entry, folder), Builtin):
        return found
    return _READ.get(found.resolve(), (listing.stamp(found), label), lambda: read_labelled(found, label))


def forget() -> None:
    _READ.clear()


def split_name(entry: str) -> str:
    """The name under which an independent set is scored: its file's, without the extension."""
    if entry in BUILTIN:
        return entry
    stem = Path(without_compression(Path(entry).name)).stem
    if stem.lower() in _RESERVED or not stem.strip("."):
        stem = f"{Path(entry).parent.name.strip('.') or 'also'}-{stem}"
    return re.sub(r"[^\w-]+", "_", stem)


def local_files(train: str, test: str | None, also_test: Sequence[str], folder: Path) -> list[Path]:
    """The files that are read for these entries, each once, with links unresolved."""
    entries = (entry for entry in (train, test or train, *also_test) if entry not in BUILTIN)
    return list(dict.fromkeys(file for entry in entries for file in files_read(_path(entry, folder))))
