"""Finding a module's text, and that of the local modules that it imports, without running any."""

import ast
import pkgutil
import symtable
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import metadata, util
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from confshape.errors import InputError, suggest

# The text goes with every job and into every export.
MOST_BYTES = 1_000_000


def root_of(module: str, folder: Path) -> Path | None:
    """The folder from which the user's module is imported, or None if it is installed."""
    top = module.partition(".")[0]
    if _is_local(top, folder):
        return folder
    if spec_of(top) is None:
        beside = sorted(each.name for each in pkgutil.iter_modules([str(folder)]))
        hint = f" {suggest(top, beside)}" if beside else ""
        raise InputError(f"There is no module {top!r} in {folder}, and none is installed.{hint}")
    return _root_on_path(top)


def _root_on_path(top: str) -> Path | None:
    """Where Python finds a module that can be edited in place, as after `pip install -e`."""
    if top == "__main__" or (spec := spec_of(top)) is None:
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
    if place is None or _is_installed(Path(place)) or not _is_local(top, Path(place).parent):
        return None
    return Path(place).parent


def imported_from(module: ModuleType) -> Path:
    """The folder that holds a module's top package. For a notebook, it is the current one."""
    file = getattr(module, "__file__", None)
    if not file or _is_installed(Path(file)):
        return Path.cwd()
    path = Path(file).absolute()
    return path.parents[min(module.__name__.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]


@cache
def installed_version(module: str) -> str:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:
        return ""
    try:
        return metadata.version(top)
    except metadata.PackageNotFoundError:
        # This reads every package's list of files, so it comes second.
        return " ".join(sorted(map(metadata.version, set(metadata.packages_distributions().get(top, ())))))


def gather(module: str, roots: Sequence[Path], text: str | None = None) -> dict[str, str]:
    """Each file's text under its relative path. `text`, if given, stands for the module's own file."""
    files = {} if text is None else {f"{module}.py": text}
    if text is None and _file_of(module, roots) is None:
        raise _missing(module, roots[0])
    waiting = [module] if text is None else list(_imports(f"{module}.py", text))
    while waiting:
        for name in lineage(waiting.pop()):
            found = _file_of(name, roots)
            if found and (path := found[1]) not in files:
                files[path] = _read(found[0] / path, MOST_BYTES - sum(map(len, files.values())))
                waiting += _imports(path, files[path])
    return files


def check_defines(files: Mapping[str, str], module: str, attribute: str) -> None:
    """Refuses an attribute that the module's text cannot bind."""
    path = next(path for path in paths_of(module) if path in files)
    symbols = symtable.symtable(files[path], path, "exec").get_symbols()
    bound = [each.get_name() for each in symbols if each.is_local() or each.is_declared_global()]
    has_star = any(
        isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(ast.parse(files[path]))
    )
    if attribute not in bound and "__getattr__" not in bound and not has_star:
        defined = [each.get_name() for each in symbols if each.is_namespace()]
        hint = f" {suggest(attribute, defined or bound)}" if bound else ""
        raise InputError(f"{path} defines no {attribute!r}.{hint}")


def paths_of(module: str) -> tuple[str, str]:
    """Where a module may lie, in the order in which Python looks."""
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"


def tops_of(paths: Iterable[str]) -> set[str]:
    """The outermost modules and packages that these files make up."""
    return {path.partition("/")[0].removesuffix(".py") for path in paths}


def lineage(module: str) -> list[str]:
    """The packages that hold a module, outermost first, and then the module."""
    parts = module.split(".")
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def place_of(path: str, roots: Sequence[Path]) -> Path | None:
    """Where a gathered file lies."""
    found = _file_of(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."), roots)
    return found[0].absolute() / found[1] if found else None


def spec_of(top: str) -> ModuleSpec | None:
    try:
        return util.find_spec(top)
    except ValueError:
        return None


def _is_installed(path: Path) -> bool:
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _is_local(top: str, root: Path) -> bool:
    # Workers have this package already, even where it runs from a checkout.
    if top == __name__.partition(".")[0] or top in sys.builtin_module_names:
        return False
    if any((root / path).is_file() for path in paths_of(top)):
        return True
    # As in Python, a folder with no `__init__.py` yields to an installed package of its name.
    return (root / top).is_dir() and ((spec := spec_of(top)) is None or spec.origin is None)


def _file_of(module: str, roots: Sequence[Path]) -> tuple[Path, str] | None:
    if not (top := module.partition(".")[0]):
        return None
    root = next((root for root in roots if _is_local(top, root)), None) or _root_on_path(top)
    return next(((root, path) for path in paths_of(module) if root and (root / path).is_file()), None)


def _missing(module: str, root: Path) -> InputError:
    path = root / paths_of(module)[1]
    package = module.rpartition(".")[0]
    beside = [f"{package}.{each.stem}".lstrip(".") for each in sorted(path.parent.glob("[!_]*.py"))]
    hint = f" {suggest(module, beside)}" if beside else ""
    return InputError(f"There is no module {module!r}: {path} does not exist.{hint}")


def _read(path: Path, room: int) -> str:
    try:
        if path.stat().st_size <= room:
            # This follows a coding line or byte-order mark, and gives every system's line ends one form.
            return util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    raise InputError(
        f"With {path}, the module and those that it imports hold over {MOST_BYTES:,} bytes of source. "
        "Install the larger ones as a package."
    )


def _imports(path: str, text: str) -> Iterator[str]:
    """All that an import statement anywhere in the text might mean as a module."""
    for node in ast.walk(_parse(path, text)):
        yield from imported_by(path, node)


def imported_by(path: str, node: ast.AST) -> Iterator[str]:
    package = path.split("/")[:-1]
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package[: max(0, len(package) + 1 - node.level)] if node.level else []
        yield from (".".join(filter(None, (*base, node.module, alias.name))) for alias in node.names)


def _parse(path: str, text: str) -> ast.Module:
    try:
        # The parser alone lets some errors through, such as `return` outside a function.
        compile(text, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(f"{path}{line}: {error.args[0]}.") from None
    return ast.parse(text, path)
