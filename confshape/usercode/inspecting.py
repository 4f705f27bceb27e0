"""What a live function or class tells of itself: its name, its syntax, and what its names mean."""

import ast
import contextlib
import inspect
import linecache
import sys
from collections.abc import Mapping
from functools import reduce
from types import FunctionType
from typing import Any

from confshape.errors import InputError

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
ADVICE = "Put it in a .py file, and name it as module:name."


def importable_name(target: object) -> str | None:
    """The "module:attribute" under which another process would find this very object."""
    module = getattr(target, "__module__", None)
    if not isinstance(module, str) or module == "__main__" or module not in sys.modules:
        return None
    home: Any = sys.modules[module]
    # A function written in C may give a class that its module does not export as part of its name.
    for name in (getattr(target, "__qualname__", ""), getattr(target, "__name__", "")):
        found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), home)
        if found is target:
            return f"{module}:{name}"
    return None


def is_definition(value: object) -> bool:
    return inspect.isclass(value) or (callable(value) and inspect.isfunction(inspect.unwrap(value)))


def functions_of(value: Any) -> list[FunctionType]:
    """A function without its decorators, or the functions written in a class's body."""
    if not inspect.isclass(value):
        return [inspect.unwrap(value)]
    members = (getattr(each, "fget", each) for each in vars(value).values())
    plain = filter(inspect.isfunction, (inspect.unwrap(each) for each in members if _has_code(each)))
    return [each for each in plain if each.__code__.co_qualname.startswith(f"{value.__qualname__}.")]


def _has_code(member: object) -> bool:
    return isinstance(member, FunctionType | staticmethod | classmethod)


def scope_of(value: Any) -> Mapping[str, Any]:
    """What the names in a definition mean: its module's variables, and those of functions around it."""
    functions = functions_of(value)
    scope = dict(functions[0].__globals__ if functions else vars(sys.modules[value.__module__]))
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                scope[name] = cell.cell_contents
    scope.pop("__class__", None)
    return scope


def syntax_of(value: Any) -> Definition:
    """`inspect` cannot find a class in a notebook, but its methods know their cell and line."""
    if value.__name__ == "<lambda>":
        raise InputError("A lambda's source cannot be told from the rest of its line. Use `def`.")
    lines, line = [], None
    if functions := functions_of(value):
        code = functions[0].__code__
        lines, line = linecache.getlines(code.co_filename, functions[0].__globals__), code.co_firstlineno
    else:
        with contextlib.suppress(OSError, TypeError):
            lines, index = inspect.findsource(value)
            line = index + 1
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(lines))):
            if isinstance(node, Definition) and node.name == value.__name__:
                first = min(each.lineno for each in (node, *node.decorator_list))
                if line and first <= line <= (node.end_lineno or first):
                    return node
    raise InputError(f"The source of {value.__name__} cannot be found. {ADVICE}")
