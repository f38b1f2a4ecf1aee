"""Whether a returned value is right. The tasks with several right answers, and their oracles, come from EvalPlus."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from evalplus.eval import _special_oracle as special
from evalplus.eval import is_floats

__all__ = ["accepts", "is_floats", "view_of"]

_ALSO_RIGHT: dict[str, Callable[[Sequence[Any], Any, float], bool]] = {
    "find_zero": lambda arguments, value, atol: abs(special._poly(*arguments, value)) <= atol,
    "surface_Area": lambda arguments, value, atol: abs(value - special._surface_Area(*arguments)) <= atol,
    "digit_distance_nums": lambda arguments, value, _: value == special._digit_distance_nums(*arguments),
}


def view_of(entry_point: str) -> str:
    """What the sandbox makes of a result before it is compared: a set of its items, or whether there is one."""
    if entry_point in special.MBPP_OUTPUT_SET_EQ_TASKS:
        return "set"
    return "found" if entry_point in special.MBPP_OUTPUT_NOT_NONE_TASKS else ""


def accepts(entry_point: str, arguments: Sequence[Any], value: Any, expected: Any, atol: float) -> bool:
    try:
        if value == expected or (entry_point in _ALSO_RIGHT and _ALSO_RIGHT[entry_point](arguments, value, atol)):
            return True
        if not atol or entry_point == "find_zero" or type(value) is not type(expected):
            return False
        same_length = not isinstance(expected, list | tuple) or len(value) == len(expected)
        return same_length and bool(np.allclose(value, expected, rtol=1e-7, atol=atol))
    except (ArithmeticError, RecursionError, TypeError, ValueError):  # not the kind of value that was asked for
        return False
