"""Importing modules from carried text.

Each collection of files becomes a package of its own, named by its hash. Its modules have an `__import__`
that looks there first, so `import helper` finds the carried helper, and no other module's name is taken.
"""

import atexit
import builtins
import hashlib
import importlib
import json
import linecache
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from confshape.usercode.gathering import paths_of, tops_of

Files = tuple[tuple[str, str], ...]

_PREFIX = "_carried_"


def import_module(module: str, files: Files, places: Files, real_names: bool) -> ModuleType:
    if not files:
        return importlib.import_module(module)
    package = _package(files, places)
    if real_names and _take_names(package):
        return importlib.import_module(module)
    return importlib.import_module(f"{package.name}.{module}")


def _take_names(package: "_Package") -> bool:
    """Gives the package its modules' own names, in place of any other carried version, if they are free."""
    for holder in [each for each in sys.meta_path if isinstance(each, _RealNames)]:
        if holder.package is package:
            return True
        holder.release()
    if not package.tops.isdisjoint(sys.modules):
        return False
    sys.meta_path.insert(0, _RealNames(package))
    return True


class _RealNames(MetaPathFinder, Loader):
    """Serves a package's modules under their own names. Child processes find a copy on `sys.path`."""

    def __init__(self, package: "_Package") -> None:
        self.package, self._copy = package, tempfile.mkdtemp(prefix="confshape-code-")
        atexit.register(shutil.rmtree, self._copy, ignore_errors=True)
        places = dict(package.places)
        for path, text in package.files:
            (file := Path(self._copy, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_stub(text, places.get(path), path), encoding="utf-8")
        sys.path.insert(0, self._copy)

    def release(self) -> None:
        sys.meta_path.remove(self)
        sys.path[:] = [each for each in sys.path if each != self._copy]
        for name in [name for name in sys.modules if name.partition(".")[0] in self.package.tops]:
            del sys.modules[name]

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if spec := self.package.find_spec(f"{self.package.name}.{fullname}"):
            return ModuleSpec(fullname, self, is_package=spec.submodule_search_locations is not None)
        return None

    def exec_module(self, module: ModuleType) -> None:
        self.package.run(f"{self.package.name}.{module.__name__}", module)


def _stub(text: str, place: str | None, path: str) -> str:
    """A module that runs the text with the `__file__` that it has in this process."""
    home = f"__file__ = {place!r}\n" if place else ""
    return f"{home}exec(compile({text!r}, {path!r}, 'exec'))\n"


def carried_as(module: str) -> Files:
    """The files from which a module of this full name was imported, if it was carried."""
    top = module.partition(".")[0]
    return next((each.files for each in sys.meta_path if isinstance(each, _Package) and each.name == top), ())


def carried_path(filename: str) -> str | None:
    """A frame's file as the user knows it, if it is a carried one."""
    return filename.partition("/")[2] if filename.startswith(_PREFIX) else None


def without_prefix(message: str) -> str:
    return re.sub(rf"{_PREFIX}[0-9a-f]+[./]", "", message)


@cache
def _package(files: Files, places: Files) -> "_Package":
    package = _Package(files, places)
    sys.meta_path.insert(0, package)
    return package


class _Package(MetaPathFinder, Loader):
    def __init__(self, files: Files, places: Files) -> None:
        self.files, self._texts = files, dict(files)
        self.places = tuple((path, place) for path, place in places if Path(place).parent.is_dir())
        self.name = _PREFIX + hashlib.sha256(json.dumps([files, places]).encode()).hexdigest()[:12]
        self.tops = tops_of(self._texts)

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, _, module = fullname.partition(".")
        if top != self.name:
            return None
        if file := self._file_of(fullname):
            return ModuleSpec(fullname, self, is_package=file.endswith("/__init__.py"))
        is_folder = not module or any(each.startswith(module.replace(".", "/") + "/") for each in self._texts)
        return ModuleSpec(fullname, self, is_package=True) if is_folder else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        self.run(module.__name__, module)

    def run(self, fullname: str, module: ModuleType) -> None:
        if file := self._file_of(fullname):
            text, filename = self._texts[file], f"{self.name}/{file}"
            # Tracebacks and `inspect` read this cache. An entry with no time stamp is never checked on disk.
            linecache.cache[filename] = len(text), None, [f"{line}\n" for line in text.split("\n")], filename
            module.__file__ = dict(self.places).get(file, filename)
            exec(compile(text, filename, "exec", dont_inherit=True), vars(module))

    def get_source(self, fullname: str) -> str | None:
        return self._texts.get(self._file_of(fullname) or "")

    def _file_of(self, fullname: str) -> str | None:
        return next((path for path in paths_of(fullname.partition(".")[2]) if path in self._texts), None)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in self.tops:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.name}.{top}"]
