"""Which of a module's top-level statements a name depends on. It parses text and runs none of it."""

import ast
from collections.abc import Collection, Sequence

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


def reads(statement: ast.stmt) -> set[str]:
    """The global names that it reads."""
    nodes = list(ast.walk(statement))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    if isinstance(statement, ast.FunctionDef):
        local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        outside = [*statement.decorator_list, *statement.args.defaults]
        names -= local - {node.id for part in outside for node in ast.walk(part) if isinstance(node, ast.Name)}
    return names | shared


def binds(statement: ast.stmt) -> set[str]:
    """The names that it defines, assigns, or stores an item or attribute in."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            names |= _root(node)
    return names


def _root(node: ast.AST) -> set[str]:
    while isinstance(node, ast.Subscript | ast.Attribute | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _changes(statement: ast.stmt) -> set[str]:
    """Also the names whose methods it calls for their effect, as in `table.update(...)`."""
    nodes = [] if isinstance(statement, DEFINITIONS) else ast.walk(statement)
    calls = [node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
    return binds(statement).union(*(_root(call) for call in calls if isinstance(call.func, ast.Attribute)))


def needed_for(names: Collection[str], statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements that give the names their values, and so on for the names that those read."""
    uses = [(statement, reads(statement), _changes(statement)) for statement in statements]
    needed = {*names, "*"}
    known = 0
    while known < len(needed):
        known = len(needed)
        needed.update(*(read for _, read, changed in uses if changed & needed))
    return [statement for statement, _, changed in uses if changed & needed]
