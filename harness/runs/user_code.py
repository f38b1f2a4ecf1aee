"""The source that a user's class or function depends on, in its own module and in the user's others.

Comments, layout, docstrings and unrelated definitions are left out, so that editing them changes no run.
"""

import ast
import inspect
import sys
from collections.abc import Collection, Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from harness.cache import file_version
from harness.live_code import compiled, is_installed, texts_in
from harness.python_source import DEFINITIONS, IMPORTS, binds, needed_for, reads
from harness.tasks.functions import GIVEN

_LOOKS_UP_BY_NAME = {"globals", "eval", "exec", "vars"}


def source_behind(owner: type | ModuleType, name: str = "") -> list[str]:
    """Of a class, or of a name in a module."""
    module = owner if isinstance(owner, ModuleType) else sys.modules[owner.__module__]
    name = name or owner.__qualname__
    file = getattr(module, "__file__", None) or ""
    if not (file.endswith(".py") and Path(file).is_file()):  # a notebook
        found = owner if isinstance(owner, type) else getattr(module, name)
        members = [found, *(member for base in getattr(found, "__mro__", ()) for member in vars(base).values())]
        own = [each for each in members if inspect.isfunction(each) and each.__module__ == module.__name__]
        return [name, *(text for each in own for text in compiled(each.__code__))]
    package = module.__name__.partition(".")[0]
    return [name, *_walk(Path(file), module.__package__ or "", {name.partition(".")[0]}, package, set())]


def function_behind(module: ModuleType, name: str) -> list[str]:
    """Of a function that a setting names, or that `api.run` was handed."""
    return [name, *texts_in(getattr(module, name))] if module is GIVEN else source_behind(module, name)


def _walk(
    file: Path, package: str, names: Collection[str] | None, own_package: str, seen: set[object]
) -> Iterator[str]:
    """`names` of None is the whole module."""
    wanted = frozenset(names) if names else None
    visit = (file, wanted)
    if visit in seen:
        return
    seen.add(visit)
    for text, imports in _needed(file, file_version(file), wanted):
        yield text
        for module, imported in imports:
            module = resolve_name(module, package) if package else module.lstrip(".")
            candidates = [(module, imported), *((f"{module}.{name}", None) for name in imported or ())]
            for name, used in candidates:
                if found := _users_file(name, own_package):
                    parent = name if found.name == "__init__.py" else name.rpartition(".")[0]
                    yield from _walk(found, parent, used, own_package, seen)


Imports = list[tuple[str, tuple[str, ...] | None]]


@lru_cache(maxsize=256)
def _needed(file: Path, version: object, names: frozenset[str] | None) -> list[tuple[str, Imports]]:
    statements = _one_import_each(ast.parse(file.read_bytes()))
    if names:
        defined = {each.name for each in statements if isinstance(each, DEFINITIONS)}
        # A decorator of the module's own may put a function in a table that is read.
        registered = [
            each.name
            for each in statements
            if isinstance(each, DEFINITIONS) and any(reads(ast.Expr(used)) & defined for used in each.decorator_list)
        ]
        needed = needed_for({*names, *registered}, statements)
        if not any(reads(each) & _LOOKS_UP_BY_NAME for each in needed):
            statements = needed
    used = set().union(names or (), *map(reads, statements))
    kept = [each for each in statements if not isinstance(each, IMPORTS) or not names or binds(each) & {*used, "*"}]
    return [(ast.unparse(each), list(_imports(each))) for each in kept]


def _one_import_each(module: ast.Module) -> list[ast.stmt]:
    """The top-level statements, without docstrings or the block under `if __name__ == "__main__"`."""
    for node in ast.walk(module):
        if isinstance(node, (ast.Module, *DEFINITIONS)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    statements: list[ast.stmt] = []
    for statement in module.body:
        if isinstance(statement, ast.ImportFrom):
            statements += [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
        elif isinstance(statement, ast.Import):
            statements += [ast.Import([alias]) for alias in statement.names]
        elif isinstance(statement, ast.If) and "__name__" in reads(ast.Expr(statement.test)):
            statements += [each for each in statement.body if isinstance(each, (ast.Assign, *DEFINITIONS))]
        else:
            statements.append(statement)
    return statements


def _imports(statement: ast.stmt) -> Iterator[tuple[str, tuple[str, ...] | None]]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = tuple(alias.name for alias in node.names)
            yield "." * node.level + (node.module or ""), None if "*" in names else names


def _users_file(module: str, own_package: str) -> Path | None:
    """None for the harness, and for an installed library other than the user's own package. Imports nothing."""
    top = module.partition(".")[0]
    if top == "harness" or top in sys.stdlib_module_names:
        return None
    origin = getattr(sys.modules.get(module), "__file__", None)
    if module not in sys.modules:
        folders = None
        for part in module.split("."):
            spec = PathFinder.find_spec(part, folders)
            if spec is None:
                return None
            origin = spec.origin
            folders = list(spec.submodule_search_locations or ())
    if not (origin and origin.endswith(".py")):
        return None
    return Path(origin) if top == own_package or not is_installed(origin) else None
