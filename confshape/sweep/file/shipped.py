"""The sweep files and worked examples that come with the package."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from confshape.errors import InputError, suggest
from confshape.home import write_atomically
from confshape.machine import PACKAGE

# A wheel holds both folders inside the package, and a checkout beside it.
_ROOT = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent


@dataclass(frozen=True)
class Example:
    name: str
    sweep: Path
    # Under each path of a copy, the file that goes there.
    files: dict[str, Path]

    @property
    def about(self) -> str:
        """The first line of its sweep file."""
        return self.sweep.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def examples() -> dict[str, Example]:
    found = []
    for path in sorted((_ROOT / "sweeps").rglob("*.yaml"), key=lambda path: (len(path.parts), path)):
        place = path.relative_to(_ROOT / "sweeps")
        found.append(Example(place.with_suffix("").as_posix(), path, {place.as_posix(): path}))
    for path in sorted(_ROOT.glob("examples/*/sweep.yaml")):
        name, own = path.parent.name, [path, *sorted(path.parent.glob("*.py"))]
        found.append(Example(name, path, {f"{name}/{each.name}": each for each in own}))
    return {each.name: each for each in found}


def copy(names: Sequence[str], out: Path) -> list[Path]:
    """Writes nothing if that would replace a file that the user has changed."""
    known = examples()
    files = {out / place: path for name in names for place, path in _named(name, known).items()}
    for target, source in files.items():
        if target.exists() and (target.is_dir() or target.read_bytes() != source.read_bytes()):
            raise InputError(f"{target} already exists, and differs. Name another folder with --out.")
    for target, source in files.items():
        write_atomically(target, source.read_bytes())
    return list(files)


def _named(name: str, known: dict[str, Example]) -> dict[str, Path]:
    """A name stands for one example, for a folder of them, or for `all`."""
    wanted = name.removesuffix(".yaml").rstrip("/")
    chosen = [each for key, each in known.items() if wanted in ("all", key, *key.split("/"))]
    if not chosen:
        raise InputError(f"There is no example {name!r}. {suggest(wanted, known)}")
    return {place: path for each in chosen for place, path in each.files.items()}
