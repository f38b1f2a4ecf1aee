"""Finds the program in a reply. It parses text and runs none of it.

The program is the function and whatever it needs from any of the reply's blocks, in order, so a later definition
wins. Left out are prose, definitions that only echo a signature, examples, self-tests and explanatory snippets.
"""

import ast
import re
import textwrap
import threading
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from harness.python_source import DEFINITIONS, IMPORTS, binds, needed_for, reads

_FENCE = re.compile(r"(?:```+|~~~+)(?:[ \t]*([\w+#.-]+)[^\s`]*[ \t]*(?=\n|\Z)|(?i:python3?|py)[ \t]+)?")
_QUOTED_FENCE = re.compile(r"""["'][^"'\n]*(?:```|~~~)[^"'\n]*["'](?!\w)""")
_TAGGED = re.compile(r"(<(\w{1,20})(?: [^<>\n]{1,80})?>)(?=\s*(?:def|class|import|from) )")
_OTHER_LANGUAGES = {"bash", "sh", "shell", "console", "json", "output", "javascript", "js", "java", "c", "cpp", "c++"}
_STATEMENT_START = re.compile(r"^(?=[^\s#)\]}])(?!(?:else|elif|except|finally)\b)", re.M)
_OPENS_CODE = re.compile(r"(?:async def|def|class) \w|@\w|[\w, \[\]]+ ?=")
_UNFINISHED = re.compile(r"was never closed|unterminated triple-quoted|unexpected EOF")
_MOST_JOINED = 100
_JOINS_PER_BLOCK = 1000
"""So that a reply that opens a bracket on every line costs no more than any other."""
_DEMO_CALLS = {"print", "input", "exit", "quit", "unittest", "doctest", "pytest"}
_parsing = threading.Lock()
"""The warning filters are global."""


@dataclass(frozen=True)
class Extracted:
    code: str = ""
    """Empty if there is nothing to run."""
    fault: str = ""
    """Why the reply's code cannot be run. With neither, the reply has no code."""
    may_go_on: bool = False
    """The solution runs up to the reply's very end, so a cut-off reply may have had more to it."""


def parse(code: str) -> list[ast.stmt] | SyntaxError:
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):
            return ast.parse(code).body
    except SyntaxError as error:
        return error
    except (MemoryError, RecursionError, ValueError) as error:  # too deeply nested, or not text
        return SyntaxError(str(error) or "too complex")


def statements_of(code: str) -> list[ast.stmt]:
    if isinstance(parsed := parse(code), SyntaxError):
        raise parsed
    return parsed


def _blocks(text: str) -> list[str]:
    """The fenced blocks that may be Python. The last need not close, and the first may have no opening."""
    masked = _QUOTED_FENCE.sub(lambda quoted: " " * len(quoted[0]), text)
    fences = list(_FENCE.finditer(masked))
    ends = [*(fence.start() for fence in fences), len(text)]
    if len(fences) % 2 and not fences[0][1] and not text[fences[0].end() :].partition("```")[0].count("def "):
        return [text[: ends[0]]]
    blocks = []
    inside = False
    for fence, end in zip(fences, ends[1:], strict=True):
        inside = not inside or (fence[1] or "").lower().startswith("py")
        if inside and (fence[1] or "").lower() not in _OTHER_LANGUAGES:
            blocks.append(text[fence.end() : end])
    return blocks


def _statements(block: str) -> Iterator[ast.stmt | tuple[str, SyntaxError]]:
    """Top-level statements, and each stretch that does not parse with its error."""
    block = textwrap.dedent(block)
    if not isinstance(whole := parse(block), SyntaxError):
        yield from whole
        return
    chunks = [chunk for chunk in _STATEMENT_START.split(block) if chunk.strip()]
    start = 0
    joins = 0
    while start < len(chunks):
        end = start + 1
        first = parse(chunks[start])
        parsed = first
        while (
            isinstance(parsed, SyntaxError)
            and end < min(len(chunks), start + _MOST_JOINED)
            and _OPENS_CODE.match(chunks[start])
            and (_UNFINISHED.search(parsed.msg) or chunks[end - 1].startswith("@"))
            and (joins := joins + 1) <= _JOINS_PER_BLOCK
        ):
            end += 1
            parsed = parse("".join(chunks[start:end]))
        if isinstance(parsed, SyntaxError):
            assert isinstance(first, SyntaxError)
            yield chunks[start], first
            start += 1
        else:
            yield from (statement for statement in parsed if not _is_prose(statement))
            start = end


def _is_prose(statement: ast.stmt) -> bool:
    """A line such as `Done` or `Output: 5` happens to be Python."""
    if isinstance(statement, ast.AnnAssign):
        return statement.value is None
    return isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Call)


def _is_echo(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.FunctionDef) and all(
        isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in statement.body
    )


def _without_examples(
    statements: Sequence[ast.stmt], entry_point: str, beside_it: Collection[ast.stmt]
) -> list[ast.stmt]:
    """What the function needs, and what sets it up in its own block. `beside_it` are that block's statements."""
    if all(isinstance(statement, DEFINITIONS + IMPORTS) and statement in beside_it for statement in statements):
        return list(statements)
    own = [statement for statement in statements if statement in beside_it]
    setup = [statement for statement in own if _sets_up(statement, own, entry_point)]
    names = {entry_point}.union(*(reads(each) for each in setup if not isinstance(each, DEFINITIONS)))
    needed = {*needed_for(names, statements), *setup}
    # A loop over examples may reuse a name that the function reads.
    callers = {each for each in needed if entry_point in reads(each) - binds(each) and reads(each) & _DEMO_CALLS}
    return [each for each in statements if each in needed and (each not in callers or isinstance(each, DEFINITIONS))]


def _sets_up(statement: ast.stmt, block: Sequence[ast.stmt], entry_point: str) -> bool:
    """An import, a definition, or a call such as `sys.setrecursionlimit(...)` or `fill_table()`."""
    if not isinstance(statement, ast.Expr):
        return isinstance(statement, DEFINITIONS + IMPORTS)
    called = needed_for(reads(statement), block)
    is_demo = any(reads(each) & {entry_point, *_DEMO_CALLS} for each in (statement, *called))
    return not is_demo and any(isinstance(each, DEFINITIONS + IMPORTS) for each in called)


def _source(statements: Sequence[ast.stmt], preamble: str = "") -> str:
    first = [node for node in statements if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    rest = (ast.unparse(node) for node in statements if node not in first)
    return "\n".join([*map(ast.unparse, first), *([preamble] if preamble else []), *rest]) + "\n"


def _as_body(block: str, preamble: str) -> list[ast.stmt] | None:
    """The prompt's function, if `block` goes on from its docstring."""
    block = block.strip("\n")
    indented = re.match(r"(?:[ \t].*\n?|\n)*", block)
    assert indented
    level = textwrap.indent(textwrap.dedent(block), "    ")
    for body in (block, level, f"    {block.lstrip()}", indented[0]):
        parsed = parse(f"{preamble.rstrip()}\n{body}\n")
        if not isinstance(parsed, SyntaxError) and not any(isinstance(node, ast.Return) for node in parsed):
            stub = next(
                node for node in reversed(parsed) if getattr(node, "lineno", 0) <= preamble.rstrip().count("\n")
            )
            if any(isinstance(line, ast.Return) for line in ast.walk(stub)) and re.search(r"(?m)^\s+return\b", body):
                return parsed
    return None


def extract(reply: str, entry_point: str, preamble: str = "", *, cut_off: bool = False) -> Extracted:
    """`preamble` is the prompt's code, whose imports and helpers a reply may rely on."""
    try:
        return _extract(reply.replace("\r\n", "\n"), entry_point, preamble, cut_off)
    except RecursionError:
        return Extracted(fault="The code is nested too deeply.")


def _extract(text: str, entry_point: str, preamble: str, cut_off: bool) -> Extracted:
    for opener, name in _TAGGED.findall(text)[:5]:
        text = text.replace(opener, "\n").replace(f"</{name}>", "\n")
    defines = re.compile(rf"^[ \t]*(?:async )?def {re.escape(entry_point)}\b", re.M)
    blocks = _blocks(text)
    if not blocks or (defines.search(text) and not any(map(defines.search, blocks))):
        blocks = [re.sub(r"(?m)^[ \t]*(?:```|~~~).*", "", text)]
    statements: list[ast.stmt] = []
    beside_it: set[ast.stmt] = set()
    found = Extracted()
    has_solution = False
    for block in blocks:
        items = list(_statements(block))
        reaches_end = block is blocks[-1] and text.endswith(block)
        for item in items:
            at_end = reaches_end and item is items[-1]
            if isinstance(item, tuple):
                is_signature = "\n" not in item[0].strip() and item[0].rstrip().endswith(":")
                if defines.match(item[0]) and not (has_solution and (is_signature or (cut_off and reaches_end))):
                    found = Extracted(fault=f"The code has a syntax error: {item[1].msg}.", may_go_on=reaches_end)
                    has_solution = False
            elif not _is_echo(item) or (isinstance(item, ast.FunctionDef) and item.name not in preamble + entry_point):
                if entry_point in binds(item) and not isinstance(item, IMPORTS):
                    if cut_off and at_end and has_solution:
                        continue  # a repeat that was cut off leaves the finished one standing
                    found = Extracted(may_go_on=at_end)
                    has_solution = True
                    beside_it = {each for each in items if not isinstance(each, tuple)}
                if not _is_prose(item) and not isinstance(item, ast.Return):
                    statements.append(item)
    imports_it = [node for node in statements if isinstance(node, ast.ImportFrom) and entry_point in binds(node)]
    if has_solution:  # a test's `from solution import f` has nothing to import from
        statements = [node for node in statements if node not in imports_it]
    if has_solution or (imports_it and not found.fault):
        return Extracted(
            _source(_without_examples(statements, entry_point, beside_it), preamble), may_go_on=found.may_go_on
        )
    if found.fault:
        return found
    only_defines = all(isinstance(node, DEFINITIONS + IMPORTS) for node in _statements(blocks[0]))
    if preamble and not only_defines and not defines.search(text) and (whole := _as_body(blocks[0], preamble)):
        return Extracted(_source(_without_examples(whole, entry_point, whole)), may_go_on=text.endswith(blocks[0]))
    if any(isinstance(node, DEFINITIONS) and not _is_echo(node) for node in statements):
        fault = f"The code does not define a working function named {entry_point}."
        return Extracted(fault=fault, may_go_on=text.endswith(blocks[-1]))
    return Extracted()


def extract_script(reply: str) -> str:
    """A whole program, examples included: the reply's last block of Python, or else all of it."""
    text = reply.replace("\r\n", "\n")
    for block in reversed(_blocks(text) or [text]):
        parsed = parse(code := textwrap.dedent(block))
        if not isinstance(parsed, SyntaxError) and not all(map(_is_prose, parsed)):
            return code
    return ""
