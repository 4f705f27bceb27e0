"""Writing a module around a function or class that has none to be imported from, as in a notebook."""

import ast
import symtable
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from confshape.errors import InputError
from confshape.usercode.gathering import MOST_BYTES, imported_from
from confshape.usercode.inspecting import (
    ADVICE,
    Definition,
    functions_of,
    importable_name,
    is_definition,
    scope_of,
    syntax_of,
)
from confshape.usercode.reading import defaults_of
from confshape.usercode.signatures import signature_of

MODULE = "__main__"


def extract(target: Any) -> tuple[str, str, Path]:
    """The target's name, a module's text that defines it, and the folder of the modules it may import."""
    if not is_definition(target):
        raise InputError(f"{target!r} is not a function or a class. Wrap it in a function made with `def`.")
    writer = _Writer(target.__module__)
    writer.bind(target.__name__, target, target.__name__)
    text = writer.text()
    if len(text) > MOST_BYTES:
        raise InputError(f"{target.__name__} and the values that it uses take over {MOST_BYTES:,} bytes.")
    return target.__name__, text, imported_from(sys.modules.get(target.__module__, sys.modules[MODULE]))


class _Writer:
    """Gives each name a statement that binds it to its present value."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._values: dict[str, object] = {}
        self._imports: set[str] = set()
        self._constants: set[str] = set()
        # Each definition's text, and the names that must be bound before it runs.
        self._definitions: dict[str, tuple[str, list[str]]] = {}

    def bind(self, name: str, value: Any, user: str) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise InputError(f"{user} uses `{name}`, which means two different things here. {ADVICE}")
            return
        self._values[name] = value
        if isinstance(value, ModuleType):
            self._imports.add(f"import {_aliased(value.__name__, name)}")
        elif (literal := _literal(value)) is not None:
            self._constants.add(f"{name} = {literal}")
        elif (found := importable_name(value)) and value.__module__ != self._home:
            module, _, attribute = found.partition(":")
            self._import(name, module, attribute)
        elif is_definition(value):
            self._define(name, value, user)
        else:
            raise InputError(
                f"{user} uses `{name}`, a {type(value).__name__} from outside it. Only modules, functions, "
                f"classes and plain constants can go with it. Make or load `{name}` inside {user}."
            )

    def text(self) -> str:
        placed: dict[str, str] = {}

        def place(name: str, after: tuple[str, ...] = ()) -> None:
            if name in self._definitions and name not in placed and name not in after:
                for needed in self._definitions[name][1]:
                    place(needed, (*after, name))
                placed[name] = self._definitions[name][0]

        for name in self._definitions:
            place(name)
        head = ["from __future__ import annotations", *sorted(self._imports), *sorted(self._constants)]
        return "\n\n\n".join(["\n".join(head), *placed.values()]) + "\n"

    def _import(self, name: str, module: str, attribute: str) -> None:
        first, dot, rest = attribute.partition(".")
        self._imports.add(f"from {module} import {_aliased(first, name)}")
        if dot:
            self._constants.add(f"{name} = {name}.{rest}")

    def _define(self, name: str, value: Any, user: str) -> None:
        node, scope = syntax_of(value), scope_of(value)
        if name != node.name:
            self.bind(node.name, value, user)
            self._definitions[name] = f"{name} = {node.name}", [node.name]
            return
        scope = {**scope, **_fix_defaults(node, value, scope)}
        text = ast.unparse(node)
        try:
            names = list(_outer_names(symtable.symtable(text, name, "exec")))
        except SyntaxError as error:
            raise InputError(f"{name} cannot stand alone: {error.msg}. {ADVICE}") from None
        for used in sorted({used for used, _ in names} - {name, "__name__"}):
            if used in scope:
                self.bind(used, scope[used], name)
        self._imports.update(f"__import__({module!r})" for module in _submodules(node, scope))
        self._definitions[name] = text, sorted(used for used, at_once in names if at_once)


def _aliased(imported: str, name: str) -> str:
    return imported if name == imported else f"{imported} as {name}"


def _fix_defaults(definition: Definition, value: Any, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Writes in the defaults as they were when defined, and returns the new names that they need."""
    needed: dict[str, Any] = {}
    nodes = definition.body if isinstance(definition, ast.ClassDef) else [definition]
    for function in functions_of(value):
        if (own := _node_of(function, nodes)) is None:
            continue
        actual = signature_of(function).parameters
        for name, written in defaults_of(own.args).items():
            alias = f"_default_{function.__qualname__.replace('.<locals>', '').replace('.', '_')}_{name}"
            default = actual[name].default
            if (text := _literal(default)) is None:
                if _is_settled(written, scope):
                    continue
                text, needed[alias] = alias, default
            fixed = ast.parse(text, mode="eval").body
            own.args.defaults = [fixed if each is written else each for each in own.args.defaults]
            own.args.kw_defaults = [fixed if each is written else each for each in own.args.kw_defaults]
    return needed


def _node_of(function: FunctionType, nodes: Sequence[ast.stmt]) -> ast.FunctionDef | None:
    named = (each for each in nodes if isinstance(each, ast.FunctionDef) and each.name == function.__name__)
    return next((each for each in named if function.__code__.co_firstlineno <= each.lineno), None)


def _is_settled(expression: ast.expr, scope: Mapping[str, Any]) -> bool:
    """Whether it reads no variable, but only modules, and functions and classes by their own names."""
    names = {each.id for each in ast.walk(expression) if isinstance(each, ast.Name)} & scope.keys()
    return isinstance(expression, ast.Lambda) or all(
        isinstance(scope[name], ModuleType) or getattr(scope[name], "__name__", None) == name
        for name in names
    )


def _literal(value: object) -> str | None:
    """Text that evaluates to the value, if it is a plain constant."""
    if value is None or type(value) in (bool, int, str, bytes, range):
        return repr(value)
    if type(value) is float:
        return repr(value) if abs(value) < float("inf") else f"float('{value}')"
    if isinstance(value, Path):
        return f"__import__('pathlib').Path({str(value.absolute())!r})"
    if type(value) is dict:
        pairs = _literal(list(value.items()))
        return pairs and f"dict({pairs})"
    if type(value) in (list, tuple, set, frozenset):
        parts = [_literal(each) or "" for each in value]  # type: ignore[attr-defined]
        # A set's order differs from process to process, and the text must not.
        inside = ", ".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
        return f"{type(value).__name__}([{inside}])" if all(parts) else None
    return None


def _outer_names(table: symtable.SymbolTable, at_once: bool = True) -> Iterator[tuple[str, bool]]:
    """The names that a definition takes from outside, and whether it reads them as it is defined."""
    for symbol in table.get_symbols():
        # A class's body reads an outer name even where it goes on to bind the same one.
        if symbol.is_referenced() and (symbol.is_global() or isinstance(table, symtable.Class)):
            yield symbol.get_name(), at_once
    for child in table.get_children():
        yield from _outer_names(child, at_once and isinstance(child, symtable.Class))


def _submodules(definition: Definition, scope: Mapping[str, Any]) -> Iterator[str]:
    """Those reached as attributes, like `sklearn.svm`, which importing the package alone may not load."""

    def meaning(node: ast.AST) -> object:
        if isinstance(node, ast.Attribute) and isinstance(owner := meaning(node.value), ModuleType):
            return sys.modules.get(f"{owner.__name__}.{node.attr}")
        return scope.get(node.id) if isinstance(node, ast.Name) else None

    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and isinstance(module := meaning(node), ModuleType):
            yield module.__name__
