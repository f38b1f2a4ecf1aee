"""How a code task is put to the model.

Shown a docstring, a small model copies it back until its tokens run out. So the docstring becomes prose, after one
worked example that sets the form of a reply.
"""

import ast
import inspect

from harness.records import Messages
from harness.tasks.code.extraction import statements_of

_EXAMPLE_BODY = """
    count = 0
    for word in words:
        if len(word) > size:
            count += 1
    return count
"""
_EXAMPLE_STUB = '''def count_long(words: list, size: int) -> int:
    """Return how many of the words have more than size letters.
    >>> count_long(["tree", "sky"], 3)
    1
    """
'''
_EXAMPLE_WISH = """Write a function to count the words that have more than a given number of letters.
assert count_long(["tree", "sky"], 3) == 1"""


def fenced(code: str) -> str:
    return f"```python\n{code.strip()}\n```"


def is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _after_example(request: str, example_request: str, example_signature: str) -> Messages:
    return ("user", example_request), ("assistant", fenced(example_signature + _EXAMPLE_BODY)), ("user", request)


def _stub_as_prose(stub: str) -> str:
    function = statements_of(stub)[-1]
    if not isinstance(function, ast.FunctionDef):
        raise SyntaxError("the prompt does not end with a function")
    texts = [ast.literal_eval(line.value) for line in function.body if isinstance(line, ast.Expr)]
    function.body = []
    above = "\n".join(stub.splitlines()[: function.lineno - 1])
    helpers = f"Given:\n{fenced(above)}\n" if "def " in above else ""
    signature = ast.unparse(function).removeprefix("def ").removesuffix(":")
    return f"{helpers}{inspect.cleandoc(' '.join(texts)).strip()}\n\nWrite the Python function `{signature}`."


def from_stub(stub: str, _entry_point: str) -> Messages:
    """For HumanEval, whose prompt is a signature and its docstring."""
    return _after_example(_stub_as_prose(stub), _stub_as_prose(_EXAMPLE_STUB), _EXAMPLE_STUB.partition("\n")[0])


def from_wish(wish: str, entry_point: str) -> Messages:
    """For MBPP, whose prompt is a quoted sentence and one assertion."""
    request = wish.strip().removeprefix('"""').removesuffix('"""').strip()
    return _after_example(
        f"{request}\nName the function `{entry_point}`.",
        f"{_EXAMPLE_WISH}\nName the function `count_long`.",
        "def count_long(words, size):",
    )
