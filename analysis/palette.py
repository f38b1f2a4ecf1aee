"""The colours of the figures and of the page's chart."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

INK = "#1f2933"
FAINT = "#9aa5b1"
GAIN = "#0072b2"
LOSS = "#d55e00"
# Okabe and Ito's colours, which the colour-blind can tell apart, then Paul Tol's.
PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a5acd", "#999933", "#b0407a", "#44aa99"]
PALETTE += ["#117733", "#aa4499", "#cc6677", "#6699cc", "#a6611a", "#777777"]
_OBJECTIVE_COLOURS = {
    "sft": "#0072b2", "coh": "#e69f00", "kto": "#009e73", "unlike": "#cc79a7", "kl": "#777777", "grpo": "#d55e00",
    "sft_reference": "#6a5acd", "entropy": "#999933", "dapo": "#b0407a", "dpo": "#44aa99", "dr_grpo": "#a6611a",
    "gspo": "#117733", "cispo": "#aa4499", "rloo": "#cc6677", "maxrl": "#6699cc", "nsr": "#997700", "dft": "#56b4e9",
    "self_distill": "#8c6bb1",
}  # fmt: skip


def colours(names: Iterable[Any]) -> dict[Any, str]:
    return {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(dict.fromkeys(names))}


def objective_colours(names: Iterable[Any]) -> dict[Any, str]:
    """A built-in objective has the same one in every report. The user's own take those that are left."""
    names = list(dict.fromkeys(names))
    spare = cycle([colour for name, colour in _OBJECTIVE_COLOURS.items() if name not in names] or PALETTE)
    return {name: _OBJECTIVE_COLOURS.get(name) or next(spare) for name in names}
