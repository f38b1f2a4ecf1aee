"""The figures' common look, and files that are the same bytes every time."""

import io
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from .palette import FAINT, INK

WIDTH = 9.6
"""In inches, like every length here. Layouts are worked out by hand, since automatic ones draw everything twice."""
_CHARACTER_WIDTH = 0.072
_LONGEST_LINE = 40
_LEFT_OUT = {"svg": ("Date", "Creator", "Format", "Type"), "pdf": ("CreationDate", "Creator", "Producer")}
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a $ in a name stays text
    "text.usetex": False,
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.axisbelow": True,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), FAINT),
}


def style() -> AbstractContextManager[None]:
    return rc_context(_STYLE)


def wrapped(name: Any, width: int = _LONGEST_LINE) -> str:
    """At most two lines. A longer name loses its middle, since sweeps differ at either end."""
    text = " ".join(str(name).split())
    text = text if len(text) <= 2 * width - 8 else f"{text[: width - 5]}…{text[4 - width :]}"
    return (
        "\n".join(textwrap.wrap(text, width))
        if len(textwrap.wrap(text, width)) < 3
        else f"{text[:width]}\n{text[width:]}"
    )


def panels(
    count: int, height: float, *, rows: int = 1, left: float = 0.7, right: float = 0.2, top: float = 0.35,
    bottom: float = 0.5, gap: float = 0.7, row_gap: float = 0.5,
) -> tuple[Figure, list[Axes]]:  # fmt: skip
    """`rows` rows of `count` panels, each `height` high."""
    total = top + rows * height + (rows - 1) * row_gap + bottom
    figure = Figure((WIDTH, total))
    width = (WIDTH - left - right - gap * (count - 1)) / count
    boxes = [
        (left + column * (width + gap), total - top - height - row * (height + row_gap))
        for row in range(rows)
        for column in range(count)
    ]
    return figure, [figure.add_axes((x / WIDTH, y / total, width / WIDTH, height / total)) for x, y in boxes]


def row_panels(names: Sequence[Any], count: int = 1, **margins: float) -> tuple[Figure, list[Axes]]:
    """Panels with a row per name, from the top. The names stand left of the first."""
    labels = [wrapped(name) for name in names]
    left = 0.25 + _CHARACTER_WIDTH * max(len(line) for label in labels for line in label.split("\n") or [""])
    row_height = 0.36 if any("\n" in label for label in labels) else 0.27
    figure, axes = panels(count, row_height * len(names) + 0.1, **{"left": left, "gap": 0.25, **margins})  # type: ignore[arg-type]
    for panel in axes:
        panel.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
        panel.spines["left"].set_visible(False)
    for row, label in enumerate(labels):
        axes[0].annotate(
            label, (0, row), (-6, 0), axes[0].get_yaxis_transform(), "offset points", ha="right", va="center"
        )
    return figure, axes


def name_points(axes: Axes, names: Sequence[str], x: ArrayLike, y: ArrayLike, spacing: float) -> None:
    """Right of the panel, each with a line to its point. Names are at least `spacing` of its height apart."""
    low, high = axes.get_ylim()
    points = np.column_stack([x, y])
    order = np.argsort(points[:, 1], kind="stable")
    gaps = spacing * np.arange(len(order))
    wanted = (points[order, 1] - low) / (high - low)
    places = isotonic_regression(wanted - gaps).x.clip(0, 1 - gaps[-1]) + gaps
    for index, place in zip(order, places, strict=True):
        line = np.array([points[index], [axes.get_xlim()[1], low + place * (high - low)]])
        axes.plot(*line.T, color=FAINT, linewidth=0.4, scalex=False, scaley=False, zorder=1)
        axes.text(1.01, place, names[index], transform=axes.transAxes, va="center", size=7.5)


def saved(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, metadata=dict.fromkeys(_LEFT_OUT[kind]))
    return content.getvalue()
