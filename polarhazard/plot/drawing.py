"""The axes, colours, legends and labels that all the figures share."""

from itertools import cycle
from typing import Any

import polars as pl
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from polarhazard.arrays import Floats
from polarhazard.plot.frames import spelt

_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_MOST_IN_LEGEND = 12


class Colours(dict[str, Any]):
    """A colour for each label, in the order in which they are asked for."""

    def __init__(self) -> None:
        self._cycle = cycle(plt.rcParams["axes.prop_cycle"].by_key().get("color", ["k"]))

    def __missing__(self, label: str) -> Any:
        return self.setdefault(label, next(self._cycle))

    def legend(
        self, ax: Axes, extra: dict[str, Any] | None = None, outside: bool = False, **style: Any
    ) -> None:
        named = [label for label in self if label or extra] if len(self) <= _MOST_IN_LEGEND else []
        entries = [
            (label or "model", Line2D([], [], color=self[label], **style)) for label in named
        ]
        entries += (extra or {}).items()
        if not entries:
            return
        labels, handles = zip(*entries, strict=True)
        place = _BESIDE if outside else {}
        legend = ax.legend(handles, ["."] * len(labels), frameon=False, **place)
        # Set afterwards, since a legend may hide labels that begin with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(as_label(label))


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def labelled(ax: Axes, x: str, y: str) -> Axes:
    ax.set(xlabel=as_label(x), ylabel=as_label(y))
    return ax


def as_label(value: Any) -> str:
    """A value as a label in which dollar signs start no formula."""
    return spelt(value).replace("$", r"\$")


def error_bars(ax: Axes, x: Any, y: pl.Series, band: Floats | None, colour: Any) -> None:
    ax.plot(x, y, "o", color=colour, markersize=5)
    if band is not None:
        ax.vlines(x, *band, color=colour, linewidth=1.2)
