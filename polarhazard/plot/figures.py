"""One function for each kind of figure."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from scipy.special import ndtri

from polarhazard.arrays import Floats
from polarhazard.errors import DataError, OptionError
from polarhazard.history.schema import Label
from polarhazard.model import Model
from polarhazard.model.arguments import Table
from polarhazard.model.labels import transition_columns
from polarhazard.plot.drawing import Colours, as_label, axes_or_new, error_bars, labelled
from polarhazard.plot.frames import band_of, checked, line_keys, lines_of, occupation, value_column
from polarhazard.plot.hazard_grid import hazard_grid

_BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
_DARKER = 0.65
_MOST_BARS = 25


def curves(
    frame: pl.DataFrame, *, marginal: pl.DataFrame | None = None, ax: Axes | None = None
) -> Axes:
    """A line over time for each row, group, transition or state, with its band if it has one.

    Parameters
    ----------
    frame
        Any answer with a ``time`` column: ``model.survival``, ``model.average``,
        ``ph.metrics.brier_score`` and so on. One with a ``std_error`` is drawn as steps.
    marginal
        A curve from ``ph.metrics``, drawn beside it as thin steps in its group's colour.

    Examples
    --------
    >>> import polarhazard as ph
    >>> table = ph.simulate(lambda t, x: 2 * t, 300, bound=2)
    >>> history = ph.EventHistory(table, stop="stop", event="event", covariates=[])
    >>> curves(ph.metrics.kaplan_meier(history)).get_ylabel()
    'survival'
    """
    frame = checked(frame, ["time"])
    value, ax, colours = value_column(frame), axes_or_new(ax), Colours()
    for label, line in lines_of(frame, line_keys(frame, "time", value)):
        line, colour = line.sort("time"), colours[label]
        is_step = "std_error" in line
        style = "steps-post" if is_step else "default"
        ax.plot(line["time"], line[value], color=colour, drawstyle=style)
        if (band := band_of(line, value)) is not None:
            step: Any = "post" if is_step else None
            ax.fill_between(line["time"], band[0], band[1], color=colour, step=step, **_BAND)
    extra = {}
    if marginal is not None:
        marginal = checked(marginal, ["time", value])
        # A history holds a Boolean covariate as 0 and 1.
        flags = [c.name for c in frame if c.dtype == pl.Boolean and c.name in marginal]
        marginal = marginal.with_columns(marginal[name].cast(pl.Boolean) for name in flags)
        for label, line in lines_of(marginal, line_keys(marginal, "time", value)):
            colour = _DARKER * np.array(to_rgb(colours[label])) if label else "0.2"
            ax.step(line["time"], line[value], where="post", color=colour, linewidth=0.7)
        extra["observed"] = Line2D([], [], color="0.2", linewidth=0.7)
    if value in ("survival", "probability"):
        ax.set_ylim(0, 1.02)
    ax.margins(x=0)
    colours.legend(ax, extra)
    return labelled(ax, "time", value.replace("_", " "))


def partial_effect(frame: pl.DataFrame, *, ax: Axes | None = None) -> Axes:
    """``model.partial_effect`` over its covariate, with a line for each time and group."""
    frame = checked(frame, ["time"])
    if frame.columns[0] == "time":
        raise DataError("The frame has no covariate before 'time'. Give model.partial_effect(...).")
    covariate = frame.columns[frame.get_column_index("time") - 1]
    value, ax, colours = value_column(frame), axes_or_new(ax), Colours()
    lines = list(lines_of(frame, line_keys(frame, covariate, value)))
    levels = frame[covariate].unique(maintain_order=True).to_list()
    for number, (label, line) in enumerate(lines):
        band, colour = band_of(line, value), colours[label]
        if frame[covariate].dtype.is_numeric():
            order = line[covariate].arg_sort().to_numpy()
            x = line[covariate].to_numpy()[order]
            ax.plot(x, line[value].to_numpy()[order], color=colour)
            if band is not None:
                ax.fill_between(x, *band[:, order], color=colour, **_BAND)
        else:
            shift = 0.4 * ((number + 0.5) / len(lines) - 0.5)
            x = np.array([levels.index(level) for level in line[covariate]]) + shift
            error_bars(ax, x, line[value], band, colour)
            ax.set_xticks(range(len(levels)), map(as_label, levels))
            ax.set_xlim(-0.5, len(levels) - 0.5)
    colours.legend(ax, outside=not frame[covariate].dtype.is_numeric())
    return labelled(ax, covariate, value.replace("_", " "))


def hazard(
    model: Model,
    new: Table,
    *,
    covariate: str | None = None,
    transition: tuple[Label, Label] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The hazard as a map over time and one covariate, or the single index vᵀx.

    With ``covariate``, that one is set to each value and the hazard averaged over ``new``. Without,
    the rows of ``new`` are grouped by their index, along ``model.directions``. A large table is
    sampled.
    """
    _check_model(model)
    times, heights, means = hazard_grid(model, new, covariate, transition)
    ax, is_number = axes_or_new(ax), heights.dtype.is_numeric()
    y = heights.to_numpy() if is_number else np.arange(len(heights))
    mesh = ax.pcolormesh(
        times, y, means, shading="nearest", cmap="magma_r", vmin=0, rasterized=True
    )
    if not is_number:
        ax.set_yticks(y, map(as_label, heights))
    ax.figure.colorbar(mesh, ax=ax, label="hazard")
    return labelled(ax, model.schema.unit or "time", covariate or "index")


def states(
    frame: pl.DataFrame, *, marginal: pl.DataFrame | None = None, ax: Axes | None = None
) -> Axes:
    """The state probabilities of one row or one average, stacked.

    ``marginal``, from ``ph.metrics.aalen_johansen``, draws its own boundaries over them.
    """
    ax, colours = axes_or_new(ax), Colours()
    times, shares = occupation(frame)
    # States are stacked in the order in which they are typically passed through.
    shares = dict(sorted(shares.items(), key=lambda item: _mean_time(times, item[1])))
    ax.stackplot(times, *shares.values(), colors=[colours[state] for state in shares], alpha=0.75)
    extra = {}
    if marginal is not None:
        steps, observed = occupation(marginal)
        stacked = np.cumsum([observed.get(state, 0 * steps) for state in shares], axis=0)
        extra["observed"] = ax.step(steps, stacked[:-1].T, "k", where="post", linewidth=0.7)[0]
    ax.set(xlim=(times[0], times[-1]), ylim=(0, 1))
    colours.legend(ax, extra, linewidth=8, alpha=0.75, outside=True)
    return labelled(ax, "time", "probability")


def calibration(frame: pl.DataFrame, *, ax: Axes | None = None) -> Axes:
    """``ph.metrics.calibration``: observed against expected rates, or their ratio over time."""
    frame = checked(frame, ["exposure", "observed", "expected", "ratio", "lower", "upper"])
    ax, colours, is_by_time = axes_or_new(ax), Colours(), "time_to" in frame
    for label, part in lines_of(frame, transition_columns(frame)):
        band, colour = part.select("lower", "upper").to_numpy().T, colours[label]
        if is_by_time:
            error_bars(ax, (part["time_from"] + part["time_to"]) / 2, part["ratio"], band, colour)
            ax.hlines(part["ratio"], part["time_from"], part["time_to"], colour, linewidth=0.7)
        else:
            expected = (part["expected"] / part["exposure"]).to_numpy()
            error_bars(ax, expected, part["observed"] / part["exposure"], band * expected, colour)
    colours.legend(ax)
    reference: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1, "zorder": 0}
    if is_by_time:
        ax.axhline(1, **reference)
        return labelled(ax, "time", "observed / expected events")
    top = max(*ax.get_xlim(), *ax.get_ylim())
    ax.plot([0, top], [0, top], **reference)
    ax.set(xlim=(0, top), ylim=(0, top))
    return labelled(ax, "expected rate", "observed rate")


def weights(model: Model, *, ax: Axes | None = None) -> Axes:
    """The weight of each family in the aggregate, for each transition."""
    _check_model(model)
    frame, ax, colours = model.structure, axes_or_new(ax), Colours()
    totals = frame.group_by("family", maintain_order=True).agg(pl.col("weight").sum())
    families = totals.sort("weight", descending=True, maintain_order=True)["family"][:_MOST_BARS]
    parts = list(lines_of(frame, transition_columns(frame)))
    for number, (label, part) in enumerate(parts):
        shares, height = dict(part.select("family", "weight").rows()), 0.8 / len(parts)
        y = np.arange(len(families)) - 0.4 + (number + 0.5) * height
        bars = ax.barh(y, [shares.get(name, 0) for name in families], height, color=colours[label])
        ax.bar_label(bars, fmt="{:.0%}", padding=3, fontsize="small")
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.margins(x=0.1)
    ax.set_yticks(range(len(families)), map(as_label, families))
    ax.yaxis.set_inverted(True)
    colours.legend(ax, linewidth=8)
    return labelled(ax, "weight", "")


def importance(frame: pl.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The first 25 rows of ``ph.metrics.importance``, with 95% bounds."""
    frame = checked(frame, ["covariate", "importance", "std_error"]).head(_MOST_BARS)
    ax, y = axes_or_new(ax), range(frame.height)
    ax.barh(y, frame["importance"], xerr=ndtri(0.975) * frame["std_error"], ecolor="0.2")
    ax.set_yticks(y, map(as_label, frame["covariate"]))
    ax.yaxis.set_inverted(True)
    return labelled(ax, "fall in log-likelihood when shuffled", "")


def _check_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise OptionError(f"Expected a fitted Model, not a {type(model).__name__}.")


def _mean_time(times: Floats, shares: Floats) -> float:
    return float(times @ shares / shares.sum()) if shares.any() else np.inf
