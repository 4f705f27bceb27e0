"""What names a piece of the user's code, and holds its text."""

import hashlib
import inspect
import json
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from confshape.errors import InputError, suggest
from confshape.usercode import extracting, gathering, importing, inspecting, reading


@dataclass(frozen=True)
class Code:
    """`name` is "package.module:attribute", and `files` holds each module's relative path and text.

    An installed module has no files. Its package's `version` identifies it instead. `state` is a hash
    of what running the code has shown it to take from elsewhere, such as a file of weights.
    """

    name: str
    files: tuple[tuple[str, str], ...] = ()
    version: str = ""
    state: str = ""

    def __post_init__(self) -> None:
        split_name(self.name)
        # Lists, as read from JSON, must hash and compare like tuples.
        object.__setattr__(self, "files", tuple(sorted((path, text) for path, text in self.files)))

    def __repr__(self) -> str:
        return f"Code({self.name!r}, digest={self.digest!r})"

    @classmethod
    def find(cls, name: str, folder: Path) -> "Code":
        """The module in `folder` or on Python's path, with the local modules that it imports. None is run."""
        module, attribute = split_name(name)
        root = gathering.root_of(module, Path(folder))
        if root is None:
            return cls(name, version=gathering.installed_version(module))
        roots = [root, Path(folder)]
        files = gathering.gather(module, roots)
        gathering.check_defines(files, module, attribute.partition(".")[0])
        return cls(name, tuple(files.items()))._found_in(roots)

    @classmethod
    def of(cls, target: object) -> "Code":
        """A function or class. One from a script, a notebook or another function comes with what it uses."""
        if isinstance(target, Code):
            return target
        if name := inspecting.importable_name(target):
            module = name.partition(":")[0]
            if carried := importing.carried_as(module):
                return cls(name.partition(".")[2], carried)
            return cls.find(name, gathering.imported_from(sys.modules[module]))
        name, text, folder = extracting.extract(target)
        files = gathering.gather(extracting.MODULE, [folder], text)
        return cls(f"{extracting.MODULE}:{name}", tuple(files.items()))._found_in([folder])

    def _found_in(self, roots: Sequence[Path]) -> "Code":
        found = ((path, gathering.place_of(path, roots)) for path, _ in self.files)
        return self._placed(tuple((path, str(place)) for path, place in found if place))

    def _placed(self, places: importing.Files) -> "Code":
        # Not a field: it must reach workers in a pickle, but never a key, a comparison or an export.
        vars(self)["_places"] = places
        return self

    @property
    def places(self) -> importing.Files:
        """Each file's relative path, and where it was read. A copy from JSON has none."""
        return vars(self).get("_places", ())

    def with_state(self, state: str) -> "Code":
        return replace(self, state=state)._placed(self.places)

    def check_imports(self) -> None:
        """Refuses an unconditional import of a module that is neither carried nor findable. Nothing runs."""
        reading.check_imports(dict(self.files), split_name(self.name)[0])

    def signature(self) -> inspect.Signature | None:
        """None if it cannot be told without running. A default that is not a literal is given as `...`."""
        return reading.signature(dict(self.files), *split_name(self.name))

    def to_json(self) -> dict[str, Any]:
        plain = {"name": self.name, "files": [list(file) for file in self.files], "version": self.version}
        return plain | ({"state": self.state} if self.state else {})

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Code":
        return cls(
            name=saved["name"], files=saved["files"], version=saved["version"], state=saved.get("state", "")
        )

    @cached_property
    def digest(self) -> str:
        """A hash of the name and the text, which is the same on every machine."""
        return hashlib.sha256(json.dumps(replace(self, state="").to_json()).encode()).hexdigest()[:32]

    def load(self, real_names: bool = False) -> Any:
        """The object. Its modules run once in a process, apart from any others of the same names.

        With `real_names` they take their own names if those are free, so that their objects can be pickled
        for other processes. That is for a process which runs one piece of code at a time.
        """
        module, attribute = split_name(self.name)
        try:
            found = importing.import_module(module, self.files, self.places, real_names)
        except (Exception, SystemExit) as error:
            raise InputError(f"Importing {module} failed. {self.explain(error)}") from error
        for part in attribute.split("."):
            if not hasattr(found, part):
                public = [name for name in dir(found) if not name.startswith("_")]
                raise InputError(f"{module} has no {attribute!r}. {suggest(part, public)}")
            found = getattr(found, part)
        return found

    def explain(self, error: BaseException) -> str:
        """The error in words, with the last line of the user's own that it passed through."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [(path, frame) for frame in frames if (path := importing.carried_path(frame.filename))]
        cause = importing.without_prefix(f"{type(error).__name__}: {error}")
        if not own:
            return cause
        path, frame = own[-1]
        return f"{path}, line {frame.lineno}, `{frame.line}`: {cause}"


def split_name(name: str) -> tuple[str, str]:
    module, _, attribute = name.partition(":")
    plain = module.removesuffix(".py").replace("\\", "/").removeprefix("./").replace("/", ".")
    if not all(part.isidentifier() for part in (*plain.split("."), *attribute.split("."))):
        raise InputError(f"{name!r} does not have the form package.module:name, as in nets:build.")
    if plain != module:
        raise InputError(f"{name!r} names a file, not a module. Did you mean '{plain}:{attribute}'?")
    return module, attribute
