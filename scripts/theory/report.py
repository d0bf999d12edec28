"""Each experiment's plot, and the table that sets it against the theory.

Every table has the column ``holds``.
"""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# How much shallower than the theory's a slope may be.
TOLERANCE = 0.1
_THEORY = {"color": "black", "linestyle": "--", "linewidth": 1}
_EXCESS_RISK = "excess risk ‖α − α₀‖²"


def slope(y: str, x: str = "n") -> pl.Expr:
    """The least-squares slope on log-log axes."""
    return pl.cov(pl.col(x).log(), pl.col(y).log()) / pl.col(x).log().var()


def corollary2(results: pl.DataFrame, figure: Figure) -> pl.DataFrame:
    results = results.with_columns(ratio=pl.col("D") / pl.col("n"))
    rows = []
    for axes, own in _panels(figure, results, "sieve", "D / n"):
        for (n,), line in own.group_by("n", maintain_order=True):
            axes.loglog(line["ratio"], line["error"], "o-", markersize=4, label=f"n = {n:,}")
        _guide(axes, own["ratio"], own["error"], 1)
        design = own.select(pl.col("D", "n").log(), one=1.0).to_numpy()
        in_d, in_n, _ = np.linalg.lstsq(design, own["error"].log())[0]
        holds = max(abs(in_d - 1), abs(in_n + 1)) <= TOLERANCE
        rows.append((own["sieve"][0], in_d, in_n, bool(holds)))
    return pl.DataFrame(rows, ["sieve", "slope in D", "slope in n", "holds"], orient="row")


def theorem4(results: pl.DataFrame, figure: Figure) -> pl.DataFrame:
    axes = figure.subplots()
    for name in results.columns[1:]:
        axes.plot(results["M"], results[name], "o-", markersize=4, label=name)
    # The theorem leaves its constants open. This is the bound with ε = 0 and c = 1.
    ceiling = results["best member"] + results["M"].log()
    axes.plot(results["M"], ceiling, label="best member + log M", **_THEORY)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="members M", ylabel="n × excess risk", ylim=(0, None))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return results.with_columns(holds=pl.col("aggregate") <= ceiling)


def theorem5(results: pl.DataFrame, figure: Figure) -> pl.DataFrame:
    for axes, own in _panels(figure, results, "truth", "n"):
        _curves(axes, own, "fit", "error")
        _guide(axes, own["n"], own["error"], own["theory"][0])
    return _slopes(results, "truth", "fit")


def theorem6(results: pl.DataFrame, figure: Figure) -> pl.DataFrame:
    has_index = pl.col("index error").is_not_null()
    indexed, free = results.filter(has_index), results.filter(~has_index)
    panels = [
        ("Single index", indexed, "error", _EXCESS_RISK, indexed["theory"][0]),
        ("Its direction", indexed, "index error", "|v − v₀|²", -1),
        ("No index", free, "error", _EXCESS_RISK, free["theory"][0]),
    ]
    for axes, (title, own, y, label, theory) in zip(figure.subplots(1, 3), panels, strict=True):
        axes.set(title=title, xlabel="n", ylabel=label)
        _curves(axes, own, "truth", y)
        _guide(axes, own["n"], own[y], theory)
    at_largest = results.group_by("truth").agg(
        slope("index error").alias("index slope"),
        pl.col("index error").last().sqrt().alias("last index distance"),
        pl.col("index weight").last().alias("last index weight"),
    )
    return _slopes(results, "truth").join(at_largest, on="truth", maintain_order="left")


def inequality18(results: pl.DataFrame, figure: Figure) -> pl.DataFrame:
    axes = figure.subplots()
    for (n,), own in results.filter(pl.col("tail") > 0).group_by("n", maintain_order=True):
        axes.semilogy(own["x"], own["tail"], "o-", markersize=4, label=f"n = {n}")
    bound = results.unique("x").sort("x")
    axes.semilogy(bound["x"], bound["bound"], label="exp(−x)", **_THEORY)
    axes.set(xlabel="x", ylabel="probability")
    axes.legend()
    share = (pl.col("tail") / pl.col("bound")).max()
    return results.group_by("n", maintain_order=True).agg(
        share.alias("largest tail / bound"), holds=share <= 1
    )


def _panels(figure: Figure, results: pl.DataFrame, by: str, x: str) -> zip:
    parts = results.partition_by(by)
    panels = figure.subplots(1, len(parts), sharey=True)
    panels[0].set_ylabel(_EXCESS_RISK)
    for axes, own in zip(panels, parts, strict=True):
        axes.set(title=own[by][0], xlabel=x)
    return zip(panels, parts, strict=True)


def _curves(axes: Axes, results: pl.DataFrame, by: str, y: str) -> None:
    for (name,), own in results.group_by(by, maintain_order=True):
        label = f"{name}: {own.select(slope(y)).item():.2f}"
        axes.loglog(own["n"], own[y], "o-", markersize=4, label=label)


def _guide(axes: Axes, x: pl.Series, y: pl.Series, exponent: float) -> None:
    """A line of this slope through the middle of the points, and the legend."""
    ends = np.array([x.min(), x.max()])
    heights = np.exp(y.log().mean() + exponent * (np.log(ends) - x.log().mean()))
    axes.loglog(ends, heights, label=f"slope {exponent:.2f}", **_THEORY)
    axes.legend()


def _slopes(results: pl.DataFrame, *by: str) -> pl.DataFrame:
    return (
        results.group_by(by, maintain_order=True)
        .agg(pl.col("theory").first(), slope=slope("error"))
        .with_columns(holds=pl.col("slope") <= pl.col("theory") + TOLERANCE)
    )
