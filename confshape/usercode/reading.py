"""What can be told about carried modules from their text alone."""

import ast
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from inspect import Parameter, Signature

from confshape.errors import InputError, suggest
from confshape.usercode.gathering import imported_by, lineage, paths_of, spec_of, tops_of


def check_imports(files: Mapping[str, str], module: str) -> None:
    """Follows only the imports that importing the module is sure to reach."""
    tops = tops_of(files)
    reached = _carried(files, module)
    for path in reached:
        for node in ast.parse(files[path]).body:
            for name in imported_by(path, node):
                top = name.partition(".")[0]
                if top not in tops and top not in sys.modules and spec_of(top) is None:
                    known = sorted(tops | {each.name for each in pkgutil.iter_modules()})
                    raise InputError(
                        f"{path}, line {node.lineno}: there is no module {top!r}. {suggest(top, known)}"
                    )
                reached += [each for each in _carried(files, name) if each not in reached]


def signature(files: Mapping[str, str], module: str, attribute: str) -> Signature | None:
    """That of a plain function which nothing else in its module could replace."""
    tree = ast.parse(next((files[path] for path in paths_of(module) if path in files), ""))
    binders = [node for node in ast.walk(tree) if _may_bind(node, attribute)]
    match binders:
        case [ast.FunctionDef(decorator_list=[]) as function] if function in tree.body:
            return Signature(list(_parameters(function.args)))
    return None


def defaults_of(arguments: ast.arguments) -> dict[str, ast.expr]:
    positional = reversed([*arguments.posonlyargs, *arguments.args])
    pairs = [
        *zip(positional, reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return {argument.arg: default for argument, default in pairs if default}


def _carried(files: Mapping[str, str], module: str) -> list[str]:
    return [path for name in lineage(module) for path in paths_of(name) if path in files]


def _may_bind(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.alias):
        return (node.asname or node.name) in (name, "*")
    if isinstance(node, ast.Name):
        return node.id == name and not isinstance(node.ctx, ast.Load)
    return getattr(node, "name", None) == name


def _parameters(arguments: ast.arguments) -> Iterator[Parameter]:
    defaults = {name: _value(node) for name, node in defaults_of(arguments).items()}
    for kind, group in (
        (Parameter.POSITIONAL_ONLY, arguments.posonlyargs),
        (Parameter.POSITIONAL_OR_KEYWORD, arguments.args),
        (Parameter.VAR_POSITIONAL, [arguments.vararg] if arguments.vararg else []),
        (Parameter.KEYWORD_ONLY, arguments.kwonlyargs),
        (Parameter.VAR_KEYWORD, [arguments.kwarg] if arguments.kwarg else []),
    ):
        for each in group:
            yield Parameter(each.arg, kind, default=defaults.get(each.arg, Parameter.empty))


def _value(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ...
