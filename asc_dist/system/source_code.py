"""Digests of users' own code, made without running it. Comments, layout and unrelated definitions don't count."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from asc_dist.system.imports import search_working_folder

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def digests(references: Iterable[str]) -> dict[str, str]:
    """For each `module:name` whose source can be read here."""
    return {reference: digest for reference in references if (digest := _digest(reference))}


def changed(recorded: dict[str, str]) -> list[str]:
    return [reference for reference, digest in digests(recorded).items() if digest != recorded[reference]]


def _digest(reference: str) -> str | None:
    """Of the definition, of what it uses in its module, and of the user's other modules that those import."""
    search_working_folder()
    first, _, name = reference.partition(":")
    texts: dict[str, str] = {}
    waiting = [first]
    while waiting:
        if (module := waiting.pop()) in texts or not (file := _file(module)):
            continue
        if module.split(".")[0] != first.split(".")[0] and _is_library(module, file):
            continue
        try:
            statements = ast.parse(file.read_bytes()).body
        except (SyntaxError, ValueError):  # importing it says what is wrong
            return None
        statements = _used_by(name.split(".")[0], statements) if module == first else statements
        texts[module] = "\n".join(map(ast.unparse, statements))
        waiting += _imported(statements, module if file.stem == "__init__" else module.rpartition(".")[0])
    return hashlib.sha256(repr(sorted(texts.items())).encode()).hexdigest()[:16] if texts else None


def _file(module: str) -> Path | None:
    top, *rest = module.split(".")
    if top == "__main__":
        script = getattr(sys.modules[top], "__file__", None)
        return Path(script) if script and Path(script).is_file() else None
    try:
        spec = find_spec(top)  # of a dotted name, this would import the parents
    except (ImportError, ValueError):
        return None
    folders = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()] if spec else []
    files = [file for folder in folders for file in (folder / "__init__.py", folder.with_suffix(".py"))]
    files += [Path(spec.origin)] if spec and spec.origin and not rest else []
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)


def _is_library(module: str, file: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return bool(installed) or module.split(".")[0] == "asc_dist" or file.is_relative_to(sysconfig.get_path("stdlib"))


def _used_by(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those that define the name or may alter it, and likewise for each name that they use."""
    needed, used = {name, "*"}, list[ast.stmt]()
    while more := [each for each in statements if each not in used and needed & _affected(each)]:
        used += more
        needed |= {node.id for each in more for node in ast.walk(each) if isinstance(node, ast.Name)}
    return [each for each in statements if each in used]


def _affected(node: ast.AST) -> set[str]:
    match node:
        case ast.alias():
            return {(node.asname or node.name).split(".")[0]}
        case ast.Name(ctx=ast.Store()):
            return {node.id}
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):  # SIZES["hidden"] = 8
            return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name() as owner))):  # SIZES.update(hidden=8)
            return {owner.id}
        case ast.If() if "__name__" in ast.unparse(node.test):  # not run on import
            return set()
    return {node.name} if isinstance(node, _DEFINITIONS) else set().union(*map(_affected, ast.iter_child_nodes(node)))


def _imported(statements: list[ast.stmt], package: str) -> Iterator[str]:
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
            if module := ".".join(filter(None, [parent, node.module])):
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
